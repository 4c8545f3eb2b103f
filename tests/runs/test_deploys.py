"""Code that changes under a run parks it before any new effect, and a deploy can mend it."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, create_model

from tests.runs.support import failure, ledger, parked_error, replace_worker, state
from tidegate import App, Batch, PermanentError, Retry, RunCancelled, WaitTimeout


def app_of(body, **options):
    app = App("a")
    app.workflow("flow", **options)(body)
    return app


def stepping(trace, names, undo=None):
    async def body(ctx):
        for name in names:
            await ctx.step(name, trace.do, name, undo=undo)
        await ctx.sleep("nap", 60)
        await ctx.step("last", trace.do, "last")

    return app_of(body)


def changed(simulate, old, new, *payload):
    sim = simulate(old)
    handle = sim.start("flow", *payload)
    sim.advance(10)
    sim.deploy(new)
    sim.advance("1h")
    return sim, handle


@pytest.mark.parametrize(
    ("names", "missed", "repeated", "new"),
    [
        ("ax", ["b", "nap"], [], ["x"]),
        ("xab", ["a", "b", "nap"], [], ["x"]),
        ("aab", ["b", "nap"], ["a"], []),
        ("b", ["a"], [], ["last"]),
    ],
)
def test_a_divergence_parks_and_the_old_code_goes_on(simulate, trace, names, missed, repeated, new):
    sim, handle = changed(simulate, stepping(trace, "ab"), stepping(trace, names))
    error = parked_error(sim, handle)
    assert all(word in error for word in ["ReplayDiverged", *map(repr, missed + new)])
    detail = {"missed": missed, "repeated": repeated, "new": new}
    assert [each.detail for each in ledger(sim, "replay_diverged")] == [detail]
    sim.resume(handle)
    assert (state(sim, handle), trace.names) == ("parked", ["a", "b"])
    sim.deploy(stepping(trace, "ab"))
    sim.resume(handle)
    handle.result()
    assert trace.names == ["a", "b", "last"]


def test_recorded_calls_may_change_places(simulate, trace):
    _, handle = changed(simulate, stepping(trace, "ab"), stepping(trace, "ba"))
    handle.result()
    assert trace.names == ["a", "b", "last"]


def test_an_accepted_divergence_holds_for_later_replays_and_not_for_later_changes(simulate, trace):
    def make(step, limit):
        async def body(ctx):
            await ctx.step(step, trace.do, step)
            await asyncio.gather(ctx.sleep("short", 60), ctx.sleep(limit, "2h"))
            await ctx.sleep("long", "1d")

        return app_of(body)

    sim, handle = changed(simulate, make("a", "old"), make("b", "new"))
    sim.resume(handle, accept_divergence=True)
    sim.advance("5h")
    assert (state(sim, handle), trace.names) == ("sleeping", ["a", "b"])
    sim.deploy(make("c", "new"))
    sim.advance("2d")
    assert "recorded 'b'" in parked_error(sim, handle)


def test_a_call_of_another_kind_under_a_recorded_name_parks(simulate, trace):
    async def body(ctx):
        await ctx.step("nap", trace.do, "nap")

    sim, handle = changed(simulate, stepping(trace, ""), app_of(body))
    assert "'nap' is recorded as another kind of call (sleep)" in parked_error(sim, handle)


def test_a_step_that_is_renamed_during_its_back_off_parks(simulate, trace):
    def make(name):
        async def body(ctx):
            step = ctx.step(name, trace.raising(OSError()), retry=Retry(initial="1d"))
            await asyncio.gather(ctx.sleep("nap", 60), step)

        return app_of(body)

    sim, handle = changed(simulate, make("a"), make("b"))
    assert "recorded 'a'" in parked_error(sim, handle) and trace.names == ["try"]


def test_resuming_a_diverged_run_keeps_the_failures_that_its_body_deals_with(simulate, trace):
    def make(name):
        async def body(ctx):
            await ctx.step(name, trace.do, name)
            with suppress(WaitTimeout):
                await ctx.wait_for_signal("go", timeout=60)

        return app_of(body, signals={"go": int})

    sim, handle = changed(simulate, make("a"), make("b"))
    sim.deploy(make("a"))
    sim.resume(handle)
    assert state(sim, handle) == "succeeded"


@pytest.mark.parametrize("again", ["resume", "restart"])
def test_what_followed_a_failure_need_not_follow_its_repair(simulate, trace, again):
    charge = trace.raising(PermanentError())

    async def body(ctx):
        try:
            await ctx.step("charge", charge)
        except PermanentError:
            await ctx.step("apologise", trace.do, "apologise")
            raise
        await ctx.sleep("nap", "1h")

    sim = simulate(app_of(body, suspend_on_failure=again == "resume"))
    getattr(sim, again)(handle := sim.start("flow"))
    handle.result()
    assert trace.names == ["try", "apologise", "try"]


def test_a_cancelled_run_whose_undo_is_gone_parks_until_that_is_accepted(simulate, trace):
    sim, handle = changed(simulate, *(stepping(trace, it, trace.undo) for it in ("ab", "ax")))
    sim.cancel(handle)
    assert "'b' was not reached again with its undo" in parked_error(sim, handle)
    sim.resume(handle, accept_divergence=True)
    with pytest.raises(RunCancelled):
        handle.result()
    assert trace.names == ["a", "b", "undo a"]


@pytest.mark.parametrize("what", ["payload", "result", "signal", "event", "output"])
def test_a_value_that_no_longer_loads_parks_and_names_the_field(simulate, what):
    class Old(BaseModel):
        cents: int = 9

    def make(**fields):
        new = create_model("New", __base__=Old, **fields) if fields else Old
        names = ["payload", "result", "signal", "event", "output"]
        kinds = SimpleNamespace(**dict.fromkeys(names, Old) | {what: new})
        app = App("a")
        app.event("paid", kinds.event)

        @app.workflow
        async def child(ctx) -> kinds.output:
            return Old()

        @app.workflow(signals={"go": kinds.signal})
        async def flow(ctx, order: kinds.payload):
            with suppress(Exception):  # it must not get the chance
                await ctx.step("a", Old, result_type=kinds.result)
                await ctx.wait_for_signal("go")
                await ctx.wait_for_event("paid")
                await (await ctx.start_child("child", child)).result()
                await ctx.sleep("nap", 60)
                return order.cents

        return app

    sim = simulate(make())
    sim.signal(handle := sim.start("flow", {}), "go", {})
    sim.emit("paid", {})
    sim.advance(10)
    sim.deploy(make(region=(str, ...)))
    sim.advance("1h")
    assert "region: Field required" in parked_error(sim, handle)
    sim.deploy(make(region=(str, "eu")))
    sim.resume(handle)
    assert handle.result() == 9


def test_a_run_keeps_its_own_items_when_batching_comes_or_goes(simulate):
    async def single(ctx, item: dict):
        await ctx.sleep("nap", 60)
        return item

    async def batched(ctx, items: list[dict]):
        return await single(ctx, items)

    one, many = app_of(single), app_of(batched, batch=Batch(2, 1))
    assert changed(simulate, one, many, {"items": [1]})[1].result() == [{"items": [1]}]
    assert changed(simulate, many, one, {"n": 1})[1].result() == {"n": 1}
    sim = simulate(many)
    handle, _ = sim.start_many("flow", [{}, {}])
    sim.deploy(one)
    sim.advance("1h")
    assert "is a batch of 2 items" in parked_error(sim, handle)


def gateway(trace, stage):
    async def body(ctx):
        name = {"before": "old", "retired": "new"}.get(stage)
        name = name or ("new" if ctx.patched("p") else "old")
        await ctx.step(name, trace.do, name)
        await ctx.sleep("nap", "1d")

    return app_of(body, patches=["p"] * (stage == "patched"))


@pytest.mark.parametrize("first", ["nodes", "workers"])
@pytest.mark.parametrize(
    ("old", "new"), [("before", "patched"), ("patched", "retired"), ("patched", "before")]
)
def test_a_run_admitted_halfway_through_a_deploy_takes_one_side_of_a_patch(
    simulate, trace, old, new, first
):
    sim = simulate(gateway(trace, old))
    if first == "nodes":
        sim.deploy(gateway(trace, new), workers=False)
    else:
        sim.stop_worker()
        sim.start_worker(gateway(trace, new))
    handle = sim.start("flow")
    sim.advance("1m")
    sim.deploy(gateway(trace, new))
    handle.result()
    assert len(trace.names) == 1


def test_runs_that_wait_for_a_patched_worker_hold_up_no_others(simulate, trace):
    sim = simulate(gateway(trace, "before"))
    old = sim.start("flow")
    sim.deploy(gateway(trace, "patched"), workers=False)
    new = sim.start("flow")
    sim.advance("2d")
    assert (state(sim, old), state(sim, new)) == ("succeeded", "ready")


def test_a_patch_can_be_retired_under_the_runs_that_have_it(simulate, trace):
    sim, handle = changed(simulate, gateway(trace, "patched"), gateway(trace, "retired"))
    replace_worker(sim)
    handle.result()
    assert trace.names == ["new"]


def test_a_body_that_a_deploy_broke_parks_with_its_error_and_is_not_undone(simulate, trace):
    async def body(ctx):
        await ctx.step("a", trace.do, "a", undo=trace.undo)
        raise KeyError("typo")

    sim, handle = changed(simulate, stepping(trace, "a", trace.undo), app_of(body))
    assert "raises KeyError: 'typo'" in parked_error(sim, handle) and trace.names == ["a"]
    assert failure(sim.start("flow")).error_type == "KeyError"


@pytest.mark.parametrize("call", ["now", "uuid"])
@pytest.mark.parametrize(
    ("old", "new", "parks"),
    [((1, 0), (2, 0), True), ((1, 1), (0, 1), True), ((0, 0), (1, 1), False)],
)
def test_a_time_or_id_is_never_given_to_another_call(simulate, call, old, new, parks):
    def make(before, after):
        async def body(ctx):
            drawn = [getattr(ctx, call)() for _ in range(before)]
            await ctx.sleep("nap", 60)
            return drawn + [getattr(ctx, call)() for _ in range(after)]

        return app_of(body)

    sim, handle = changed(simulate, make(*old), make(*new))
    if parks:
        assert f"calls ctx.{call}() at other points" in parked_error(sim, handle)
        sim.resume(handle, accept_divergence=True)
    assert len(handle.result()) == sum(new)


@pytest.mark.parametrize(
    ("patched", "calls"), [("charge", "charge ship"), ("ship", "charge ship2")]
)
def test_a_restart_takes_a_new_patch_only_beyond_its_kept_steps(simulate, trace, patched, calls):
    last = trace.raising(*[PermanentError()] * 2)

    def make(patches):
        async def body(ctx):
            for name in ("charge", "ship"):
                if patches and name == patched and ctx.patched("p"):
                    name += "2"
                await ctx.step(
                    name, *((trace.do, name) if patches or name == "charge" else (last,))
                )
            await ctx.sleep("nap", "1h")
            await ctx.step("last", last)

        return app_of(body, patches=patches)

    sim, handle = changed(simulate, make([]), make(["p"]))
    sim.restart(handle)
    failure(handle)
    sim.restart(handle)
    handle.result()
    assert " ".join(each for each in trace.names if each != "try") == calls
