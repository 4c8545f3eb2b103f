"""When to start a transaction, and of how many homes. Each costs the broker by its partitions."""

from tidegate.schemas.limits import KIB
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.ports import Clock

HEAVY_BYTES = 12 * KIB  # of commands, which then take longer to work off than a commit does
_BACKLOG_FACTOR = 32
_OVERLAP_MS = 10
_INPUTS, _INPUTS_PER_PARTITION = 1100, 40
_BEHIND_BYTES = 32 * KIB  # of a home's commands
_REPORTS_MS, _MOST_REPORTS_MS = 10, 60
_REPORT_BYTES = 64  # about the least that one takes
_WORTH_BYTES = 128 * KIB  # of work that repays a transaction of its own


class Pacing:
    def __init__(self, assigned: AssignedPartitions, partitions: int, clock: Clock) -> None:
        self._assigned, self._clock = assigned, clock
        self._most_inputs = _INPUTS + _INPUTS_PER_PARTITION * partitions
        self._reports_ticks_ms, self._reports_bytes = clock.ticks_ms(), 0

    def is_heavy(self) -> bool:
        """Then half of the homes take their turns while the other half's commit is under way.

        That makes timers wait for two transactions, so while some are due it takes a real backlog.
        """
        waiting = sum([home.feed.size for home in self._assigned.homes])
        return waiting >= HEAVY_BYTES * (1 if self.until_timer_ms(1) else _BACKLOG_FACTOR)

    def most_inputs(self) -> int:
        """While most homes are behind, a flood had better wait in its topic than before reports."""
        behind = sum([home.feed.size > _BEHIND_BYTES for home in self._assigned.homes])
        return self._most_inputs // (4 if 2 * behind > len(self._assigned.homes) else 1)

    def next_turn(self) -> int | None:
        """A home that has commands, unless intake and so users' code would run before its turn."""
        if any(feed.records for feed in self._assigned.inputs):
            return None
        return next((home.number for home in self._assigned.homes if home.feed.records), None)

    def until_timer_ms(self, most_ms: int) -> int:
        due = [home.due_ms for home in self._assigned.homes if home.due_ms is not None]
        return max(0, min(most_ms, min(due) - self._clock.now_ms())) if due else most_ms

    def overlap_wait_ms(self, since_ticks_ms: int) -> int:
        """While a commit is under way, enough may yet come to fill the next one meanwhile."""
        return 0 if self.is_heavy() else since_ticks_ms + _OVERLAP_MS - self._clock.ticks_ms()

    def committed(self, transaction: Transaction) -> None:
        notices = sum(map(len, transaction.effects.notices.values()))
        patience_ms = min(_REPORTS_MS + notices // 4, _MOST_REPORTS_MS) if notices else 0
        self._reports_ticks_ms = self._clock.ticks_ms() + patience_ms
        # Those of the transaction before may have come in meanwhile, and must not pass for these.
        running = sum([sum(home.partition.loads.values()) for home in self._assigned.homes])
        self._reports_bytes = min(running, 2 * notices) * _REPORT_BYTES

    def reports_wait_ms(self) -> int:
        """Workers often answer at once, and their reports may as well share a transaction."""
        left_ms = self._reports_ticks_ms - self._clock.ticks_ms()
        if left_ms <= 0:
            return 0
        buffered = sum([feed.size for feed in self._assigned.feeds.values()])
        reported = sum([home.feed.size for home in self._assigned.homes])
        enough = buffered > _WORTH_BYTES or reported >= min(self._reports_bytes, HEAVY_BYTES)
        return self.until_timer_ms(left_ms) if buffered and not enough else 0
