"""What must not grow with a backlog, a journal or a crowd of sleepers, and the cost of idling."""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from benchmarks import app, workloads
from benchmarks.app import Item
from benchmarks.peers import common
from benchmarks.rig import rig, until

TIDEGATE = [sys.executable, "-m", "tidegate"]


def seconds(action, *args, **options):
    started = time.perf_counter()
    action(*args, **options)
    return time.perf_counter() - started


def _quietly(*arguments):
    subprocess.run(
        [*TIDEGATE, *arguments], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def _other_key_ms(on, label):
    """From a start on a free key until `describe` shows that it runs."""

    def admit(n):
        handle = on.client.start(app.queued, Item(n=n, key=f"{label}-{n}"))
        until(lambda: on.client.describe(handle).result["state"] == "running", "a run", interval=0)

    return 1000 * statistics.median(seconds(admit, n) for n in range(100))


def _restore_seconds(on, waiting):
    """From starting a node with an empty disk until it answers for all that waits."""
    on.nodes["node-0"].stop(30)
    on.wipe("node-0")
    started = time.perf_counter()
    on.start_node("node-0")
    common.require(on.count(kind="waiting") == waiting, "starts were lost in the restore")
    return time.perf_counter() - started


def _pile_up(on, count, total):
    on.send(app.queued, (Item(n=n, key="hot") for n in range(count)))
    until(lambda: on.count(kind="waiting") == total, f"{total} waiting starts", interval=1)


def backlog():
    """1,000,000 starts wait on one key."""
    with rig() as on:
        figures = {"other_key_ms_without": _other_key_ms(on, "before")}
        _pile_up(on, 100_001, 100_000)
        figures["restore_100k_s"] = _restore_seconds(on, 100_000)
        _pile_up(on, 899_999, 999_999)
        last = on.client.start(app.queued, Item(n=0, key="hot"))
        figures["other_key_ms_with"] = _other_key_ms(on, "after")
        why = ["why", "benchmarks.app:app", "queued", last.start_id, "--brokers", on.broker.address]
        figures["why_s"] = statistics.median(seconds(_quietly, *why) for _ in range(3))
        figures["plain_per_s"] = workloads.throughput(on, "plain")["per_s"]
        figures["node_peak_mb"] = on.peak_megabytes("node")
        figures["restore_1m_s"] = _restore_seconds(on, 1_000_000)
        return figures


def timers(top_per_s):
    """For ten seconds, `plain` at half of its top rate; every tenth start is delayed by 1 s."""
    per_tick, ticks = round(top_per_s / 2 / 20), 200
    with rig() as on:
        on.touch_every_partition()
        started = time.time()
        for tick in range(ticks):
            time.sleep(max(0, started + tick / 20 - time.time()))
            first_ms = round(time.time() * 1000) + 1000
            due = [first_ms + 50 * n // per_tick for n in range(per_tick)]
            on.produce_starts(
                {"workflow": "plain", "id": str(uuid.uuid4()), "payload": {"n": -1}}
                if n % 10
                else {"workflow": "timer", "id": str(uuid.uuid4()), "payload": at, "at": at}
                for n, at in enumerate(due)
            )
        rate = per_tick * ticks / (time.time() - started)
        _, outcomes = on.collect(per_tick * ticks)
    late = sorted(each.admitted_at - each.output for each in outcomes if each.workflow == "timer")
    p99_ms = late[math.ceil(len(late) * 0.99) - 1]
    return {"load_per_s": rate, "p50_ms": statistics.median(late), "p99_ms": p99_ms}


def idle():
    with rig() as on:
        on.touch_every_partition()
        time.sleep(5)
        before, span = on.cpu_seconds(), 15
        time.sleep(span)
        used = {role: 100 * (now - before[role]) / span for role, now in on.cpu_seconds().items()}
    return {"percent": used["node"] + used["worker"], "broker_percent": used["broker"]}


def sleepers():
    """The worker's memory once 50,000 runs sleep, and once 100,000 more do."""
    figures, total = {}, 0
    with rig() as on:
        for name, count in (("mb_at_50k", 50_000), ("mb_at_150k", 100_000)):
            total += count
            on.send(app.sleeper, (Item(n=n) for n in range(count)))
            until(lambda n=total: on.count(state="sleeping") == n, "sleeping runs", interval=1)
            figures[name] = on.megabytes("worker")
    return figures


def long_run():
    def run(count):
        done = on.client.start(app.long_run, Item(n=count)).result()
        common.require(done == count, "steps were lost")

    with rig() as on:
        run(200)
        return {"steps_1k_s": seconds(run, 1000), "steps_10k_s": seconds(run, 10_000)}


def client():
    with rig() as on:
        on.nodes["node-0"].stop(30)
        payloads = [Item(n=n, key=f"k{n % 100}") for n in range(200_000)]
        first_s = seconds(on.client.start, app.gated, payloads[0])
        on.send(app.gated, payloads[:1000])
        per_s = len(payloads) / seconds(on.send, app.gated, payloads)
    help_s = statistics.median(seconds(_quietly, "--help") for _ in range(5))
    return {"first_start_s": first_s, "start_many_per_s": per_s, "help_s": help_s}


def simulate():
    """A hundred starts a second on 1,000 keys, through a limit of 5 per key, with runs of 30 s."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, count in (("lines_100k_s", 100_000), ("lines_1m_s", 1_000_000)):
            path = Path(folder, name)
            with path.open("w") as file:
                for n in range(count):
                    value = {"workflow": "gated", "payload": {"n": n, "key": f"k{n * 7 % 1000}"}}
                    print(json.dumps({"t": n / 100, "topic": "starts", "value": value}), file=file)
            play = ["simulate", "benchmarks.app:app", path, "--run-for", "30"]
            figures[name] = seconds(_quietly, *play)
    return figures
