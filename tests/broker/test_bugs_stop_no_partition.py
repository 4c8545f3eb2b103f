"""Exceptions planted in the processors and in intake become dead letters, and the rest goes on."""

import pytest

from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate.processors.handlers import HANDLERS
from tidegate.processors.partition import Partition
from tidegate.schemas.commands import Arrive, DelayOver, RunDeadline
from tidegate.schemas.stored import FORMAT, NewerFormat
from tidegate.topology.engine.quarantine import BUG
from tidegate.topology.intake.answers import Answerer
from tidegate.topology.intake.starts import Starter
from tidegate.topology.replay import replay


@pytest.fixture
def app(brokers, tmp_path):
    with Deployment(brokers, tmp_path, partitions=1) as deployment:
        deployment.create_topics()
        yield deployment


def plant(monkeypatch, kind, when=lambda command: True):
    """It raises after the real handler, so that there are changes and outputs to discard."""
    real = HANDLERS[kind]

    def handler(turn, command):
        real(turn, command)
        if when(command):
            raise ZeroDivisionError("planted")

    monkeypatch.setitem(HANDLERS, kind, handler)


def test_what_raises_is_set_aside_once_and_a_replay_agrees(app, monkeypatch):
    real_build = Starter.build

    def build(self, name, text, *others, **options):
        if b"poison" in text:
            raise KeyError(text)
        return real_build(self, name, text, *others, **options)

    plant(monkeypatch, Arrive, lambda command: command.start.id.startswith("bad"))
    plant(monkeypatch, DelayOver)
    plant(monkeypatch, RunDeadline)
    monkeypatch.setattr(Starter, "build", build)
    monkeypatch.setattr(Answerer, "answer", lambda *_: [][0])
    for start_id in ("first", "bad-1", "second", "bad-2", "third"):
        app.start("outside", start_id)
    app.start("outside", "unreadable", text="poison")
    app.start("outside", "timer", delay="500ms")
    app.start("timed", "deadline")
    node = app.thread_node()
    [first] = app.wait_for("admissions", start_id="first")
    app.send("controls", {"op": "signal", "run_id": first["run_id"], "name": "s"})
    app.wait_for("dead-letters", 9)
    node.stop()
    assert node.error is None and len(node.aborts) == 1

    monkeypatch.undo()  # a replay has to pass over the same calls when they no longer raise
    node = app.thread_node("other")
    app.start("outside", "last")
    app.wait_for("admissions", start_id="last")
    assert app.all_of("outcomes") == []
    app.send("controls", {"op": "terminate", "workflow": "timed", "start_id": "deadline"})
    app.wait_for("outcomes", start_id="deadline", status="cancelled")
    node.stop()
    assert replay(app.name, app.settings("replayed"), "commands").rows > 0

    receipts = sorted((each["start_id"], each["status"]) for each in app.all_of("receipts"))
    admitted = [(each, "admitted") for each in ("deadline", "first", "last", "second", "third")]
    rejected = [(each, "rejected") for each in ("bad-1", "bad-2", "timer", "unreadable")]
    assert receipts == sorted(admitted + rejected)
    letters = app.all_of("dead-letters")
    assert len({each["id"] for each in letters}) == len(letters)
    reasons = [(it["topic"], it["reason"].removeprefix(f"{BUG}: ").split()[0]) for it in letters]
    assert sorted(reasons) == [
        ("asks", "CheckMessage"),
        *[("commands", each) for each in ("Arrive", "Arrive", "DelayOver", "RunDeadline")],
        ("starts", "reading"),
        *[("starts", "the")] * 3,
    ]
    assert sum("ZeroDivisionError('planted')" in each["reason"] for each in letters) == 4
    assert not any("poison" in each["reason"] for each in letters)


@pytest.mark.parametrize(
    "error", [NewerFormat(FORMAT + 1), MemoryError()], ids=["format", "memory"]
)
def test_what_no_command_is_to_blame_for_still_stops_the_node(app, monkeypatch, error):
    def handler(turn, command):
        raise error

    monkeypatch.setitem(HANDLERS, Arrive, handler)
    app.start("outside", "kept")
    node = app.thread_node()
    assert wait_until(lambda: node.error, 60, "the node to stop") is error
    assert app.seen("dead-letters") == []


def test_an_error_outside_any_command_stops_the_node_instead_of_looping(app, monkeypatch):
    monkeypatch.setattr(Partition, "end", lambda *_: 1 / 0)
    node = app.thread_node()
    assert isinstance(wait_until(lambda: node.error, 60, "the node to stop"), ZeroDivisionError)
