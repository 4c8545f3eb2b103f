"""A node's main loop, one step at a time. It has no thread of its own, and no I/O but `Ports`.

Theory of operation. Each `step` follows the consumer group's assignment, restores partitions that
are new to this node, feeds its standbys, sends a heartbeat if one is due, and polls. Then it fills
and commits one transaction, in which intake makes commands and partitions take their turns.

There is one way to recover. When a call to Kafka fails or its result is in doubt, the engine starts
over: it drops all state in memory and restores from the changelog, as it does after a rebalance.
Both begin with `Recovery`, which makes sure that Kafka has left every earlier transaction whole.

Invariants:
- Outputs, commands, changed rows and consumed offsets commit together or not at all.
- A transaction is filled only under a current assignment, and with a clock that is checked
  throughout.
- Nothing computed for a transaction that failed is used again.
"""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tidegate.schemas.codecs import Codec
from tidegate.schemas.commands import Declare
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import ConfigError, RegistryUnavailable
from tidegate.schemas.keys import EVERYWHERE
from tidegate.topology.engine import shortcut
from tidegate.topology.engine.assigned import RETRY_MS, AssignedPartitions
from tidegate.topology.engine.committer import Committer
from tidegate.topology.engine.deadlines import Deadlines
from tidegate.topology.engine.deferred_names import DeferredNames
from tidegate.topology.engine.governance import Identity
from tidegate.topology.engine.observer import Observer, Vitals
from tidegate.topology.engine.pacing import Pacing
from tidegate.topology.engine.presence import MEMBERS, Presence
from tidegate.topology.engine.quarantine import is_bug
from tidegate.topology.engine.recovery import Recovery
from tidegate.topology.engine.standbys import Standbys
from tidegate.topology.engine.subscription import Subscription
from tidegate.topology.engine.succession import Succession
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.engine.work import REGISTRY_RETRY_MS, Work
from tidegate.topology.ports import (
    Assignment,
    Clock,
    Group,
    Interrupted,
    Log,
    StandbyReader,
    Store,
    StoreDamaged,
)
from tidegate.topology.topics import Layout

IDLE_MS = 200  # the longest that a step waits for work
_COMMANDS_MARKERS_MS = 3000  # how often offsets of `commands` are committed past markers
_CAREFUL_MS = 60_000  # how long careful mode lasts
_PROGRESS_MS = 3000  # how often a long restore logs its progress
_STORES_MS = 5000  # how often idle and unused stores are looked for
_GIVE_WAY_MS = 2000  # a restore that takes longer is worth two rebalances
_REBUILD_MS = 600_000  # a store that is damaged twice within this stops the node
_LAST_POLLS = 3  # enough to read the last turn's log record, and then past its marker

log = logging.getLogger("tidegate.node")


@dataclass(frozen=True)
class Ports:
    log: Log
    standby_reader: StandbyReader
    group: Group
    store: Store
    clock: Clock
    remember: Callable[[Identity], None]  # saves the node's identity for its next start


class Engine:
    def __init__(
        self,
        catalog: Catalog,
        codec: Codec,
        layout: Layout,
        identity: Identity,
        ports: Ports,
        *,
        host: str = "",
        standbys: int = 1,
        accept_lost_input: bool = False,
        observer: Observer | None = None,
        strict: bool = False,
    ) -> None:
        """With `strict`, a bug in a processor is raised instead of becoming a dead letter."""
        self._catalog, self._layout, self._observer = catalog, layout, observer
        self._log, self._group, self._store = ports.log, ports.group, ports.store
        self._clock = clock = ports.clock
        self.presence = Presence(identity, ports.remember, host, catalog, ports.log, clock)
        self.assigned = AssignedPartitions(
            catalog.name, layout.partitions, ports.log, ports.store, clock, accept_lost_input
        )
        self.recovery = Recovery(
            catalog.name,
            layout.epoch,
            identity.id,
            ports.log,
            ports.store,
            clock,
            accept_lost_input,
        )
        self.succession = Succession(identity.id, layout.partitions, standbys, self.presence.roster)
        self.standbys = Standbys(ports.log, ports.standby_reader, ports.store, clock)
        self.vitals = Vitals()
        self.trouble: str | None = None  # why it last started over, until it works again
        self._governance = self.presence.governance
        self._deferred = DeferredNames(self.presence.roster, layout.partitions)
        work = partial(
            Work,
            catalog,
            codec,
            self.assigned,
            clock,
            self._governance.last_declared_ms,
            self._deferred,
        )
        self._work = work()
        self._sent_stamp_ms = 0  # of the plan that it has sent since it last started over
        self._careful_work = None if strict else work(careful=True)
        self._careful_until_ticks_ms = clock.ticks_ms()
        self._deadlines = Deadlines(self.assigned, ports.log, clock)
        self._committer = Committer(
            codec, layout, self.assigned, ports.log, ports.store, clock, self._committed
        )
        self._pacing = Pacing(self.assigned, layout.partitions, clock)
        self._assignment: Assignment | None = None
        self._subscription = Subscription(ports.group, self._governance, self.succession, clock)
        self._connected = self._declared = self._heard_members = self._was_ready = False
        self._failures = 0
        self._resume_ticks_ms = clock.ticks_ms()
        self._last_ticks_ms: dict[str, int] = {}

    @property
    def ready(self) -> bool:
        """Whether it has committed its declarations, and works on all that it is assigned."""
        joined = self._assignment is not None and not self.succession.warming
        return self._declared and joined and self.assigned.caught_up

    @property
    def _may_transact(self) -> bool:
        return self.presence.clock_is_checked and not self.recovery.under_way

    def step(self) -> None:
        """Wait for work, at most `IDLE_MS`, and do one transaction of it."""
        try:
            self._connect()
            self._follow_group()
            self._follow_series()
            self._tend_stores()
            self._send_heartbeat()
            if self.ready and self._committer.idle and self._every("shortcut", IDLE_MS):
                shortcut.find_clear_offsets(self.assigned, self._log)
            self._wait_for_work()
            if self._assignment is not None and self._may_transact:
                self._transact(self._assignment)
            else:
                self._committer.wait_for_commit()
        except (Interrupted, RegistryUnavailable) as error:
            self._start_over(str(error))
        except StoreDamaged as error:
            if not self._every("rebuild", _REBUILD_MS):
                raise ConfigError(
                    f"the store is damaged again just after it was rebuilt ({error}); "
                    "check the disk, or choose another --state-dir"
                ) from None
            self._start_over(f"the store is damaged, and will be rebuilt: {error}")
            self._store.destroy()
            self.standbys.warm.clear()

    def finish(self) -> None:
        """Commit offsets past the last markers before a clean stop, so none looks lost later."""
        self._committer.wait_for_commit()
        if self._assignment is not None and not self.recovery.under_way:
            for _ in range(_LAST_POLLS):
                self._poll(IDLE_MS // 2)
            transaction = Transaction(self._layout.partitions)
            self._work.commit_past_markers(transaction, commands_too=True)
            if transaction:
                self._committer.commit(transaction, self._assignment)

    def _transact(self, assignment: Assignment) -> None:
        """Fill one transaction and commit it."""
        began_ms = self._clock.ticks_ms()
        careful = self._careful_work if began_ms < self._careful_until_ticks_ms else None
        work, transaction = careful or self._work, Transaction(self._layout.partitions)
        heavy = self._declared and self._pacing.is_heavy()
        light = not work.careful and not heavy and self._committer.idle
        if light and (number := self._pacing.likely_next_partition()) is not None:
            self._committer.begin_ahead(number)
        self._fill(work, assignment, partial(self._take_inputs, work, transaction, light))
        if not (heavy or self._committer.idle):
            self._wait_for_reports(0)
        self._fill(work, assignment, partial(self._take_turns, work, transaction, heavy))
        if not self.presence.clock_is_checked:
            raise Interrupted("the clock jumped while a transaction was being filled")
        series = self._committer.series
        if transaction or (series and series.has_floor_to_publish):
            transaction.began_ticks_ms = began_ms if transaction else None
            overlap = (heavy or self._reads_during(transaction)) and not work.blocked
            self._committer.commit(transaction, assignment, wait=not overlap)
        else:
            self._committer.wait_for_commit()
        for buffer in work.blocked:
            self.assigned.postpone(buffer, REGISTRY_RETRY_MS)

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

    def _reads_during(self, transaction: Transaction) -> bool:
        """Whether intake goes on during this commit. Now and then chores need a gap instead."""
        series = self._committer.series
        has_time = self._declared and series is not None and not series.look_is_due
        return has_time and self._pacing.is_slow_to_commit(transaction)

    def _committed(self, transaction: Transaction) -> None:
        if transaction.began_ticks_ms is None:
            return
        self._declared, self._failures, self.trouble = True, 0, None
        self._pacing.committed(transaction)
        if self._observer is not None:
            seconds = (self._clock.ticks_ms() - transaction.began_ticks_ms) / 1000
            self._observer.committed(transaction.effects, seconds, transaction.late_ms)

    def _require_ownership(self, assignment: Assignment) -> None:
        """Raise `Interrupted` if this node has lost its partitions, by a commit that Kafka fences.

        Such a node may read commands that answer the new owner and do not fit its own stale rows.
        An error that follows from that is no bug.
        """
        self._committer.wait_for_commit()
        probe = Transaction(self._layout.partitions)
        probe.offsets = {shard: buffer.committed for shard, buffer in self.assigned.buffers.items()}
        self._committer.commit(probe, assignment)

    def _take_inputs(self, work: Work, transaction: Transaction, light: bool) -> None:
        if not self._declared or self._sent_stamp_ms != self._governance.plan_stamp_ms:
            self._sent_stamp_ms = self._governance.plan_stamp_ms
            plan = self._catalog.plan(self._sent_stamp_ms)
            plan.fingerprint = self._governance.fingerprint
            transaction.effects.broadcast(Declare(EVERYWHERE, plan))
        work.record_gaps(transaction)
        work.take_inputs(transaction, self._pacing.most_inputs())
        shortcut.divert(self.assigned, transaction, allowed=light)

    def _take_turns(self, work: Work, transaction: Transaction, heavy: bool) -> None:
        work.take_back_runs(transaction)
        if self._heard_members:
            self._heard_members = False
            work.send_worker_changes(self.presence.roster, transaction)
        work.take_turns(transaction, self._committer.committing, half=heavy)
        self._deadlines.advance(transaction)
        if self._every("markers", IDLE_MS):
            work.commit_past_markers(transaction, self._every("commands", _COMMANDS_MARKERS_MS))

    def _start_over(self, reason: str) -> None:
        """Drop all state in memory. The restore will show whether the last commit happened."""
        if reason != self.trouble:
            log.warning("starting over from what is committed: %s", reason)
        if self._observer is not None:
            self._observer.aborted(reason)
        self.trouble, self._connected, self._assignment = reason, False, None
        self._resume_ticks_ms = self._clock.ticks_ms() + min(RETRY_MS * self._failures, 1000)
        self._failures, self._sent_stamp_ms = self._failures + 1, 0
        self._committer.forget()
        self.recovery.start_over(None)
        self.assigned.start_over(())
        self.standbys.start_over()

    def _connect(self) -> None:
        if not self._connected and self._clock.ticks_ms() >= self._resume_ticks_ms:
            self._log.reset()
            self.presence.listen()
            self._connected = True

    def _follow_group(self) -> None:
        """Subscribe to the right topics, and start over whenever the assignment changes.

        Also when another node's commands were aborted, since Kafka may have torn them off.
        """
        self._subscription.review(self.standbys.warm)
        assignment = self._group.assignment()
        if not (self._connected and self.presence.clock_is_checked):
            assignment = None
        if assignment is not self._assignment or self.assigned.met_abort:
            self._committer.wait_for_commit()
            shards = assignment.shards if assignment else frozenset()
            if any(t == "commands" and n >= self._layout.partitions for t, n in shards):
                raise Interrupted("the partition count of the commands topic has changed")
            self._assignment, self._was_ready = assignment, False
            self._committer.forget()
            self.recovery.start_over(assignment)
            self.assigned.start_over(shards)
            self.standbys.release(self.assigned.numbers)

    def _tend_stores(self) -> None:
        """Feed the standbys, and now and then look after the stores that nothing writes."""
        if not (self._connected and self.presence.clock_is_checked):
            return
        assigned, succession = self.assigned, self.succession
        working = [owned.number for owned in assigned.partitions]
        self.standbys.note_owned(working, assigned.restores.values())
        took_ms = self._clock.ticks_ms() - assigned.restoring_ticks_ms
        if assigned.restores and took_ms > _GIVE_WAY_MS and succession.give_way():
            log.warning("its stores are far behind, so it leaves its partitions to their standbys")
            self.standbys.warm -= assigned.restores.keys()
        # During a rebalance it cannot tell which of the partitions will be its own.
        settled = self._assignment is not None or self._subscription.is_held_back
        self.standbys.advance(succession.wanted, assigned.numbers, may_open=settled)
        if settled and self._committer.idle and self._every("stores", _STORES_MS):
            self.standbys.drop_unused(succession.spare - assigned.numbers)
            assigned.confirm_idle_stores()

    def _follow_series(self) -> None:
        """Recover until a series can begin. From then on restore, and raise the series' floor."""
        if self._assignment is not None and (begun := self.recovery.advance()):
            self._committer.series = begun
            self.assigned.begin(self.recovery.checked)
            self._declared = False  # what succeeded but hung everywhere has been undone
            # This sets the group's offsets right, before anything is read from them.
            self._committer.commit(Transaction(self._layout.partitions), self._assignment)
        elif self.recovery.under_way:
            for node_id in self.succession.take_fallen(self.assigned.numbers):
                log.info("%s has fallen silent; ending any transaction that it left open", node_id)
                self._log.fence(node_id)
        if (series := self._committer.series) is not None:
            self.assigned.advance()
            if series.look_is_due and self._committer.idle:
                series.look()

    def _wait_for_work(self) -> None:
        """Poll until it is time to fill a transaction, which may begin during a commit."""
        if not self._committer.idle:
            self._poll(0)
            self._poll_for(partial(self._pacing.overlap_wait_ms, self._clock.ticks_ms()))
            if self._pacing.is_heavy() or self._pacing.has_inputs():
                return
            self._committer.wait_for_commit()
        self._wait_for_reports(self._poll_timeout_ms())

    def _wait_for_reports(self, timeout_ms: int) -> None:
        self._committer.wait_for_commit()
        self._poll(timeout_ms)
        self._poll_for(self._pacing.reports_wait_ms)

    def _poll_for(self, wait_ms: Callable[[], int]) -> None:
        """Poll again for as long as records come and `wait_ms` is above zero."""
        while (left_ms := wait_ms()) > 0 and self._poll(left_ms):
            pass

    def _poll(self, timeout_ms: int) -> bool:
        batches = self._log.poll(timeout_ms)
        for shard, batch in batches.items():
            if shard == MEMBERS:
                self.presence.hear(batch)
                self._deferred.review()
                self._heard_members = True
                if self._governance.stamp_ms:  # else it is still reading the past
                    self.succession.review()
            else:
                self.assigned.receive(shard, batch)
        self.assigned.limit_fetching()
        return bool(batches)

    def _poll_timeout_ms(self) -> int:
        if any(buffer.records for buffer in self.assigned.buffers.values()):
            return 0
        most_ms = self._pacing.until_timer_ms(IDLE_MS if self.ready else IDLE_MS // 4)
        most_ms, deadline_ms = self.standbys.wait_ms(most_ms), self._deadlines.wait_ms()
        return most_ms if deadline_ms is None else min(most_ms, deadline_ms)

    def _send_heartbeat(self) -> None:
        """Send a heartbeat if one is due, and log when restores progress or end."""
        became_ready = self.ready and not self._was_ready
        has_news = became_ready or self._deferred.has_news or self._has_news_for_newcomers()
        if self._connected and (self.presence.beat_is_due or has_news):
            self.vitals = vitals = self._measure()
            deferred = self._deferred.to_list(vitals.tallies)
            self.presence.beat(vitals, deferred)
            if self._observer is not None:
                self._observer.measured(vitals)
        if became_ready:
            self._was_ready, self.trouble = True, None
            log.info(
                "working on %d partitions: %s", len(self.vitals.partitions), self._partitions_text()
            )
        restores = self.assigned.restores.values()
        left = sum(restore.end - restore.position for restore in restores)
        if left > 1000 and self._every("progress", _PROGRESS_MS):
            share = 1 - left / self.assigned.to_restore
            log.info(
                "restoring %d partitions: %d%%, %d offsets left", len(restores), share * 100, left
            )
        if (left := sum(self.vitals.standbys.values())) > 1000 and self._is_copying():
            log.info("copying partitions that other nodes work on: %d offsets left", left)

    def _is_copying(self) -> bool:
        cold = self.vitals.standbys.keys() - self.vitals.warm
        return bool(cold) and self._every("copying", 5 * _PROGRESS_MS)

    def _has_news_for_newcomers(self) -> bool:
        succession, said = self.succession, self.vitals
        if succession.warming != said.warming:
            return True
        return self.standbys.warm != set(said.warm) and succession.someone_warms

    def _partitions_text(self) -> str:
        return ", ".join(map(str, self.vitals.partitions)) or "none"

    def _measure(self) -> Vitals:
        assigned = self.assigned
        lag: Counter[str] = Counter()
        for shard, buffer in assigned.buffers.items():
            lag[shard[0]] += max(0, self._log.last_seen_end(shard) - buffer.position)
        for restore in assigned.restores.values():
            lag["changelog"] += max(0, restore.end - restore.position)
        tallies: Counter[str] = Counter()
        for owned in assigned.partitions:
            tallies.update(owned.partition.counts)
        return Vitals(
            sorted(owned.number for owned in assigned.partitions),
            sorted(assigned.restores),
            dict(lag),
            dict(tallies),
            len(self.presence.roster.workers),
            self.succession.warming,
            self.standbys.lag,
            tuple(sorted(self.standbys.warm)),
        )

    def _every(self, chore: str, period_ms: int) -> bool:
        """True at most once in `period_ms` for each `chore`."""
        ticks_ms = self._clock.ticks_ms()
        if chore in self._last_ticks_ms and ticks_ms - self._last_ticks_ms[chore] < period_ms:
            return False
        self._last_ticks_ms[chore] = ticks_ms
        return True
