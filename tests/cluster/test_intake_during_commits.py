"""A busy node reads its inputs while its last commit is under way."""

import pytest

from tests.cluster.stage import staged
from tidegate import App
from tidegate.topology.engine import pacing
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.work import Work
from tidegate.topology.ports import BY_KEY

stage = pytest.fixture(params=range(3))(staged)
STARTS = 300


def keep_busy(stage, node):
    """Each of its commits takes 50 ms, in which the next start comes."""
    numbers = iter(range(STARTS))

    def send(*_):
        if (n := next(numbers, None)) is not None:
            start = b'{"workflow": "job", "id": "%d", "payload": %d}' % (n, n)
            stage.cluster.kafka.append("starts", BY_KEY, b"key", start)
            node.traps["written"] = send
            stage.world.run_for(50)

    send()


def test_intake_goes_on_during_a_commit_and_so_do_chores_but_turns_get_its_end(stage, monkeypatch):
    def calls_of(owner, name):
        """For each call under the load, whether a commit was under way."""
        real, calls = getattr(owner, name), []

        def noted(*args, **options):
            if 0 < len(stage.fates()) < STARTS:
                calls.append(not node.engine._committer.idle)
            return real(*args, **options)

        monkeypatch.setattr(owner, name, noted)
        return calls

    monkeypatch.setattr(pacing, "HEAVY_BYTES", 10**9)
    monkeypatch.setattr(pacing, "SLOW_RECORDS", 0)
    (app := App("sim")).external("job", int)
    node = stage.node(app)
    intakes, turns = calls_of(Work, "take_inputs"), calls_of(Work, "take_turns")
    chores = calls_of(AssignedPartitions, "confirm_idle_stores")
    keep_busy(stage, node)
    stage.settle()

    assert sorted(stage.fates()) == sorted((str(n), "admitted") for n in range(STARTS))
    assert sum(intakes) > len(intakes) / 3
    assert turns and not any(turns)
    assert chores
