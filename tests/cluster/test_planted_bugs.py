"""Each test plants a bug in the product, and shows that histories which pass without it fail."""

import pytest

from tests.cluster import histories
from tests.cluster.faults import Faults
from tidegate.processors.handlers import HANDLERS
from tidegate.processors.permits import buckets, counter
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


def test_turns_that_send_no_offsets_to_fence_them_are_caught(monkeypatch):
    commit = Committer.commit

    def unfenced(self, transaction, assignment, **options):
        # A partition keeps its position in its rows, so nothing but the fencing is lost.
        offsets = transaction.offsets
        for shard in [shard for shard in offsets if shard[0] == "commands"]:
            self._assigned.buffers[shard].committed = offsets.pop(shard)
        commit(self, transaction, assignment, **options)

    monkeypatch.setattr(Committer, "commit", unfenced)
    for other in ("_crash", "_interrupt", "_tear", "_lose_disk", "_damage_store", "_restart"):
        monkeypatch.setattr(Faults, other, Faults._freeze)  # only a node that wakes shows it
    assert_caught(monkeypatch, ["differs from the changelog", "a replay of"])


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


def test_a_timer_that_is_lost_in_a_restore_is_caught(monkeypatch):
    take = Restore.take

    def lossy(self, batch, now_ms):
        timers = [it for it in batch.records if it.key.startswith(TIMERS) and it.value]
        batch.records = [it for it in batch.records if it not in timers[-1:]]
        take(self, batch, now_ms)

    monkeypatch.setattr(Restore, "take", lossy)
    assert_caught(monkeypatch, ["differs from the changelog"])
