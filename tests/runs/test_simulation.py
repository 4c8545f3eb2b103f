import asyncio

import pytest

from tests.runs.support import failure


def test_a_simulation_works_inside_a_running_loop(app, simulate):
    @app.workflow
    async def flow(ctx):
        return await ctx.step("a", asyncio.sleep, 3600, "late")

    async def test():
        return simulate(app).start(flow).result()

    assert asyncio.run(test()) == "late"


def test_a_step_can_emit_but_not_move_the_clock(app, simulate):
    done = app.event("done", int)

    @app.workflow
    async def flow(ctx):
        await ctx.step("ask", sim.emit, done, 7)
        assert await ctx.wait_for_event(done) == 7
        await ctx.step("wait", sim.advance, 5)

    sim = simulate(app)
    assert "step 'wait'" in failure(sim.start(flow)).error_message


def test_a_result_that_time_cannot_bring_times_out_and_does_not_hang(app, simulate):
    @app.workflow(suspend_on_failure=True)
    async def flow(ctx):
        raise ValueError

    with pytest.raises(TimeoutError):
        simulate(app).start(flow).result()


def test_without_bodies_a_run_lasts_as_long_as_it_is_told(app, simulate):
    @app.workflow
    async def flow(ctx):
        raise ValueError

    sim = simulate(app, execute=False, run_for=5)
    sim.start(flow)
    sim.start(flow, runs=60)
    sim.run_until_idle()
    assert [(it.status, it.at) for it in sim.outcomes()] == [
        ("succeeded", 5000),
        ("succeeded", 60_000),
    ]
