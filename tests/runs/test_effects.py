"""Neither a lost worker nor a repair doubles an effect, or leaves one standing that has an undo."""

import asyncio
from contextlib import suppress

import pytest

from tests.runs.support import Link, failure, parked_error, replace_worker, state
from tidegate import App, Concurrency, NotAdmitted, PermanentError, Retry, SerializationError


def booking(app, trace, *errors, **options):
    """Its step `b` takes ten seconds, and then raises each of the errors in turn."""
    answer = trace.raising(*errors)

    async def book():
        await trace.do("b", 10)
        return await answer()

    @app.workflow
    async def flow(ctx):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        await ctx.step("b", book, undo=trace.undo, retry=Retry(2, initial=60), **options)
        await ctx.step("c", trace.do, "c")

    return flow


def cancelled_with_a_lost_attempt(sim):
    handle = sim.start("flow")
    sim.advance(5)
    sim.kill_worker()
    sim.cancel(handle)
    sim.start_worker()
    sim.advance("1h")
    return handle


@pytest.mark.parametrize("options", [{}, {"concurrency": Concurrency(1)}])
@pytest.mark.parametrize("errors", [[], [OSError()]])
def test_a_lost_attempt_is_finished_and_undone(app, simulate, trace, errors, options):
    booking(app, trace, *errors, **options)
    sim = simulate(app)
    assert state(sim, cancelled_with_a_lost_attempt(sim)) == "cancelled"
    assert trace.names == ["a", "b", *["b", "try"] * (1 + len(errors)), "undo ok", "undo a"]


def test_one_that_cannot_be_finished_parks_and_resume_tries_again(app, simulate, trace):
    booking(app, trace, OSError(), OSError("still down"))
    sim = simulate(app)
    handle = cancelled_with_a_lost_attempt(sim)
    assert "'b' may have had its effect" in parked_error(sim, handle)
    assert not [each for each in trace.names if "undo" in each]
    sim.resume(handle)
    sim.advance("1h")
    assert (state(sim, handle), trace.names[-2:]) == ("cancelled", ["undo ok", "undo a"])


def test_one_that_fails_for_good_parks_after_the_rest_is_undone(app, simulate, trace):
    booking(app, trace, PermanentError("exists already"))
    sim = simulate(app)
    assert "exists already" in parked_error(sim, cancelled_with_a_lost_attempt(sim))
    assert trace.names[-1] == "undo a"


def test_an_attempt_that_failed_by_itself_is_not_in_doubt(app, simulate, trace):
    booking(app, trace, OSError())
    sim = simulate(app)
    handle = sim.start("flow")
    sim.advance(11)
    replace_worker(sim)
    sim.cancel(handle)
    assert (state(sim, handle), trace.names) == ("cancelled", ["a", "b", "try", "undo a"])


def slow_booking(app, trace, *seconds, attempts=2, errors=(), **options):
    """The attempts of its step `b` take so long in turn, and time out at 10. None raises."""
    left = list(seconds)

    async def book():
        if (taken := left.pop(0)) is None:
            raise OSError
        return await trace.do("b", taken)

    @app.workflow(**options)
    async def flow(ctx):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        retry = Retry(attempts, initial=60)
        await ctx.step("b", book, undo=trace.undo, retry=retry, timeout=10, errors=errors)
        await ctx.step("c", trace.do, "c")


@pytest.mark.parametrize("new_worker", [False, True])
@pytest.mark.parametrize("cancel_at", [5, 30])
def test_an_attempt_that_timed_out_is_finished_and_undone(
    app, simulate, trace, cancel_at, new_worker
):
    slow_booking(app, trace, 99, 1)
    sim = simulate(app)
    handle = sim.start("flow")
    sim.advance(cancel_at)
    sim.cancel(handle)
    sim.advance(10)
    if new_worker:
        replace_worker(sim)
    sim.advance("1h")
    assert (state(sim, handle), trace.names) == ("cancelled", ["a", "b", "b", "undo b", "undo a"])


@pytest.mark.parametrize(
    ("seconds", "options"),
    [((99, 99), {}), ((99, None), {}), ((99,), {"attempts": 1}), ((99,), {"errors": [OSError]})],
)
def test_one_that_timed_out_and_has_no_result_parks(app, simulate, trace, seconds, options):
    slow_booking(app, trace, *seconds, 1, **options)
    sim = simulate(app)
    handle = sim.start("flow")
    sim.advance("1h")
    assert "'b' may have had its effect" in parked_error(sim, handle)
    sim.resume(handle)
    sim.advance("1h")
    assert (state(sim, handle), trace.names[-2:]) == ("failed", ["undo b", "undo a"])


def test_the_doubt_outlasts_a_resume_that_tries_the_step_again(app, simulate, trace):
    slow_booking(app, trace, 99, None, attempts=1, suspend_on_failure=True)
    sim = simulate(app)
    handle = sim.start("flow")
    for op in (sim.resume, sim.cancel):
        sim.advance("1h")
        op(handle)
    assert "'b' may have had its effect" in parked_error(sim, handle)


def test_a_run_that_succeeds_does_not_try_again_a_branch_that_timed_out(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        slow = ctx.step("slow", trace.do, "slow", 99, undo=trace.undo, timeout=10)
        await asyncio.wait(
            [asyncio.create_task(slow), asyncio.create_task(ctx.sleep("nap", 1))],
            return_when="FIRST_COMPLETED",
        )

    simulate(app).start(flow).result()
    assert trace.names == ["slow"]


@pytest.mark.parametrize("dies", [False, True])
def test_a_step_whose_intent_crosses_a_cancel_never_begins(app, simulate, trace, dies):
    booking(app, trace)
    sim = simulate(app)
    Link(sim, lambda: 1)
    handle = sim.start("flow")
    sim.advance(1.5)
    sim.cancel(handle)
    if dies:
        sim.advance(0.75)
        replace_worker(sim)
    sim.advance(60)
    assert (state(sim, handle), trace.names) == ("cancelled", [])


def test_a_lost_attempt_of_a_branch_that_lost_its_race_is_undone_too(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        slow = asyncio.create_task(ctx.step("slow", trace.do, "slow", 10, undo=trace.undo))
        await ctx.sleep("limit", 1)
        slow.cancel()
        await ctx.sleep("nap", 60)
        raise ValueError

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(5)
    replace_worker(sim)
    assert failure(handle).error_type == "ValueError"
    assert trace.names == ["slow", "slow", "undo slow"]


@pytest.mark.parametrize("replayed", [False, True])
def test_a_result_that_cannot_be_recorded_is_undone(app, simulate, replayed):
    receipt, undone = object(), []

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.step("charge", lambda: receipt, undo=undone.append)
        finally:
            await ctx.sleep("nap", 60 * replayed)

    sim = simulate(app)
    handle = sim.start(flow)
    if replayed:
        sim.advance("1h")
        assert "'charge' may have had its effect" in parked_error(sim, handle)
        sim.resume(handle)
    assert (failure(handle).error_type, undone) == (SerializationError.__name__, [receipt])


@pytest.mark.parametrize(
    ("restarts", "ids"),
    [
        ([None, None], "kept:1 undone:1 last:1 undone:2 last:1 undone:3 last:1"),
        (["last", None], "kept:1 undone:1 last:1 undone:2 last:2 undone:3 last:2"),
        ([None, "kept"], "kept:1 undone:1 last:1 undone:2 last:1 kept:3 undone:3 last:3"),
    ],
)
def test_a_step_keeps_its_id_unless_it_is_to_have_its_effect_anew(app, simulate, restarts, ids):
    seen, undo_ids = [], []

    @app.workflow
    async def flow(ctx):
        def step():
            _, generation, name = ctx.step_id.split(":")
            seen.append(f"{name}:{generation}")
            if name == "last":
                raise PermanentError

        await ctx.step("kept", step)
        await ctx.step("undone", step, undo=lambda _: undo_ids.append(ctx.step_id))
        await ctx.step("last", step)

    sim = simulate(app)
    handle = sim.start(flow)
    for from_step in restarts:
        sim.restart_node()
        assert sim.restart(handle, from_step=from_step).status == "confirmed"
    assert " ".join(seen) == ids and len(set(undo_ids)) == 3


@pytest.mark.parametrize("again", ["restart", "resume"])
def test_a_keyed_child_runs_again_for_its_own_parent_and_for_no_other(app, simulate, trace, again):
    render = trace.raising(PermanentError())

    @app.workflow(idempotency_key="invoice")
    async def child(ctx, job: dict):
        return await ctx.step("render", render)

    @app.workflow(suspend_on_failure=again == "resume")
    async def parent(ctx):
        with suppress(NotAdmitted):
            return await (await ctx.start_child("pdf: a", child, {"invoice": 7})).result()

    sim = simulate(app)
    handle = sim.start(parent)
    assert sim.start(parent).result() is None
    getattr(sim, again)(handle)
    assert (handle.result(), trace.names) == ("ok", ["try", "try"])


def test_with_max_crashes_of_one_a_step_that_killed_its_worker_is_not_called_again(simulate, trace):
    app = App("a", max_crashes=1)

    @app.workflow
    async def flow(ctx):
        await ctx.step("first", trace.do, "first")
        await ctx.step("deadly", trace.do, "deadly", 10)

    sim = simulate(app)
    handle = sim.start(flow)
    replace_worker(sim)
    sim.advance("1h")
    assert "CrashLoop" in parked_error(sim, handle) and trace.names == ["first", "deadly"]
    sim.resume(handle)
    handle.result()


def family(app, trace, ids):
    """`parent` awaits a child that fails once and one that does not, perhaps through `middle`."""
    ship = trace.raising(PermanentError())

    @app.workflow
    async def order(ctx, name: str):
        def effect(what):
            ids.setdefault(f"{name} {what}", set()).add(ctx.step_id)

        await ctx.step("charge", effect, "charge")
        await ctx.step("reserve", effect, "reserve", undo=lambda _: trace.do("undo", 5))
        await ctx.sleep("pack", {"quick": 0, "bad": 1, "slow": 60}[name])
        if name == "bad":
            await ctx.step("ship", ship)

    async def all_of(ctx, workflow, names):
        handles = [await ctx.start_child(str(each), workflow, each) for each in names]
        await asyncio.gather(*(each.result() for each in handles))

    @app.workflow
    async def middle(ctx, names: list[str]):
        await all_of(ctx, order, names)

    @app.workflow
    async def parent(ctx, nested: bool):
        await (
            all_of(ctx, middle, [["quick", "bad"]])
            if nested
            else all_of(ctx, order, ["bad", "slow"])
        )


@pytest.mark.parametrize("nested", [False, True])
def test_children_that_start_again_keep_the_ids_of_steps_not_undone(app, simulate, trace, nested):
    family(app, trace, ids := {})
    sim = simulate(app)
    failure(handle := sim.start("parent", nested))
    sim.restart(handle)  # while the slow one is still being undone
    handle.result()
    other = (
        {"quick charge": 1, "quick reserve": 1} if nested else {"slow charge": 1, "slow reserve": 2}
    )
    assert {name: len(each) for name, each in ids.items()} == {
        "bad charge": 1,
        "bad reserve": 2,
    } | other


def test_from_step_gives_a_child_new_ids(app, simulate, trace):
    family(app, trace, ids := {})
    sim = simulate(app)
    failure(handle := sim.start("parent", False))
    sim.restart(handle, from_step="bad")
    handle.result()
    assert {len(each) for each in ids.values()} == {2}


def test_a_child_that_has_been_restarted_and_succeeded_is_not_started_again(app, simulate, trace):
    family(app, trace, {})
    sim = simulate(app)
    failure(handle := sim.start("parent", False))
    bad = sim.outcomes()[0].run_id
    sim.restart(bad)
    sim.advance(60)
    sim.restart(handle)
    handle.result()
    assert [each.payload for each in sim.admissions() if each.generation == 1].count("bad") == 1
