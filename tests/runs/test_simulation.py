import asyncio
import sys
from datetime import date

import pytest

from tests.runs.support import failure
from tidegate import DeclarationError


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


def test_a_sync_step_can_run_a_loop_of_its_own(app, simulate):
    @app.workflow
    async def flow(ctx):
        return await ctx.step("a", lambda: asyncio.run(asyncio.sleep(0, "inner")))

    assert simulate(app).start(flow).result() == "inner"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_a_body_may_name_a_context_that_only_type_checkers_import(app, simulate):
    @app.workflow
    async def flow(ctx: Context, day: date) -> date:  # noqa: F821
        return day.replace(day=2)

    assert simulate(app).start(flow, "2030-01-01").result() == date(2030, 1, 2)
    with pytest.raises(DeclarationError, match=r"annotation .*Order.* cannot be read"):

        @app.workflow
        async def other(ctx: Context, order: Order):  # noqa: F821
            return order
