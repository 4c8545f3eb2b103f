"""Makes a deadline lose to any report that was sent in time, wherever that report still is.

When one is due, the node notes the time and the ends of intake's topics. Once the group has
committed up to those ends, all that was sent by then is in `commands`, and the order to fire
goes in behind it.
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
        self._upto_ms: int | None = None
        self._ends: dict[Shard, int] = {}
        self._ask_ticks_ms = clock.ticks_ms()

    def wait_ms(self) -> int | None:
        """How long until `advance` may have something to do."""
        due = [
            home.deadline_ms
            for home in self._assigned.homes
            if home.deadline_ms is not None and not home.firing
        ]
        if not due:
            return None
        return max(min(due) - self._clock.now_ms(), self._ask_ticks_ms - self._clock.ticks_ms(), 0)

    def advance(self, transaction: Transaction) -> None:
        if self.wait_ms() != 0:
            return
        self._ask_ticks_ms = self._clock.ticks_ms() + ASK_EVERY_MS
        if self._upto_ms is None:
            now_ms = self._clock.now_ms()
            self._ends = self._log.ends(self._log.shards(INTAKE), stable=True)
            self._upto_ms = now_ms
        if self._intake_has_passed():
            for home in self._assigned.homes:
                self._fire(home, self._upto_ms, transaction)
            self._upto_ms = None

    def _intake_has_passed(self) -> bool:
        feeds = self._assigned.feeds
        reached = {shard: feed.committed for shard, feed in feeds.items()}
        elsewhere = [shard for shard, end in self._ends.items() if end and shard not in feeds]
        reached.update(self._log.committed(elsewhere))
        self._ends = {s: end for s, end in self._ends.items() if reached.get(s, 0) < end}
        return not self._ends

    def _fire(self, home: OwnedPartition, upto_ms: int, transaction: Transaction) -> None:
        if not home.firing and home.deadline_ms is not None and home.deadline_ms <= upto_ms:
            home.firing = True
            transaction.effects.commands[home.number].append(FireDeadlines(EVERYWHERE, upto_ms))
            transaction.offsets[home.feed.shard] = home.feed.position
