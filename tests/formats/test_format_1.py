"""What the sample of format 1 does not hold: rows whose meaning the migration has to carry over."""

import pytest

from tidegate import App, Batch, PermanentError, RunFailed, Simulation, current_step
from tidegate.processors.rehoming import rehome
from tidegate.processors.store import Tables
from tidegate.processors.tables import rows_of
from tidegate.schemas import commands as c
from tidegate.schemas.stored import dump
from tidegate.schemas.tasks import WorkerInfo
from tidegate.topology.memory import MemoryBacking
from tidegate.topology.upgrade import format_1


def as_format_1(value):
    return b"\x01" + dump(value)[1:]


def through_format_1(sim, change):
    """`change` makes each row of a run or its journal what the release would have stored."""
    node, tables = sim._engine.node, Tables(MemoryBacking(), 0).tables()
    sim.stop_worker()
    node.flush()
    olds, news = ([MemoryBacking() for _ in node.backings] for _ in range(2))
    for backing, old in zip(node.backings, olds, strict=True):
        for key, value in rows_of(backing):
            row = tables[chr(key[0])].load(value)
            change(chr(key[0]), row)
            old.write([(key, as_format_1(row))])
    state = format_1.State(olds)
    moved = state.readdressed([], sim._catalog)
    for number, row in rehome(state.backings, [], len(news), moved.rows_in):
        if not isinstance(row, c.Command):
            news[number].write([row])
    node.load(news)


def test_a_batch_is_still_a_batch():
    app = App("a")

    @app.workflow(batch=Batch(2, 1))
    async def flow(ctx, items: list[str]):
        await ctx.sleep("nap", 60)
        return len(items)

    with Simulation(app) as sim:
        handles = sim.start_many(flow, ["a", "b", "c" * 5000, "d"])
        through_format_1(sim, lambda code, row: code == "r" and setattr(row, "batched", False))
        sim.start_worker()
        assert [each.result() for each in handles] == [2] * 4


def test_waits_that_took_one_event_keep_it_and_the_next_takes_another():
    app = App("a")
    app.event("paid", int)

    @app.workflow
    async def flow(ctx):
        got = [await ctx.wait_for_event("paid") for _ in range(2)]
        await ctx.sleep("nap", 60)
        return [*got, await ctx.wait_for_event("paid")]

    def as_released(code, row):
        if code == "n" and row.kind == "event":
            first.append(row.cursor)
            row.value, row.cursor, row.event, row.note = b"1", first[0], "", as_format_1([0, 10**9])
        elif code == "e":
            row.serial = ""

    with Simulation(app) as sim:
        handle, first = sim.start(flow), []
        sim.emit("paid", 1)
        sim.emit("paid", 2)
        through_format_1(sim, as_released)
        sim.start_worker()
        assert handle.result() == [1, 1, 2]


@pytest.mark.parametrize(("diverged", "state"), [(True, "succeeded"), (False, "parked")])
def test_only_a_run_that_had_diverged_and_gone_on_goes_on(diverged, state):
    def make(*names):
        async def flow(ctx):
            for name in names:
                await ctx.step(name, int)
            await ctx.sleep("nap", 60)

        (app := App("a")).workflow(flow)
        return app

    with Simulation(make("old", "new")) as sim:
        handle = sim.start("flow")
        through_format_1(sim, lambda code, row: code == "r" and setattr(row, "diverged", diverged))
        sim.start_worker(make("new"))
        sim.advance("1h")
        assert sim.describe(handle).result["state"] == state


def test_the_children_that_a_restart_makes_keep_the_ids_of_steps_that_were_not_undone():
    app, ids = App("a"), []

    def note():
        ids.append(current_step().step_id)

    @app.workflow
    async def flow(ctx, depth: int):
        if depth:
            return await (await ctx.start_child("child", flow, depth - 1)).result()
        await ctx.step("kept", note)
        await ctx.step("undone", note, undo=lambda _: None)
        if len(ids) == 2:
            raise PermanentError("the first time")

    def as_released(code, row):
        if code == "y":
            row.ending.step_ids = None

    with Simulation(app) as sim:
        handle = sim.start(flow, 2)
        with pytest.raises(RunFailed):
            handle.result()
        through_format_1(sim, as_released)
        sim.start_worker()
        sim.restart(handle)
        handle.result()
    assert ids[2] == ids[0] and len(set(ids)) == 3


def test_commands_inside_commands_are_converted_and_older_workers_get_no_tasks():
    over, worker = c.WaitOver("0" * 20, "nap", 1), WorkerInfo("w", 100, {"flow": ["1"]})
    old = [c.Relay("", [], as_format_1(over)), c.Forget("", "desks", ["k"]), c.WorkerUp("", worker)]
    assert format_1.State([]).commands(as_format_1(old)) == [
        c.Relay("", [], dump(over)),
        c.Forget("", "seen_requests", ["k"]),
        c.WorkerUp("", WorkerInfo("w", 0, {"flow": ["1"]})),
    ]


def test_an_open_batchs_contexts_count_toward_its_size():
    app, context = App("a"), "x" * 16_000

    @app.workflow(batch=Batch(1000, 60))
    async def flow(ctx, items: list[int]):
        return len(items)

    def as_released(code, row):
        if code == "j":
            row.size = 2 * len(row.items)

    with Simulation(app) as sim:
        first, *_ = [sim.start(flow, 1, context=context) for _ in range(200)]
        through_format_1(sim, as_released)
        sim.start_worker()
        *_, last = [sim.start(flow, 1, context=context) for _ in range(100)]
        assert (first.result(), last.result()) == (262, 38)
