"""Commits transactions: to Kafka first, and then to the local store.

Theory of operation. `commit` sends a transaction to Kafka, and normally waits for the result. Under
load it returns while the commit is under way, and the engine fills the next transaction meanwhile.
The next `commit` or `wait_for_commit` takes the result and writes the store.

Invariants:
- The store is written only after Kafka has committed, so it can lag the changelog but not lead it.
- At most one commit is under way, and transactions commit in the order in which they were filled.
- The partitions read the rows of the commit that is under way, which the store still lacks.
- If a commit fails, the engine drops the transaction that was filled meanwhile as well.
"""

from collections.abc import Callable

from tidegate.schemas.codecs import Codec
from tidegate.schemas.stored import dump
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.manifests import MANIFESTS, NO_TAG, flat
from tidegate.topology.engine.series import Series
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.ports import Assignment, Checkpoint, Clock, Log, Shard, Store
from tidegate.topology.topics import Layout

_NO_ROW = b"\x00"  # no table has this code


class Committer:
    def __init__(
        self,
        codec: Codec,
        layout: Layout,
        assigned: AssignedPartitions,
        log: Log,
        store: Store,
        clock: Clock,
        on_committed: Callable[[Transaction], None],
    ) -> None:
        self._codec, self._layout, self._assigned = codec, layout, assigned
        self._log, self._store, self._clock, self._on_committed = log, store, clock, on_committed
        self._under_way: Transaction | None = None
        self._begun = False
        self.series: Series | None = None  # None during a recovery, and while it has no shards

    @property
    def idle(self) -> bool:
        return self._under_way is None

    def begin_ahead(self, partition: int) -> None:
        """Begin the next transaction while it is still being filled. `commit` must follow.

        Kafka's client sends nothing for 1 ms after a transaction's first record. Deleting a row
        that does not exist, where `partition` will write anyway, lets that time pass meanwhile.
        """
        self._begin()
        self._log.label(NO_TAG)
        self._log.write([("changelog", partition, _NO_ROW, None, None)])

    def commit(self, transaction: Transaction, assignment: Assignment, wait: bool = True) -> None:
        records = transaction.outgoing(self._codec, self._layout)
        envelopes, offsets = transaction.envelopes(self._layout), transaction.offsets
        previous = self._await_kafka()
        if self.series is not None and (previous or not wait) and not self._begun:
            self.series.begin_look()  # under load, this is the only gap between transactions
        if not wait:  # before they become pointers to records that Kafka may not have yet
            self._assigned.hold_unwritten(transaction.rows)
        history = self._assigned.history.divert(transaction.rows)
        self._begin()
        if self.series is None:
            self._log.label(NO_TAG)
        else:
            manifest = self.series.describe(records, envelopes, transaction.rows, history, offsets)
            offsets = flat(manifest.offsets)
            records.append((*MANIFESTS, None, dump(manifest), None))
            self._log.label(manifest.tag)
        self._log.write_envelopes(envelopes)
        self._log.write(records)
        self._log.write_rows("history", history)
        self._log.write_rows("changelog", transaction.rows)
        self._log.send_offsets(offsets, assignment.membership)
        self._under_way, self._begun = transaction, False
        if not wait:
            self._log.commit_meanwhile()
        if previous:
            self._apply(*previous)
        if wait:
            self.wait_for_commit()

    def wait_for_commit(self) -> None:
        if committed := self._await_kafka():
            self._assigned.hold_unwritten({})
            self._apply(*committed)

    def forget(self) -> None:
        """Give up on the open transaction. A restore will show whether it committed."""
        self._under_way, self._begun, self.series = None, False, None

    def _begin(self) -> None:
        if not self._begun:
            self._begun = True
            self._log.begin()

    def _await_kafka(self) -> tuple[Transaction, dict[Shard, int]] | None:
        """Wait for the commit under way, if any. Returns it with the ends of what it wrote."""
        transaction, self._under_way = self._under_way, None
        if transaction is None:
            return None
        ends = self._log.commit()
        self._assigned.history.committed(ends)
        if self.series is not None:
            self.series.committed(ends)
        return transaction, ends

    def _apply(self, transaction: Transaction, ends: dict[Shard, int]) -> None:
        now_ms = self._clock.now_ms()
        reached = {n: Checkpoint(at, now_ms) for (t, n), at in ends.items() if t == "changelog"}
        self._store.write(transaction.rows, reached)
        for shard, offset in transaction.offsets.items():
            self._assigned.buffers[shard].committed = offset
        self._on_committed(transaction)
