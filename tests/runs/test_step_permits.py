import asyncio
from functools import partial

import pytest
from pydantic import BaseModel

from tests.runs.support import failure, in_memory, replace_worker
from tidegate import Concurrency, Retry, Throttle

ONE = Concurrency(limit=1, pool="db")


class Job(BaseModel):
    tenant: str


def queued(app, trace, seconds=10, **limits):
    @app.workflow
    async def flow(ctx, job: Job):
        await ctx.step("a", trace.do, job.tenant, seconds, **limits)

    return flow


def start_each(sim, flow, tenants):
    return [sim.start(flow, Job(tenant=each)) for each in tenants]


def test_a_pool_is_a_queue_in_which_steps_hold_no_worker(app, simulate, trace):
    flow, sim = queued(app, trace, concurrency=Concurrency(2, pool="db")), simulate(app)
    start_each(sim, flow, "abcde")
    sim.advance(5)
    assert in_memory(sim) == 2
    sim.run_until_idle()
    assert (sorted(trace.names[:2]), trace.names[4]) == (["a", "b"], "e")
    assert trace.times == [0, 0, 10, 10, 20]


def test_a_pools_key_reads_the_payload(app, simulate, trace):
    flow, sim = queued(app, trace, concurrency=Concurrency(1, "tenant", "db")), simulate(app)
    start_each(sim, flow, "aab")
    sim.run_until_idle()
    assert (trace.names, trace.times) == (["a", "b", "a"], [0, 0, 10])


def test_each_attempt_takes_a_throttles_permit(app, simulate, trace):
    step = trace.raising(OSError(), OSError())

    @app.workflow
    async def flow(ctx):
        await ctx.step("a", step, throttle=Throttle(2, 60, pool="api"))

    simulate(app).start(flow).result()
    assert trace.times == [0, 1, 60]


def test_a_throttle_counts_from_the_attempt_not_from_the_grant(app, simulate, trace):
    flow, sim = queued(app, trace, 0, throttle=Throttle(1, 60, pool="api")), simulate(app)
    start_each(sim, flow, "abc")
    sim.advance(10)
    sim.stop_worker()
    sim.advance(490)
    sim.start_worker()
    sim.run_until_idle()
    assert trace.times == [0, 500, 560]


def test_a_back_off_holds_no_permit(app, simulate, trace):
    step = trace.raising(OSError())

    @app.workflow
    async def flow(ctx):
        await ctx.step("a", step, concurrency=ONE, retry=Retry(initial=100))

    sim = simulate(app)
    sim.start_many(flow, [None, None])
    sim.run_until_idle()
    assert trace.times == [0, 0, 100]


@pytest.mark.parametrize("fault", ["cancel", "terminate", "crash"])
def test_a_holder_that_goes_frees_its_permit(app, simulate, trace, fault):
    flow, sim = queued(app, trace, concurrency=ONE), simulate(app)
    first, queuing, _ = start_each(sim, flow, "abc")
    sim.advance(5)
    sim.cancel(queuing)
    replace_worker(sim) if fault == "crash" else getattr(sim, fault)(first)
    sim.run_until_idle()
    assert (trace.names[:2], trace.times[:2]) == (["a", "c"], [0, 5])
    assert trace.times[2:] == ([15] if fault == "crash" else [])


def test_a_run_that_is_being_undone_holds_no_permit_for_a_step_it_will_not_run(
    app, simulate, trace
):
    @app.workflow
    async def failing(ctx):
        await ctx.step("a", trace.do, "a", undo=lambda _: trace.do("undo", 1000))
        bad = ctx.step("bad", trace.raising(*[OSError()] * 3))
        await asyncio.gather(ctx.step("b", trace.do, "never", concurrency=ONE), bad)

    flow, sim = queued(app, trace, concurrency=ONE), simulate(app)
    start_each(sim, flow, "x")
    sim.start(failing)
    sim.advance(1)
    start_each(sim, flow, "y")[0].result()
    assert sim.now == 20 and "never" not in trace.names


def test_a_pool_serves_runs_or_steps_not_both(app, simulate, trace):
    app.external("other", concurrency=ONE)
    flow = queued(app, trace, concurrency=ONE)
    [handle] = start_each(simulate(app), flow, "a")
    assert "step 'a': pool 'db' admits runs" in failure(handle).error_message


@pytest.mark.parametrize(
    ("strict", "lax", "times"),
    [
        (Concurrency(1, pool="p"), Concurrency(50, pool="p"), [0, 10, 20, 30, 40, 50]),
        (Throttle(2, 60, pool="p"), Throttle(50, 60, pool="p"), [0, 0, 60, 60, 120, 120]),
        (Throttle(2, 60, pool="p"), Throttle(2, 1, pool="p"), [0, 0, 60, 60, 120, 120]),
    ],
)
def test_steps_that_give_one_pool_different_numbers_get_the_stricter(
    app, simulate, trace, strict, lax, times
):
    @app.workflow
    async def flow(ctx):
        option = type(strict).__name__.lower()
        await asyncio.gather(
            ctx.step("lax", trace.do, "lax", 10, **{option: lax}),
            ctx.step("strict", trace.do, "strict", 10, **{option: strict}),
        )

    sim = simulate(app)
    sim.start_many(flow, [None] * 3)
    sim.run_until_idle()
    assert trace.times == times


def test_a_raised_limit_holds_once_the_steps_with_the_old_one_are_through(app, simulate, trace):
    @app.workflow
    async def flow(ctx, limit: int):
        await ctx.step("a", trace.do, limit, 10, concurrency=Concurrency(limit, pool="p"))

    sim = simulate(app)
    for limit in (1, 1, 3, 3, 3):
        sim.start(flow, limit)
        sim.advance("1ms")
    sim.run_until_idle()
    assert trace.times == [0, 10, 20, 20, 20]


def test_partials_of_different_functions_share_no_limit(app, simulate, trace):
    async def other(name):
        await trace.do(name, 10)

    @app.workflow
    async def flow(ctx):
        steps = [partial(trace.do, "a", 10), partial(other, "b"), partial(other, "c")]
        one = Concurrency(1)
        await asyncio.gather(*(ctx.step(f"{n}", it, concurrency=one) for n, it in enumerate(steps)))

    simulate(app).start(flow).result()
    assert dict(zip(trace.names, trace.times, strict=True)) == {"a": 0, "b": 0, "c": 10}


@pytest.mark.parametrize("worker_dies", [False, True])
def test_a_lingering_threads_permit_comes_back_when_it_or_its_worker_ends(
    app, simulate, trace, worker_dies
):
    @app.workflow
    async def flow(ctx, hangs: bool):
        fn = print if hangs else partial(trace.do, "next")
        await ctx.step("a", fn, timeout=1, retry=Retry(1), concurrency=ONE)

    def slow_thread(_threads, run, in_thread):
        loop.call_later(100, (thread := loop.create_future()).set_result, run(in_thread))
        return thread

    sim = simulate(app)
    loop = sim._engine._loop
    loop.run_in_executor = slow_thread
    assert "TimeoutError" in failure(sim.start(flow, True)).error_message
    waiting = sim.start(flow, False)
    sim.advance_to(50)
    if worker_dies:
        replace_worker(sim)
    waiting.result()
    assert trace.times == [51 if worker_dies else 100]
