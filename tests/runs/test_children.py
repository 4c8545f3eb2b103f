import asyncio

import pytest
from pydantic import BaseModel

from tests.runs.support import failure, replace_worker, state
from tidegate import Concurrency, NotAdmitted, RateLimit, RunCancelled, RunFailed


class Part(BaseModel):
    n: int


def test_children_start_once_meet_their_controls_and_give_typed_results(app, simulate):
    @app.workflow(concurrency=Concurrency(limit=1))
    async def child(ctx, part: Part) -> Part:
        await ctx.sleep("work", 10)
        return Part(n=part.n * 2)

    @app.workflow
    async def parent(ctx):
        handles = [await ctx.start_child(f"c{n}", child, Part(n=n)) for n in range(3)]
        parts = await asyncio.gather(*[each.result() for each in [*handles, handles[2]]])
        return [part.n for part in parts]

    sim = simulate(app)
    handle = sim.start(parent, tenant="t")
    replace_worker(sim)
    assert handle.result() == [0, 2, 4, 4]
    children = [each for each in sim.admissions() if each.workflow == "child"]
    assert [(each.at, each.tenant) for each in children] == [(0, "t"), (10_000, "t"), (20_000, "t")]


def test_a_child_that_its_rate_limit_drops_raises_not_admitted(app, simulate):
    @app.workflow(rate_limit=RateLimit(1, "1h"))
    async def child(ctx):
        return "ran"

    @app.workflow
    async def parent(ctx):
        try:
            return await (await ctx.start_child("c", child)).result()
        except NotAdmitted as error:
            return error.status

    sim = simulate(app)
    assert [sim.start(parent).result() for _ in range(2)] == ["ran", "dropped"]


def test_a_childs_failure_or_cancellation_is_raised_in_its_parent(app, simulate):
    @app.workflow
    async def child(ctx):
        await ctx.sleep("nap", 10)
        raise KeyError("gone")

    @app.workflow
    async def parent(ctx):
        try:
            await (await ctx.start_child("c", child)).result()
        except RunFailed as error:
            return error.error_type
        except RunCancelled as error:
            return error.reason

    sim = simulate(app)
    assert sim.start(parent).result() == "KeyError"
    handle = sim.start(parent)
    sim.cancel(sim.admissions()[-1].run_id, reason="enough")
    assert handle.result() == "enough"


@pytest.mark.parametrize("ending", ["returns", "is cancelled"])
@pytest.mark.parametrize(
    ("policy", "status", "steps"),
    [
        ("cancel", "cancelled", ["a", "undo a"]),
        ("terminate", "cancelled", ["a"]),
        ("abandon", "succeeded", ["a"]),
    ],
)
def test_a_child_follows_its_close_policy(app, simulate, trace, ending, policy, status, steps):
    @app.workflow
    async def child(ctx):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        await ctx.sleep("nap", "1h")

    @app.workflow
    async def parent(ctx):
        await ctx.start_child("c", child, on_parent_close=policy)
        await ctx.sleep("nap", 60)

    sim = simulate(app)
    handle = sim.start(parent)
    sim.advance(10)
    if ending == "is cancelled":
        sim.cancel(handle)
    sim.run_until_idle()
    assert (sim.outcomes()[1].status, trace.names) == (status, steps)


def test_a_child_that_still_waits_is_cancelled_with_its_parent(app, simulate):
    app.external("child")

    @app.workflow
    async def parent(ctx):
        await ctx.start_child("c", "child")

    sim = simulate(app)
    sim.pause("child")
    sim.start(parent).result()
    assert [each.status for each in sim.receipts()] == ["admitted", "cancelled"]


@pytest.mark.parametrize(("depth", "tenant"), [(0, "a"), (1, "a"), (0, "b")])
def test_awaiting_a_child_that_needs_an_ancestors_slot_would_deadlock(app, simulate, depth, tenant):
    slot = Concurrency(limit=1, key=lambda name: name, pool="p")

    @app.workflow(concurrency=slot)
    async def leaf(ctx, name: str):
        return "ran"

    @app.workflow
    async def middle(ctx, name: str):
        return await (await ctx.start_child("c", leaf, name)).result()

    @app.workflow(concurrency=slot)
    async def root(ctx, name: str):
        return await (await ctx.start_child("c", middle if depth else leaf, tenant)).result()

    handle = simulate(app).start(root, "a")
    if tenant == "b":
        assert handle.result() == "ran"
    else:
        assert "WouldDeadlock" in str(failure(handle))


def test_a_child_that_is_not_awaited_may_queue_for_its_parents_slot(app, simulate):
    @app.workflow(concurrency=Concurrency(limit=1))
    async def chain(ctx, n: int):
        if n:
            await ctx.start_child("next", "chain", n - 1, on_parent_close="abandon")
        return n

    sim = simulate(app)
    sim.start(chain, 2)
    assert [each.output for each in sim.outcomes()] == [2, 1, 0]


def test_a_child_on_its_way_when_the_parent_parks_is_started_once(app, simulate):
    broken = [True]
    app.external("child")

    async def check():
        await asyncio.sleep(0)
        if broken:
            raise ValueError

    @app.workflow(suspend_on_failure=True)
    async def parent(ctx):
        await asyncio.gather(ctx.start_child("c", "child"), check())

    sim = simulate(app)
    handle = sim.start(parent)
    assert state(sim, handle) == "parked"
    broken.clear()
    sim.resume(handle)
    handle.result()
    assert [each.workflow for each in sim.admissions()] == ["parent", "child"]


@pytest.mark.parametrize("restart_after", [1, 60])
def test_a_restart_does_not_double_a_child_that_its_run_had_yet_to_hear_of(
    app, simulate, trace, monkeypatch, restart_after
):
    @app.workflow
    async def child(ctx):
        return await ctx.step("work", trace.do, "work", 5)

    @app.workflow(finish_timeout=10)
    async def parent(ctx):
        return await (await ctx.start_child("c", child, on_parent_close="abandon")).result()

    sim, asked = simulate(app), []
    intake = sim._engine.node._intake
    with monkeypatch.context() as patch:
        patch.setattr(intake, "answer", lambda *ask: asked.append(ask))
        handle = sim.start(parent)
        assert failure(handle).error_type == "FinishTimeout"
    intake.answer(*asked[0])
    sim.advance(restart_after)
    sim.restart(handle)
    assert (handle.result(), trace.names) == ("work", ["work"])
