"""Fills a transaction from the node's buffers. Nothing here reaches Kafka or writes the store."""

import logging
from collections.abc import Callable
from functools import partial

from msgspec import Raw, json

from tidegate.schemas.codecs import Codec
from tidegate.schemas.commands import FireDeadlines, WorkerUp
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import RegistryUnavailable
from tidegate.schemas.keys import EVERYWHERE
from tidegate.schemas.records import LedgerEntry
from tidegate.topology.engine.assigned import AssignedPartitions, InputBuffer, OwnedPartition
from tidegate.topology.engine.deferred_names import DeferredNames
from tidegate.topology.engine.deferring import HeldBack, LastDeclared
from tidegate.topology.engine.inputs import InputReader
from tidegate.topology.engine.quarantine import log_bug, log_damaged
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.engine.turns import TurnInput, run_turn, run_turn_carefully
from tidegate.topology.engine.weighing import Scales
from tidegate.topology.ports import Clock
from tidegate.topology.roster import Roster

# How long intake and the turns may take in one transaction: long enough to repay its fixed cost,
# and short enough that timers are not late. Whatever was served last goes to the back of the queue.
INTAKE_MS = 80
TURNS_MS = 200
REGISTRY_RETRY_MS = 2000
_RECORDS_AT_ONCE = 64  # from one input

log = logging.getLogger("tidegate.node")


class Work:
    def __init__(
        self,
        catalog: Catalog,
        codec: Codec,
        assigned: AssignedPartitions,
        clock: Clock,
        last_declared_ms: LastDeclared = lambda *_: None,
        deferred: DeferredNames | None = None,
        *,
        careful: bool = False,
    ) -> None:
        """With `careful` it is slower, but what meets a bug becomes a dead letter."""
        self.careful = careful
        self.blocked: list[InputBuffer] = []  # inputs whose next record must wait
        self._reader = InputReader(catalog, codec, clock, careful, last_declared_ms, deferred)
        self._assigned, self._clock = assigned, clock

    def record_gaps(self, transaction: Transaction) -> None:
        """Write a ledger entry for each loss of input that the operator has accepted."""
        for (topic, partition), buffer in self._assigned.buffers.items():
            if buffer.gap:
                first, start = buffer.gap
                detail = {"topic": topic, "partition": partition, "from": first, "to": start - 1}
                entry = LedgerEntry(
                    subject=f"{topic}-{partition}",
                    type="input_lost",
                    detail=Raw(json.encode(detail)),
                    at=self._clock.now_ms(),
                )
                transaction.effects.records.append(entry)
                transaction.offsets[buffer.shard] = buffer.position
                buffer.gap = None

    def take_back_runs(self, transaction: Transaction) -> None:
        """Where Kafka may have deleted workers' reports unread, give their runs out again."""
        for owned in self._assigned.partitions:
            if owned.buffer.skipped:
                if owned.partition.loads:
                    log.warning(
                        "partition %d gives its runs out again: reports expired", owned.number
                    )
                for worker in owned.partition.workers():
                    transaction.take_runs_from(worker, owned.number, crashed=False)
                    owned.workers_sent[worker] = None
                transaction.offsets[owned.buffer.shard] = owned.buffer.position
                owned.buffer.skipped = False

    def take_inputs(self, transaction: Transaction, most: int) -> None:
        """Pass about `most` input records to intake, a few from each buffer in rotation.

        If one buffer waited long, its debounced keys would seem quiet and fire too early.
        """
        inputs, until_ms = self._assigned.inputs, self._clock.ticks_ms() + INTAKE_MS
        self.blocked, scales = [], Scales(transaction, self._clock)
        share = most // max(1, sum([bool(buffer.records) for buffer in inputs]))
        at_once = max(1, min(share, _RECORDS_AT_ONCE))
        passed = 0  # inputs in a row that had nothing to take
        while passed < len(inputs):
            buffer = inputs[0]
            inputs.rotate(-1)
            if not buffer.records or buffer in self.blocked:
                passed += 1
                continue
            passed, before, waiting = 0, buffer.position, len(buffer.records)
            try:
                self._reader.take_some(buffer, transaction.effects, at_once)
            except RegistryUnavailable as error:
                log.warning("%s partition %d waits: %s", *buffer.shard, error)
                self.blocked.append(buffer)
            except HeldBack as error:
                log.info("%s partition %d waits: %s", *buffer.shard, error)
                self.blocked.append(buffer)
            if buffer.position != before:
                transaction.offsets[buffer.shard] = buffer.position
            most -= waiting - len(buffer.records)
            if most <= 0 or scales.stops(until_ms):
                return

    def take_turns(self, transaction: Transaction) -> None:
        """Give a turn to each partition with commands or due timers, until time or room is up."""
        partitions, clock = self._assigned.partitions, self._clock
        now_ms = clock.now_ms()
        stops = partial(Scales(transaction, clock).stops, clock.ticks_ms() + TURNS_MS)
        for owned in partitions if transaction.direct else ():
            if owned.number in transaction.direct:
                self._take_turn(owned, transaction, stops)
        for _ in range(len(partitions)):
            owned = partitions[0]
            partitions.rotate(-1)
            if owned.number in transaction.direct:
                continue
            if owned.buffer.records or (owned.due_ms is not None and owned.due_ms <= now_ms):
                self._take_turn(owned, transaction, stops)
                if stops():
                    return

    def _take_turn(
        self, owned: OwnedPartition, transaction: Transaction, stops: Callable[[], bool]
    ) -> None:
        """Run one partition's turn, and put its result into the transaction."""
        buffer, clock = owned.buffer, self._clock
        given = TurnInput(
            now_ms=max(clock.now_ms(), buffer.records[-1].at_ms if buffer.records else 0),
            records=buffer.records,
            end_offset=buffer.fetched,
            direct=transaction.direct.get(owned.number),
            out_of_time=stops,
        )
        if self.careful:
            reopen = partial(self._assigned.open, owned.number)
            careful = run_turn_carefully(owned.partition, given, transaction.effects, reopen)
            result, owned.partition = careful.result, careful.partition
            for bug in careful.bugs:
                log_bug(buffer.shard, bug)
            owned.firing = False  # at worst `FireDeadlines` is sent twice, which does no harm
        else:
            result = run_turn(owned.partition, given, transaction.effects)
        for record in result.damaged:
            log_damaged(buffer.shard, record)
        for _ in range(result.taken):
            buffer.pop()
        if owned.firing and any(FireDeadlines in map(type, each) for each in result.envelopes):
            owned.firing = False
        if result.log_record is not None:
            transaction.turn_logs[owned.number] = result.log_record
        transaction.rows[owned.number] = result.rows
        # Also when only timers fired: Kafka fences a transaction only by its offsets.
        transaction.offsets[buffer.shard] = buffer.position
        transaction.late_ms += owned.partition.late_ms
        owned.note_timers()

    def send_worker_changes(self, roster: Roster, transaction: Transaction) -> None:
        """Send `WorkerUp` or `WorkerGone`, once, to each partition whose list is out of date."""
        for owned in self._assigned.partitions:
            known = owned.partition.workers()
            live = roster.live_workers(known)
            differing = {
                worker: live.get(worker)
                for worker in sorted({*live, *known})
                if live.get(worker) != known.get(worker)
            }
            for worker, info in differing.items():
                if worker not in owned.workers_sent or owned.workers_sent[worker] != info:
                    if info:
                        up = WorkerUp(EVERYWHERE, info)
                        transaction.effects.commands[owned.number].append(up)
                    else:
                        crashed = roster.crashed(worker)
                        transaction.take_runs_from(worker, owned.number, crashed=crashed)
                    transaction.offsets[owned.buffer.shard] = owned.buffer.position
            owned.workers_sent = differing

    def commit_past_markers(self, transaction: Transaction, commands_too: bool) -> None:
        """Commit offsets past transaction markers.

        Deadlines wait for these offsets, and an uncommitted marker that expires looks like lost
        input.
        """
        for shard, buffer in self._assigned.buffers.items():
            if buffer.position > buffer.committed and (commands_too or shard[0] != "commands"):
                transaction.offsets[shard] = buffer.position
