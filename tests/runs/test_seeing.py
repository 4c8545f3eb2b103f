"""What the author of a body gets to see: tracebacks, logs and the step that is executing."""

import asyncio
import logging
from functools import partial

import pytest
from pydantic import BaseModel

from tests.runs.support import failure, ledger, replace_worker
from tidegate import App, InvalidStep, Retry, current_step
from tidegate.cli import wording
from tidegate.schemas.sealing import new_key


def price_of(row):
    return row["price"]


def test_the_line_that_raised_is_in_the_log_the_description_and_the_error(app, simulate, caplog):
    @app.workflow
    async def child(ctx):
        await ctx.step("price", price_of, {})

    @app.workflow
    async def parent(ctx):
        await (await ctx.start_child("child", child)).result()

    sim = simulate(app)
    alone, handle = sim.start(child), sim.start(parent)
    error = failure(handle)
    step = sim.describe(alone).result["steps"][-1]
    shown = [caplog.text, sim.describe(handle).result["traceback"], step["traceback"]]
    for text in [*shown, error.traceback, *error.__notes__]:
        assert 'return row["price"]' in text
    assert "in parent" in error.traceback and "tidegate/worker" not in error.traceback


def test_a_long_traceback_is_cut_and_keeps_the_line_that_raised(app, simulate):
    def deep(level):
        if not level:
            raise ValueError("é" * 50_000)
        try:
            deep(level - 1)
        except ValueError as error:
            raise ValueError("again") from error

    @app.workflow
    async def flow(ctx):
        deep(60)

    traceback = failure(simulate(app).start(flow)).traceback
    assert 4096 < len(traceback.encode()) <= 8192
    assert 'raise ValueError("é"' in traceback and traceback.endswith("ValueError: again\n")


def test_an_encrypted_runs_traceback_is_sealed(simulate):
    app = App("a", encryption_keys=new_key())

    @app.workflow(encrypt=True)
    async def flow(ctx):
        await ctx.step("price", price_of, {})

    sim = simulate(app)
    assert "price_of" in failure(handle := sim.start(flow)).traceback
    assert "price_of" in sim.describe(handle).result["traceback"]
    sim.restart_node()
    stored = [each.rows for each in sim._engine.node.backings]
    assert "price_of" not in repr([sim.records(), stored])


@pytest.mark.parametrize(("at", "attempts"), [(30, 1), (75, 1), (100, 2)])
def test_a_step_that_retries_shows_its_attempts_and_last_error(app, simulate, at, attempts):
    async def fetch():
        await asyncio.sleep(10)
        raise OSError(f"attempt {current_step().attempt}")

    @app.workflow
    async def flow(ctx):
        await ctx.step("fetch", fetch, retry=Retry(initial=60))

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(at)
    found = sim.describe(handle).result
    error = {"type": "OSError", "message": f"attempt {attempts}"}
    assert found["retrying"] == [{"name": "fetch", "attempts": attempts, "error": error}]
    assert "in fetch" in found["traceback"]
    assert f"last with OSError: attempt {attempts}." in " ".join(wording.story(found, at * 1000))


def test_the_runs_log_says_each_line_once_however_often_the_body_is_replayed(app, simulate, caplog):
    caplog.set_level("INFO", "tidegate.run")

    @app.workflow(signals={"go": int})
    async def flow(ctx):
        async def branch(name, nap):
            await ctx.sleep(name, nap)
            ctx.log.info(name)

        ctx.log.info("top")
        try:
            await asyncio.gather(branch("early", 60), branch("late", "1h"))
        finally:
            ctx.log.info("both")
        await ctx.step("a", ctx.log.info, "in a step")
        for _ in range(2):
            ctx.log.info("got %d", await ctx.wait_for_signal("go"))

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance("1h")
    replace_worker(sim)
    sim.stop_worker()
    sim.signal(handle, "go", 1)
    sim.signal(handle, "go", 2)
    sim.start_worker()
    assert caplog.messages == ["top", "early", "late", "both", "in a step", "got 1", "got 2"]


def test_any_loggers_lines_carry_the_run_and_the_step(app, simulate, caplog):
    own = logging.getLogger("shop")

    @app.workflow
    async def flow(ctx):
        own.warning("body")
        await ctx.step("sync", own.warning, "step")
        await ctx.step("mine", lambda: own.warning("extra", extra={"step": 7}))

    sim = simulate(app)
    sim.start(flow).result()
    own.warning("outside")
    *inside, outside = caplog.records
    run_id = sim.admissions()[0].run_id
    assert [(each.workflow, each.run_id, each.step) for each in inside] == [
        ("flow", run_id, step) for step in (None, "sync", 7)
    ]
    assert not hasattr(outside, "run_id")


def test_a_step_knows_itself_without_a_context(app, simulate):
    @app.workflow
    async def flow(ctx):
        with pytest.raises(InvalidStep, match="only for the inside of a step"):
            current_step()

        def step():
            info = current_step()
            assert (info.run_id, info.step_id) == (ctx.run_id, ctx.step_id)
            return [info.workflow, info.name, info.attempt]

        return await ctx.step("a", step)

    assert simulate(app).start(flow).result() == ["flow", "a", 1]


class Order(BaseModel):
    lines: list[dict]

    def empty(self):
        self.lines = []


@pytest.mark.parametrize(
    ("call", "changes"),
    [
        (lambda order: (lambda it: it.lines[0].update(cents=1), order), True),
        (lambda order: (partial(list.clear, order.lines),), True),
        (lambda order: (order.empty,), True),
        (lambda order: (lambda it: it.lines[0].update(cents=int("900")), order), False),
    ],
)
def test_a_step_that_changes_its_argument_is_named(app, simulate, call, changes):
    @app.workflow
    async def flow(ctx, order: Order):
        await ctx.step("a", *call(order))

    sim = simulate(app)
    sim.start(flow, Order(lines=[{"cents": 900}])).result()
    assert [each.detail for each in ledger(sim, "argument_changed")] == [{"name": "a"}] * changes


@pytest.mark.parametrize("how", ["closure", "nonlocal", "method", "handler", "outside"])
def test_so_is_one_that_changes_a_variable_of_the_body(app, simulate, how):
    outside = []

    @app.workflow(updates={"add": int})
    async def flow(ctx):
        cart, total = [], 0

        def add(item):
            nonlocal total
            total += item

        if how == "handler":
            await ctx.wait_for_update("add", lambda item: cart.append(item))
        elif how == "outside":
            await ctx.step("a", lambda: outside.append(len(cart)))
            await ctx.step("b", outside.append, 1)
        else:
            ways = {"closure": lambda it: cart.append(it), "nonlocal": add, "method": cart.append}
            await ctx.step("a", ways[how], 1)

    sim = simulate(app)
    sim.update(sim.start(flow), "add", 1)
    assert len(ledger(sim, "argument_changed")) == (how != "outside")


def test_an_error_that_cannot_be_formatted_still_shows_its_line(app, simulate, caplog):
    caplog.set_level("ERROR", "tidegate")  # pytest's own handler cannot format it either

    class Answer(Exception):
        def __getattr__(self, name):
            return self.args[0][name]

    def ask():
        raise Answer({})

    @app.workflow
    async def flow(ctx):
        await ctx.step("ask", ask)

    assert "raise Answer({})" in failure(simulate(app).start(flow)).traceback
