"""A replay takes the path that the first execution took, also where branches raced."""

import asyncio

import pytest

from tests.runs.support import failure, ledger, replace_worker
from tidegate import App, Retry, WaitTimeout


async def first_of(*calls):
    tasks = [asyncio.ensure_future(each) for each in calls]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    return done.pop().result()


def test_branches_get_their_results_in_the_recorded_order(app, simulate, trace):
    orders = []

    @app.workflow
    async def flow(ctx):
        orders.append(order := [])

        async def branch(name, *seconds):
            for each in seconds:
                order.append(await ctx.step(f"{name}{each}", trace.do, f"{name}{each}", each))
                order.append(ctx.uuid())

        await asyncio.gather(branch("a", 5, 1), branch("b", 1, 2, 4))
        await ctx.sleep("nap", "1h")

    simulate(app).start(flow).result()
    assert orders[0][::2] == ["b1", "b2", "a5", "a1", "b4"]
    assert orders == [orders[0]] * 2


def test_a_branch_in_the_background_is_replayed_in_step_with_the_body(app, simulate, trace):
    @app.workflow(signals={"stop": None})
    async def flow(ctx):
        stop, count = asyncio.create_task(ctx.wait_for_signal("stop")), 0
        while not stop.done():
            count += 1
            await ctx.step(f"page {count}", trace.do, count, 10)
        await ctx.sleep("nap", "1h")
        return count

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(25)
    sim.signal(handle, "stop")
    assert handle.result() == 3
    assert trace.names == [1, 2, 3]


def test_a_step_that_lost_a_race_is_not_begun_again_by_a_replay(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        winner = await first_of(ctx.step("slow", trace.do, "slow", 60), ctx.sleep("limit", 5))
        await ctx.sleep("nap", "1h")
        return winner

    assert simulate(app).start(flow).result() is None
    assert trace.names == ["slow"]


@pytest.mark.parametrize(("pause", "timeout"), [("30h", "1h"), ("1m", "1h"), ("1m", "3d")])
def test_a_wait_that_lost_a_race_lends_the_next_no_timeout(app, simulate, pause, timeout):
    @app.workflow(signals={"go": int})
    async def flow(ctx):
        await first_of(ctx.wait_for_signal("go"), ctx.sleep("limit", 5))
        await ctx.sleep("pause", pause)
        began = ctx.now()
        with pytest.raises(WaitTimeout):
            await ctx.wait_for_signal("go", timeout=timeout)
        return (ctx.now() - began).total_seconds()

    assert simulate(app).start(flow).result() == {"1h": 3600, "3d": 259_200}[timeout]


@pytest.mark.parametrize("at", [3, 5, 7, 20])
def test_a_wait_that_lost_a_race_loses_no_signal(app, simulate, at):
    @app.workflow(signals={"go": int})
    async def flow(ctx):
        got = []
        for turn in range(4):
            got.append(await first_of(ctx.wait_for_signal("go"), ctx.sleep(f"limit {turn}", 5)))
            await ctx.sleep(f"pause {turn}", 5)
        return [each for each in got if each]

    sim = simulate(app)
    handle = sim.start(flow)
    sim.advance(at)
    sim.kill_worker()
    sim.signal(handle, "go", 1)
    sim.advance(3)
    sim.signal(handle, "go", 2)
    sim.start_worker()
    assert handle.result() == [1, 2]


def test_a_signal_taken_by_a_wait_that_had_already_lost_goes_to_the_next(app, simulate):
    @app.workflow(signals={"go": int})
    async def flow(ctx):
        first = await first_of(ctx.wait_for_signal("go"), ctx.sleep("limit", 5))
        return [first, await ctx.wait_for_signal("go")]

    sim = simulate(app)
    handle = sim.start(flow)
    sim.kill_worker()
    sim.advance(10)
    sim.signal(handle, "go", 1)
    sim.start_worker()
    assert handle.result() == [None, 1]


def test_a_sibling_that_a_failure_interrupts_has_not_failed(app, simulate, trace):
    @app.workflow
    async def flow(ctx):
        once = Retry(max_attempts=1)
        await asyncio.gather(
            ctx.step("slow", trace.do, "slow", 60, retry=once),
            ctx.step("bad", trace.raising(OSError()), retry=once),
        )

    sim = simulate(app)
    assert "'bad'" in failure(sim.start(flow)).error_message
    assert [each.detail["name"] for each in ledger(sim, "step")] == ["bad"]


def test_a_failure_beside_a_long_wait_is_counted_whenever_it_lands(app, simulate, trace):
    async def late(seconds):
        await trace.do(seconds, seconds)
        raise OSError

    @app.workflow
    async def flow(ctx, seconds: float):
        step = ctx.step("a", late, seconds, retry=Retry(max_attempts=1))
        await asyncio.gather(ctx.sleep("nap", "1h"), step)

    sim = simulate(app)
    lengths = [1.5, 2, 2.5, 3]
    sim.start_many(flow, lengths)
    sim.run_until_idle()
    assert sorted(trace.names) == lengths


def test_a_task_group_outlasts_a_replay_and_fails_with_its_first_error(app, simulate, trace):
    bad = trace.raising(*[OSError()] * 3)

    @app.workflow
    async def flow(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step("a", trace.do, "a", undo=trace.undo))
            group.create_task(ctx.step("bad", bad, retry=Retry(initial="1m")))
            group.create_task(ctx.sleep("nap", "1d"))

    sim = simulate(app)
    assert (failure(sim.start(flow)).error_type, sim.now) == ("StepExhausted", 180)
    assert trace.names == ["a", "try", "try", "try", "undo a"]


def versioned(trace, names, **options):
    app = App("a")

    @app.workflow(**options)
    async def flow(ctx):
        for name in names:
            await ctx.step(name, trace.do, name)
        await ctx.sleep("nap", 60)
        await ctx.sleep("another", 60)
        return [ctx.version, "fix" in options.get("patches", ()) and ctx.patched("fix")]

    return app


def test_version_and_patches_are_pinned_at_admission(simulate, trace):
    sim = simulate(versioned(trace, "a"))
    old = sim.start("flow")
    sim.advance(10)
    sim.deploy(versioned(trace, "a", version=2, compatible_with=[1], patches=["fix"]))
    new = sim.start("flow")
    assert (old.result(), new.result()) == (["1", False], ["2", True])


@pytest.mark.parametrize(("old", "new"), [(1, 2), ("blue", "green")])
def test_an_incompatible_run_fails_by_name_and_restarts_on_todays_version(
    simulate, trace, old, new
):
    sim = simulate(versioned(trace, "a", version=old))
    handle = sim.start("flow")
    sim.advance(10)
    sim.deploy(versioned(trace, "a", version=new))
    error = failure(handle)
    assert error.error_type == "IncompatibleVersion"
    assert f"'flow' is pinned to version {old}" in error.error_message
    assert sim.restart(handle).status == "confirmed"
    assert handle.result() == [str(new), False]
    assert trace.names == ["a"]


def test_in_a_rolling_deploy_a_new_run_never_fails_on_an_old_worker(simulate, trace):
    sim = simulate(versioned(trace, "a"))
    sim.deploy(versioned(trace, "a", version=2), workers=False)
    handle = sim.start("flow")
    sim.advance(10)
    sim.kill_worker(sim.start_worker())
    sim.advance(600)
    assert sim.outcomes() == []
    sim.start_worker()
    assert handle.result() == ["2", False]


def test_a_faithful_replay_is_not_reported(simulate, trace):
    sim = simulate(versioned(trace, "ab"))
    handle = sim.start("flow")
    replace_worker(sim)
    handle.result()
    assert ledger(sim, "replay_diverged") == []
