"""A busy node fills its next transaction while its last commit is under way."""

import pytest

from tests.cluster.stage import staged
from tidegate import App
from tidegate.topology.engine import assigned, pacing
from tidegate.topology.engine.series import Series
from tidegate.topology.engine.work import Work
from tidegate.topology.ports import BY_KEY

stage = pytest.fixture(params=range(3))(staged)
STARTS = 300


@pytest.fixture
def node(stage, monkeypatch):
    """It caches no row, and no load makes it overlap its commits until a test says so."""
    monkeypatch.setattr(assigned, "CACHED_ROWS", 0)
    monkeypatch.setattr(pacing, "HEAVY_BYTES", 10**9)
    monkeypatch.setattr(pacing, "SLOW_RECORDS", 10**9)
    (app := App("sim")).external("job", int)
    return stage.node(app)


@pytest.fixture
def calls_of(stage, node, monkeypatch):
    def spy(owner, name, under_way=lambda: not node.engine._committer.idle):
        """For each call under the load, whether a commit was under way."""
        real, calls = getattr(owner, name), []

        def noted(*args, **options):
            if 0 < len(stage.fates()) < STARTS:
                calls.append(under_way())
            return real(*args, **options)

        monkeypatch.setattr(owner, name, noted)
        return calls

    return spy


def keep_busy(stage, node, numbers=range(STARTS)):
    """Each of its commits takes 50 ms, in which the next start comes."""
    numbers = iter(numbers)

    def send(*_):
        if (n := next(numbers, None)) is not None:
            start = b'{"workflow": "job", "id": "%d", "payload": %d}' % (n, n)
            stage.cluster.kafka.append("starts", BY_KEY, b"key", start)
            node.traps["written"] = send
            stage.world.run_for(50)

    send()
    stage.settle()


def test_intake_goes_on_during_a_slow_commit_but_turns_get_its_end(
    stage, node, calls_of, monkeypatch
):
    monkeypatch.setattr(pacing, "SLOW_RECORDS", 0)
    intakes, turns = calls_of(Work, "take_inputs"), calls_of(Work, "take_turns")
    keep_busy(stage, node)

    assert sorted(stage.fates()) == sorted((str(n), "admitted") for n in range(STARTS))
    assert sum(intakes) > len(intakes) / 3
    assert turns and not any(turns)


def test_a_turn_during_a_commit_knows_the_ids_in_that_commit(stage, node, calls_of, monkeypatch):
    monkeypatch.setattr(pacing, "HEAVY_BYTES", 0)
    turns = calls_of(Work, "_take_turn")
    keep_busy(stage, node, [n // 2 for n in range(STARTS)])

    admitted = [name for name, status in stage.fates() if status == "admitted"]
    assert sorted(admitted) == sorted(map(str, range(STARTS // 2)))
    assert sum(turns) > len(turns) / 2


def test_chores_need_no_pause_in_the_load(stage, node, calls_of, monkeypatch):
    monkeypatch.setattr(pacing, "HEAVY_BYTES", 0)
    tended = calls_of(assigned.AssignedPartitions, "confirm_idle_stores")
    noted = calls_of(Series, "_note", under_way=lambda: node.log.open is not None)
    looked = calls_of(Series, "_offsets_hang")
    keep_busy(stage, node)

    assert any(tended) and any(looked)
    assert noted and not any(noted)  # or a transaction could lie on both sides of a floor
