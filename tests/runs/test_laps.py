"""`continue_as_new`: a run goes through its body again and again, and stays the same run."""

import asyncio

import pytest
from pydantic import BaseModel

from tests.runs.support import Killer, Link, failure, ledger, replace_worker, state
from tidegate import (
    App,
    Batch,
    Concurrency,
    EventExpired,
    InvalidStep,
    Retry,
    RunCancelled,
    Singleton,
    WaitTimeout,
    current_step,
)
from tidegate.processors.runs import laps
from tidegate.schemas import commands as c
from tidegate.schemas.sealing import new_key
from tidegate.schemas.starts import RoutedEvent
from tidegate.worker import context, taken_events


class Note(BaseModel):
    key: str = "k"
    n: int = 0


def rows(sim):
    """The number of rows in each table that a run's laps could fill."""
    sim._engine.node.flush()
    tables = [each.turn.tables() for each in sim._engine.node.partitions]
    return {code: sum(len(it[code].scan("", 10**6)) for it in tables) for code in "rinwymVuD"}


def test_it_is_one_run_with_new_ids_in_each_lap(app, simulate):
    ids, tick = [], app.event("tick", Note)

    @app.workflow(idempotency_key="key")
    async def child(ctx, note: Note): ...

    @app.workflow()
    async def count(ctx, n: int) -> int:
        made = [str(ctx.uuid()), (await ctx.start_child("child", child, Note())).start_id]
        await ctx.emit("tick", tick, Note(n=n))
        await ctx.step("note", lambda: ids.append([current_step().step_id, *made]))
        if n < 2:
            await ctx.continue_as_new(n + 1)
        return ctx.lap

    @app.workflow()
    async def listen(ctx, _: None) -> list[int]:
        return [(await ctx.wait_for_event(tick)).n for _ in range(3)]

    sim = simulate(app)
    listener, handle = sim.start(listen), sim.start(count, 0)
    assert handle.result() == 3 and listener.result() == [0, 1, 2]
    (admission,) = [it for it in sim.admissions() if it.workflow == "count"]
    assert [it.generation for it in sim.outcomes() if it.workflow == "count"] == [1]
    assert [(it.subject, it.detail["lap"]) for it in ledger(sim, "continued")] == [
        (admission.run_id, 2),
        (admission.run_id, 3),
    ]
    assert len({each for lap in ids for each in lap}) == 9
    assert ids[0][0] == f"{admission.run_id}:1:note" and ids[0][2] == f"{admission.run_id}:1:child"
    statuses = [it.status for it in sim.records("receipts") if it.workflow == "child"]
    assert statuses == ["admitted", "duplicate", "duplicate"]


def test_it_keeps_its_key_its_slot_and_its_finish_timeout(app, simulate):
    @app.workflow(
        singleton=Singleton("skip", key="key"), concurrency=Concurrency(1), finish_timeout="90m"
    )
    async def forever(ctx, note: Note):
        await ctx.sleep("nap", "20m")
        await ctx.continue_as_new({"key": "another", "n": note.n + 1})

    sim = simulate(app)
    handle = sim.start(forever, Note())
    sim.advance("70m")
    assert state(sim, sim.start(forever, Note())) == "skipped"
    assert state(sim, sim.start(forever, Note(key="another"))) == "waiting"
    described = sim.describe(handle).result
    assert (described["lap"], described["payload"]) == (4, {"key": "another", "n": 3})
    assert failure(handle).error_type == "FinishTimeout"
    assert len(ledger(sim, "continued")) == 4


@pytest.mark.parametrize("delay", [None, lambda: 0.3])
def test_signals_that_a_lap_did_not_read_go_to_the_next_in_order(app, simulate, delay):
    @app.workflow(signals={"add#1": int})
    async def gather(ctx, got: list[int]) -> list[int]:
        if len(got) == 9:
            return got
        first, *_ = [asyncio.create_task(ctx.wait_for_signal("add#1")) for _ in range(3)]
        await ctx.continue_as_new([*got, await first])

    sim = simulate(app)
    Link(sim, delay)
    handle = sim.start(gather, [])
    for n in range(9):
        sim.signal(handle, "add#1", n)
    assert handle.result() == list(range(9))


def test_an_update_is_handled_once_whichever_lap_takes_it(app, simulate, trace):
    async def handler(n: int) -> int:
        await trace.do(n, 10)
        return n

    @app.workflow(updates={"ask": int})
    async def serve(ctx, _: None):
        async def answer():
            while True:
                await ctx.wait_for_update("ask", handler)

        await asyncio.wait(
            [asyncio.create_task(it) for it in (answer(), ctx.sleep("lap", "1s"))],
            return_when="FIRST_COMPLETED",
        )
        await ctx.continue_as_new()

    sim = simulate(app)
    Link(sim, lambda: 0.3)
    handle = sim.start(serve)
    for n in range(12):
        sim.advance(0.17 * n)
        assert sim.update(handle, "ask", n, timeout=60).result == n
    assert trace.names == list(range(12))


def test_what_was_open_is_closed_and_brings_nothing_to_the_next_lap(app, simulate, trace):
    tick = app.event("tick", Note, key="key")

    @app.workflow()
    async def child(ctx, n: int) -> int:
        await ctx.sleep("nap", n)
        return n

    @app.workflow()
    async def twice(ctx, n: int) -> list:
        async def result():
            return await (await ctx.start_child("child", child, n)).result()

        async def event():
            return (await ctx.wait_for_event(tick, key=str(n))).n

        began = ctx.now()
        step = ctx.step("slow", trace.do, str(n), n, concurrency=Concurrency(1))
        calls = asyncio.gather(step, result(), event(), ctx.sleep("nap", n))
        if ctx.lap == 1:
            await ctx.sleep("short", 1)
            await ctx.continue_as_new(20)
        return [*await calls, (ctx.now() - began).seconds]

    sim = simulate(app)
    handle = sim.start(twice, 10)
    sim.advance(2)
    assert trace.times[1] - trace.times[0] == 1  # its permit came back at once
    for n in (10, 20):
        sim.emit(tick, Note(key=str(n), n=n))
    assert handle.result() == ["20", 20, 20, None, 20]


def test_an_event_on_its_way_to_an_earlier_lap_is_not_taken_for_another_key(app, simulate):
    tick = app.event("tick", Note, key="key")

    @app.workflow()
    async def twice(ctx, key: str) -> str:
        if ctx.lap == 1:
            await asyncio.gather(ctx.wait_for_event(tick, key=key), move_on(ctx))
        return (await ctx.wait_for_event(tick, key=key)).key

    async def move_on(ctx):
        await ctx.sleep("nap", 1)
        await ctx.continue_as_new("new")

    sim = simulate(app)
    handle = sim.start(twice, "old")
    sim.advance(5)
    late = c.Offer(sim.admissions()[0].run_id, None, "0" * 24, "event:tick#1\x1eagain")
    late.event = RoutedEvent("tick", "old", b'{"key":"old"}', 0, 0, serial="1")
    sim._engine.node.effects.send(late)
    sim.emit(tick, Note(key="new"))
    assert handle.result() == "new"


@pytest.mark.parametrize("keyed", [(True,), (False,), (True, False), (False, False, True)])
def test_no_lap_takes_an_event_that_an_earlier_one_took(app, simulate, keyed, monkeypatch):
    monkeypatch.setattr(taken_events, "_STAY_LISTED", 1)
    tick = app.event("tick", Note, key="key")

    @app.workflow()
    async def listen(ctx, got: list[int]) -> list[int]:
        key = {"key": "k"} if keyed[len(got) % len(keyed)] else {}
        late = {"match": lambda it: it.n == 4} if len(got) == 2 else {}
        try:
            note = await ctx.wait_for_event(tick, timeout="1m", **key, **late)
        except WaitTimeout:
            return got
        await ctx.continue_as_new([*got, note.n])

    sim = simulate(app)
    handle = sim.start(listen, [])
    for n in range(8):
        sim.emit(tick, Note(n=n))
    assert handle.result() == [0, 1, 4, 2, 3, 5, 6, 7]


def test_events_that_were_taken_and_have_expired_are_not_missed(app, simulate):
    tick = app.event("tick", Note, key="key", keep="1m")

    @app.workflow()
    async def listen(ctx, got: list[int]) -> list[int]:
        await ctx.sleep("nap", "1h" if got else 0)
        try:
            note = await ctx.wait_for_event(tick, key="k", timeout="10m")
        except EventExpired:
            return got
        await ctx.continue_as_new([*got, note.n])

    sim = simulate(app)
    handle = sim.start(listen, [])
    for n, pause in enumerate(["65m", "5m", "5m"]):
        sim.emit(tick, Note(n=n))
        sim.advance(pause)
    assert handle.result() == [0, 1]  # the third came and went during a nap


def test_the_place_among_events_is_bounded(app, simulate, monkeypatch):
    monkeypatch.setattr(taken_events, "MOST_CARRIED", 3)
    tick, sizes = app.event("tick", Note, key="key"), []

    @app.workflow()
    async def listen(ctx, n: int):
        sizes.append(len(ctx._home.task.events or b""))
        await ctx.wait_for_event(tick, key=str(n % 10), timeout="1h")
        await ctx.continue_as_new(n + 1)

    sim = simulate(app)
    handle = sim.start(listen, 0)
    for n in range(10):
        sim.advance(1)
        sim.emit(tick, Note(key=str(n)))
    assert failure(handle).error_type == "WaitTimeout"  # not the first key's event again
    assert len(ledger(sim, "continued")) == 10 and sizes[-1] == sizes[4]


def test_children_go_on_and_follow_the_end_of_the_run(app, simulate):
    @app.workflow()
    async def child(ctx, hours: int):
        await ctx.sleep("nap", hours * 3600)

    @app.workflow()
    async def parent(ctx, _: None):
        if ctx.lap < 3:
            await ctx.start_child("short", child, 1)
            await ctx.start_child("long", child, 9)
            await ctx.start_child("free", child, 9, on_parent_close="abandon")
            await ctx.continue_as_new()
        await ctx.sleep("nap", "2h")

    sim = simulate(app)
    sim.start(parent)
    sim.advance("90m")
    assert rows(sim)["y"] == 2
    sim.advance("10h")
    statuses = [it.status for it in sim.outcomes() if it.workflow == "child"]
    assert statuses == ["succeeded"] * 2 + ["cancelled"] * 2 + ["succeeded"] * 2
    assert rows(sim)["y"] == 0


def test_the_rows_of_a_run_stay_flat(simulate):
    app = App("runs", keep_runs="1s")

    @app.workflow()
    async def child(ctx, _: None) -> str:
        return "x" * 2000

    @app.workflow(signals={"poke": str})
    async def entity(ctx, _: str):
        text = await ctx.wait_for_signal("poke")
        await (await ctx.start_child("awaited", child)).result()
        await ctx.start_child("left", child)
        await ctx.continue_as_new(text)

    sim = simulate(app)
    handle, counts = sim.start(entity, ""), []
    for _ in range(20):
        sim.signal(handle, "poke", "y" * 2000)
        sim.advance(5)
        counts.append(rows(sim))
    assert counts[-1] == counts[0]


def test_only_the_steps_of_this_lap_are_undone(app, simulate, trace):
    @app.workflow()
    async def book(ctx, _: None):
        await ctx.step("book", trace.do, f"lap {ctx.lap}", undo=trace.undo)
        await ctx.sleep("nap", "1h")
        await ctx.continue_as_new()

    sim = simulate(app)
    handle = sim.start(book)
    sim.advance("90m")
    sim.cancel(handle)
    with pytest.raises(RunCancelled):
        handle.result()
    assert trace.names == ["lap 1", "lap 2", "undo lap 2"]


@pytest.mark.parametrize("undo", [False, True])
def test_a_cancel_that_passes_the_report_ends_the_run_in_that_lap(app, simulate, trace, undo):
    class Racing(Link):
        def report(self, worker, command):
            if isinstance(command, c.Continue):
                super().report(worker, c.Request(command.to, "cancel", "run"))
            super().report(worker, command)

    @app.workflow()
    async def book(ctx, _: None):
        await ctx.step("book", trace.do, "book", undo=trace.undo if undo else None)
        await ctx.continue_as_new()

    sim = simulate(app)
    Racing(sim)
    with pytest.raises(RunCancelled):
        sim.start(book).result()
    assert trace.names == ["book", "undo book"][: 1 + undo] and not ledger(sim, "continued")


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
@pytest.mark.parametrize("position", range(6))
def test_a_worker_may_die_at_any_point(app, simulate, moment, position):
    @app.workflow(signals={"add": int})
    async def total(ctx, got: list[int]) -> list[int]:
        got = [*got, await ctx.step("double", lambda n: 2 * n, await ctx.wait_for_signal("add"))]
        return got if len(got) == 3 else await ctx.continue_as_new(got)

    sim = simulate(app)
    Killer(sim, moment, position)
    handle = sim.start(total, [])
    for n in (1, 2, 3):
        sim.signal(handle, "add", n)
    assert handle.result() == [2, 4, 6] and len(ledger(sim, "continued")) == 2


def test_a_restart_goes_on_in_the_lap_that_failed(app, simulate):
    calls = []

    def charge(n):
        calls.append((n, current_step().step_id))
        if len(calls) in (2, 3):
            raise ValueError("down")

    @app.workflow()
    async def bill(ctx, n: int) -> int:
        await ctx.step("charge", charge, n, retry=Retry(max_attempts=1))
        return n if n == 2 else await ctx.continue_as_new(n + 1)

    sim = simulate(app)
    handle = sim.start(bill, 0)
    failure(handle)
    sim.restart(handle)
    sim.restart(handle, from_step="charge")
    assert handle.result() == 2
    assert [n for n, _ in calls] == [0, 1, 1, 1, 2]
    assert calls[1] == calls[2] and len({step_id for _, step_id in calls}) == 4


def test_a_lap_begins_on_todays_version_and_patches(simulate):
    def build(**options):
        app = App("runs")

        @app.workflow(**options)
        async def loop(ctx, seen: list) -> list:
            await ctx.sleep("nap", "1h")
            seen = [*seen, [ctx.version, "patches" in options and ctx.patched("new")]]
            return seen if len(seen) == 2 else await ctx.continue_as_new(seen)

        return app

    sim = simulate(build())
    handle = sim.start("loop", [])
    sim.advance("1m")
    sim.deploy(build(version=2, compatible_with=[1], patches=["new"]))
    assert handle.result() == [["1", False], ["2", True]]


@pytest.mark.parametrize(
    ("payload", "kind", "words"),
    [
        ({"n": "many"}, "SerializationError", "n"),
        (Note(key="x" * 600_000), "SizeLimitExceeded", "512 KiB"),
    ],
    ids=["invalid", "large"],
)
def test_a_bad_payload_fails_the_lap_that_gave_it(app, simulate, trace, payload, kind, words):
    @app.workflow()
    async def bad(ctx, _: Note):
        await ctx.step("book", trace.do, "book", undo=trace.undo)
        await ctx.continue_as_new(payload)

    error = failure(simulate(app).start(bad, Note()))
    assert error.error_type == kind and "continue_as_new" in str(error) and words in str(error)
    assert trace.names == ["book", "undo book"]


def test_it_cannot_be_caught_or_called_in_a_step(app, simulate):
    @app.workflow()
    async def stubborn(ctx, _: None) -> str:
        if ctx.lap == 1:
            try:
                await ctx.continue_as_new()
            except BaseException:
                return "caught"
        with pytest.raises(Exception, match="inside another step"):
            await ctx.step("inside", ctx.continue_as_new, retry=Retry(max_attempts=1))
        return "continued"

    assert simulate(app).start(stubborn).result() == "continued"


def test_a_batch_continues_with_a_list(app, simulate):
    @app.workflow(batch=Batch(max_size=3, timeout="1s"))
    async def drain(ctx, notes: list[Note]) -> int:
        with pytest.raises(InvalidStep, match="is no list"):
            await ctx.continue_as_new(Note())
        return await ctx.continue_as_new(notes[1:]) if notes else ctx.lap

    sim = simulate(app)
    assert [it.result() for it in [sim.start(drain, Note()) for _ in range(3)]] == [4] * 3


def test_a_secret_that_one_lap_read_stays_sealed_in_all_later_ones(simulate):
    app = App("runs", encryption_keys=[new_key()])

    @app.workflow(encrypt=True)
    async def vault(ctx, _: None) -> str:
        return "hunter2"

    @app.workflow()
    async def plain(ctx, text: str) -> str:
        text = text or await (await ctx.start_child("vault", vault)).result()
        await ctx.step("echo", lambda: text)
        await ctx.sleep("nap", "1h")
        return text if ctx.lap == 3 else await ctx.continue_as_new(text)

    sim = simulate(app)
    handle = sim.start(plain, "")
    for _ in range(3):
        sim.advance("59m")
        sim._engine.node.flush()
        tables = [it for each in sim._engine.node.partitions for it in each.turn.tables().values()]
        assert "hunter2" not in repr([table.scan("", 1000) for table in tables])
    assert handle.result() == "hunter2"


@pytest.mark.parametrize(("limit", "value"), [("JOURNAL_STEPS", 12), ("JOURNAL_BYTES", 600)])
def test_should_continue_turns_at_half_a_limit_on_every_replay(
    app, simulate, monkeypatch, limit, value
):
    monkeypatch.setattr(context, limit, value)

    @app.workflow()
    async def fill(ctx, _: None) -> list[bool]:
        seen = []
        for n in range(4):
            await ctx.step(f"step {n}", lambda: "x" * 100)
            await ctx.sleep(f"nap {n}", "1h")
            seen.append(ctx.should_continue)
        return seen

    sim = simulate(app)
    handle = sim.start(fill)
    sim.advance("210m")
    replace_worker(sim)
    assert handle.result() == [False, False, True, True]


@pytest.mark.parametrize("steps", [0, 1])
def test_a_body_that_only_spins_is_slowed_and_can_be_stopped(app, simulate, monkeypatch, steps):
    monkeypatch.setattr(laps, "MOST_HASTY", 20)

    async def nothing(): ...

    @app.workflow(finish_timeout="30s")
    async def spin(ctx, _: None):
        for _ in range(steps):
            await ctx.step("nothing", nothing)
        await ctx.continue_as_new()

    sim = simulate(app)
    assert failure(sim.start(spin)).error_type == "FinishTimeout"
    assert 45 <= len(ledger(sim, "continued")) <= 55
