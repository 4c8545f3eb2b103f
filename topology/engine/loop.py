"""A node's main loop, one step at a time. It has no thread of its own, and no I/O but `Ports`.

Theory of operation. Each `step` follows the consumer group's assignment, restores partitions that
are new to this node, feeds its standbys, and sends a heartbeat if one is due. Then `cycle.py`
polls, and fills and commits one transaction.

There is one way to recover. When a call to Kafka fails or its result is in doubt, the engine starts
over: it drops all state in memory and restores from the changelog, as it does after a rebalance.
Both begin with `Recovery`, which makes sure that Kafka has left every earlier transaction whole.

Invariants:
- Outputs, commands, changed rows and consumed offsets commit together or not at all.
- A transaction is filled only under a current assignment.
- Nothing computed for a transaction that failed is used again.
"""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tidegate.schemas.codecs import Codec
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import ConfigError, RegistryUnavailable
from tidegate.topology.engine import shortcut
from tidegate.topology.engine.assigned import RETRY_MS, AssignedPartitions
from tidegate.topology.engine.chores import Chores
from tidegate.topology.engine.committer import Committer
from tidegate.topology.engine.cycle import IDLE_MS, Cycle
from tidegate.topology.engine.deadlines import Deadlines
from tidegate.topology.engine.deferred_names import DeferredNames
from tidegate.topology.engine.governance import Identity
from tidegate.topology.engine.observer import Observer, Vitals
from tidegate.topology.engine.presence import MEMBERS, Presence
from tidegate.topology.engine.recovery import Recovery
from tidegate.topology.engine.standbys import Standbys
from tidegate.topology.engine.subscription import Subscription
from tidegate.topology.engine.succession import Succession
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.engine.work import Work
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

_PROGRESS_MS = 3000  # how often a long restore logs its progress
_STORES_MS = 5000  # how often idle and unused stores are looked for
_GIVE_WAY_MS = 2000  # a restore that takes longer is worth two rebalances
_REBUILD_MS = 600_000  # a store that is damaged twice within this stops the node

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
        self._layout, self._observer = layout, observer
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
        self._committer = Committer(
            codec, layout, self.assigned, ports.log, ports.store, clock, self._committed
        )
        self._cycle = Cycle(
            catalog,
            layout.partitions,
            self.presence,
            self.assigned,
            self._committer,
            Deadlines(self.assigned, ports.log, clock),
            clock,
            work=work(),
            careful_work=None if strict else work(careful=True),
            poll=self._poll,
        )
        self._assignment: Assignment | None = None
        self._subscription = Subscription(ports.group, self._governance, self.succession, clock)
        self._connected = self._was_ready = False
        self._failures = 0
        self._resume_ticks_ms = clock.ticks_ms()
        self._every = Chores(clock).every

    @property
    def ready(self) -> bool:
        """Whether it has committed its declarations, and works on all that it is assigned."""
        joined = self._assignment is not None and not self.succession.warming
        return self._cycle.declared and joined and self.assigned.caught_up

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
            self._cycle.wait_for_work(self._most_wait_ms)
            if self._assignment is not None and self._may_transact:
                self._cycle.transact(self._assignment)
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
        """Before a clean stop."""
        self._committer.wait_for_commit()
        if self._assignment is not None and not self.recovery.under_way:
            self._cycle.finish(self._assignment)

    def _committed(self, transaction: Transaction) -> None:
        if transaction.began_ticks_ms is None:
            return
        self._failures, self.trouble = 0, None
        self._cycle.committed(transaction)
        if self._observer is not None:
            seconds = (self._clock.ticks_ms() - transaction.began_ticks_ms) / 1000
            self._observer.committed(transaction.effects, seconds, transaction.late_ms)

    def _start_over(self, reason: str) -> None:
        """Drop all state in memory. The restore will show whether the last commit happened."""
        if reason != self.trouble:
            log.warning("starting over from what is committed: %s", reason)
        if self._observer is not None:
            self._observer.aborted(reason)
        self.trouble, self._connected, self._assignment = reason, False, None
        self._resume_ticks_ms = self._clock.ticks_ms() + min(RETRY_MS * self._failures, 1000)
        self._failures += 1
        self._cycle.start_over()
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
        if settled and self._every("stores", _STORES_MS):
            self.standbys.drop_unused(succession.spare - assigned.numbers)
            assigned.confirm_idle_stores()

    def _follow_series(self) -> None:
        """Recover until a series can begin. From then on restore, and raise the series' floor."""
        if self._assignment is not None and (begun := self.recovery.advance()):
            self._committer.series = begun
            self.assigned.begin(self.recovery.checked)
            self._cycle.declared = False  # what succeeded but hung everywhere has been undone
            # This sets the group's offsets right, before anything is read from them.
            self._committer.commit(Transaction(self._layout.partitions), self._assignment)
        elif self.recovery.under_way:
            for node_id in self.succession.take_fallen(self.assigned.numbers):
                log.info("%s has fallen silent; ending any transaction that it left open", node_id)
                self._log.fence(node_id)
        if (series := self._committer.series) is not None:
            self.assigned.advance()
            if self._committer.idle:
                series.begin_look()
            series.end_look()

    def _poll(self, timeout_ms: int) -> bool:
        batches = self._log.poll(timeout_ms)
        for shard, batch in batches.items():
            if shard == MEMBERS:
                self.presence.hear(batch)
                self._deferred.review()
                self._cycle.heard_members = True
                if self._governance.stamp_ms:  # else it is still reading the past
                    self.succession.review()
            else:
                self.assigned.receive(shard, batch)
        self.assigned.limit_fetching()
        return bool(batches)

    def _most_wait_ms(self) -> int:
        return self.standbys.wait_ms(IDLE_MS if self.ready else IDLE_MS // 4)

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
