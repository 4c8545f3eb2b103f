"""The topic partitions (shards) that the group has assigned to this node, and their buffers.

Theory of operation. After each new assignment, and each transaction that failed or is in doubt,
`start_over` drops everything in memory. Each shard then moves through these states by itself:

    waiting    until no open transaction holds its offset, so no earlier owner can still commit
    restoring  (`commands` only) until the store has reached the end of the partition's changelog
    working    its records are fetched into an `InputBuffer`

An input that needs a schema registry which is down goes back from working to waiting.

Invariants:
- A shard is in one state: it is in `waiting`, in `restores` or in `buffers`.
- A partition takes no turn before its store holds all that any earlier owner committed.
- Records that Kafka deleted unread stop the node, unless the operator has accepted the loss.
  Deleted markers and turn logs are no loss, and `sent` tells them from commands and asks.
"""

import logging
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tidegate.processors.partition import Partition
from tidegate.processors.tables import Change
from tidegate.schemas.errors import TidegateError
from tidegate.schemas.limits import MIB
from tidegate.schemas.tasks import WorkerInfo
from tidegate.topology.engine.history import HistoryTopic, WithHistory
from tidegate.topology.engine.restore import Restore
from tidegate.topology.engine.transaction import NOT_COMMANDS, original_of
from tidegate.topology.engine.unwritten import WithUnwritten
from tidegate.topology.ports import Checkpoint, Clock, Fetched, Log, RecordBatch, Shard, Store

RETRY_MS = 100
BUFFER_BYTES = 8 * MIB  # shared by the buffers that hold records
CACHED_ROWS = 48 * 1024  # of each table, shared by the node's partitions
_RECORD_OVERHEAD = 128

log = logging.getLogger("tidegate.node")


class LostInput(TidegateError):
    """Kafka deleted records that no node had read."""


@dataclass(frozen=True)
class Checked:
    """What a recovery has found out about the shards."""

    # In `commands`, each aborted record before these offsets is void, or has a copy by now.
    decided: Mapping[Shard, int] = field(default_factory=dict)
    sent: Mapping[Shard, int] = field(default_factory=dict)  # no node's envelope is at or after
    alone: bool = False  # this node has all shards, so no other writes to them


def _is_envelope(record: Fetched) -> bool:
    return record.key not in NOT_COMMANDS and original_of(record) is None


@dataclass(slots=True, eq=False)
class InputBuffer:
    """The records of one shard that are fetched and not yet processed."""

    shard: Shard
    committed: int  # the group's offset
    fetched: int  # the offset at which fetching goes on
    records: deque[Fetched] = field(default_factory=deque)
    size: int = 0  # in bytes
    gap: tuple[int, int] | None = None  # offsets accepted as lost, and not yet on the ledger
    skipped: bool = False  # Kafka deleted unread offsets that can have held only workers' reports
    full: bool = False  # it holds its share, so fetching has stopped

    @property
    def position(self) -> int:
        """The offset to commit: all records before it are processed."""
        return self.records[0].offset if self.records else self.fetched

    def add(self, batch: RecordBatch) -> None:
        records = batch.records
        if self.shard[0] == "commands":
            records = [record for record in records if not record.key or _is_envelope(record)]
        self.records.extend(records)
        self.size += sum([len(record.value or b"") + _RECORD_OVERHEAD for record in records])
        self.fetched = max(self.fetched, batch.position)

    def pop(self) -> Fetched:
        record = self.records.popleft()
        self.size -= len(record.value or b"") + _RECORD_OVERHEAD
        return record


@dataclass(slots=True)
class OwnedPartition:
    """A restored partition, with its unread commands and what the node tracks about it."""

    number: int
    partition: Partition
    buffer: InputBuffer
    due_ms: int | None = None  # of its first timer
    deadline_ms: int | None = None  # of its first deadline
    clear_from: int | None = None  # none of intake's commands lies at or after this offset
    firing: bool = False  # a `FireDeadlines` is on its way to it
    # The `WorkerUp` and `WorkerGone` (None) commands that are on their way to it.
    workers_sent: dict[str, WorkerInfo | None] = field(default_factory=dict)

    def note_timers(self) -> None:
        self.due_ms, self.deadline_ms = self.partition.due_ms(), self.partition.deadline_ms()


class AssignedPartitions:
    def __init__(
        self,
        app_name: str,
        partitions: int,
        log: Log,
        store: Store,
        clock: Clock,
        accept_lost_input: bool,
    ) -> None:
        self._app_name, self._partition_count = app_name, partitions
        self._accept_lost_input = accept_lost_input
        self._log, self._store, self._clock = log, store, clock
        self.numbers: set[int] = set()  # of its partitions, in whatever state
        self.history = HistoryTopic(log)
        self.buffers: dict[Shard, InputBuffer] = {}
        self.inputs: deque[InputBuffer] = deque()  # the buffers that intake reads
        self.partitions: deque[OwnedPartition] = deque()
        self.restores: dict[int, Restore] = {}
        self.waiting: dict[Shard, int] = {}  # when to ask for its offset again, in ticks
        self.to_restore = 0  # offsets, since it last started over
        self.restoring_ticks_ms = 0  # when the latest restore began
        self.met_abort = False  # in `commands`, and only a recovery can tell whether it is a tear
        self._checked = Checked()
        self._watched: set[Shard] = set()
        self._torn_off: dict[Shard, dict[int, Fetched]] = {}  # commands, by their first offsets
        self._committed: dict[int, int] = {}
        self._backings: dict[int, WithUnwritten] = {}
        self._cache_rows = CACHED_ROWS

    @property
    def caught_up(self) -> bool:
        return not self.waiting and not self.restores

    def start_over(self, shards: Iterable[Shard]) -> None:
        """Drop all state in memory, and wait for these shards. Rows on disk stay, for reuse."""
        reading = [*self.buffers, *(("changelog", number) for number in self.restores)]
        for held in (self.buffers, self.inputs, self.partitions, self.restores, self._backings):
            held.clear()
        self.to_restore, self.met_abort = 0, False
        self.history.forget()
        self.waiting = dict.fromkeys(sorted(shards), self._clock.ticks_ms())
        self.numbers = {number for topic, number in self.waiting if topic == "commands"}
        self._cache_rows = CACHED_ROWS // max(1, len(self.numbers))
        self._log.stop_reading(reading)

    def begin(self, checked: Checked) -> None:
        """Take the result of a recovery. Call it after `start_over`, and before `advance`."""
        self._checked, self._watched, self._torn_off = checked, set(checked.decided), {}
        self._log.watch(self._watched)

    def open(self, number: int) -> Partition:
        """The partition as it was before the transaction that is being filled."""
        if number not in self._backings:
            stored = WithHistory(self._store.backing(number), self.history, number)
            self._backings[number] = WithUnwritten(stored)
        return Partition(number, self._partition_count, self._backings[number], self._cache_rows)

    def hold_unwritten(self, rows: Mapping[int, Iterable[Change]]) -> None:
        """Have the partitions read these rows, and no others, in place of the store's."""
        for number, backing in self._backings.items():
            backing.hold(rows.get(number, ()))

    def confirm_idle_stores(self) -> None:
        """Renew the checkpoints of stores whose changelogs have not grown for long.

        Else such a store would be too old to use as soon as another node had written one row.
        """
        now_ms, idle = self._clock.now_ms(), {}
        for number in range(self._partition_count):
            checkpoint = self._store.checkpoint(number)
            if checkpoint and now_ms - checkpoint.at_ms > self._log.delete_retention_ms // 4:
                idle["changelog", number] = checkpoint.offset
        ends = self._log.ends(idle, stable=False) if idle else {}
        # One further offset is the marker of the store's own last transaction.
        whole = {s[1]: Checkpoint(at, now_ms) for s, at in idle.items() if ends[s] in (at, at + 1)}
        self._store.write({}, whole)

    def postpone(self, buffer: InputBuffer, for_ms: int) -> None:
        """Stop reading an input for a while. All of its progress must be committed."""
        self.inputs.remove(self.buffers.pop(buffer.shard))
        self.waiting[buffer.shard] = self._clock.ticks_ms() + for_ms
        self._log.stop_reading([buffer.shard])

    def receive(self, shard: Shard, batch: RecordBatch) -> None:
        if buffer := self.buffers.get(shard):
            if shard in self._watched:
                batch = self._as_committed(shard, batch, buffer.fetched)
            buffer.add(batch)
        elif shard[0] == "changelog" and (restore := self.restores.get(shard[1])):
            restore.take(batch, self._clock.now_ms())

    def _as_committed(self, shard: Shard, batch: RecordBatch, fetched: int) -> RecordBatch:
        """The batch with any commands that were torn off, in their places.

        Commands of one transaction must not be overtaken by what its other commands have caused.
        So nothing is taken past an aborted record until a recovery has judged it.
        """
        decided = self._checked.decided[shard]
        self.met_abort |= any(offset >= decided for offset in batch.aborted)
        if self.met_abort:
            return RecordBatch([], fetched)
        if self._checked.alone and batch.position >= decided:
            self._watched.remove(shard)
            self._log.watch(self._watched)
        if not batch.aborted:
            return batch
        if shard not in self._torn_off:
            later = {shard: (batch.aborted[0], self._log.ends([shard], stable=True)[shard])}
            originals = (original_of(record) for _, record in self._log.scan(later, committed=True))
            self._torn_off[shard] = {it.offset: it for it in originals if it}
        torn_off = self._torn_off[shard]
        records = [*batch.records, *(torn_off[at] for at in batch.aborted if at in torn_off)]
        return RecordBatch(sorted(records, key=lambda it: it.offset), batch.position)

    def limit_fetching(self) -> None:
        """Stop fetching a shard whose buffer holds its share, so that a flood delays no other."""
        buffers = self.buffers.values()
        share = BUFFER_BYTES // max(1, sum([buffer.size > 0 for buffer in buffers]))
        filled = [buffer for buffer in buffers if buffer.size > share and not buffer.full]
        drained = [buffer for buffer in buffers if buffer.full and buffer.size <= share // 2]
        for buffer in (*filled, *drained):
            buffer.full = not buffer.full
        if filled:
            self._log.stop_reading([buffer.shard for buffer in filled])
        if drained:
            self._log.read({buffer.shard: buffer.fetched for buffer in drained})

    def advance(self) -> None:
        """Move each waiting or restoring shard on to its next state, if it is ready for that."""
        ticks_ms = self._clock.ticks_ms()
        if asked := [shard for shard, due_ms in self.waiting.items() if due_ms <= ticks_ms]:
            self.waiting.update(dict.fromkeys(asked, ticks_ms + RETRY_MS))
            self._start_reading(self._log.committed(asked))
        if done := [number for number, restore in self.restores.items() if restore.done]:
            self._open_partitions(done)

    def _start_reading(self, committed: dict[Shard, int]) -> None:
        """Start to read or restore these shards, for which no earlier owner can still commit."""
        for shard in committed:
            del self.waiting[shard]
        inputs = {shard: at for shard, at in committed.items() if shard[0] != "commands"}
        self.inputs.extend(self._open_buffers({shard: (at, at) for shard, at in inputs.items()}))
        numbers = {shard[1]: at for shard, at in committed.items() if shard not in inputs}
        self._committed.update(numbers)
        changelogs = [("changelog", number) for number in numbers]
        # The stable end would stop at a dead node's open transaction, short of later commits.
        starts, ends = self._log.starts(changelogs), self._log.ends(changelogs, stable=False)
        now_ms, kept_ms = self._clock.now_ms(), self._log.delete_retention_ms
        for shard in changelogs:
            restore = Restore(self._store, shard[1], starts[shard], ends[shard], now_ms, kept_ms)
            self.restores[shard[1]] = restore
            self.restoring_ticks_ms = self._clock.ticks_ms()
            self.to_restore += restore.end - restore.position
        behind = [shard for shard in changelogs if not self.restores[shard[1]].done]
        self._log.read({shard: self.restores[shard[1]].position for shard in behind})

    def _open_partitions(self, numbers: list[int]) -> None:
        self._log.stop_reading([("changelog", number) for number in numbers])
        opened = {}
        for number in numbers:
            del self.restores[number]
            opened[number] = self.open(number)
        offsets = {("commands", n): (opened[n].offset, self._committed[n]) for n in numbers}
        for buffer in self._open_buffers(offsets):
            owned = OwnedPartition(buffer.shard[1], opened[buffer.shard[1]], buffer)
            owned.note_timers()
            self.partitions.append(owned)

    def _open_buffers(self, offsets: dict[Shard, tuple[int, int]]) -> list[InputBuffer]:
        """Start to fetch these shards, each given with two offsets: its state's and the group's.

        The group's may be further, past markers. It counts only if Kafka has deleted the state's.
        """
        starts, ends = self._log.starts(offsets), self._log.ends(offsets, stable=False)
        buffers = []
        for shard, (reached, committed) in offsets.items():
            position = reached if reached >= starts[shard] else max(reached, committed)
            buffer = InputBuffer(shard, committed, position)
            if self._checked.sent.get(shard, starts[shard]) <= position < starts[shard]:
                buffer.skipped, buffer.fetched = True, starts[shard]
            elif not starts[shard] <= position <= ends[shard]:
                buffer.gap, buffer.fetched = (position, starts[shard]), starts[shard]
            buffers.append(buffer)
        self._check_gaps(buffers)
        if self._checked.alone:
            decided = self._checked.decided
            self._watched -= {it.shard for it in buffers if it.fetched >= decided.get(it.shard, 0)}
            self._log.watch(self._watched)
        self.buffers.update({buffer.shard: buffer for buffer in buffers})
        self._log.read({buffer.shard: buffer.fetched for buffer in buffers})
        return buffers

    def _check_gaps(self, buffers: list[InputBuffer]) -> None:
        losses = [self._loss(buffer.shard, *buffer.gap) for buffer in buffers if buffer.gap]
        if losses and not self._accept_lost_input:
            raise LostInput(
                f"input was lost: {'; '.join(losses)}. Send it again if you can, then start one "
                "node with --accept-lost-input, and consider a longer --retention"
            )
        for loss in losses:
            log.warning("going on although input was lost: %s", loss)

    def _loss(self, shard: Shard, position: int, start: int) -> str:
        where = f"{self._app_name}.{shard[0]} partition {shard[1]}"
        if position < start:
            return f"offsets {position} to {start - 1} of {where} were deleted unread"
        return f"{where} ends before offset {position}, so it was cut short or made anew"
