import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from tests.runs.support import failure, in_memory, ledger, replace_worker
from tidegate import (
    App,
    PermanentError,
    Retry,
    RetryAfter,
    RunCancelled,
    StepExhausted,
    Unavailable,
)


class Quote(BaseModel):
    price: Decimal
    at: datetime


class Declined(Exception):
    def __init__(self, code, *, bank):
        super().__init__(f"{bank} said {code}")
        self.code = code


def caused(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


def test_a_recorded_step_never_runs_again_and_keeps_its_type(app, simulate):
    calls, seen = [], []
    quote = Quote(price=Decimal("1.10"), at=datetime(2030, 1, 1, tzinfo=UTC))

    def fetch(count: int) -> tuple[Quote, set[int]]:
        calls.append(count)
        return quote, {count}

    @app.workflow
    async def flow(ctx) -> Quote:
        seen.append(await ctx.step("fetch", fetch, 2))
        await ctx.sleep("nap", "1h")
        return seen[-1][0]

    assert simulate(app).start(flow).result() == quote
    assert calls == [2]
    assert seen == [(quote, {2})] * 2


def test_a_sync_step_may_run_a_loop_of_its_own(app, simulate):
    @app.workflow
    async def flow(ctx):
        return await ctx.step("a", lambda: asyncio.run(asyncio.sleep(0, "done")))

    assert simulate(app).start(flow).result() == "done"


def test_gathered_steps_overlap_and_only_the_one_in_flight_runs_again(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        return await asyncio.gather(*[ctx.step(f"s{n}", trace.do, n, n) for n in (9, 1, 2)])

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(5)
    replace_worker(sim)
    assert handle.result() == [9, 1, 2]
    assert (trace.names, trace.times) == ([9, 1, 2, 9], [0, 0, 0, 5])


def test_step_id_is_the_same_on_every_attempt_and_differs_between_steps_and_runs(app, simulate):
    ids = []

    @app.workflow
    async def flow(ctx):
        def flaky():
            ids.append(ctx.step_id)
            if ids.count(ids[-1]) < 3:
                raise OSError

        await ctx.step("a", flaky, retry=Retry(initial="1m"))
        await ctx.step("b", flaky)

    sim = simulate(app)
    sim.start_many(flow, [None, None])
    sim.run_until_idle()
    assert (len(ids), len(set(ids))) == (12, 4)


def test_a_declared_error_is_a_result_and_is_raised_again_on_replay(app, simulate, trace):
    charge, seen = trace.raising(Declined(51, bank="b")), []

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.step("charge", charge, errors=Declined)
        except Declined as error:
            seen.append((error.code, str(error)))
        await ctx.sleep("nap", "1h")

    simulate(app).start(flow).result()
    assert trace.names == ["try"]
    assert seen == [(51, "b said 51")] * 2


def test_an_attempt_that_times_out_counts(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        await ctx.step("slow", trace.do, "slow", 60, timeout=5, retry=Retry(max_attempts=2))

    assert "2 attempts: TimeoutError" in failure(simulate(app).start(flow)).error_message
    assert trace.times == [0, 6]


@pytest.mark.parametrize(
    ("retry", "errors", "times", "succeeds"),
    [
        (None, [OSError()] * 9, [0, 1, 3], False),
        (Retry(5, 10, 3, 60), [OSError()] * 4, [0, 10, 40, 100, 160], True),
        (Retry(None, 10, 1, max_duration=25), [OSError()] * 9, [0, 10, 20], False),
        (Retry(9), [PermanentError()], [0], False),
        (Retry(9), [caused(PermanentError())], [0], False),
        (Retry(1), [Unavailable()] * 4, [0, 1, 3, 7, 15], True),
        (Retry(1), [caused(Unavailable(retry_after="1h"))], [0, 3600], True),
        (Retry(3), [Unavailable(), Unavailable(), OSError(), Unavailable()], [0, 1, 3, 4, 5], True),
        (Retry(1, max_duration=5), [Unavailable()] * 9, [0, 1, 3], False),
        (Retry(2), [RetryAfter("5m")] * 2, [0, 300], False),
        (Retry(initial="1h"), [OSError()] * 2, [0, 3600, 7200], True),
        (Retry(initial="1h", max_interval="3h"), [OSError()] * 2, [0, 3600, 10_800], True),
        (Retry(1), [Unavailable(retry_after=1.5)] * 3, [0, 1.5, 3.5, 7.5], True),
        (None, [Unavailable(retry_after="Thu, 01 Jan 1970 00:02:00 GMT")] * 2, [0, 120, 122], True),
        (None, [RetryAfter("Thu, 01 Jan 1970 00:02:00 GMT")] * 2, [0, 120, 120], True),
        (None, [RetryAfter("Thu Jan  1 00:02:00 1970")], [0, 120], True),
        (None, [RetryAfter(datetime(1970, 1, 1, 1, tzinfo=UTC))], [0, 3600], True),
        (None, [RetryAfter(" 30 "), RetryAfter(timedelta(seconds=-3))], [0, 30, 30], True),
        (None, [RetryAfter(None), RetryAfter("soon")], [0, 1, 3], True),
    ],
)
def test_the_kind_of_error_decides_the_retries(
    app, simulate, trace, retry, errors, times, succeeds
):
    step = trace.raising(*errors)

    @app.workflow
    async def flow(ctx):
        try:
            return await ctx.step("a", step, retry=retry) == "ok"
        except StepExhausted:
            return False

    assert simulate(app).start(flow).result() is succeeds
    assert trace.times == times


def test_an_outage_after_an_effect_uses_up_an_attempt(app, simulate):
    @app.workflow
    async def flow(ctx):
        def send():
            ctx.mark_effect()
            raise Unavailable("down")

        await ctx.step("send", send, retry=Retry(max_attempts=2))

    assert "after 2 attempts" in failure(simulate(app).start(flow)).error_message


def test_a_back_off_holds_no_worker_and_giving_up_is_the_same_on_replay(app, simulate, trace):
    step, seen = trace.raising(*[OSError("no")] * 9), []

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.step("a", step, retry=Retry(initial=100))
        except StepExhausted as error:
            seen.append((error.step, error.attempts, error.error_type, error.error_message))
        await ctx.sleep("nap", "1h")

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(150)
    assert in_memory(sim) == 0
    sim.restart_node()
    replace_worker(sim)
    handle.result()
    assert trace.times == [0, 100, 300]
    assert seen == [("a", 3, "OSError", "no")] * 2


@pytest.mark.parametrize("at", [0.5, 50])
def test_a_cancel_during_a_back_off_allows_no_further_attempt(app, simulate, trace, at):
    step = trace.raising(OSError())

    @app.workflow
    async def flow(ctx):
        await ctx.step("a", step, retry=Retry(initial=100))

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(at)
    sim.cancel(handle)
    with pytest.raises(RunCancelled):
        handle.result()
    assert sim.now == at
    sim.advance("1h")
    assert trace.names == ["try"]


def test_emit_now_and_uuid_are_recorded_once(app, simulate):
    pinged, seen = app.event("pinged", int), []

    @app.workflow(on=pinged)
    async def listener(ctx, number: int):
        return number

    @app.workflow
    async def flow(ctx):
        seen.append((ctx.now(), ctx.uuid(), ctx.uuid()))
        await ctx.emit("ping", pinged, 7)
        await ctx.sleep("nap", 60)
        return [ctx.run_id, ctx.tenant, ctx.context, ctx.now().timestamp()]

    sim = simulate(app, start=1000)
    output = sim.start(flow, tenant="t", context={"a": 1}).result()
    assert output == [sim.admissions()[0].run_id, "t", {"a": 1}, 1060]
    assert seen[0] == seen[1] and seen[0][0].timestamp() == 1000 and seen[0][1] != seen[0][2]
    assert [each.output for each in sim.outcomes() if each.workflow == "listener"] == [7]


def test_hooks_wrap_each_attempt_in_order_and_no_replay(simulate, trace):
    def hook(label):
        async def around(step, proceed):
            await trace.do(f"{label} {step.name} {step.attempt}")
            return await proceed()

        return around

    app, step = App("a", step_hooks=[hook("outer"), hook("inner")]), trace.raising(OSError())

    @app.workflow
    async def flow(ctx):
        await ctx.step("a", step)
        await ctx.sleep("nap", "1h")

    simulate(app).start(flow).result()
    assert trace.names == ["outer a 1", "inner a 1", "try", "outer a 2", "inner a 2", "try"]


@pytest.mark.parametrize(("recording", "entries"), [("full", 2), ("coarse", 0)])
def test_coarse_recording_keeps_steps_off_the_ledger(simulate, trace, recording, entries):
    app, step = App("a", recording=recording), trace.raising(OSError())

    @app.workflow
    async def flow(ctx):
        await ctx.step("a", step)

    sim = simulate(app)
    (handle := sim.start(flow)).result()
    assert len(ledger(sim, "step") + ledger(sim, "retry")) == entries
    assert sim.describe(handle).result["steps"][-1]["attempts"] == 2
