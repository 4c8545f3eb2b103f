import pytest

from tests.runs.support import failure
from tidegate import App, Concurrency, FailureReport
from tidegate.schemas import limits


def not_a_number() -> int:
    return "many"


def nested():
    value = []
    for _ in range(70):
        value = [value]
    return value


async def twice(ctx):
    await ctx.step("x", int)
    await ctx.sleep("x", 1)


async def too_much(ctx):
    for n in range(70):
        await ctx.step(f"x{n}", lambda: "x" * 500_000)


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (lambda ctx: ctx.step("x", object), "SerializationError", "step 'x'"),
        (lambda ctx: ctx.step("x", not_a_number), "SerializationError", "not a valid int"),
        (lambda ctx: ctx.step("x", lambda: "x" * 2**21), "SizeLimitExceeded", "512 KiB"),
        (lambda ctx: ctx.step("x", nested), "SizeLimitExceeded", "limit of 64"),
        (too_much, "SizeLimitExceeded", "step 'x67' takes the journal over"),
        (twice, "InvalidStep", "step 'x' is used twice"),
        (lambda ctx: ctx.step("", int), "InvalidStep", "name must be text"),
        (lambda ctx: ctx.step("x" * 201, int), "InvalidStep", "over 200 characters"),
        (lambda ctx: ctx.step("x", 1), "InvalidStep", "needs a function"),
        (lambda ctx: ctx.step("x", int, timeout="soon"), "InvalidStep", "step 'x'"),
        (lambda ctx: ctx.step("x", int, retry=3), "InvalidStep", "retry=Retry("),
        (lambda ctx: ctx.step("x", int, errors=["KeyError"]), "InvalidStep", "errors="),
        (lambda ctx: ctx.step("x", int, undo="refund"), "InvalidStep", "undo="),
        (lambda ctx: ctx.step("x", ctx.sleep, "y", 1), "StepExhausted", "inside another step"),
        (lambda ctx: ctx.sleep("x", "a while"), "InvalidStep", "step 'x'"),
        (lambda ctx: ctx.sleep_until("x", "noon"), "InvalidStep", "step 'x'"),
        (lambda ctx: ctx.wait_for_signal("x"), "InvalidStep", "signal 'x' is not in"),
        (lambda ctx: ctx.wait_for_event("e", key=1), "InvalidStep", "has no key"),
        (lambda ctx: ctx.wait_for_event("x"), "InvalidStep", "unknown event"),
        (lambda ctx: ctx.wait_for_budget("x", True), "InvalidStep", "needs a function"),
        (lambda ctx: ctx.emit("x", "e", "text"), "InvalidStep", "step 'x' cannot be sent"),
        (lambda ctx: ctx.start_child("x", "flow", []), "InvalidStep", "step 'x' cannot be sent"),
        (lambda ctx: ctx.start_child("x", "nobody"), "InvalidStep", "unknown workflow"),
        (lambda ctx: ctx.start_child("x", "flow", 1, "keep"), "InvalidStep", "on_parent_close"),
    ],
)
def test_a_bad_call_fails_its_run_by_name_and_the_next_run_goes_on(
    app, simulate, body, kind, words
):
    app.event("e", int)

    @app.workflow
    async def handler(ctx, report: FailureReport):
        return report.error_type

    @app.workflow(concurrency=Concurrency(limit=1), on_failure="handler")
    async def flow(ctx, bad: bool):
        return await body(ctx) if bad else "fine"

    sim = simulate(app)
    bad, good = sim.start_many(flow, [True, False])
    error = failure(bad)
    assert error.error_type == kind
    assert error.run_id in error.error_message and words in error.error_message
    assert good.result() == "fine"
    assert sorted(str(each.output) for each in sim.outcomes()) == sorted(["None", "fine", kind])


@pytest.mark.parametrize(
    ("output", "words"), [(object(), "JSON"), ("x" * 2**20, "512 KiB")], ids=[0, 1]
)
def test_a_bad_output_fails_the_run_and_undoes_it(app, simulate, trace, output, words):
    @app.workflow
    async def flow(ctx):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        return output

    error = failure(simulate(app).start(flow))
    assert f"run {error.run_id}: its output" in error.error_message and words in error.error_message
    assert trace.names == ["a", "undo a"]


@pytest.mark.parametrize(
    "error", [SystemExit(1), StopIteration(), ValueError("\ud800" * 5000)], ids=type
)
def test_any_error_of_a_step_ends_only_its_run(app, simulate, caplog, error):
    caplog.set_level("ERROR", "tidegate")  # xdist cannot pass on a log with half a character

    def step():
        raise error

    @app.workflow
    async def flow(ctx):
        await ctx.step("a", step)

    message = failure(simulate(app).start(flow)).error_message
    assert "step 'a' gave up" in message and len(message) <= 1024


def test_a_journal_holds_its_limit_of_steps_and_no_more(app, simulate, monkeypatch):
    monkeypatch.setattr(limits, "JOURNAL_STEPS", 50)

    @app.workflow
    async def flow(ctx, count: int):
        return sum([await ctx.step(f"s{n}", int, 1) for n in range(count)])

    sim = simulate(app)
    assert sim.start(flow, 50).result() == 50
    assert "step 's50' is over the limit" in failure(sim.start(flow, 51)).error_message


def test_a_payload_that_the_worker_cannot_decode_parks_only_its_run(simulate):
    def make(kind):
        app = App("a")

        @app.workflow(concurrency=Concurrency(limit=3))
        async def flow(ctx, value: kind):
            await ctx.sleep("nap", 10)

        return app

    sim = simulate(make(int | str))
    sim.stop_worker()
    sim.start_worker(make(int))
    handles = [sim.start("flow", each) for each in (1, "b", 3, 4)]
    sim.advance(20)
    found = sim.describe(handles[1]).result
    assert found["state"] == "parked" and "payload is not a valid int" in found["error"]["message"]
    assert [each.status for each in sim.outcomes()] == ["succeeded"] * 3
