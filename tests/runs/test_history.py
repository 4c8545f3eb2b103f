"""An ended run leaves the live tables, and all that can be asked of it still works."""

import pytest

from tests.runs.support import failure
from tidegate import PermanentError


def tables_with(sim, text):
    node = sim._engine.node
    node.flush()
    rows = [row for backing in node.backings for row in backing.rows.items()]
    return {chr(key[0]) for key, value in rows if text.encode() in value}


@pytest.mark.parametrize("size", [1, 80_000])
def test_only_history_holds_an_ended_runs_data_before_and_after_it_is_read(app, simulate, size):
    @app.workflow
    async def flow(ctx, text: str) -> str:
        for number in range(5):
            await ctx.step(f"copy {number}", lambda: text, result_type=str)
        return text

    sim, text = simulate(app), "marker" * size
    handle = sim.start(flow, text, id="own")
    for _ in range(2):
        assert handle.result() == text
        assert len(sim.describe(handle).result["steps"]) == 5
        assert tables_with(sim, "marker") == {"="}
    sim.advance("31d")
    assert tables_with(sim, "marker") == set()


def test_a_restart_gets_its_payload_steps_and_childrens_results_back(app, simulate):
    calls = []

    @app.workflow
    async def child(ctx, text: str) -> str:
        await ctx.step("note", calls.append, "child")
        await ctx.sleep("nap", 60)
        return text

    @app.workflow
    async def flow(ctx, text: str) -> str:
        await ctx.step("note", calls.append, "parent")
        started = await ctx.start_child("child", child, text, on_parent_close="abandon")
        if ctx.generation == 1:
            raise PermanentError("not yet")
        return await started.result()

    sim, text = simulate(app), "marker" * 10_000
    failure(handle := sim.start(flow, text))
    sim.advance("29d")  # the child ends after its parent
    assert tables_with(sim, "marker") == {"="}
    sim.restart(handle)
    assert (handle.result(), calls) == (text, ["parent", "child"])
    sim.advance("29d")
    assert handle.result() == text
    sim.advance("2d")
    assert tables_with(sim, "marker") == set()
