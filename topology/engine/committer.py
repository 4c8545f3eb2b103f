"""Commits transactions in order: Kafka first and the store after, so a disk never leads the log.

One may be under way while the next is filled from other homes, which need none of its rows. If it
fails, the engine drops both.
"""

from collections.abc import Callable, Collection

from tidegate.schemas.codecs import Codec
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.ports import Assignment, Checkpoint, Clock, Log, Store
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

    @property
    def idle(self) -> bool:
        return self._under_way is None

    @property
    def busy_homes(self) -> Collection[int]:
        return () if self._under_way is None else self._under_way.rows

    def begin_ahead(self, home: int) -> None:
        """Begin the next transaction while it is still being filled. `commit` must follow.

        Kafka's client waits 1 ms after a transaction's first record. A delete of nothing, where
        the home's rows are about to go, starts that wait.
        """
        self._begin()
        self._log.write([("changelog", home, _NO_ROW, None)])

    def commit(self, transaction: Transaction, assignment: Assignment, wait: bool = True) -> None:
        records = transaction.outgoing(self._codec, self._layout)
        previous = self._await_kafka()
        self._begin()
        self._log.write(records)
        self._log.write_rows(transaction.rows)
        self._log.send_offsets(transaction.offsets, assignment.membership)
        self._under_way, self._begun = transaction, False
        if not wait:
            self._log.commit_meanwhile()
        if previous:
            self._apply(*previous)
        if wait:
            self.settle()

    def settle(self) -> None:
        if committed := self._await_kafka():
            self._apply(*committed)

    def forget(self) -> None:
        """Whether or not it committed, the log will tell."""
        self._under_way, self._begun = None, False

    def _begin(self) -> None:
        if not self._begun:
            self._begun = True
            self._log.begin()

    def _await_kafka(self) -> tuple[Transaction, dict[int, int]] | None:
        transaction, self._under_way = self._under_way, None
        return None if transaction is None else (transaction, self._log.commit())

    def _apply(self, transaction: Transaction, ends: dict[int, int]) -> None:
        now_ms = self._clock.now_ms()
        self._store.write(transaction.rows, {n: Checkpoint(end, now_ms) for n, end in ends.items()})
        for shard, offset in transaction.offsets.items():
            self._assigned.feeds[shard].committed = offset
        self._on_committed(transaction)
