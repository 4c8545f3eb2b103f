"""Each test plants a bug in the product, and shows that histories which pass without it fail."""

import pytest

from tests.cluster import histories
from tests.cluster.nodes import Node, new_disk
from tests.cluster.stage import Stage
from tests.cluster.world import Broken
from tidegate import App, Debounce
from tidegate.processors.handlers import HANDLERS
from tidegate.processors.permits import buckets, counter
from tidegate.processors.starts import posts
from tidegate.processors.store import Tables
from tidegate.schemas.commands import ReturnPermit
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.committer import Committer
from tidegate.topology.engine.loop import Engine
from tidegate.topology.engine.restore import Restore
from tidegate.topology.memory import MemoryBacking

TIMERS = Tables(MemoryBacking(), 0).timers.table.code.encode()


def assert_caught(monkeypatch, symptom):
    for seed in range(300):
        try:
            histories.run(seed)
        except histories.HistoryFailed as failure:
            assert f"seed {seed}:" in str(failure)
            if any(each in str(failure) for each in symptom):
                monkeypatch.undo()
                assert histories.run(seed).starts
                return
    pytest.fail("no history showed the bug")


def wake_a_deposed_node_with_a_timer_due(seed):
    """Returns the receipts of the one start, whose timer its successor has fired already."""
    app = App("sim")
    app.external("job", int, debounce=Debounce(8))

    def freeze(node, _point):
        cluster.nodes.append(successor := Node(cluster, new_disk(cluster), app))
        node.freeze(30_000)
        node.log.fetches_are_stale = True  # so it sees nothing of what its successor wrote
        node.traps["committed"] = lambda *_: cluster.checks.stores(successor)

    with histories.started(seed) as cluster:
        stage = Stage(cluster)
        deposed = stage.node(app)
        stage.start("job", 1)
        assert stage.statuses("job") == []
        deposed.traps["poll"] = freeze
        stage.world.run_for(1000)  # until it hangs, which takes all the time that is left
        stage.world.run_for(5000)
        return stage.statuses("job")


@pytest.mark.parametrize("seed", range(3))
def test_turns_that_send_no_offsets_to_fence_them_are_caught(monkeypatch, seed):
    commit = Committer.commit

    def unfenced(self, transaction, assignment, **options):
        # A partition keeps its position in its rows, so nothing but the fencing is lost.
        offsets = transaction.offsets
        for shard in [shard for shard in offsets if shard[0] == "commands"]:
            self._assigned.buffers[shard].committed = offsets.pop(shard)
        commit(self, transaction, assignment, **options)

    assert wake_a_deposed_node_with_a_timer_due(seed) == ["admitted"]
    monkeypatch.setattr(Committer, "commit", unfenced)
    with pytest.raises(Broken, match="differs from the changelog"):
        wake_a_deposed_node_with_a_timer_due(seed)


def test_a_store_that_is_written_before_the_commit_is_caught(monkeypatch):
    commit = Committer.commit

    def hasty(self, transaction, assignment, **options):
        self._store.write(transaction.rows, {})
        commit(self, transaction, assignment, **options)

    monkeypatch.setattr(Committer, "commit", hasty)
    assert_caught(monkeypatch, ["differs from the changelog"])


def test_a_cache_that_is_kept_after_an_abort_is_caught(monkeypatch):
    start_over, open_partitions, kept = Engine._start_over, AssignedPartitions._open_partitions, {}

    def keeping(self, reason):
        kept.update({(self.assigned, it.number): it.partition for it in self.assigned.partitions})
        start_over(self, reason)

    def reusing(self, numbers):
        open_partitions(self, numbers)
        for owned in self.partitions:
            owned.partition = kept.pop((self, owned.number), owned.partition)

    monkeypatch.setattr(Engine, "_start_over", keeping)
    monkeypatch.setattr(AssignedPartitions, "_open_partitions", reusing)
    assert_caught(monkeypatch, ["a replay of"])


def test_a_permit_that_is_returned_twice_is_caught(monkeypatch):
    def twice(turn, command):
        """Holders are a set, so the second return must free another's permit to do harm."""
        buckets.on_return(turn, command)
        if command.used_ms is None and (bucket := turn.buckets.get(command.to)):
            for other in counter.holders(turn, command.to, bucket, 1):
                buckets.on_return(turn, ReturnPermit(command.to, other.id, ""))

    monkeypatch.setitem(HANDLERS, ReturnPermit, twice)
    assert_caught(monkeypatch, ["runs at once"])


def test_a_message_that_is_not_sent_again_is_caught(monkeypatch):
    monkeypatch.setattr(posts, "_send_again", lambda *_: None)
    assert_caught(monkeypatch, ["is lost"])


def test_a_step_id_that_two_laps_share_is_caught(monkeypatch):
    monkeypatch.setattr("tidegate.worker.home.in_lap", lambda text, _lap: text)
    assert_caught(monkeypatch, ["two laps have the id"])


def test_a_timer_that_is_lost_in_a_restore_is_caught(monkeypatch):
    take = Restore.take

    def lossy(self, batch, now_ms):
        timers = [it for it in batch.records if it.key.startswith(TIMERS) and it.value]
        batch.records = [it for it in batch.records if it not in timers[-1:]]
        take(self, batch, now_ms)

    monkeypatch.setattr(Restore, "take", lossy)
    assert_caught(monkeypatch, ["differs from the changelog"])
