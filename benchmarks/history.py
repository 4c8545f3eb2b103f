"""What must not grow with history. Each ended run has 1 KB, three steps, a tenant and a label."""

import random
import secrets
import statistics
import uuid

from benchmarks import app, takeover, workloads
from benchmarks.peers import common
from benchmarks.rig import rig, until
from benchmarks.scale import seconds

SIZES = {"100k": 100_000, "1m": 1_000_000}
TENANTS, CUSTOMERS = 10, 100
_WAVE = 2500  # starts


def _start(n):
    """Every tenant and customer has failed runs, and the payload hardly compresses."""
    order = {"n": n, "customer": f"c{n // 100 % CUSTOMERS}", "text": secrets.token_urlsafe(720)}
    return {"workflow": "order", "id": _id(n), "tenant": _tenant(n), "payload": order}


def _id(n):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(n)))


def _tenant(n):
    return f"tenant-{n // 100 % TENANTS}"


def _fill(on, had, total):
    """As fast as they end, so that what grows is history, and no backlog."""

    def wait_for(count):
        def have_ended():
            return on.count(since="1d", kind="ended", workflow="order") >= count

        until(have_ended, f"{count} ended runs", interval=0.5)

    for first in range(had, total, _WAVE):
        on.produce_starts(map(_start, range(first, first + _WAVE)))
        wait_for(first)
    wait_for(total)


def _slowest_ms(ask, among):
    """Of 20 questions, none of which was asked before."""
    return 1000 * max(seconds(ask, each) for each in random.sample(among, 20))


def _questions(on, total):
    def page(expected, limit, **filters):
        items = on.client.list(status="failed", limit=limit, **filters).result["items"]
        common.require(len(items) == min(limit, expected), "a page is short")

    def by_tenant(n):
        page(total // 100 // TENANTS, 100, tenant=_tenant(n), until=f"{n % 100}ms")

    def by_label(n):
        page(total // 100 // CUSTOMERS, 100, labels={"customer": f"c{n}"})

    def describe(n):
        found = on.client.describe(app.order, _id(n), tenant=_tenant(n)).result
        common.require(len(found["steps"]) == 3, "an old run has lost its steps")

    return {
        "by_tenant_ms": _slowest_ms(by_tenant, range(10_000)),
        "by_label_ms": _slowest_ms(by_label, range(CUSTOMERS)),
        "describe_ms": _slowest_ms(describe, range(total // 10)),
    }


def _plain_beside_fresh(on):
    """In turns with an app that has had no run before, since the machine's speed drifts."""
    rigs = {"plain_per_s": on, "fresh_per_s": on.beside("fresh")}
    rounds = [
        {name: workloads.throughput(each, "plain", 20_000)["per_s"] for name, each in rigs.items()}
        for _ in range(5)
    ]
    return {name: statistics.median(each[name] for each in rounds) for name in rigs}


def _at_size(on, total):
    """One node has all the partitions, but for the takeover. The disk has other runs' rows too."""
    peak_mb = on.peak_megabytes("node")
    on.nodes["node-0"].stop(30)
    disk = sum(each.stat().st_size for each in (on.folder / "node-0").rglob("*"))
    on.start_node("node-0")
    on.wait_for_nodes(1)
    on.skip_outcomes()
    on.touch_every_partition()
    figures = {"disk_bytes": disk / total, **_questions(on, total)}
    figures["history_bytes"] = on.kafka_bytes("history") / total
    figures["changelog_bytes"] = on.kafka_bytes("changelog") / total
    figures["kafka_bytes"] = on.kafka_bytes() / total

    on.start_node("node-1")
    figures["join_s"] = seconds(on.wait_for_nodes, 2)
    peak_mb = max(peak_mb, on.peak_megabytes("node"))
    figures["node_kill_s"] = takeover.outage_seconds(on, on.nodes.pop("node-1").kill)
    on.wipe("node-1")
    on.wait_for_nodes(1)
    until(lambda: not on.count(workflow="plain"), "the takeover's runs")
    on.skip_outcomes()
    return figures | {"node_peak_mb": max(peak_mb, on.peak_megabytes("node"))}


def measure():
    figures, had = {}, 0
    with rig() as on:
        for size, total in SIZES.items():
            _fill(on, had, had := total)
            figures |= {f"{name}_{size}": value for name, value in _at_size(on, total).items()}
        return figures | _plain_beside_fresh(on)
