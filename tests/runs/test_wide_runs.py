"""Runs that gather much, and things that very many runs wait for."""

import asyncio

import pytest

from tidegate import App, Batch, SizeLimitExceeded, WaitTimeout
from tidegate.processors.events import join
from tidegate.processors.requests import replies
from tidegate.processors.runs import endings
from tidegate.schemas import limits
from tidegate.schemas.limits import KIB

TEXT = "x" * 10 * KIB


@pytest.fixture
def room_for_three(monkeypatch):
    monkeypatch.setattr(limits, "JOURNAL_BYTES", 35 * KIB)


def rows(sim, table):
    node = sim._engine.node
    node.flush()
    return [row for it in node.partitions for _, row in it.turn.tables()[table].scan("", 10_000)]


@pytest.mark.parametrize("kind", ["step", "child", "signal", "event", "emit"])
def test_the_journal_holds_its_limit_among_calls_in_flight(app, simulate, room_for_three, kind):
    news = app.event("news", str)

    @app.workflow
    async def part(ctx) -> str:
        return TEXT

    @app.workflow(signals={"say": str})
    async def flow(ctx) -> list[str]:
        async def child(name):
            return await (await ctx.start_child(name, part, None)).result()

        call = {
            "step": lambda name: ctx.step(name, lambda: TEXT),
            "child": child,
            "signal": lambda _: ctx.wait_for_signal("say", timeout=60),
            "event": lambda _: ctx.wait_for_event(news, timeout=60),
            "emit": lambda name: ctx.emit(name, news, TEXT),
        }[kind]
        results = await asyncio.gather(*map(call, "abcdefgh"), return_exceptions=True)
        await ctx.sleep("replayed", 100)
        return [type(each).__name__ for each in results]

    sim = simulate(app)
    handle = sim.start(flow)
    for _ in range(8):
        if kind == "signal":
            sim.signal(handle, "say", TEXT)
        elif kind == "event":
            sim.emit(news, TEXT)
    sim.stop_worker()
    sim.start_worker()

    results = handle.result()
    refused = results.count("SizeLimitExceeded")
    assert set(results) - {"SizeLimitExceeded"} <= {"str", "NoneType"}
    assert refused == 5 or (kind == "event" and refused > 5)  # each wait is offered the first
    assert sum(each.size for each in rows(sim, "n")) <= 35 * KIB
    if kind == "emit":
        assert len(rows(sim, "e")) == 3
    if kind == "signal":
        assert [each.type for each in sim.records("ledger")].count("signal_unread") == 5


def test_a_step_whose_result_the_home_refuses_is_undone(app, simulate, room_for_three):
    undone = []

    @app.workflow
    async def flow(ctx):
        await asyncio.gather(
            *(ctx.step(name, lambda it: it + TEXT, name, undo=undone.append) for name in "abcde")
        )

    sim = simulate(app)
    sim.start(flow)
    sim.run_until_idle()

    (outcome,) = sim.outcomes()
    assert (outcome.status, outcome.error.type) == ("failed", SizeLimitExceeded.__name__)
    assert sorted(undone) == [name + TEXT for name in "abcde"]


def test_what_a_restart_drops_makes_room_again(app, simulate, room_for_three):
    @app.workflow
    async def flow(ctx) -> int:
        results = [await ctx.step(name, lambda: TEXT) for name in "abc"]
        return len(results) // (ctx.generation - 1)

    sim = simulate(app)
    handle = sim.start(flow)
    sim.run_until_idle()
    sim.restart(handle, from_step="a")

    assert handle.result() == 3


def test_large_endings_and_messages_are_kept_apart_and_go_with_their_run(simulate):
    app = App("wide", keep_runs=100)

    @app.workflow
    async def part(ctx) -> str:
        return TEXT

    @app.workflow(signals={"say": str})
    async def flow(ctx) -> str:
        children = [await ctx.start_child(name, part, None) for name in "ab"]
        await ctx.sleep("nap", 10)
        return await children[0].result() + await ctx.wait_for_signal("say", timeout=1)

    sim = simulate(app)
    handle = sim.start(flow, delay=1)
    for mark in "12":
        sim.signal(handle, "say", mark + TEXT)
    sim.advance(5)
    assert len(rows(sim, "V")) == 4
    assert not any(it.value for it in rows(sim, "m")) and len(rows(sim, "m")) == 2
    assert not any(it.ending.output for it in rows(sim, "y")) and len(rows(sim, "y")) == 2

    assert handle.result() == f"{TEXT}1{TEXT}"
    sim.advance(200)
    assert rows(sim, "V") == []


def test_each_parent_of_a_batch_is_told_its_ending(app, simulate, monkeypatch):
    monkeypatch.setattr(endings, "SHARE", 7)
    monkeypatch.setattr(endings, "_MOST_IN_A_ROW", 8)

    @app.workflow(batch=Batch(20, 60))
    async def shared(ctx, items: list[int]) -> str:
        return TEXT

    @app.workflow
    async def flow(ctx, n: int) -> int:
        return len(await (await ctx.start_child("kid", shared, n)).result())

    sim = simulate(app)
    handles = [sim.start(flow, n) for n in range(20)]

    assert [each.result() for each in handles] == [len(TEXT)] * 20


def test_each_repeat_of_an_update_is_answered(app, simulate, monkeypatch):
    monkeypatch.setattr(replies, "SHARE", 7)

    @app.workflow(updates={"get": int})
    async def flow(ctx):
        await ctx.sleep("nap", 5)
        await ctx.wait_for_update("get", lambda _: TEXT, timeout=60)

    sim = simulate(app)
    sim.start(flow, id="a")
    request = b'{"op":"update","id":"q","workflow":"flow","start_id":"a","name":"get","payload":1}'
    for _ in range(20):
        sim._engine.feed("controls", None, request)
    sim.run_until_idle()

    assert [(it.request_id, it.result) for it in sim.records("replies")] == [("q", TEXT)] * 20


@pytest.mark.parametrize("partitions", [1, 3])
def test_events_for_many_keep_their_order_beat_timeouts_and_outlast_their_keep(
    app, simulate, monkeypatch, partitions
):
    monkeypatch.setattr(join, "_MOST_OFFERS", 2)
    news = app.event("news", int, keep=1)

    @app.workflow
    async def first(ctx) -> int | None:
        try:
            return await ctx.wait_for_event(news, timeout=5)
        except WaitTimeout:
            return None

    sim = simulate(app, partitions=partitions)
    handles = [sim.start(first) for _ in range(30)]
    node = sim._engine.node
    for n in (1, 2):
        node.feed("events", None, b'{"name": "news", "payload": %d}' % n)
    for number in list(node.effects.commands):
        node._apply(number, node.effects.commands.pop(number))
    assert len(rows(sim, "U")) == 2
    node.now_ms += 10_000  # the node was away
    while node.fire_one():
        pass

    assert [each.result() for each in handles] == [1] * 30
    assert rows(sim, "U") == []


def test_a_run_that_waits_again_is_not_offered_the_event_that_it_took(app, simulate, monkeypatch):
    monkeypatch.setattr(join, "_MOST_OFFERS", 2)
    news = app.event("news", int)

    @app.workflow
    async def both(ctx) -> list[int]:
        return [await ctx.wait_for_event(news, timeout=5) for _ in range(2)]

    sim = simulate(app, partitions=1)
    handles = [sim.start(both) for _ in range(9)]
    sim.emit(news, 1)
    sim.emit(news, 2)

    assert [each.result() for each in handles] == [[1, 2]] * 9


def test_release_budget_reaches_and_counts_more_than_a_chunk(app, simulate):
    headroom = []

    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_budget("money", lambda: bool(headroom), "1h", timeout="1d")

    sim = simulate(app, partitions=1)
    sim.start_many(flow, [None] * 150)
    headroom.append(True)

    assert sim.release_budget("money").result == {"released": 150}
    assert len(sim.outcomes()) == 150


def test_the_search_for_stalls_goes_on_where_it_stopped(simulate):
    app = App("wide", stall_after=10)

    @app.workflow
    async def flow(ctx):
        await ctx.step("hang", asyncio.sleep, 100)

    sim = simulate(app, partitions=1)
    sim.start_many(flow, [None] * 600)
    sim.advance(11)

    stalled = [each.subject for each in sim.records("ledger") if each.type == "stalled"]
    assert sorted(stalled) == sorted(each.run_id for each in sim.admissions())


def test_a_backlog_of_ready_runs_holds_up_only_its_own_workflow(app, simulate):
    async def body(ctx):
        await ctx.step("work", asyncio.sleep, 1)

    crowd, other = app.workflow("crowd")(body), app.workflow("other")(body)
    sim = simulate(app, partitions=1)
    sim.stop_worker()
    sim.start_many(crowd, [None] * 40)
    sim.start(other)
    sim.start_worker(capacity=2)
    sim.run_until_idle()

    assert [each.workflow for each in sim.outcomes()].index("other") < 6
