"""Fires deadlines, but only after every report that was sent in time has been handled.

Theory of operation. A worker's report may still be unread in an input topic, on any node, when its
deadline comes due. So the node notes the time and the end offsets of intake's topics, and waits
until the group has committed up to those offsets. All that was sent by then is now in `commands`,
and the node appends a `FireDeadlines` for the noted time behind it.

Invariants:
- `FireDeadlines` for a time comes after the commands of all input that was sent by that time.
- The time is read before the end offsets, and a node waits for one set of offsets at a time.
- A partition that is marked `firing` is sent no further `FireDeadlines`.
"""

from tidegate.schemas.commands import FireDeadlines
from tidegate.schemas.keys import EVERYWHERE
from tidegate.topology.engine.assigned import AssignedPartitions, OwnedPartition
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.ports import Clock, Log, Shard
from tidegate.topology.topics import INTAKE

ASK_EVERY_MS = 40  # bounds the requests that a steady stream of deadlines costs


class Deadlines:
    def __init__(self, assigned: AssignedPartitions, log: Log, clock: Clock) -> None:
        self._assigned, self._log, self._clock = assigned, log, clock
        self._upto_ms: int | None = None  # the noted time, while it waits for intake
        self._ends: dict[Shard, int] = {}  # the noted offsets that intake has yet to reach
        self._ask_ticks_ms = clock.ticks_ms()

    def wait_ms(self) -> int | None:
        """How long until `advance` may have something to do."""
        due = [
            owned.deadline_ms
            for owned in self._assigned.partitions
            if owned.deadline_ms is not None and not owned.firing
        ]
        if not due:
            return None
        return max(min(due) - self._clock.now_ms(), self._ask_ticks_ms - self._clock.ticks_ms(), 0)

    def advance(self, transaction: Transaction) -> None:
        """Begin or check the wait for intake. When it is over, add `FireDeadlines` commands."""
        if self.wait_ms() != 0:
            return
        self._ask_ticks_ms = self._clock.ticks_ms() + ASK_EVERY_MS
        if self._upto_ms is None:
            now_ms = self._clock.now_ms()
            self._ends = self._log.ends(self._log.shards(INTAKE), stable=True)
            self._upto_ms = now_ms
        if self._intake_has_passed():
            for owned in self._assigned.partitions:
                self._fire(owned, self._upto_ms, transaction)
            self._upto_ms = None

    def _intake_has_passed(self) -> bool:
        buffers = self._assigned.buffers
        reached = {shard: buffer.committed for shard, buffer in buffers.items()}
        elsewhere = [shard for shard, end in self._ends.items() if end and shard not in buffers]
        reached.update(self._log.committed(elsewhere))
        self._ends = {s: end for s, end in self._ends.items() if reached.get(s, 0) < end}
        return not self._ends

    def _fire(self, owned: OwnedPartition, upto_ms: int, transaction: Transaction) -> None:
        if not owned.firing and owned.deadline_ms is not None and owned.deadline_ms <= upto_ms:
            owned.firing = True
            transaction.effects.commands[owned.number].append(FireDeadlines(EVERYWHERE, upto_ms))
            transaction.offsets[owned.buffer.shard] = owned.buffer.position
