"""Cancels, timeouts and undo."""

import asyncio
from contextlib import suppress

import pytest

from tests.runs.support import Link, failure, replace_worker, state
from tidegate import App, PermanentError, Retry, RunCancelled, Singleton
from tidegate.schemas.sealing import new_key


def saga(app, trace, **options):
    @app.workflow(**options)
    async def flow(ctx, fails: bool):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        await ctx.step("plain", trace.do, "plain")
        await ctx.step("b", trace.do, "b", 100, undo=trace.undo)
        await ctx.sleep("nap", 100)
        if fails:
            raise ValueError("no")

    return flow


UNDONE = ["a", "plain", "b", "undo b", "undo a"]


def test_a_failure_undoes_finished_steps_in_reverse(app, simulate, trace):
    flow = saga(app, trace)
    assert failure(simulate(app).start(flow, True)).error_type == "ValueError"
    assert trace.names == UNDONE


@pytest.mark.parametrize(("at", "ends"), [(10, 100), (101, 101), (150, 150)])
def test_a_cancel_lets_the_step_in_flight_finish_past_the_grace_and_undoes_it(
    app, simulate, trace, at, ends
):
    flow, sim = saga(app, trace), simulate(app)
    handle = sim.start(flow, False)
    sim.advance(at)
    sim.cancel(handle)
    with pytest.raises(RunCancelled):
        handle.result()
    assert (trace.names, sim.now) == (UNDONE, ends)


def test_a_finish_timeout_undoes(app, simulate, trace):
    flow = saga(app, trace, finish_timeout=150)
    assert failure(simulate(app).start(flow, False)).error_type == "FinishTimeout"
    assert trace.names == UNDONE


def test_terminate_waits_for_nobody_and_undoes_nothing(app, simulate, trace):
    flow, sim = saga(app, trace), simulate(app)
    handle = sim.start(flow, False)
    sim.terminate(handle)
    assert state(sim, handle) == "cancelled"
    sim.advance("1h")
    assert trace.names == ["a", "plain", "b"]


def test_an_evicted_run_is_undone_before_its_heir_begins(app, simulate, trace):
    flow, sim = saga(app, trace, singleton=Singleton("cancel")), simulate(app)
    sim.start(flow, False)
    sim.advance(10)
    sim.start(flow, False).result()
    assert trace.names == [*UNDONE, "a", "plain", "b"]


def test_parallel_steps_are_undone_in_the_reverse_of_their_finishing(app, simulate, trace):
    async def branch(ctx, name, seconds):
        await ctx.step(name, trace.do, name, seconds, undo=trace.undo)
        await ctx.step(f"after {name}", trace.do, f"after {name}")

    @app.workflow
    async def flow(ctx):
        bad = ctx.step("bad", trace.raising(*[OSError()] * 3))
        await asyncio.gather(branch(ctx, "slow", 9), branch(ctx, "quick", 1), bad)

    failure(simulate(app).start(flow))
    assert trace.names[-2:] == ["undo slow", "undo quick"]
    assert "after slow" not in trace.names


def test_a_failed_undo_parks_and_resume_goes_on_from_it(app, simulate, trace):
    refund = trace.raising(*[OSError()] * 3)

    @app.workflow
    async def flow(ctx):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        await ctx.step("b", trace.do, "b", undo=lambda _: refund(), retry=Retry(2, initial=60))
        await ctx.step("c", trace.do, "c", undo=trace.undo)
        raise ValueError("no")

    sim = simulate(app)
    handle = sim.start(flow)
    sim.run_until_idle()
    assert (state(sim, handle), sim.outcomes()) == ("parked", [])
    assert "resume or terminate it" in sim.cancel(handle).reason
    sim.resume(handle)
    assert failure(handle).error_type == "ValueError"
    assert trace.names == ["a", "b", "c", "undo c", *["try"] * 4, "undo a"]


def test_a_body_cannot_catch_its_way_out_of_an_undo(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        with suppress(asyncio.CancelledError):
            await ctx.sleep("nap", 100)
        with suppress(asyncio.CancelledError):
            await ctx.step("b", trace.do, "b")

    sim = simulate(app)
    sim.cancel(handle := sim.start(flow))
    with pytest.raises(RunCancelled):
        handle.result()
    assert trace.names == ["a", "undo a"]


def test_a_step_that_ignores_a_cancel_costs_the_grace_and_no_more(app, simulate, trace):
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(1000)
        await asyncio.sleep(100)

    @app.workflow
    async def flow(ctx):
        await ctx.step("a", stubborn)
        await ctx.step("b", trace.do, "b")

    sim = simulate(app)
    sim.cancel(handle := sim.start(flow))
    with pytest.raises(RunCancelled):
        handle.result()
    assert sim.now == 30
    sim.advance("1h")
    assert trace.names == []


def test_a_success_that_crosses_a_cancel_stands(app, simulate):
    @app.workflow
    async def flow(ctx):
        return 1

    sim = simulate(app)
    Link(sim, lambda: 1)
    handle = sim.start(flow)
    sim.advance(1.5)
    assert sim.cancel(handle).status == "confirmed"
    assert handle.result() == 1


def test_a_step_whose_record_crosses_a_cancel_is_undone_however_late(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        await ctx.sleep("nap", "1h")

    sim = simulate(app)
    Link(sim, lambda: 1)
    handle = sim.start(flow)
    sim.advance(3.5)
    sim.cancel(handle)
    sim.advance(0.75)
    sim.kill_worker()
    sim.advance(600)
    sim.start_worker()
    with pytest.raises(RunCancelled):
        handle.result()
    assert trace.names == ["a", "undo a"]


@pytest.mark.parametrize("first_step", [0, 4])
def test_a_cancel_while_the_worker_is_cut_off_stops_the_next_step(app, simulate, trace, first_step):
    @app.workflow
    async def flow(ctx):
        await ctx.step("a", trace.do, "a", first_step)
        await ctx.sleep("nap", 20)
        await ctx.step("b", trace.do, "b")

    sim = simulate(app)
    Link(sim, lambda: 15 - sim.now if 5 <= sim.now < 15 else 0)
    handle = sim.start(flow)
    sim.advance(10)
    sim.cancel(handle)
    sim.advance(60)
    assert (state(sim, handle), trace.names) == ("cancelled", ["a"])


def test_an_undo_in_flight_runs_again_after_a_crash_and_a_recorded_one_does_not(
    app, simulate, trace
):
    async def slowly(result):
        await trace.do(f"undo {result}", 10)

    @app.workflow
    async def flow(ctx):
        for name in "ab":
            await ctx.step(name, trace.do, name, undo=slowly)
        await ctx.step("bad", trace.raising(PermanentError("no")))

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(15)
    replace_worker(sim)
    assert failure(handle).error_type == "StepExhausted"
    assert trace.names == ["a", "b", "try", "undo b", "undo a", "undo a"]


def test_a_cancelled_run_whose_undo_needs_a_missing_key_parks(simulate, trace):
    apps = [App("a", encryption_keys=new_key()) for _ in range(2)]
    for each in apps:
        saga(each, trace, encrypt=True)
    sim = simulate(apps[0])
    handle = sim.start("flow", False)
    sim.advance(150)
    sim.stop_worker()
    sim.start_worker(apps[1])
    sim.cancel(handle)
    assert state(sim, handle) == "parked"
    replace_worker(sim)
    sim.resume(handle)
    assert (state(sim, handle), trace.names) == ("cancelled", UNDONE)
