"""The working part of a step: wait for records, fill one transaction, and commit it.

Theory of operation. A transaction is filled in two parts: intake makes commands, and then the
partitions take their turns. `pacing.py` says how long to wait, and which parts may overlap the
previous commit. If either part meets a bug, the node starts over and works carefully for a while,
to find the record that caused it.

Invariant: a transaction is committed only if the clock was checked throughout its filling.
"""

from collections.abc import Callable
from functools import partial

from tidegate.schemas.commands import Declare
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import RegistryUnavailable
from tidegate.schemas.keys import EVERYWHERE
from tidegate.topology.engine import shortcut
from tidegate.topology.engine.assigned import AssignedPartitions
from tidegate.topology.engine.chores import Chores
from tidegate.topology.engine.committer import Committer
from tidegate.topology.engine.deadlines import Deadlines
from tidegate.topology.engine.pacing import Pacing
from tidegate.topology.engine.presence import Presence
from tidegate.topology.engine.quarantine import is_bug
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.engine.work import REGISTRY_RETRY_MS, Work
from tidegate.topology.ports import Assignment, Clock, Interrupted, StoreDamaged

IDLE_MS = 200  # the longest that a step waits for work
_COMMANDS_MARKERS_MS = 3000  # how often offsets of `commands` are committed past markers
_CAREFUL_MS = 60_000  # how long careful mode lasts
_LAST_POLLS = 3  # enough to read the last turn's log record, and then past its marker


class Cycle:
    def __init__(
        self,
        catalog: Catalog,
        partitions: int,
        presence: Presence,
        assigned: AssignedPartitions,
        committer: Committer,
        deadlines: Deadlines,
        clock: Clock,
        *,
        work: Work,
        careful_work: Work | None,
        poll: Callable[[int], bool],
    ) -> None:
        """Without `careful_work`, a bug is raised. `poll` says whether records came in time."""
        self.declared = False  # whether its declarations are committed
        self.heard_members = False  # since the partitions were last told of the workers
        self._catalog, self._partitions, self._presence = catalog, partitions, presence
        self._assigned, self._committer, self._deadlines = assigned, committer, deadlines
        self._clock, self._chores, self._poll = clock, Chores(clock), poll
        self._work, self._careful_work = work, careful_work
        self._careful_until_ticks_ms = clock.ticks_ms()
        self._pacing = Pacing(assigned, partitions, clock)
        self._sent_stamp_ms = 0  # of the plan that it has sent since it last started over

    def start_over(self) -> None:
        self._sent_stamp_ms = 0

    def committed(self, transaction: Transaction) -> None:
        self.declared = True
        self._pacing.committed(transaction)

    def wait_for_work(self, most_ms: Callable[[], int]) -> None:
        """Poll until it is time to fill a transaction, which may begin during a commit.

        `most_ms` is asked only once that commit has ended, which can change its answer.
        """
        if not self._committer.idle:
            self._poll(0)
            self._poll_for(partial(self._pacing.overlap_wait_ms, self._clock.ticks_ms()))
            if self._pacing.is_heavy() or self._pacing.has_inputs():
                return
            self._committer.wait_for_commit()
        self._wait_for_reports(self._poll_timeout_ms(most_ms()))

    def transact(self, assignment: Assignment) -> None:
        """Fill one transaction and commit it."""
        began_ms = self._clock.ticks_ms()
        careful = self._careful_work if began_ms < self._careful_until_ticks_ms else None
        work, transaction = careful or self._work, Transaction(self._partitions)
        heavy = self.declared and self._pacing.is_heavy()
        light = not work.careful and not heavy and self._committer.idle
        if light and (number := self._pacing.likely_next_partition()) is not None:
            self._committer.begin_ahead(number)
        self._fill(work, assignment, partial(self._take_inputs, work, transaction, light))
        if not (heavy or self._committer.idle):
            self._committer.wait_for_commit()
            self._wait_for_reports(0)
        self._fill(work, assignment, partial(self._take_turns, work, transaction))
        if not self._presence.clock_is_checked:
            raise Interrupted("the clock jumped while a transaction was being filled")
        series = self._committer.series
        if transaction or (series and series.has_floor_to_publish):
            transaction.began_ticks_ms = began_ms if transaction else None
            slow = self.declared and self._pacing.is_slow_to_commit(transaction)
            overlap = (heavy or slow) and not work.blocked
            self._committer.commit(transaction, assignment, wait=not overlap)
        else:
            self._committer.wait_for_commit()
        for buffer in work.blocked:
            self._assigned.postpone(buffer, REGISTRY_RETRY_MS)

    def finish(self, assignment: Assignment) -> None:
        """Commit offsets past the last markers before a clean stop, so none looks lost later."""
        for _ in range(_LAST_POLLS):
            self._poll(IDLE_MS // 2)
        transaction = Transaction(self._partitions)
        self._work.commit_past_markers(transaction, commands_too=True)
        if transaction:
            self._committer.commit(transaction, assignment)

    def _poll_timeout_ms(self, most_ms: int) -> int:
        if any(buffer.records for buffer in self._assigned.buffers.values()):
            return 0
        most_ms, deadline_ms = self._pacing.until_timer_ms(most_ms), self._deadlines.wait_ms()
        return most_ms if deadline_ms is None else min(most_ms, deadline_ms)

    def _wait_for_reports(self, timeout_ms: int) -> None:
        self._poll(timeout_ms)
        self._poll_for(self._pacing.reports_wait_ms)

    def _poll_for(self, wait_ms: Callable[[], int]) -> None:
        """Poll again for as long as records come and `wait_ms` is above zero."""
        while (left_ms := wait_ms()) > 0 and self._poll(left_ms):
            pass

    def _fill(self, work: Work, assignment: Assignment, part: Callable[[], None]) -> None:
        """Do one part of filling a transaction. If it meets a bug, switch to careful mode."""
        try:
            part()
        except (Interrupted, RegistryUnavailable, StoreDamaged):
            raise
        except Exception as error:
            self._require_ownership(assignment)
            if work.careful or self._careful_work is None or not is_bug(error):
                raise
            self._careful_until_ticks_ms = self._clock.ticks_ms() + _CAREFUL_MS
            raise Interrupted(f"looking for what raised {type(error).__name__}") from error

    def _take_inputs(self, work: Work, transaction: Transaction, light: bool) -> None:
        governance = self._presence.governance
        if not self.declared or self._sent_stamp_ms != governance.plan_stamp_ms:
            self._sent_stamp_ms = governance.plan_stamp_ms
            plan = self._catalog.plan(self._sent_stamp_ms)
            plan.fingerprint = governance.fingerprint
            transaction.effects.broadcast(Declare(EVERYWHERE, plan))
        work.record_gaps(transaction)
        work.take_inputs(transaction, self._pacing.most_inputs())
        shortcut.divert(self._assigned, transaction, allowed=light)

    def _take_turns(self, work: Work, transaction: Transaction) -> None:
        work.take_back_runs(transaction)
        if self.heard_members:
            self.heard_members = False
            work.send_worker_changes(self._presence.roster, transaction)
        work.take_turns(transaction)
        self._deadlines.advance(transaction)
        if self._chores.every("markers", IDLE_MS):
            commands_too = self._chores.every("commands", _COMMANDS_MARKERS_MS)
            work.commit_past_markers(transaction, commands_too)

    def _require_ownership(self, assignment: Assignment) -> None:
        """Raise `Interrupted` if this node has lost its partitions, by a commit that Kafka fences.

        Such a node may read commands that answer the new owner and do not fit its own stale rows.
        An error that follows from that is no bug.
        """
        self._committer.wait_for_commit()
        probe, buffers = Transaction(self._partitions), self._assigned.buffers
        probe.offsets = {shard: buffer.committed for shard, buffer in buffers.items()}
        self._committer.commit(probe, assignment)
