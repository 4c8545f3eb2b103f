"""A worker's threads and bytes, in virtual time."""

import asyncio
from collections import Counter

import pytest

from tests.runs.support import Link, in_memory, state
from tidegate import Retry, Throttle
from tidegate.processors.runs.dispatch import DISPATCH_BYTES
from tidegate.schemas.commands import WorkerGone, WorkerUp
from tidegate.schemas.effects import Effects
from tidegate.schemas.keys import EVERYWHERE
from tidegate.schemas.tasks import Task, WorkerInfo
from tidegate.worker import memory
from tidegate.worker.threads import SPARE_THREADS

ONCE = Retry(max_attempts=1)
LARGE = "x" * 500_000


def with_slow_threads(sim):
    """A sync step's thread then takes as many seconds as the step returns."""

    def slow_thread(_threads, run, in_thread):
        seconds, thread = run(in_thread), loop.create_future()
        loop.call_later(seconds or 0, thread.set_result, seconds)
        return thread

    loop = sim._engine._loop
    loop.run_in_executor = slow_thread
    return sim


def the_worker(sim):
    [worker] = sim._engine.workers.values()
    return worker


def test_a_step_waits_behind_2200_slow_ones_for_one_thread_and_does_not_time_out(app, simulate):
    @app.workflow
    async def crowd(ctx):
        await asyncio.gather(*(ctx.step(f"s{n}", int, 60) for n in range(2200)))

    @app.workflow
    async def unrelated(ctx):
        await ctx.step("a", int, 0, timeout=1, retry=ONCE)

    sim = with_slow_threads(simulate(app))
    slow = sim.start(crowd)
    sim.advance(1)
    sim.start(unrelated).result()
    assert sim.now == 60 and the_worker(sim).info().refusing is None
    slow.result()
    assert sim.now == 180


def test_a_throttle_counts_from_the_call_and_not_from_the_wait_for_a_thread(app, simulate):
    called = []

    @app.workflow
    async def crowd(ctx):
        await asyncio.gather(*(ctx.step(f"s{n}", int, 60) for n in range(2 + SPARE_THREADS)))

    def call():
        called.append(sim.now)

    @app.workflow
    async def throttled(ctx):
        await asyncio.gather(*(ctx.step(n, call, throttle=Throttle(1, 10)) for n in "abc"))

    sim = with_slow_threads(simulate(app, capacity=2))
    sim.start(crowd)
    sim.advance(1)
    sim.start(throttled).result()
    assert called == [60, 70, 80]


@pytest.mark.parametrize("has_heir", [True, False])
def test_a_worker_that_360_runs_have_left_no_thread_hands_its_runs_back(
    app, simulate, trace, has_heir, caplog
):
    caplog.set_level("ERROR", "tidegate.worker")

    @app.workflow
    async def hanging(ctx):
        await ctx.step("a", int, 1000, timeout=1, retry=Retry(max_attempts=3, initial=1))

    @app.workflow
    async def unrelated(ctx):
        await ctx.step("before", trace.do, "before", 50)
        await ctx.step("a", int, 0, timeout=1, retry=ONCE)

    sim = with_slow_threads(simulate(app))
    sick, early = the_worker(sim), sim.start(unrelated)
    for _ in range(360):
        sim.start(hanging)
    sim.advance(100)
    late = sim.start(unrelated)
    assert (sick.info().refusing, in_memory(sim)) == ("out of threads", 0)
    assert (state(sim, early), state(sim, late)) == ("ready", "ready")
    assert "1,064 of its 1,064 threads hang" in caplog.text
    if has_heir:
        sim.start_worker()
    early.result(), late.result()
    assert trace.times == [0, 100 if has_heir else 1000]
    assert sick.info().refusing == ("out of threads" if has_heir else None)
    sim.run_until_idle()


class Watch(Link):
    """Notes the tasks that are sent, and the most that the worker held."""

    tasks = most_runs = 0

    def notify(self, worker, notices):
        self.tasks += sum(type(each) is Task for each in notices)
        self.most_runs = max(self.most_runs, in_memory(self.sim))
        super().notify(worker, notices)


def test_large_payloads_from_many_homes_do_not_pile_up_on_a_worker(app, simulate, trace):
    @app.workflow
    async def flow(ctx, text: str):
        await ctx.step("a", trace.do, "a", 10)

    sim = simulate(app, capacity=20, partitions=12)
    watch = Watch(sim, lambda: 0.01)
    for _ in range(200):
        sim.start(flow, LARGE)
    sim.run_until_idle()
    assert Counter(each.status for each in sim.outcomes()) == {"succeeded": 200}
    assert watch.most_runs <= 20 + memory.QUEUE_BYTES // len(LARGE) + 1
    assert sim.now < 120


def test_a_worker_takes_no_more_bytes_than_its_capacity_allows(app, simulate, trace, monkeypatch):
    monkeypatch.setattr(memory, "LEAST_BYTES", 0)

    @app.workflow
    async def flow(ctx, text: str):
        await ctx.step("a", trace.do, "a", 10)

    sim = simulate(app, capacity=20)
    for _ in range(33):
        sim.start(flow, LARGE)
    sim.run_until_idle()
    assert Counter(trace.times) == {0: 11, 10: 11, 20: 11}


def test_a_lost_workers_large_journals_go_out_over_several_turns(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        for n in range(4):
            await ctx.step(f"s{n}", lambda: LARGE)
        await ctx.step("last", trace.do, "last", 10)

    sim = simulate(app, partitions=1)
    handles = [sim.start(flow) for _ in range(20)]
    [lost] = sim._engine.workers
    heir, node = sim.start_worker(), sim._engine.node
    [home], turns = node.partitions, []
    while not turns or home.turn.lanes.demands:
        home.begin(node.now_ms, effects := Effects(1))
        if not turns:
            home.apply(WorkerGone(EVERYWHERE, lost, True))
        turns.append(sum(type(each) is Task for each in effects.notices[heir]))
        node.effects.extend(effects)
    assert sum(turns) == 20 and max(turns) * 4 * len(LARGE) <= 3 * DISPATCH_BYTES
    sim.kill_worker(lost)
    for handle in handles:
        handle.result()


def test_a_partition_keeps_nothing_of_what_its_last_turn_sent(app, simulate):
    @app.workflow
    async def flow(ctx, text: str):
        pass

    sim = simulate(app, partitions=1)
    sim.stop_worker()
    sim.start(flow, LARGE)
    [home], worker = sim._engine.node.partitions, WorkerInfo("w", 1, {"flow": ["1"]})
    home.begin(0, effects := Effects(1))
    home.apply(WorkerUp(EVERYWHERE, worker))
    home.end(0)
    assert len(effects.notices["w"]) == 1 and not home.turn.effects
