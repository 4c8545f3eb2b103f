import asyncio
import gc
from collections import Counter

import pytest

from tests.rules.rig import Rig
from tests.runs.support import Link, in_memory, ledger, replace_worker, state
from tidegate import App, Concurrency, InvalidInput, Singleton
from tidegate.schemas.commands import WorkerGone
from tidegate.schemas.keys import EVERYWHERE
from tidegate.worker.journal import Journal


def two_steps(app, trace, name="flow", **options):
    @app.workflow(name, **options)
    async def flow(ctx, n: int):
        await ctx.step("a", trace.do, f"a{n}", 30)
        await ctx.step("b", trace.do, f"b{n}", 30)
        return n

    return flow


def test_a_worker_runs_no_more_than_its_capacity(app, simulate, trace):
    flow, sim = two_steps(app, trace), simulate(app, capacity=2, partitions=12)
    for n in range(10):
        sim.start(flow, n)
    sim.run_until_idle()
    assert Counter(trace.times) == {at: 2 for at in range(0, 300, 30)}


def test_a_worker_that_joins_takes_what_waits_and_interrupts_nothing(app, simulate, trace):
    flow, sim = two_steps(app, trace), simulate(app, capacity=2)
    for n in range(8):
        sim.start(flow, n)
    sim.advance(10)
    sim.start_worker(capacity=10)
    sim.run_until_idle()
    assert len(trace.names) == 16 and sim.now <= 73


@pytest.mark.parametrize("partitions", [1, 7])
def test_hundreds_of_runs_outlast_a_repartition_and_then_their_worker(app, trace, partitions):
    flow = two_steps(app, trace)
    with Rig(app, runs=None, partitions=3) as trace.sim:
        sim, worker = trace.sim, trace.sim.start_worker(capacity=1000)
        for n in range(900):
            sim.start(flow, n)
        sim.advance(10)
        sim.repartition(partitions)
        sim.kill_worker(worker)
        sim.start_worker(capacity=1000)
        sim.drain()
        assert sorted(each.output for each in sim.outcomes()) == list(range(900))
        assert not any(each.turn.assigned.pages.table.scan("", 1) for each in sim.node.partitions)


def test_one_busy_home_keeps_a_worker_full(app, simulate, trace):
    @app.workflow(concurrency=Concurrency(limit=100, key=lambda _: "one home"))
    async def flow(ctx, seconds: int):
        await ctx.step("a", trace.do, seconds, seconds)

    sim = simulate(app, capacity=4, partitions=12)
    for seconds in (100, 1000, 1000, 1000, 100, 100):
        sim.start(flow, seconds)
    sim.run_until_idle()
    assert trace.times == [0, 0, 0, 0, 100, 200]


def test_a_body_that_only_waits_gives_way(app, simulate):
    @app.workflow
    async def flow(ctx, depth: int):
        await ctx.sleep("nap", 1)
        return depth and 1 + await (await ctx.start_child("c", "flow", depth - 1)).result()

    sim = simulate(app, capacity=1)
    assert (sim.start(flow, 3).result(), sim.now) == (3, 4)


def test_a_worker_takes_only_the_workflows_that_it_knows(app, simulate, trace):
    two_steps(app, trace, "known")
    two_steps(app, trace, "unknown")
    two_steps(narrow := App("runs"), trace, "known")
    sim = simulate(app, capacity=1)
    sim.stop_worker()
    sim.start_worker(narrow)
    waiting = sim.start("unknown", 1)
    assert sim.start("known", 2).result() == 2
    assert state(sim, waiting) == "ready"
    sim.start_worker()
    assert waiting.result() == 1


def test_a_draining_worker_finishes_its_steps_and_begins_no_others(app, simulate, trace):
    flow, sim = two_steps(app, trace), simulate(app, capacity=2)
    handles = [sim.start(flow, n) for n in range(3)]
    sim.stop_worker()
    sim.advance(100)
    assert trace.names == ["a0", "a1"] and not sim._engine.workers
    sim.start_worker()
    assert [each.result() for each in handles] == [0, 1, 2]
    assert len(trace.names) == 6


def test_a_replaced_worker_is_not_heard_and_goes_no_further(app, simulate, trace):
    results = iter(["zombie", "heir"])

    async def step():
        return await trace.do(next(results), 30)

    @app.workflow
    async def flow(ctx):
        return await ctx.step("b", trace.do, f"after {await ctx.step('a', step)}")

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(10)
    sim._engine.node.effects.broadcast(WorkerGone(EVERYWHERE, "worker-1", True))
    sim.start_worker()
    assert handle.result() == "after heir"
    assert trace.names == ["zombie", "heir", "after heir"] and in_memory(sim) == 0


@pytest.mark.parametrize(
    ("options", "at"), [({"singleton": Singleton("skip")}, 3), ({"start_timeout": 10}, 20)]
)
def test_a_run_whose_worker_dies_does_not_meet_its_controls_again(
    app, simulate, trace, options, at
):
    flow, sim = two_steps(app, trace, **options), simulate(app)
    handle = sim.start(flow, 1)
    sim.advance(at)
    replace_worker(sim)
    assert handle.result() == 1
    assert (len(sim.receipts()), len(sim.admissions())) == (1, 1)


def with_poison(app, trace, fixed=()):
    async def crash(seconds):
        await trace.do("crash", seconds)
        if not fixed:
            replace_worker(trace.sim)
            await asyncio.sleep(1)

    @app.workflow
    async def poison(ctx, seconds: float):
        await ctx.step("fine", int)
        await ctx.step("crash", crash, seconds)

    return poison


@pytest.mark.parametrize("max_crashes", [2, 3, 5])
@pytest.mark.parametrize("seconds", [0, 20])
def test_a_run_that_kills_its_worker_is_parked_and_its_neighbours_are_not(
    simulate, trace, max_crashes, seconds
):
    app, fixed = App("a", max_crashes=max_crashes), []
    flow, poison, sim = two_steps(app, trace), with_poison(app, trace, fixed), simulate(app)
    neighbours = [sim.start(flow, n) for n in range(3)]
    culprit = sim.start(poison, seconds)
    neighbours += [sim.start(flow, n) for n in range(3, 6)]
    sim.run_until_idle()
    assert [each.result() for each in neighbours] == list(range(6))
    assert trace.names.count("crash") == max_crashes
    assert [each.detail["error"]["type"] for each in ledger(sim, "parked")] == ["CrashLoop"]
    fixed.append(True)
    sim.resume(culprit)
    culprit.result()


def test_a_neighbour_that_has_seen_an_earlier_crash_is_not_parked(app, simulate, trace):
    flow, poison, sim = two_steps(app, trace), with_poison(app, trace), simulate(app)
    neighbour = sim.start(flow, 1)
    replace_worker(sim)
    culprit = sim.start(poison, 0.1)
    sim.run_until_idle()
    assert (state(sim, neighbour), state(sim, culprit)) == ("succeeded", "parked")


def test_crashes_count_only_in_a_row_and_a_drain_is_none(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        for n in range(12):
            await ctx.step(f"s{n}", trace.do, n, 10)

    sim = simulate(app)
    Link(sim, lambda: 0.01)
    handle = sim.start(flow)
    for _ in range(5):
        sim.advance(15)
        replace_worker(sim)
        sim.stop_worker()
        sim.start_worker()
    handle.result()
    assert ledger(sim, "parked") == []


def test_an_unknown_worker_is_named(app, simulate):
    with pytest.raises(InvalidInput, match="no worker 'w'; there are worker-1"):
        simulate(app).kill_worker("w")


def test_a_run_that_has_ended_frees_its_journal_without_the_collector(app, simulate, trace):
    def journals():
        return sum(type(each) is Journal for each in gc.get_objects())

    flow, sim = two_steps(app, trace), simulate(app)
    gc.disable()
    try:
        before = journals()
        assert sim.start(flow, 1).result() == 1
        assert journals() <= before
    finally:
        gc.enable()
