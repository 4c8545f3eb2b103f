"""Looking for a command that raises, and starting turns again, breaks no promise under faults."""

from functools import partial

import pytest

from tests.cluster import histories
from tidegate.processors.handlers import HANDLERS
from tidegate.schemas.commands import Arrive, Regather
from tidegate.topology.engine import loop
from tidegate.topology.engine.work import Work


@pytest.mark.parametrize("seed", range(3))
def test_turns_that_start_again_keep_the_promises_and_replay_alike(seed, monkeypatch):
    """Each arrival sets off a command that nothing needs, and which wrecks its partition."""
    on_arrive, raised = HANDLERS[Arrive], []

    def arrive(turn, command):
        turn.send(Regather(command.to))
        on_arrive(turn, command)

    def wreck(turn, command):
        raised.append(command)
        turn.meta.counts.clear()
        turn.starts.delete(command.to)
        raise ZeroDivisionError

    monkeypatch.setitem(HANDLERS, Arrive, arrive)
    monkeypatch.setitem(HANDLERS, Regather, wreck)
    monkeypatch.setattr(loop, "Work", partial(Work, careful=True))
    summary = histories.run(seed)

    assert len(raised) >= summary.results["admitted"] > 0
