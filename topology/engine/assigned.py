"""The partitions that a node holds, and the one way in which it comes to hold them.

After every assignment and every failed or doubtful transaction, all that is in memory is dropped.
Each shard then waits until no earlier owner can still commit, catches up, and starts by itself.
"""

import logging
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from tidegate.processors.partition import Partition
from tidegate.schemas.errors import TidegateError
from tidegate.schemas.limits import MIB
from tidegate.schemas.tasks import WorkerInfo
from tidegate.topology.engine.restore import Restore
from tidegate.topology.engine.transaction import NOT_COMMANDS
from tidegate.topology.ports import Clock, Fetched, Log, RecordBatch, Shard, Store

RETRY_MS = 100
BUFFER_BYTES = 8 * MIB  # shared by the feeds that have a backlog
CACHED_ROWS = 48 * 1024  # of each table, shared by the partitions held
_RECORD_OVERHEAD = 128

log = logging.getLogger("tidegate.node")


class LostInput(TidegateError):
    """Kafka deleted records that no node had read."""


@dataclass(slots=True, eq=False)
class InputBuffer:
    """The records of one shard that are fetched and not yet worked off."""

    shard: Shard
    committed: int
    fetched: int
    records: deque[Fetched] = field(default_factory=deque)
    size: int = 0
    gap: tuple[int, int] | None = None  # accepted as lost, and not yet on the ledger
    full: bool = False  # so it is not being fetched

    @property
    def position(self) -> int:
        return self.records[0].offset if self.records else self.fetched

    def add(self, batch: RecordBatch) -> None:
        records = batch.records
        if self.shard[0] == "commands":
            records = [record for record in records if record.key not in NOT_COMMANDS]
        self.records.extend(records)
        self.size += sum([len(record.value or b"") + _RECORD_OVERHEAD for record in records])
        self.fetched = max(self.fetched, batch.position)

    def pop(self) -> Fetched:
        record = self.records.popleft()
        self.size -= len(record.value or b"") + _RECORD_OVERHEAD
        return record


@dataclass(slots=True)
class OwnedPartition:
    """A restored partition at work."""

    number: int
    partition: Partition
    feed: InputBuffer
    due_ms: int | None = None
    deadline_ms: int | None = None
    clear_from: int | None = None  # none of intake's commands lies at or after this offset
    firing: bool = False  # a `FireDeadlines` is on its way to it
    told: dict[str, WorkerInfo | None] = field(default_factory=dict)  # likewise, news of workers

    def note_timers(self) -> None:
        self.due_ms, self.deadline_ms = self.partition.due_ms(), self.partition.deadline_ms()


class AssignedPartitions:
    def __init__(
        self, app_name: str, partitions: int, log: Log, store: Store, clock: Clock, lenient: bool
    ) -> None:
        self._app_name, self._partitions, self._lenient = app_name, partitions, lenient
        self._log, self._store, self._clock = log, store, clock
        self.feeds: dict[Shard, InputBuffer] = {}
        self.inputs: deque[InputBuffer] = deque()
        self.homes: deque[OwnedPartition] = deque()
        self.restores: dict[int, Restore] = {}
        self.unsettled: dict[Shard, int] = {}  # when to ask again, in ticks
        self.to_restore = 0  # offsets, since it last started over
        self._committed: dict[int, int] = {}
        self._cache_rows = CACHED_ROWS

    @property
    def whole(self) -> bool:
        return not self.unsettled and not self.restores

    def take(self, shards: Iterable[Shard]) -> None:
        """Start over with these. Stores stay on disk, so one that comes back restores little."""
        reading = [*self.feeds, *(("changelog", number) for number in self.restores)]
        for held in (self.feeds, self.inputs, self.homes, self.restores):
            held.clear()
        self.to_restore = 0
        self.unsettled = dict.fromkeys(sorted(shards), self._clock.ticks_ms())
        held_homes = sum(topic == "commands" for topic, _ in self.unsettled)
        self._cache_rows = CACHED_ROWS // max(1, held_homes)
        self._log.stop_reading(reading)

    def open(self, number: int) -> Partition:
        """As the store has it."""
        return Partition(number, self._partitions, self._store.backing(number), self._cache_rows)

    def put_off(self, feed: InputBuffer, for_ms: int) -> None:
        """Leave an input, all of whose progress is committed, and come back to it later."""
        self.inputs.remove(self.feeds.pop(feed.shard))
        self.unsettled[feed.shard] = self._clock.ticks_ms() + for_ms
        self._log.stop_reading([feed.shard])

    def receive(self, shard: Shard, batch: RecordBatch) -> None:
        if feed := self.feeds.get(shard):
            feed.add(batch)
        elif shard[0] == "changelog" and (restore := self.restores.get(shard[1])):
            restore.take(batch, self._clock.now_ms())

    def regulate(self) -> None:
        """Fetch no feed beyond its share, so that a flood stands in front of no other feed."""
        feeds = self.feeds.values()
        share = BUFFER_BYTES // max(1, sum([feed.size > 0 for feed in feeds]))
        filled = [feed for feed in feeds if feed.size > share and not feed.full]
        drained = [feed for feed in feeds if feed.full and feed.size <= share // 2]
        for feed in (*filled, *drained):
            feed.full = not feed.full
        if filled:
            self._log.stop_reading([feed.shard for feed in filled])
        if drained:
            self._log.read({feed.shard: feed.fetched for feed in drained})

    def advance(self) -> None:
        ticks_ms = self._clock.ticks_ms()
        if asked := [shard for shard, due_ms in self.unsettled.items() if due_ms <= ticks_ms]:
            self.unsettled.update(dict.fromkeys(asked, ticks_ms + RETRY_MS))
            self._settle(self._log.committed(asked))
        if done := [number for number, restore in self.restores.items() if restore.done]:
            self._open_homes(done)

    def _settle(self, committed: dict[Shard, int]) -> None:
        """An earlier owner whose offsets are in no open transaction is fenced for good."""
        for shard in committed:
            del self.unsettled[shard]
        inputs = {shard: at for shard, at in committed.items() if shard[0] != "commands"}
        self.inputs.extend(self._open_feeds({shard: (at, at) for shard, at in inputs.items()}))
        numbers = {shard[1]: at for shard, at in committed.items() if shard not in inputs}
        self._committed.update(numbers)
        changelogs = [("changelog", number) for number in numbers]
        # The stable end would stop at a dead node's open transaction, short of later commits.
        starts, ends = self._log.starts(changelogs), self._log.ends(changelogs, stable=False)
        now_ms, kept_ms = self._clock.now_ms(), self._log.delete_retention_ms
        for shard in changelogs:
            restore = Restore(self._store, shard[1], starts[shard], ends[shard], now_ms, kept_ms)
            self.restores[shard[1]] = restore
            self.to_restore += restore.end - restore.position
        behind = [shard for shard in changelogs if not self.restores[shard[1]].done]
        self._log.read({shard: self.restores[shard[1]].position for shard in behind})

    def _open_homes(self, numbers: list[int]) -> None:
        self._log.stop_reading([("changelog", number) for number in numbers])
        partitions = {}
        for number in numbers:
            del self.restores[number]
            partitions[number] = self.open(number)
        offsets = {("commands", n): (partitions[n].offset, self._committed[n]) for n in numbers}
        for feed in self._open_feeds(offsets):
            home = OwnedPartition(feed.shard[1], partitions[feed.shard[1]], feed)
            home.note_timers()
            self.homes.append(home)

    def _open_feeds(self, offsets: dict[Shard, tuple[int, int]]) -> list[InputBuffer]:
        """Takes the offset that the state has reached, and the group's, which may be further."""
        starts, ends = self._log.starts(offsets), self._log.ends(offsets, stable=False)
        feeds = []
        for shard, (reached, committed) in offsets.items():
            position = reached if reached >= starts[shard] else max(reached, committed)
            feed = InputBuffer(shard, committed, position)
            if not starts[shard] <= position <= ends[shard]:
                feed.gap, feed.fetched = (position, starts[shard]), starts[shard]
            feeds.append(feed)
        self._check_gaps(feeds)
        self.feeds.update({feed.shard: feed for feed in feeds})
        self._log.read({feed.shard: feed.fetched for feed in feeds})
        return feeds

    def _check_gaps(self, feeds: list[InputBuffer]) -> None:
        losses = [self._loss(feed.shard, *feed.gap) for feed in feeds if feed.gap]
        if losses and not self._lenient:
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
