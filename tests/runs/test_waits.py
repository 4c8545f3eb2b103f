import asyncio

import pytest
from pydantic import BaseModel

from tests.runs.support import failure, in_memory, ledger, state
from tidegate import WaitTimeout

DAY = 86_400


class Vote(BaseModel):
    n: int
    topic: str = "t"


def test_sleeps_hold_no_worker_and_end_on_time(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        await ctx.sleep("month", "30d")
        await ctx.step("a", trace.do, "a")
        await ctx.sleep_until("past", "1970-01-02T00:00:00Z")
        await ctx.sleep_until("march", "1970-03-01T00:00:00Z")

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(5)
    assert (in_memory(sim), state(sim, handle)) == (0, "sleeping")
    sim.restart_node()
    handle.result()
    assert (trace.times, sim.now) == ([30 * DAY], 59 * DAY)


def test_signals_are_kept_in_order_from_before_admission(app, simulate):
    @app.workflow(signals={"vote": Vote, "other": int})
    async def flow(ctx):
        await ctx.sleep("nap", 60)
        return [(await ctx.wait_for_signal("vote")).n for _ in range(4)]

    sim = simulate(app)
    handle = sim.start(flow, delay=50)
    sim.signal(handle, "other", 0)
    for n in range(4):
        assert sim.signal(handle, "vote", Vote(n=n), id=f"v{n}").status == "confirmed"
        sim.signal(handle, "vote", Vote(n=n), id=f"v{n}")
        sim.advance(40)
    assert handle.result() == [0, 1, 2, 3]
    assert [each.detail["name"] for each in ledger(sim, "signal_unread")] == ["other"]
    assert sim.signal(handle, "vote", Vote(n=9)).status == "already_terminal"


@pytest.mark.parametrize("op", ["signal", "update"])
@pytest.mark.parametrize(("name", "payload"), [("vote", {"n": "x"}), ("veto", {"n": 1})])
def test_an_invalid_message_is_refused_to_its_sender(app, simulate, op, name, payload):
    @app.workflow(signals={"vote": Vote}, updates={"vote": Vote})
    async def flow(ctx):
        return (await ctx.wait_for_signal("vote")).n

    sim = simulate(app)
    handle = sim.start(flow)
    run_id = sim.admissions()[0].run_id
    reply = getattr(sim, op)(run_id, name, payload)
    assert reply.status == "rejected"
    assert run_id in reply.reason and f"{op} {name!r}" in reply.reason
    sim.signal(run_id, "vote", {"n": 2})
    assert handle.result() == 2


def test_an_update_is_answered_once_by_its_handler_which_may_refuse_it(app, simulate):
    handled = []

    def double(vote: Vote) -> Vote:
        handled.append(vote.n)
        if vote.n < 0:
            raise ValueError("negative")
        return Vote(n=2 * vote.n)

    @app.workflow(updates={"vote": Vote})
    async def flow(ctx):
        result = await ctx.wait_for_update("vote", double)
        await ctx.sleep("nap", 10)
        return result.n

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(60)
    refused = sim.update(handle, "vote", Vote(n=-1))
    assert (refused.status, refused.reason) == ("rejected", "ValueError: negative")
    for _ in range(2):
        assert sim.update(handle, "vote", Vote(n=4), id="u").result == {"n": 8, "topic": "t"}
    left = sim.update(handle, "vote", Vote(n=5))
    assert left.status == "rejected" and "ended" in left.reason
    assert (handle.result(), handled) == (8, [-1, 4])


@pytest.mark.parametrize(
    ("wait", "seconds"),
    [
        (lambda ctx: ctx.wait_for_signal("m"), DAY),
        (lambda ctx: ctx.wait_for_signal("m", timeout=90), 90),
        (lambda ctx: ctx.wait_for_update("m", str), DAY),
        (lambda ctx: ctx.wait_for_event("voted", key="t"), DAY),
        (lambda ctx: ctx.wait_for_event("voted", timeout=0), 0),
        (lambda ctx: ctx.wait_for_budget("b", bool, recheck="2d"), 7 * DAY),
    ],
)
def test_waits_time_out_and_a_replay_sees_the_same(app, simulate, wait, seconds):
    app.event("voted", Vote, key="topic")

    @app.workflow(signals={"m": int}, updates={"m": int})
    async def flow(ctx):
        with pytest.raises(WaitTimeout):
            await wait(ctx)
        await ctx.sleep("nap", 60)

    sim = simulate(app)
    sim.start(flow).result()
    assert sim.now == seconds + 60


@pytest.mark.parametrize(("since", "expected"), [("run_start", 1), ("wait_start", 3)])
def test_an_event_sent_1_ms_after_the_start_is_there_for_a_later_wait(
    app, simulate, since, expected
):
    voted = app.event("voted", Vote, key="topic")

    @app.workflow
    async def flow(ctx):
        await ctx.sleep("nap", 60)
        return (await ctx.wait_for_event(voted, key="t", since=since)).n

    sim = simulate(app)
    sim.emit(voted, Vote(n=0))
    sim.advance(1)
    handle = sim.start(flow, delay=10)
    sim.advance("1ms")
    sim.emit(voted, Vote(n=1))
    sim.advance(100)
    sim.emit(voted, Vote(n=2, topic="other"))
    sim.emit(voted, Vote(n=3))
    assert handle.result() == expected


def test_match_passes_over_events_without_moving_the_timeout(app, simulate):
    voted = app.event("voted", Vote, key="topic")

    @app.workflow
    async def flow(ctx, least: int):
        return (await ctx.wait_for_event(voted, match=lambda it: it.n >= least, timeout=100)).n

    sim = simulate(app)
    found, missed = sim.start_many(flow, [3, 9])
    for n in range(5):
        sim.advance(10)
        sim.emit(voted, Vote(n=n, topic=str(n)))
    assert found.result() == 3
    assert (failure(missed).error_type, sim.now) == ("WaitTimeout", 100)


@pytest.mark.parametrize(("nap", "status"), [(50, "succeeded"), (70, "failed")])
def test_events_are_kept_for_as_long_as_declared(app, simulate, nap, status):
    voted = app.event("voted", Vote, key="topic", keep=60)

    @app.workflow
    async def flow(ctx):
        await ctx.sleep("nap", nap)
        await ctx.wait_for_event(voted, key="t")

    sim = simulate(app)
    sim.start(flow)
    sim.emit(voted, Vote(n=1))
    sim.run_until_idle()
    assert sim.outcomes()[0].status == status


def test_a_budget_holds_a_run_until_there_is_headroom_and_only_then(app, simulate, trace):
    headroom = []

    async def has_headroom():
        await trace.do("check")
        return headroom[0]  # an error is no headroom

    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_budget("tokens", has_headroom)
        await ctx.sleep("nap", 60)

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(1000)
    headroom.append(False)
    assert sim.release_budget("tokens").status == "confirmed"
    assert len(sim.list("budgets").result["items"]) == 1
    sim.advance(10)
    headroom[0] = True
    sim.release_budget("other")
    sim.advance(10)
    sim.release_budget("tokens")
    handle.result()
    assert trace.times == [0, 900, 1000, 1020]


def test_one_run_can_wait_for_one_budget_again_and_in_parallel(app, simulate):
    left = [1]

    def take():
        return bool(left and left.pop())

    @app.workflow
    async def flow(ctx):
        await asyncio.gather(*[ctx.wait_for_budget("tokens", take) for _ in range(3)])

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(60)
    left += [1, 1]
    sim.release_budget("tokens")
    handle.result()
    assert (sim.now, left) == (60, [])
