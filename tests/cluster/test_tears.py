"""Torn and hanging transactions in the simulated cluster, beyond what the histories draw."""

import pytest

from tests.cluster import histories
from tests.cluster.faults import Faults
from tests.cluster.nodes import new_disk
from tests.cluster.test_planted_bugs import assert_caught
from tests.cluster.traffic import Traffic
from tidegate.topology.engine import recovery
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.recovery import TornBeyondRepair
from tidegate.topology.ports import Interrupted


@pytest.fixture
def only_tears(monkeypatch):
    monkeypatch.setattr(Faults, "inject", lambda it: it.calm or _tear_any(it))


def _tear_any(faults):
    faults.count += 1  # a trap that never springs must not keep the history from ending
    for node in faults._cluster.nodes:
        faults._tear(node)


@pytest.fixture
def lone():
    """A cluster of one node, with traffic to come."""
    with histories.started(seed=0) as cluster:
        cluster.world.run_for(1000)
        for node in cluster.nodes[1:]:
            node.stop()
        cluster.world.run_for(5000)
        Traffic(cluster).plan(3000)
        yield cluster


def test_a_tear_that_is_not_repaired_is_caught(monkeypatch, only_tears):
    monkeypatch.setattr(recovery, "find_tears", lambda *_: [])
    assert_caught(monkeypatch, ["differs from the changelog", "misses"])


def test_commands_that_are_not_put_back_in_their_place_are_caught(monkeypatch, only_tears):
    monkeypatch.setattr(AssignedPartitions, "_as_committed", lambda _, __, batch, ___: batch)
    assert_caught(monkeypatch, ["work is stuck", "a replay of", "receipt"])


@pytest.mark.parametrize("seed", range(3))
def test_runs_are_given_out_again_where_reports_may_have_expired(monkeypatch, seed):
    def skip(faults):
        faults.count += 1
        for node in faults._cluster.nodes:
            for owned in node.engine.assigned.partitions:
                owned.buffer.skipped = True

    monkeypatch.setattr(Faults, "inject", skip)
    said = []
    histories.run(seed, lambda *words: said.extend(map(str, words)))
    assert any(each.startswith("Task(") and "token=2" in each for each in said)


def test_rows_that_were_compacted_before_their_repair_stop_the_node(lone):
    kafka = lone.kafka
    changelogs = [log for (topic, _), log in kafka.logs.items() if topic == "changelog"]

    def tear(node, point):
        transaction = node.log.open
        if not transaction.rows:
            node.traps[point] = tear
            return
        kafka.tear(transaction, [it for it in transaction.places if it not in changelogs])
        kafka.init_producer(node.id)
        for log in changelogs:
            log.aborted.clear()
        node.kill()
        lone.start_node_after(0, new_disk(lone))

    lone.nodes[0].traps["offsets"] = tear
    with pytest.raises(TornBeyondRepair, match=r"sim\.changelog\.1 partition \d"):
        lone.world.run_for(20_000)


def test_a_store_forgets_a_commit_that_hung_everywhere_and_was_aborted(lone):
    kafka, [node] = lone.kafka, lone.nodes

    def hang(node, point):
        transaction = node.log.open
        if not transaction.rows:
            node.traps[point] = hang
            return
        transaction.places.clear()
        transaction.committed, kafka.unseen[node.id] = True, transaction
        node.disk.lose_writes = lambda _: None
        node.traps["poll"] = restart

    def restart(node, _point):
        node.kill()
        lone.start_node_after(0, node.disk)

    node.traps["offsets"] = hang
    lone.world.run_for(20_000)
    assert not kafka.is_settled
    lone.world.run_for(25_000)

    [node] = lone.nodes
    assert node.engine.ready and not kafka.unseen
    lone.checks.stores(node)


def test_a_node_without_partitions_does_not_commit_its_own_abort_that_hangs():
    hung = []

    def hang(node, _point):
        hung.extend((log, at) for log in node.log.open.places for at in log.unmarked[node.id])
        node.log.open.places.clear()
        raise Interrupted("no answer")

    with histories.started(seed=0) as cluster:
        for _ in range(5):  # more than it has partitions
            cluster.start_node_after(0, new_disk(cluster))
        cluster.world.run_for(30_000)
        spare = next(it for it in cluster.nodes if not it.engine._assignment.shards)
        spare.traps["offsets"] = hang
        spare.engine._cycle.declared = False
        cluster.world.run_for(45_000)

        assert hung and not any(log.slots[at] for log, at in hung)
        assert spare.engine.ready and cluster.kafka.is_settled
