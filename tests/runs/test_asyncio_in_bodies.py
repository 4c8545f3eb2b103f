"""What asyncio offers in a body works the same on a replay, or fails naming the call to use."""

import asyncio
import decimal
import gc
import sys
from asyncio import as_completed
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from uuid import UUID

import pytest

from tests.runs.support import failure, in_memory, ledger, state
from tidegate import RunCancelled
from tidegate.worker import scheduler


async def timeout(ctx):
    async with asyncio.timeout(60):
        await ctx.sleep("nap", "1h")


async def swallowed(ctx):
    while True:
        with suppress(BaseException):
            await asyncio.sleep(1)


async def polled(ctx):
    branch = asyncio.create_task(ctx.sleep("nap", 1))
    while not branch.done():
        await asyncio.sleep(0)


async def in_a_pool(ctx):
    with ThreadPoolExecutor() as pool:
        future = pool.submit(int)
    await asyncio.wrap_future(future)


async def set_by_a_step(ctx):
    event = asyncio.Event()

    async def set_it():
        event.set()

    await asyncio.gather(event.wait(), ctx.step("a", set_it))


async def repeated_for_ever(ctx):
    while True:
        with suppress(Exception):
            await ctx.step("a", int, "x")


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda ctx: asyncio.sleep(1), "ctx.sleep"),
        (lambda ctx: asyncio.wait_for(ctx.sleep("nap", "1h"), 60), "timeout="),
        (lambda ctx: asyncio.wait([asyncio.Future()], timeout=1), "ctx.sleep"),
        (timeout, "timeout="),
        (swallowed, "ctx.sleep"),
        (polled, "ctx.sleep"),
        (lambda ctx: asyncio.to_thread(int), "ctx.step"),
        (in_a_pool, "ctx.step"),
        (lambda ctx: asyncio.open_connection("127.0.0.1", 1), "ctx.step"),
        (lambda ctx: asyncio.create_subprocess_exec(sys.executable), "ctx.step"),
        (lambda ctx: asyncio.Queue().get(), "ctx.wait_for_signal"),
        (set_by_a_step, "a step's result"),
        (repeated_for_ever, "repeats the call"),
    ],
)
def test_what_a_replay_cannot_repeat_fails_its_run(app, simulate, monkeypatch, body, advice):
    monkeypatch.setattr(scheduler, "_MOST_CALLBACKS", 30_000)

    @app.workflow
    async def flow(ctx):
        await body(ctx)

    error = failure(simulate(app).start(flow))
    assert error.error_type == "InvalidStep" and advice in error.error_message


def test_a_refusal_shows_its_line_and_undoes_the_run(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        await asyncio.sleep(30)

    sim = simulate(app)
    assert "await asyncio.sleep(30)" in sim.describe(sim.start(flow)).result["traceback"]
    assert trace.names == ["a", "undo a"]


def test_a_lock_that_runs_share_fails_those_that_would_wait_for_it(app, simulate, trace):
    lock = asyncio.Lock()

    @app.workflow
    async def flow(ctx, n: int):
        async with lock:
            return await ctx.step("a", trace.do, n, 1)

    sim = simulate(app)
    first, *others = [sim.start(flow, n) for n in range(3)]
    assert all("ctx.step(concurrency=)" in failure(each).error_message for each in others)
    assert first.result() == 0


def test_branches_start_and_end_in_the_order_of_the_arguments(app, simulate):
    @app.workflow
    async def flow(ctx):
        began = []

        async def branch(n):
            began.append(n)
            return n

        order = [await each for each in as_completed([branch(n) for n in range(50)])]
        done, _ = await asyncio.wait([asyncio.gather(branch(n)) for n in range(50)])
        return [began[:50], order, [each.result()[0] for each in done]]

    assert simulate(app).start(flow).result() == [list(range(50))] * 3


@pytest.mark.parametrize("depth", [0, 3, 30])
def test_a_race_has_one_winner_however_deep_its_branches(app, simulate, trace, depth):
    winners = []

    @app.workflow
    async def flow(ctx):
        async def nested(level):
            await (asyncio.gather(nested(level - 1)) if level else ctx.step("a", trace.do, "a", 1))

        work, limit = map(asyncio.create_task, (nested(depth), ctx.sleep("limit", "1m")))
        done, _ = await asyncio.wait([work, limit], return_when=asyncio.FIRST_COMPLETED)
        winners.append(done == {work})
        await ctx.sleep("nap", "1h")

    simulate(app).start(flow).result()
    assert winners == [True] * 3


def test_a_body_with_much_to_do_between_calls_does_it_all(app, simulate):
    @app.workflow
    async def flow(ctx):
        return sum(await asyncio.gather(*(asyncio.sleep(0, 1) for _ in range(12_000))))

    assert simulate(app).start(flow).result() == 12_000


@pytest.mark.parametrize("capacity", [2, 1000])
def test_each_run_has_its_own_context_which_its_steps_see(app, simulate, capacity):
    user = ContextVar("user")
    user.set("start-up")

    @app.workflow
    async def flow(ctx, name: str | None):
        if name:
            user.set(name)
            decimal.getcontext().prec = 2
        await ctx.sleep("nap", "1m")
        return [await ctx.step("who", lambda: user.get()), decimal.getcontext().prec]

    precision = decimal.getcontext().prec
    handles = simulate(app, capacity=capacity).start_many(flow, ["ana", None] * 5)
    assert [each.result() for each in handles] == [["ana", 2], ["start-up", precision]] * 5


@pytest.mark.filterwarnings("error")
def test_a_body_that_swallows_every_error_still_leaves_memory_and_can_be_cancelled(app, simulate):
    ended = []

    async def stubbornly(call):
        while True:
            try:
                return await call()
            except:  # noqa: E722
                continue

    @app.workflow(signals={"go": int})
    async def flow(ctx):
        async def idler():
            try:
                await asyncio.Event().wait()
            except BaseException as error:
                ended.append(type(error))
                raise

        branches = [idler(), stubbornly(lambda: stubbornly(asyncio.Queue().get))]
        branches = [asyncio.create_task(each) for each in branches]
        return await stubbornly(lambda: ctx.wait_for_signal("go", timeout="1d"))

    sim = simulate(app)
    patient, doomed = sim.start(flow), sim.start(flow)
    sim.cancel(doomed)
    assert state(sim, doomed) == "cancelled"
    sim.advance("36h")
    gc.collect()
    assert in_memory(sim) == 0
    sim.signal(patient, "go", 7)
    assert patient.result() == 7
    assert ended == [asyncio.CancelledError] * 4


def test_an_exit_in_a_branch_fails_its_run_alone(app, simulate):
    async def leave():
        sys.exit(3)

    @app.workflow
    async def flow(ctx, leaves: bool):
        return await asyncio.gather(leave() if leaves else ctx.sleep("nap", 1))

    sim = simulate(app)
    neighbour = sim.start(flow, False)
    assert failure(sim.start(flow, True)).error_type == "SystemExit"
    assert neighbour.result() == [None]


@pytest.mark.parametrize("after", [0, "1h"])
def test_a_step_that_a_cancel_skips_is_named_on_the_ledger(app, simulate, trace, after):
    @asynccontextmanager
    async def rented(ctx):
        await ctx.step("rent", trace.do, "rent")
        try:
            yield
        finally:
            await ctx.step("give back", trace.do, "give back")

    @app.workflow
    async def flow(ctx):
        async with rented(ctx):
            await ctx.sleep("work", "1d")

    sim = simulate(app)
    cancelled, whole = sim.start(flow), sim.start(flow)
    sim.advance(after)
    sim.cancel(cancelled)
    with pytest.raises(RunCancelled):
        cancelled.result()
    whole.result()
    assert trace.names == ["rent", "rent", "give back"]
    assert [each.detail for each in ledger(sim, "calls_skipped")] == [{"names": ["give back"]}]


def test_times_and_ids_are_of_the_plain_types(app, simulate):
    @app.workflow
    async def flow(ctx):
        assert (type(ctx.now()), type(ctx.uuid())) == (datetime, UUID)
        return ctx.now().isoformat()

    assert simulate(app).start(flow).result() == "1970-01-01T00:00:00+00:00"


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_generator_that_is_left_runs_its_last_step_or_names_it(app, simulate, trace, goes_on):
    @app.workflow
    async def flow(ctx):
        async def pages():
            try:
                yield await ctx.step("page", trace.do, "page")
            finally:
                await ctx.step("close", trace.do, "close")

        async for _ in pages():
            break
        if goes_on:
            await ctx.sleep("nap", "1h")

    sim = simulate(app)
    sim.start(flow).result()
    skipped = [name for each in ledger(sim, "calls_skipped") for name in each.detail["names"]]
    assert (trace.names, skipped) == ((["page", "close"], []) if goes_on else (["page"], ["close"]))
