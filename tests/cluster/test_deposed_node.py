"""A node that has lost its partitions, and does not know yet, reads answers to its successor."""

import pytest

from tests.cluster import histories
from tests.cluster.nodes import new_disk
from tidegate.topology.work import Work


@pytest.fixture
def cluster():
    with histories.started(seed=0) as cluster:
        cluster.start_node_after(0, new_disk(cluster))
        cluster.world.run_for(5000)
        assert cluster.is_idle()
        yield cluster


def fail_next_turns(monkeypatch):
    def take_turns(self, transaction):
        monkeypatch.undo()
        raise KeyError("a row that only the successor has")

    monkeypatch.setattr(Work, "take_turns", take_turns)


def test_a_deposed_node_outlives_commands_that_do_not_fit_its_state(cluster, monkeypatch):
    def freeze(node, _point):
        node.freeze(9000)
        fail_next_turns(monkeypatch)

    node = next(node for node in cluster.nodes if node.engine.holdings.homes)
    node.traps["poll"] = freeze
    cluster.world.run_for(15_000)

    assert cluster.world.faults["fenced by the group"] == 1
    assert node.alive and cluster.is_idle()


def test_an_owner_does_not_hide_an_error_in_its_turn(cluster, monkeypatch):
    fail_next_turns(monkeypatch)

    with pytest.raises(KeyError, match="only the successor"):
        cluster.world.run_for(2000)
