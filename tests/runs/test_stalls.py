"""Stalls of parked runs, long waits and backlogs, and the ledger's `awaiting`."""

import asyncio

import pytest

from tests.runs.support import ledger
from tidegate import App, DeclarationError, WaitTimeout

DAY = 86_400


def waiter(stalls, **options):
    app = App("a", on_stalled=stalls.append, **options)
    paid = app.event("paid", int)

    @app.workflow(signals={"go": int}, updates={"edit": int})
    async def flow(ctx, kind: str):
        if kind == "signal":
            await ctx.wait_for_signal("go", timeout=None)
        elif kind == "update":
            await ctx.wait_for_update("edit", abs, timeout="30d")
        elif kind == "event":
            await ctx.wait_for_event(paid, match=lambda it: it > 0, timeout=None)
        elif kind == "brief":
            await ctx.wait_for_signal("go", timeout="7d")
        else:
            await ctx.sleep("nap", "20d")

    return app


def days(sim):
    return [each.at / 1000 / DAY for each in ledger(sim, "stalled")]


@pytest.mark.parametrize(
    ("kind", "name"), [("signal", "go"), ("update", "edit"), ("event", "paid")]
)
def test_a_long_wait_is_reported_once_and_goes_on(simulate, kind, name):
    sim = simulate(waiter(stalls := []))
    handle = sim.start("flow", kind, delay="1d")
    for _ in range(10):
        sim.advance("2d")
        sim.emit("paid", 0)  # which does not match, and so does not begin the wait anew
    [stall] = stalls
    assert (stall.reason, stall.name, stall.state) == (kind, name, "sleeping")
    assert stall.since.timestamp() == DAY and days(sim) == [8]
    assert ledger(sim, "stalled")[0].detail["reason"] == kind
    sim.emit("paid", 1) if kind == "event" else getattr(sim, kind)(handle, name, 1)
    handle.result()


def test_a_sleep_and_a_wait_that_ends_in_time_are_no_stalls(simulate):
    sim = simulate(waiter(stalls := []))
    handle = sim.start_many("flow", ["signal", "brief", "sleep"])[0]
    sim.advance("6d")
    sim.signal(handle, "go", 1)
    sim.advance("30d")
    assert stalls == [] and len(sim.outcomes()) == 3


@pytest.mark.parametrize(
    ("before", "after", "day"), [("7d", "3d", 3), ("7d", "1d", 2), ("3d", "9d", 9), (None, "4d", 4)]
)
def test_a_deploy_changes_the_time_for_waits_that_have_begun(simulate, before, after, day):
    sim = simulate(waiter([], stall_waits_after=before), partitions=1)
    sim.start_many("flow", ["signal"] * 70)
    sim.advance("2d")
    sim.deploy(waiter([], stall_waits_after=after))
    sim.advance("10d")
    sim.deploy(waiter([], stall_waits_after="1h"))
    assert days(sim) == [day] * 70


def test_long_waits_can_be_left_unreported(simulate):
    sim = simulate(waiter(stalls := []))
    sim.start("flow", "signal")
    sim.deploy(waiter(stalls, stall_waits_after=None))
    sim.advance("400d")
    assert stalls == []
    with pytest.raises(DeclarationError, match="stall_waits_after"):
        App("a", stall_waits_after="soon")


def test_a_run_is_reported_each_time_that_it_parks(simulate):
    app = App("a", on_stalled=(stalls := []).append)

    @app.workflow(suspend_on_failure=True)
    async def flow(ctx):
        raise ValueError

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance("8d")
    sim.resume(handle)
    assert [(it.state, it.reason) for it in stalls] == [("parked", "parked")] * 2


def test_a_step_that_reports_progress_is_no_stall_until_it_stops(simulate):
    app = App("a", on_stalled=(stalls := []).append)

    @app.workflow
    async def flow(ctx):
        async def work():
            for _ in range(6):
                await asyncio.sleep(600)
                ctx.progress("still here")
            await asyncio.sleep(7200)

        await ctx.step("work", work)

    simulate(app).start(flow).result()
    assert [(it.reason, it.since.timestamp()) for it in stalls] == [("no_progress", 3600)]


def test_a_run_of_low_priority_behind_a_backlog_of_newer_ones_is_reported(simulate):
    app = App("a", on_stalled=(stalls := []).append)

    @app.workflow(priority=lambda number: number)
    async def flow(ctx, number: int): ...

    sim = simulate(app, partitions=1)
    sim.stop_worker()
    sim.start(flow, 0)
    sim.advance("20m")
    sim.start_many(flow, [1] * 1100)
    sim.advance("15m")
    assert [(it.run_id, it.reason) for it in stalls] == [(sim.admissions()[0].run_id, "no_worker")]


def test_the_ledger_says_once_that_a_run_awaits_a_message_that_is_not_there(simulate):
    app = App("a", recording="coarse")

    @app.workflow(signals={"go": int}, updates={"edit": int})
    async def flow(ctx):
        await ctx.wait_for_signal("go")
        with pytest.raises(WaitTimeout):
            await asyncio.gather(ctx.wait_for_signal("go", timeout="1h"), ctx.sleep("nap", 5))
        await ctx.wait_for_update("edit", abs, timeout=None)

    sim = simulate(app)
    handle = sim.start(flow, id="one", tenant="acme", delay=1)
    sim.signal(handle, "go", 1)
    sim.advance("2h")
    whose = {"start_id": "one", "tenant": "acme"}
    assert [(it.subject, it.workflow, it.detail) for it in ledger(sim, "awaiting")] == [
        (sim.admissions()[0].run_id, "flow", detail | whose)
        for detail in (
            {"kind": "signal", "name": "go", "until": 3_601_000},
            {"kind": "update", "name": "edit", "until": None},
        )
    ]
