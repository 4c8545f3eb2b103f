"""What a run costs when many workflows or tenants wait for workers' room. It needs no broker.

Each run queues for a worker, sleeps, and queues again. The partitions write their rows after every
few milliseconds of virtual time, as a node does in each turn. The figures are CPU time.
"""

import asyncio
import time

from benchmarks.peers import common
from tidegate import App, Simulation

RUNS, CAPACITY, PARTITIONS = 10_000, 50, 2


async def _body(ctx, n: int) -> None:
    await ctx.sleep("nap", 1 + n / 1000)
    await ctx.step("work", asyncio.sleep, 0.1 + n % 7 / 100)


def _cost_us(workflows, tenants):
    app = App("crowds")
    flows = [app.workflow(f"flow-{n}")(_body) for n in range(workflows)]
    with Simulation(app, partitions=PARTITIONS, capacity=CAPACITY) as sim:
        sim.stop_worker()
        for n in range(RUNS):
            sim.start(flows[n % workflows], n, tenant=f"tenant-{n % tenants}")
        node, started = sim._engine.node, time.process_time()
        sim.start_worker()
        while node.has_work():
            sim.advance(0.02)
            node.flush()
        seconds = time.process_time() - started
        common.require(len(sim.outcomes()) == RUNS, "a run has not ended")
    return seconds / RUNS * 1e6


def measure():
    return {
        "one_us": _cost_us(1, 1),
        "workflows_500_us": _cost_us(500, 1),
        "tenants_5000_us": _cost_us(1, 5000),
    }
