"""Rare orders of events around a node that hangs, each staged on its own."""

import pytest

from tests.cluster import histories
from tests.cluster.kafka import Log
from tests.cluster.nodes import new_disk
from tidegate.schemas.stored import dump
from tidegate.topology.engine.work import Work
from tidegate.topology.topics import DAY_MS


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

    node = next(node for node in cluster.nodes if node.engine.assigned.partitions)
    node.traps["poll"] = freeze
    cluster.world.run_for(15_000)

    assert cluster.world.faults["fenced by the group"] >= 1  # until it hears of the rebalance
    assert node.alive and cluster.is_idle()


def test_an_owner_does_not_hide_an_error_in_its_turn(cluster, monkeypatch):
    fail_next_turns(monkeypatch)

    with pytest.raises(KeyError, match="only the successor"):
        cluster.world.run_for(2000)


def test_a_restore_that_outlasts_the_changelogs_deletes_begins_again(cluster):
    kafka, changelog = cluster.kafka, cluster.kafka.logs["changelog", 0]

    def hang_while_the_row_is_deleted(node, _point):
        if b"row" not in node.disk.backing(0).rows:
            node.traps["poll"] = hang_while_the_row_is_deleted
            return
        del changelog.fetch
        kafka.compact()
        cluster.world.now_ms += DAY_MS
        kafka.compact()

    for node in list(cluster.nodes):
        node.kill()
    kafka.append("changelog", 0, b"row", dump(1))
    for key in (b"other", b"row"):
        kafka.append("changelog", 0, key, None)
    changelog.fetch = lambda position, _most: Log.fetch(changelog, position, 1)
    cluster.start_node_after(0, disk := new_disk(cluster))
    cluster.world.run_for(0)
    cluster.nodes[0].traps["poll"] = hang_while_the_row_is_deleted
    cluster.world.run_for(10_000)  # until it hangs, which takes all the time that is left
    cluster.world.run_for(10_000)

    assert cluster.is_idle()
    assert b"row" not in disk.backing(0).rows
