"""Parking, `resume`, `restart` and stall reports."""

import asyncio

import pytest

from tests.runs.support import failure, ledger, state
from tidegate import (
    App,
    Batch,
    Concurrency,
    FailureReport,
    PermanentError,
    RateLimit,
    StepExhausted,
)
from tidegate.processors.history import bundles


def fails_once(app, trace, undo=None, **options):
    last = trace.raising(PermanentError("no"))

    @app.workflow(**options)
    async def flow(ctx):
        await ctx.step("a", trace.do, "a", undo=undo)
        await ctx.sleep("nap", 10)
        await ctx.step("b", trace.do, "b")
        return await ctx.step("last", last)

    return flow


def test_a_parked_run_keeps_its_slot_and_resume_tries_only_the_failed_step(app, simulate, trace):
    flow = fails_once(app, trace, trace.undo, suspend_on_failure=True, concurrency=Concurrency(1))
    sim = simulate(app)
    first, second = sim.start(flow), sim.start(flow)
    assert sim.resume(first).status == "rejected"
    sim.advance("1d")
    assert (state(sim, first), state(sim, second)) == ("parked", "waiting")
    assert "resume it" in sim.restart(first).reason
    assert sim.resume(first).status == "confirmed"
    assert trace.names == ["a", "b", "try", "try", "a"]
    assert (first.result(), second.result()) == ("ok", "ok")


def test_cancelling_a_parked_run_undoes_it(app, simulate, trace):
    flow, sim = fails_once(app, trace, trace.undo, suspend_on_failure=True), simulate(app)
    handle = sim.start(flow)
    sim.run_until_idle()
    sim.cancel(handle)
    assert (state(sim, handle), trace.names) == ("cancelled", ["a", "b", "try", "undo a"])


def test_a_sleep_goes_on_while_its_run_is_parked(app, simulate, trace):
    step = trace.raising(PermanentError())

    @app.workflow(suspend_on_failure=True)
    async def flow(ctx):
        await asyncio.gather(ctx.sleep("nap", 100), ctx.step("a", step))

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(500)
    sim.resume(handle)
    handle.result()
    assert sim.now == 500


def test_resume_retries_a_step_whose_error_the_body_turned_into_its_own(app, simulate, trace):
    step = trace.raising(PermanentError())

    @app.workflow(suspend_on_failure=True)
    async def flow(ctx):
        try:
            return await ctx.step("a", step)
        except StepExhausted:
            await ctx.step("tell", trace.do, "tell")
            raise RuntimeError("gave up") from None

    sim = simulate(app)
    sim.resume(handle := sim.start(flow))
    assert handle.result() == "ok"


def test_resume_does_not_act_on_an_update_that_was_refused(app, simulate, trace):
    handler = trace.raising(ValueError("not now"))

    @app.workflow(updates={"u": int}, suspend_on_failure=True)
    async def flow(ctx):
        return await ctx.wait_for_update("u", lambda _: handler(), timeout=60)

    sim = simulate(app)
    handle = sim.start(flow)
    assert sim.update(handle, "u", 1).status == "rejected"
    sim.run_until_idle()
    sim.resume(handle)
    assert trace.names == ["try"]
    assert sim.update(handle, "u", 2).result == "ok"


@pytest.mark.parametrize(
    ("undone", "from_step", "again"),
    [(False, None, []), (False, "b", ["b"]), (False, "a", ["a", "b"]), (True, None, ["a"])],
)
def test_restart_keeps_finished_steps_unless_undone(app, simulate, trace, undone, from_step, again):
    flow, sim = fails_once(app, trace, trace.undo if undone else None), simulate(app)
    failure(handle := sim.start(flow))
    trace.names.clear()
    for _ in range(2):
        assert sim.restart(handle, from_step=from_step, id="once").status == "confirmed"
    assert handle.result() == "ok"
    assert trace.names == [*again, "try"]
    assert [(it.generation, it.status) for it in sim.outcomes()] == [
        (1, "failed"),
        (2, "succeeded"),
    ]
    assert len(sim.receipts()) == 1 and not ledger(sim, "replay_diverged")
    assert "succeeded, not failed" in sim.restart(handle).reason


def test_restart_waits_for_a_slot(app, simulate, trace):
    flow, sim = fails_once(app, trace, concurrency=Concurrency(limit=1)), simulate(app)
    failure(first := sim.start(flow))
    sim.start(flow)
    assert "no step 'x'" in sim.restart(first, from_step="x").reason
    sim.restart(first)
    assert state(sim, first) == "waiting"
    assert (first.result(), sim.now) == ("ok", 20)


def test_a_restart_that_a_control_drops_leaves_the_run_failed(app, simulate, trace):
    flow, sim = fails_once(app, trace, rate_limit=RateLimit(1, "1h")), simulate(app)
    failure(handle := sim.start(flow))
    assert "dropped" in sim.restart(handle).reason
    assert state(sim, handle) == "failed"


def test_restart_starts_again_only_the_children_that_did_not_succeed(app, simulate, trace):
    flaky = trace.raising(PermanentError())

    @app.workflow
    async def child(ctx, name: str):
        await ctx.sleep("nap", {"good": 1, "bad": 2, "slow": 60}[name])
        return await (ctx.step("a", flaky) if name == "bad" else ctx.step("a", trace.do, name))

    @app.workflow
    async def parent(ctx):
        handles = [await ctx.start_child(name, child, name) for name in ("good", "bad", "slow")]
        return await asyncio.gather(*[each.result() for each in handles])

    sim = simulate(app)
    failure(handle := sim.start(parent))
    sim.restart(handle)
    assert handle.result() == ["good", "ok", "slow"]
    assert trace.names == ["good", "try", "try", "slow"]


def test_a_failed_batchs_report_and_restart_both_hold_all_its_items(app, simulate, trace):
    step = trace.raising(PermanentError())

    @app.workflow
    async def handler(ctx, report: FailureReport):
        return report.payload

    @app.workflow(batch=Batch(max_size=3, timeout=5), on_failure="handler")
    async def flow(ctx, items: list[int]):
        await ctx.step("a", step)
        return items

    sim = simulate(app)
    handles = sim.start_many(flow, [1, 2, 3])
    assert sim.outcomes()[1].output == {"items": [1, 2, 3]}
    sim.restart(handles[1])
    assert [each.result() for each in handles] == [[1, 2, 3]] * 3


def test_a_stall_is_reported_once_and_changes_nothing_and_a_sleep_is_none(simulate, trace):
    stalls = []
    app = App("a", on_stalled=stalls.append, stall_after="10m")

    @app.workflow
    async def flow(ctx, seconds: int):
        await ctx.sleep("nap", "1d")
        for name in "ab":
            await ctx.step(name, trace.do, name, seconds)

    sim = simulate(app)
    sim.start(flow, 3600)
    sim.start(flow, 590)
    sim.run_until_idle()
    [entry] = ledger(sim, "stalled")
    assert entry.at == (86_400 + 600) * 1000
    assert [(each.run_id, each.state) for each in stalls] == [(entry.subject, "running")]
    assert [each.status for each in sim.outcomes()] == ["succeeded"] * 2


def test_a_run_that_finds_no_worker_is_a_stall(app, simulate, trace):
    flow, sim = fails_once(app, trace), simulate(app)
    sim.stop_worker()
    sim.start(flow)
    sim.advance("2h")
    assert [(it.at, it.detail["state"]) for it in ledger(sim, "stalled")] == [(1_800_000, "ready")]


def test_a_signal_that_is_being_checked_as_a_run_fails_holds_up_no_later_timeout(app, simulate):
    @app.workflow(signals={"go": int})
    async def flow(ctx):
        await ctx.wait_for_signal("go", timeout=10)

    sim = simulate(app)
    handle = sim.start(flow)
    failure(handle)
    [run_id] = [each.run_id for each in sim.outcomes()]
    [home] = [it.turn for it in sim._engine.node.partitions if it.turn.owns(run_id)]
    (run := bundles.find(home, run_id)).checking = 1  # as such a signal leaves it
    home.ended.save(run_id, run)
    sim.restart(handle)
    sim.advance(11)
    assert [each.error.type for each in sim.outcomes()] == ["WaitTimeout"] * 2
