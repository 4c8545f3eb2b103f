"""A node's transactions from one start-over to the next: their manifests, and their floor.

`tears.py` has the protocol. Invariants:
- Ends are noted only between transactions, so none lies on both sides of a floor. The rest of a
  *look* may overlap the next commit, whose records lie at or after those ends.
- A floor is published only once the stable ends have passed it, in time. After a longer wait, an
  operator may have aborted what hung, so the series ends and a check decides.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Sized

from tidegate.schemas.records import INPUTS
from tidegate.topology.engine.manifests import MANIFESTS, Floor, Manifest, nested
from tidegate.topology.engine.watch import HangWatch
from tidegate.topology.hangs import held_short_of
from tidegate.topology.ports import Clock, Interrupted, Log, Outgoing, Shard
from tidegate.topology.topics import ALL

BUSY_LOOK_MS, _IDLE_LOOK_MS = 1000, 5000
_LOOK_SHARE = 100  # with many partitions it looks less often: each half of a look gets a hundredth
_STALE_OFFSETS = 2000  # of others' manifests, which every check must read back to this floor


class Series:
    def __init__(
        self,
        name: str,
        offsets: Mapping[Shard, int],
        sent: Mapping[Shard, int],
        checked: Mapping[Shard, int],
        watch: HangWatch,
        log: Log,
        clock: Clock,
    ) -> None:
        """`offsets` has all of the node's shards, and `checked` is where the check ended."""
        self._name, self._watch, self._log, self._clock = name, watch, log, clock
        self.offsets, self._home = dict(offsets), min(offsets)
        self._number = self._looked_number = 0
        self._sent = dict(sent)
        self._newly_sent: dict[Shard, int] = {}
        self._sending: dict[Shard, None] = {}
        self._floor: Mapping[Shard, int] | None = checked  # to publish
        self._published = checked[MANIFESTS]
        self._noted: dict[Shard, int] | None = None  # ends that the stable ends have yet to pass
        self._awaited: dict[Shard, int] = {}  # those of them that can hold its records
        self._written: set[str] = set()  # the topics, since it noted ends
        # Of the oldest transaction that was written before, and since, it noted ends.
        self._noted_ticks_ms = self._written_ticks_ms = 0
        self._looking_at: dict[Shard, int] | None = None  # the ends, once a look has begun
        self._looked_ticks_ms, self._look_took_ms = clock.ticks_ms(), 0

    @property
    def has_floor_to_publish(self) -> bool:
        return self._floor is not None

    def describe(
        self,
        records: Iterable[Outgoing],
        envelopes: Mapping[Shard, Sequence[bytes]],
        rows: Mapping[int, Sized],
        history: Mapping[int, Sized],
        offsets: Mapping[Shard, int],
    ) -> Manifest:
        """The manifest of the next transaction. The one before must have committed."""
        counts = Counter([record[0] for record in records])
        for (topic, _), each in envelopes.items():
            counts[topic] += len(each)
        row_counts = {number: len(each) for number, each in rows.items()}
        counts["changelog"] = sum(row_counts.values())
        counts["history"] = sum(map(len, history.values()))
        counts = +counts
        if counts and not self._written:
            self._written_ticks_ms = self._clock.ticks_ms()
        self._written.update(counts)
        self.offsets.update(offsets)
        self._sending |= dict.fromkeys(envelopes)
        floor, sent = None, self._newly_sent
        if self._floor is not None:
            floor = Floor(nested(self._floor), dict(self._log.origins))
            offsets, sent, self._published = self.offsets, self._sent, self._floor[MANIFESTS]
        about = (dict(counts), row_counts, nested(offsets), nested(sent), list(self._sending))
        manifest = Manifest(self._name, self._number, self._home, *about, floor)
        self._number, self._floor, self._newly_sent = self._number + 1, None, {}
        return manifest

    def committed(self, ends: Mapping[Shard, int]) -> None:
        """Take note of where the last transaction's envelopes ended."""
        for shard in ends.keys() & self._sending.keys():
            self._sent[shard] = self._newly_sent[shard] = ends[shard]
            del self._sending[shard]

    def begin_look(self) -> None:
        """If a look is due, ask where the partitions end. Call it between transactions."""
        if self._looking_at is not None or not self._look_is_due():
            return
        began_ms = self._clock.ticks_ms()
        self._looking_at = ends = self._log.ends(self._log.shards(ALL), stable=False)
        self._look_took_ms = self._clock.ticks_ms() - began_ms
        if not self._noted and self._written:
            self._note(ends, self._written_ticks_ms)
        elif not self._noted and ends[MANIFESTS] - self._published > _STALE_OFFSETS:
            self._note(ends, began_ms)

    def end_look(self) -> None:
        """If a look has begun, watch for hangs and raise the floor."""
        ends, self._looking_at = self._looking_at, None
        if ends is None:
            return
        stable = self._log.ends(ends, stable=True)
        self._looked_ticks_ms = ticks_ms = self._clock.ticks_ms()
        hung = self._watch.records(held_short_of(ends, stable))
        self._watch.warn_of_inputs({shard: hung[shard] for shard in hung if shard[0] in INPUTS})
        if any(topic not in INPUTS for topic, _ in hung) or self._offsets_hang():
            raise Interrupted("a transaction seems to hang")
        if self._noted and ticks_ms - self._noted_ticks_ms > self._log.hang_ms:
            raise Interrupted("its transactions were not seen to end in time")
        if self._noted and not held_short_of(self._awaited, stable):
            self._floor, self._noted = self._noted, None

    def _look_is_due(self) -> bool:
        period_ms = BUSY_LOOK_MS if self._written or self._noted else _IDLE_LOOK_MS
        period_ms = max(period_ms, min(_LOOK_SHARE * self._look_took_ms, _IDLE_LOOK_MS))
        return self._clock.ticks_ms() - self._looked_ticks_ms >= period_ms

    def _offsets_hang(self) -> bool:
        """Only an idle series' can, since each commit ends what the one before has left."""
        idle, self._looked_number = self._looked_number == self._number, self._number
        pending = self.offsets.keys() - self._log.committed(self.offsets).keys() if idle else ()
        return bool(self._watch.offsets(pending))

    def _note(self, ends: dict[Shard, int], oldest_ticks_ms: int) -> None:
        topics = {MANIFESTS[0], *self._written}
        self._awaited = {shard: end for shard, end in ends.items() if shard[0] in topics}
        self._noted, self._noted_ticks_ms, self._written = ends, oldest_ticks_ms, set()
        self.committed(ends)  # for any envelope that was acknowledged without an offset
