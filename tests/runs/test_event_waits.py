"""Each wait takes its own event, and never claims that none came when one did."""

import asyncio

import pytest

from tests.runs.support import failure, state
from tidegate import App, WaitTimeout


@pytest.fixture
def app():
    app = App("a", keep_runs="10d")
    app.event("paid", dict, key="order")
    return app


def pay(sim, *numbers, order="o"):
    for number in numbers:
        sim.emit("paid", {"order": order, "n": number})


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(
    ("waits", "numbers"),
    [
        ([{"key": "o"}] * 3, [1, 2, 3]),
        ([{"key": "o"}, {}, {"key": "o"}], [1, 2, 3]),
        ([{"match": lambda it: it["n"] == 2}, {}, {}], [2, 1, 3]),
    ],
)
def test_no_event_is_taken_twice(app, simulate, waits, numbers, early):
    @app.workflow
    async def flow(ctx):
        await ctx.sleep("nap", "5h" if early else 0)
        return [(await ctx.wait_for_event("paid", **each))["n"] for each in waits]

    sim = simulate(app)
    handle = sim.start(flow)
    for number in (1, 2, 3):
        sim.advance("1h")
        pay(sim, number)
    assert handle.result() == numbers


def test_waits_side_by_side_share_out_the_events_and_one_that_lost_takes_none(app, simulate):
    @app.workflow
    async def flow(ctx):
        loser = asyncio.create_task(ctx.wait_for_event("paid", key="o"))
        await ctx.sleep("limit", 1)
        loser.cancel()
        got = await asyncio.gather(*(ctx.wait_for_event("paid", key="o") for _ in range(3)))
        await ctx.sleep("nap", "1h")
        return sorted(each["n"] for each in got)

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(60)
    assert len(sim.describe(handle).result["waits"]) == 3
    pay(sim, 1, 2, 3, 4)
    assert handle.result() == [1, 2, 3]


def dunning(app, terms, **options):
    @app.workflow
    async def flow(ctx):
        await ctx.sleep("terms", terms)
        try:
            return (await ctx.wait_for_event("paid", key="o", **options))["n"]
        except WaitTimeout:
            return "unpaid"


@pytest.mark.parametrize("options", [{}, {"match": bool}])
@pytest.mark.parametrize("terms", ["3d", "30d"])
def test_a_wait_for_an_event_that_has_expired_fails_naming_keep(app, simulate, terms, options):
    dunning(app, terms, **options)
    sim = simulate(app)
    handle = sim.start("flow")
    pay(sim, 1)
    error = failure(handle)
    assert error.error_type == "EventExpired" and "longer keep=" in error.error_message


def test_it_does_not_take_a_later_event_in_its_place(app, simulate):
    dunning(app, "3d")
    sim = simulate(app)
    handle = sim.start("flow")
    pay(sim, 1)
    sim.advance("71h")
    pay(sim, 2)
    assert failure(handle).error_type == "EventExpired"


@pytest.mark.parametrize(
    ("order", "before", "options"),
    [("other", False, {}), ("o", True, {}), ("o", False, {"since": "wait_start"})],
)
def test_an_expired_event_that_it_did_not_ask_for_is_a_plain_timeout(
    app, simulate, order, before, options
):
    dunning(app, "3d", **options)
    sim = simulate(app)
    handle = None if before else sim.start("flow")
    pay(sim, 1, order=order)
    sim.advance(1)
    assert (handle or sim.start("flow")).result() == "unpaid"


@pytest.mark.parametrize("match", [None, bool])
def test_a_loop_outlives_the_events_that_it_took(app, simulate, match):
    @app.workflow
    async def flow(ctx):
        got = []
        for _ in range(9):
            try:
                got.append(
                    (await ctx.wait_for_event("paid", key="o", match=match, timeout="5d"))["n"]
                )
            except WaitTimeout:
                got.append(None)
        return got

    sim = simulate(app)
    handle = sim.start(flow)
    for number in range(3):
        sim.advance("4d")
        pay(sim, number)
    assert handle.result() == [0, 1, 2, *[None] * 6]


def test_a_key_that_is_none_takes_nobody_elses_event(app, simulate):
    @app.workflow
    async def flow(ctx, order: str | None):
        await ctx.wait_for_event("paid", key=order)

    assert "its key is None" in failure(simulate(app).start(flow, None)).error_message


def test_a_wait_with_no_timeout_lasts_for_ever(app, simulate):
    ready = []

    @app.workflow(signals={"go": int}, updates={"set": int})
    async def flow(ctx):
        return await asyncio.gather(
            ctx.wait_for_signal("go", timeout=None),
            ctx.wait_for_update("set", abs, timeout=None),
            ctx.wait_for_event("paid", timeout=None),
            ctx.wait_for_budget("money", lambda: ready, recheck="3650d", timeout=None),
        )

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance("36501d")
    waits = sim.describe(handle).result["waits"]
    assert state(sim, handle) == "sleeping" and [each["until"] for each in waits].count(None) == 3
    sim.signal(handle, "go", 1)
    sim.update(handle, "set", -2)
    pay(sim, 3)
    ready.append(True)
    assert handle.result() == [1, 2, {"order": "o", "n": 3}, None]
