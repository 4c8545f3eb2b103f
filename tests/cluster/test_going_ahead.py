"""A body goes on when Kafka has its step's result, but only if its home is sure to record that."""

import asyncio
from itertools import count

import pytest

from tests.cluster.stage import staged
from tests.cluster.workers import Worker
from tidegate import App, Outcome
from tidegate.processors.runs import dispatch
from tidegate.topology.engine import transaction

stage = pytest.fixture(params=range(3))(staged)


class Chain:
    """Its run has a slow step, and then steps of 30 ms. Each attempt has a result of its own."""

    def __init__(self, stage, monkeypatch, steps=20, beside=None, **options):
        for module in (dispatch, transaction):
            monkeypatch.setattr(module, "PADDING", 50)
        self.stage, self.app, self.begun, self.seen = stage, App("sim"), [], set()
        results = count()

        async def attempt(n) -> int:
            self.begun.append(n)
            await asyncio.sleep(0.03 if n else 10)
            return next(results)

        @self.app.workflow(**options)
        async def chain(ctx) -> None:
            if beside:
                asyncio.create_task(beside(ctx))  # noqa: RUF006
            for n in range(steps):
                self.seen.add((n, await ctx.step(f"step {n}", attempt, n)))

        self.node, self.worker = stage.node(self.app), self.new_worker()
        stage.send("starts", {"workflow": "chain", "id": "run"})
        assert self.begun == [0]

    def new_worker(self):
        self.stage.cluster.workers.append(worker := Worker(self.stage.cluster, self.app, 5000))
        worker.pace_ms = 1
        self.stage.world.run_for(2000)
        return worker

    def ends(self):
        self.stage.world.run_for(60_000)
        return [it.status for it in self.stage.records if type(it) is Outcome]


def test_with_no_node_it_goes_a_little_way_and_no_step_runs_twice(stage, monkeypatch):
    chain = Chain(stage, monkeypatch)
    stage.end(chain.node, "kill")
    assert chain.begun == [0, 1, 2, 3, 4]
    chain.worker.kill()
    chain.new_worker()
    stage.node(chain.app)
    assert (chain.ends(), chain.begun) == (["succeeded"], list(range(20)))


@pytest.mark.parametrize(
    "why", [{"finish_timeout": "1h"}, {"beside": lambda ctx: ctx.sleep("rival", "1h")}]
)
def test_it_awaits_its_home_if_a_deadline_or_a_wait_could_come_first(stage, monkeypatch, why):
    chain = Chain(stage, monkeypatch, **why)
    stage.end(chain.node, "kill")
    assert chain.begun == [0]


def test_a_cancel_stops_it_promptly(stage, monkeypatch):
    chain = Chain(stage, monkeypatch, steps=5000)
    stage.world.run_for(10_000)
    stage.send("controls", {"op": "cancel", "id": "c", "workflow": "chain", "start_id": "run"})
    [outcome] = [it for it in stage.records if type(it) is Outcome]
    begun = len(chain.begun)
    assert (outcome.status, chain.ends(), len(chain.begun)) == ("cancelled", ["cancelled"], begun)
    assert outcome.at - stage.reply("c").at < 2000


@pytest.mark.parametrize("padded", [True, False])
def test_only_the_padding_keeps_a_zombie_whose_clock_stood_still_back(stage, monkeypatch, padded):
    chain = Chain(stage, monkeypatch, steps=2)
    if not padded:
        monkeypatch.setattr(transaction, "padding", list)
    zombie = chain.worker
    zombie.lease._expire = zombie.lease.lose = lambda *_: None
    zombie.frozen_until_ms = stage.world.now_ms + 25_000
    chain.new_worker()
    assert chain.ends() == ["succeeded"]
    assert len([result for n, result in chain.seen if n == 0]) == (1 if padded else 2)
