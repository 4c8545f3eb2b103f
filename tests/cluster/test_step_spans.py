"""A step's duration is its own, however late a node records it."""

import asyncio

import pytest

from tests.cluster.stage import staged
from tests.cluster.workers import Worker
from tidegate import App

stage = pytest.fixture(params=[1])(staged)


def test_a_step_that_ends_while_no_node_runs_is_not_longer_for_it(stage):
    app, begun = App("sim"), []

    async def work() -> None:
        begun.append(True)
        await asyncio.sleep(5)

    @app.workflow
    async def job(ctx):
        await ctx.step("work", work)

    node = stage.node(app)
    stage.cluster.workers.append(Worker(stage.cluster, app))
    stage.send("starts", {"workflow": "job", "id": "one"})
    assert begun
    stage.end(node)
    stage.world.run_for(10_000)
    stage.node(app)
    stage.settle()
    stage.send("controls", {"op": "describe", "id": "q", "workflow": "job", "start_id": "one"})
    [step] = stage.reply("q").result["steps"]
    assert step["took_ms"] == pytest.approx(5000, abs=100)
    assert step["at"] - step["started_at"] > 10_000
