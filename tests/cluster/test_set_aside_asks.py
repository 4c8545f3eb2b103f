"""An ask that meets a bug becomes a dead letter, and nothing waits in vain for its answer."""

from functools import partial

import pytest

from tests.cluster.stage import staged
from tests.cluster.workers import Worker
from tidegate import App, CancelOn, NotAdmitted
from tidegate.schemas import records as r
from tidegate.topology.engine import loop
from tidegate.topology.engine.inputs import InputReader
from tidegate.topology.engine.work import Work
from tidegate.topology.intake.answers import Answerer

stage = pytest.fixture(params=[0])(staged)


def code():
    app = App("sim")
    app.external("leaf", int, cancel_on=CancelOn(app.event("gone", int), match=int.__eq__))

    @app.workflow(signals={"go": int})
    async def parent(ctx):
        try:
            await (await ctx.start_child("c", "leaf", 1)).result()
        except NotAdmitted:
            return "went on"

    return app


@pytest.fixture
def plant(monkeypatch):
    def raising(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(loop, "Work", partial(Work, careful=True))
    return lambda owner, name: monkeypatch.setattr(owner, name, raising)


def set_aside(stage):
    letters = [it for it in stage.records if type(it) is r.DeadLetter and it.topic == "asks"]
    return [it.reason.split()[4] for it in letters]


def test_a_child_is_rejected_and_its_parent_goes_on(stage, plant):
    plant(Answerer, "_submit")
    stage.node(code())
    stage.cluster.workers.append(Worker(stage.cluster, code()))
    stage.start("parent", None)
    assert (set_aside(stage), stage.statuses("leaf")) == (["Submit"], ["rejected"])
    assert [it.status for it in stage.records if type(it) is r.Outcome] == ["succeeded"]


def test_a_start_that_awaits_a_match_is_rejected(stage, plant):
    plant(Answerer, "_match")
    stage.node(code())
    stage.send("starts", {"workflow": "leaf", "payload": 1, "delay": 60})
    stage.send("events", {"name": "gone", "payload": 2})
    assert (set_aside(stage), stage.statuses("leaf")) == (["Match"], ["rejected"])


def test_a_signal_is_rejected(stage, plant):
    plant(Answerer, "_check_message")
    stage.node(code())
    stage.send("starts", {"workflow": "parent", "id": "p"})
    target = {"workflow": "parent", "start_id": "p"}
    stage.send("controls", {"op": "signal", "id": "q", "name": "go", "payload": 1, **target})
    assert (set_aside(stage), stage.reply("q").status) == (["CheckMessage"], "rejected")


def test_a_deferred_start_is_rejected_and_holds_back_no_other(stage, plant):
    plant(InputReader, "_take_deferred_record")
    stage.node(App("sim"))
    stage.end(stage.node(code()))
    stage.start("leaf", 1)
    stage.node(code())
    stage.start("leaf", 2)
    stage.world.run_for(5000)
    assert (set_aside(stage), stage.statuses("leaf")) == (["Deferred"], ["rejected", "admitted"])
