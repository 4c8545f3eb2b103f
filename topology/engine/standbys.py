"""Keeps this node's stores of other nodes' partitions current, and drops those of no use.

Theory of operation. A standby is a restore that does not end. It reads committed rows only, by a
consumer of its own, so that a long copy holds up no commands. Every so often it notes where the
changelog ends, and it is *warm* while it gets there promptly. `succession.py` says which partitions
to keep. When the group gives one to this node, the usual restore goes on from the same checkpoint.

A repair writes torn-off rows at the changelog's end, so they reach a standby as any others do. Only
a former owner's store can hold rows that Kafka went on to abort, and its checkpoint shows that
until it moves. So that is looked for before a store is followed.

Invariants:
- A partition that the group has given to this node is not followed, so a store has one writer.
- A store is followed only while the changelog still has every delete that it lacks.
"""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from tidegate.topology.engine.restore import Restore
from tidegate.topology.engine.tears import stores_ahead
from tidegate.topology.ports import Clock, Log, Shard, StandbyReader, Store

LOOK_MS, _HURRIED_LOOK_MS = 1500, 100
_PROMPT_MS = 3000  # a standby that takes longer to reach an end is not warm
_NEAR_OFFSETS = 10_000  # a warm store stays so when it is opened no further behind than this
_READ_EVERY_MS = 100  # while all are current; fewer and larger writes cost less
_FETCH_MS = 5  # how long to wait for rows that are known to be coming
_LEAST_TURN_MS, _MOST_TURN_MS = 20, 200
UNUSED_MS = 60_000  # before a store is dropped; the nodes of a cluster start within it

log = logging.getLogger("tidegate.node")


@dataclass(slots=True)
class _Standby:
    restore: Restore
    aimed_ticks_ms: int  # when the restore's end was noted
    end: int  # the latest that was noted


class Standbys:
    def __init__(self, log: Log, reader: StandbyReader, store: Store, clock: Clock) -> None:
        self.warm: set[int] = set()  # the stores that are current, be they owned or followed
        self._log, self._reader, self._store, self._clock = log, reader, store, clock
        self._followed: dict[int, _Standby] = {}
        self._unused_ticks_ms: dict[int, int] = {}
        self._looked_ticks_ms = self._read_ticks_ms = clock.ticks_ms() - LOOK_MS
        self._has_more = False

    @property
    def lag(self) -> dict[int, int]:
        """By partition, the committed offsets that it has yet to apply."""
        return {n: max(0, it.end - it.restore.position) for n, it in sorted(self._followed.items())}

    def wait_ms(self, most_ms: int) -> int:
        """How long until `advance` may have something to do, but no more than `most_ms`."""
        if self._has_more:
            return 0
        return min(most_ms, _FETCH_MS) if self._is_behind() else most_ms

    def note_owned(self, working: Collection[int], restores: Collection[Restore]) -> None:
        self.warm.update(working)
        self.warm -= {it.number for it in restores if it.end - it.position > _NEAR_OFFSETS}

    def release(self, numbers: Collection[int]) -> None:
        """Stop following these partitions. Their stores stay."""
        followed = [number for number in numbers if self._followed.pop(number, None)]
        self._reader.stop_reading(_changelogs(followed))

    def start_over(self) -> None:
        self._followed.clear()
        self._has_more = False
        self._reader.close()

    def advance(self, wanted: set[int], owned: set[int], may_open: bool) -> None:
        """Follow the wanted partitions that are not owned, for a bounded time."""
        now_ms = self._clock.now_ms()
        expired = {n for n, it in self._followed.items() if it.restore.has_expired(now_ms)}
        self.release(expired | (self._followed.keys() - wanted))
        self.warm &= (wanted | owned) - expired
        new = sorted(wanted - owned - self._followed.keys()) if may_open else []
        if not new and not self._followed:
            self._has_more = False
            return
        unproven = any(it.restore.done and n not in self.warm for n, it in self._followed.items())
        ticks_ms = self._clock.ticks_ms()
        if ticks_ms - self._looked_ticks_ms >= (_HURRIED_LOOK_MS if new or unproven else LOOK_MS):
            self._look(new)
        if self._has_more or self._is_behind() or ticks_ms - self._read_ticks_ms >= _READ_EVERY_MS:
            self._read()

    def drop_unused(self, unused: Collection[int]) -> None:
        """Delete those of these stores that have been unused for a while."""
        ticks_ms, since = self._clock.ticks_ms(), self._unused_ticks_ms
        self._unused_ticks_ms = {
            number: since.get(number, ticks_ms)
            for number in sorted(unused)
            if self._store.checkpoint(number) is not None
        }
        for number, unused_ticks_ms in self._unused_ticks_ms.items():
            if ticks_ms - unused_ticks_ms >= UNUSED_MS:
                log.info("dropping the store of partition %d, which other nodes keep", number)
                self._store.wipe(number)

    def _is_behind(self) -> bool:
        return not all(it.restore.done for it in self._followed.values())

    def _look(self, new: list[int]) -> None:
        """Note where the changelogs end. Each standby that has reached its last end aims there."""
        now_ms, ticks_ms = self._clock.now_ms(), self._clock.ticks_ms()
        stable = self._log.ends(_changelogs([*self._followed, *new]), stable=True)
        if new:
            self._open(new, stable, now_ms)
        for number, standby in self._followed.items():
            standby.end = stable["changelog", number]
            if standby.restore.done or number in new:
                standby.restore.extend(standby.end, now_ms)
                standby.aimed_ticks_ms = ticks_ms
            if standby.restore.done:
                self.warm.add(number)
            elif ticks_ms - standby.aimed_ticks_ms > _PROMPT_MS:
                self.warm.discard(number)
        self._looked_ticks_ms = self._clock.ticks_ms()

    def _open(self, numbers: list[int], stable: dict[Shard, int], now_ms: int) -> None:
        shards, store = _changelogs(numbers), self._store
        starts, ends = self._log.starts(shards), self._log.ends(shards, stable=False)
        decided = [
            number
            for shard, number in zip(shards, numbers, strict=True)
            if not ((at := store.checkpoint(number)) and stable[shard] < at.offset <= ends[shard])
        ]
        for number in stores_ahead(self._log, store, decided, stable):
            log.warning("rebuilding partition %d: its store has rows that Kafka aborted", number)
            store.wipe(number)
        # The others reach past an open transaction, so they lack nothing that can be read.
        self.warm.update(set(numbers).difference(decided))
        kept_ms, positions = self._log.delete_retention_ms, {}
        for shard in _changelogs(decided):
            restore = Restore(store, shard[1], starts[shard], ends[shard], now_ms, kept_ms)
            self._followed[shard[1]] = _Standby(restore, 0, 0)
            positions[shard] = restore.position
            if restore.end - restore.position > _NEAR_OFFSETS:
                self.warm.discard(shard[1])
        self._reader.read(positions)

    def _read(self) -> None:
        """It takes as long as the node's own work just did, so that neither starves the other."""
        began_ms = self._clock.ticks_ms()
        turn_ms = min(max(_LEAST_TURN_MS, began_ms - self._read_ticks_ms), _MOST_TURN_MS)
        self._has_more = False
        while not self._has_more and (batches := self._reader.poll(0)):
            for (_, number), batch in batches.items():
                standby = self._followed[number]
                standby.restore.take(batch, self._clock.now_ms())
                took_ms = self._clock.ticks_ms() - standby.aimed_ticks_ms
                if standby.restore.done and took_ms <= _PROMPT_MS:
                    self.warm.add(number)
            self._has_more = self._clock.ticks_ms() - began_ms >= turn_ms
        self._read_ticks_ms = self._clock.ticks_ms()


def _changelogs(numbers: Collection[int]) -> list[Shard]:
    return [("changelog", number) for number in numbers]
