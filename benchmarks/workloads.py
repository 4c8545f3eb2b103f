"""The peers' workloads on Tidegate. A figure is given only if every run ran once."""

import asyncio
import os
import time
from pathlib import Path
from types import SimpleNamespace

from benchmarks.peers import common
from benchmarks.rig import rig

CHAIN_STEPS = 1000
# About ten seconds each, on two cores.
SIZES = {
    "plain": 100_000,
    "gated": 48_000,
    "steps": 27_000,
    "debounce": 160_000,
    "handover": 2400,
    "latency": 200,
    "chain": 1,
    "every_control": 20_000,
    "hot_key": 45_000,
}


def payload(workload, n):
    if workload != "every_control":
        return {"n": n, "key": common.key_of(workload, n), "hold": common.hold_of(workload, n)}
    spread = {"user": 1009, "tenant": 101, "region": 103}
    keys = {name: f"{name}-{n % count}" for name, count in spread.items()}
    return {"n": n, "order": f"o{n}", "cart": f"c{n}", "session": f"s{n}", "rank": n % 3, **keys}


def throughput(on, workload, n=None):
    """From the first start's submission until a consumer has the last outcome."""
    args = SimpleNamespace(workload=workload, n=n or SIZES[workload])
    Path(os.environ["PEER_LEDGER"]).write_bytes(b"")
    warm_up = "plain" if workload == "debounce" else workload
    on.produce(warm_up, [payload(workload, n) for n in range(-common.WARM_UP, 0)])
    on.collect(common.WARM_UP)
    cpu, written, started = on.cpu_seconds(), on.kafka_bytes(), time.time()
    on.produce(workload, (payload(workload, n) for n in range(args.n)), workload in common.KEYS)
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
    """From producing a start until a consumer has its outcome, on an idle system."""

    async def call(n):
        on.produce("plain", [{"n": n}])
        return on.collect(1)[1][0].output

    async def measure():
        for n in range(-common.WARM_UP, 0):
            await call(n)
        return await common.latencies(call, SIZES["latency"])

    figures = asyncio.run(measure())
    common.verify(SimpleNamespace(workload="latency", n=SIZES["latency"]))
    return figures


def chain(on):
    """Steps a second of one run, from its start to its outcome."""
    on.produce("long_run", [{"n": CHAIN_STEPS}] * common.WARM_UP)
    on.collect(common.WARM_UP)
    started = time.time()
    on.produce("long_run", [{"n": CHAIN_STEPS}])
    finished, [outcome] = on.collect(1)
    common.require(outcome.output == CHAIN_STEPS, "steps were lost")
    return common.rate(CHAIN_STEPS, started, finished)


def warm_up_broker():
    """Java takes some thousands of transactions to compile a broker's paths."""
    for workload, n in (("handover", 4000), ("gated", 30_000), ("handover", 2000)):
        with rig() as on:
            throughput(on, workload, n)


def measure(workload, partitions=12, nodes=1):
    with rig(partitions, nodes) as on:
        alone = {"latency": latency, "chain": chain}.get(workload)
        return alone(on) if alone else throughput(on, workload)
