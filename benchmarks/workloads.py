"""The peers' workloads on Tidegate. A figure is given only if every run ran once."""

import asyncio
import os
import time
from pathlib import Path
from types import SimpleNamespace

from benchmarks import app
from benchmarks.peers import common
from benchmarks.rig import rig

# About ten seconds each, on two cores.
SIZES = {
    "plain": 100_000,
    "gated": 48_000,
    "steps": 27_000,
    "debounce": 160_000,
    "handover": 2400,
    "latency": 200,
    "every_control": 20_000,
    "hot_key": 45_000,
}


def payload(workload, n):
    if workload != "every_control":
        return app.Item(n=n, key=common.key_of(workload, n), hold=common.hold_of(workload, n))
    spread = {"user": 1009, "tenant": 101, "region": 103}
    keys = {name: f"{name}-{n % count}" for name, count in spread.items()}
    return app.Wide(n=n, order=f"o{n}", cart=f"c{n}", session=f"s{n}", rank=n % 3, **keys)


def throughput(on, workload, n=None):
    """From the first start's submission until a consumer has the last outcome."""
    args = SimpleNamespace(workload=workload, n=n or SIZES[workload])
    workflow = getattr(app, workload)
    Path(os.environ["PEER_LEDGER"]).write_bytes(b"")
    warm_up = app.plain if workload == "debounce" else workflow
    on.send(warm_up, [payload(workload, n) for n in range(-common.WARM_UP, 0)])
    on.collect(common.WARM_UP)
    cpu, written, started = on.cpu_seconds(), on.kafka_bytes(), time.time()
    on.send(workflow, (payload(workload, n) for n in range(args.n)))
    finished, outcomes = on.collect(len(common.expected(args)))
    used = {
        f"{role}_us": (now - cpu[role]) * 1e6 / args.n for role, now in on.cpu_seconds().items()
    }
    outputs = sorted(each.output for each in outcomes)
    common.require(outputs == list(common.expected(args)), "outcomes lost or wrong")
    common.verify(args)
    size = (on.kafka_bytes() - written) / args.n
    return {**common.rate(args.n, started, finished), **used, "kafka_bytes": size}


def latency(on):
    """From `start` until `result` returns, on an idle system."""

    async def call(n):
        return on.client.start(app.plain, app.Item(n=n)).result(timeout=60)

    async def measure():
        for n in range(-common.WARM_UP, 0):
            await call(n)
        return await common.latencies(call, SIZES["latency"])

    figures = asyncio.run(measure())
    common.verify(SimpleNamespace(workload="latency", n=SIZES["latency"]))
    return figures


def warm_up_broker():
    """Java takes some thousands of transactions to compile a broker's paths."""
    for workload, n in (("handover", 4000), ("gated", 30_000), ("handover", 2000)):
        with rig() as on:
            throughput(on, workload, n)


def measure(workload, partitions=12, nodes=1):
    with rig(partitions, nodes) as on:
        return latency(on) if workload == "latency" else throughput(on, workload)
