"""Decides when to start a transaction, and how much goes into it.

Theory of operation. A transaction has a fixed cost, and a further one for each partition that it
writes. Under light load the node commits at once, except that it waits briefly for workers' reports
after it has sent out tasks. Under more load, intake goes on during each commit, so the partitions'
turns come round sooner. Under heavy load, the turns go on during each commit too. While most
partitions lag, it reads fewer inputs.

Invariants:
- Pacing affects only latency and throughput. No guarantee depends on any number here.
- Every wait is bounded, and the wait for reports ends when a timer is due.
"""

from tidegate.schemas.limits import KIB
from tidegate.schemas.tasks import Appended
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.ports import Clock

HEAVY_BYTES = 12 * KIB  # of unread commands, which then take longer to handle than a commit does
SLOW_RECORDS = 64  # public ones, which then lie in so many partitions that their commit is slow
_FLOOD_FACTOR = 32  # how many times `HEAVY_BYTES` it takes in a flood of timers
_OVERLAP_MS = 10  # how long to poll during a commit
_INPUTS, _INPUTS_PER_PARTITION = 3000, 40  # input records in one transaction
_BEHIND_BYTES = 32 * KIB  # of unread commands, above which a partition lags
_REPORTS_MS, _MOST_REPORTS_MS = 10, 60  # how long to wait for workers' reports
_REPORT_BYTES = 64  # about the size of the smallest report
_AHEAD_STEPS = 3  # of each run in one transaction
_ENOUGH_BYTES = 128 * KIB  # of unread records, which are worth a transaction without waiting


class Pacing:
    def __init__(self, assigned: AssignedPartitions, partitions: int, clock: Clock) -> None:
        self._assigned, self._clock = assigned, clock
        self._most_inputs = _INPUTS + _INPUTS_PER_PARTITION * partitions
        self._reports_ticks_ms, self._reports_bytes = clock.ticks_ms(), 0
        self._mostly_commands = False  # in the last transaction, as against notices to workers

    def is_heavy(self) -> bool:
        """Whether so many commands are unread that turns should overlap the previous commit.

        The bar is higher while more timers are due than a turn can fire. Each transaction then
        takes long to fill, and an overlap would make other work wait for two of them at each hop.
        """
        partitions = self._assigned.partitions
        waiting = sum([owned.buffer.size for owned in partitions])
        if HEAVY_BYTES <= waiting < HEAVY_BYTES * _FLOOD_FACTOR:
            return not any(owned.partition.meta.behind for owned in partitions)
        return waiting >= HEAVY_BYTES

    def is_slow_to_commit(self, transaction: Transaction) -> bool:
        """Kafka takes a request for each partition, and checks each with its coordinator."""
        return len(transaction.effects.records) >= SLOW_RECORDS

    def has_inputs(self) -> bool:
        return any(buffer.records for buffer in self._assigned.inputs)

    def most_inputs(self) -> int:
        """How many input records to read now.

        Fewer while most partitions lag, so that new starts do not delay workers' reports. Fewer
        still if they mostly ask each other: a start that waits longer for answers costs more.
        """
        behind = sum([owned.buffer.size > _BEHIND_BYTES for owned in self._assigned.partitions])
        if 2 * behind <= len(self._assigned.partitions):
            return self._most_inputs
        return self._most_inputs // (16 if self._mostly_commands else 4)

    def likely_next_partition(self) -> int | None:
        """A partition that is about to take a turn, so that its transaction can begin early.

        None if there are inputs to read first: intake runs users' code, which may take long.
        """
        if self.has_inputs():
            return None
        return next(
            (owned.number for owned in self._assigned.partitions if owned.buffer.records), None
        )

    def until_timer_ms(self, most_ms: int) -> int:
        """How long until the first timer is due, but no more than `most_ms`."""
        due = [owned.due_ms for owned in self._assigned.partitions if owned.due_ms is not None]
        return max(0, min(most_ms, min(due) - self._clock.now_ms())) if due else most_ms

    def overlap_wait_ms(self, since_ticks_ms: int) -> int:
        """How much longer to poll during a commit, in case the load turns out to be heavy."""
        return 0 if self.is_heavy() else since_ticks_ms + _OVERLAP_MS - self._clock.ticks_ms()

    def committed(self, transaction: Transaction) -> None:
        """Note what it sent, and so how many reports to expect, and until when."""
        notices = sum(map(len, transaction.effects.notices.values()))
        self._mostly_commands = sum(map(len, transaction.effects.commands.values())) > 2 * notices
        wait_ms = min(_REPORTS_MS + notices // 4, _MOST_REPORTS_MS) if notices else 0
        # Twice as many, because reports on the previous transaction's tasks may be unread too.
        running = sum([sum(owned.partition.loads.values()) for owned in self._assigned.partitions])
        self._reports_bytes = min(running, 2 * notices) * _REPORT_BYTES
        if notices > _AHEAD_STEPS * running > 0 and _only_confirms(transaction):
            # The runs go ahead, so none awaits a commit, and each commit only slows them down.
            wait_ms, self._reports_bytes = _REPORTS_MS, HEAVY_BYTES
        self._reports_ticks_ms = self._clock.ticks_ms() + wait_ms

    def reports_wait_ms(self) -> int:
        """How much longer to wait for workers' reports, so that they share one transaction."""
        left_ms = self._reports_ticks_ms - self._clock.ticks_ms()
        if left_ms <= 0:
            return 0
        buffered = sum([buffer.size for buffer in self._assigned.buffers.values()])
        reported = sum([owned.buffer.size for owned in self._assigned.partitions])
        enough = buffered > _ENOUGH_BYTES or reported >= min(self._reports_bytes, HEAVY_BYTES)
        return self.until_timer_ms(left_ms) if buffered and not enough else 0


def _only_confirms(transaction: Transaction) -> bool:
    return all(type(it) is Appended for each in transaction.effects.notices.values() for it in each)
