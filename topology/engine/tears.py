"""Finds what Kafka has torn off committed transactions. It only reads.

The fault. Kafka ends a transaction by writing a marker to each of its partitions, and a broker's
crash can leave them in disagreement. A *torn* transaction has committed in some partitions and
aborted in others (KAFKA-21349). A *hanging* one has no marker in some (KAFKA-20734), and takes the
next marker of the same producer, whatever that says.

The protocol. A node's transactions from one start-over to the next are a *series*.

1. Every record has a header with its transaction's *tag*, and every transaction has a *manifest* on
   `transactions`, which counts its records and says how far it has read.
2. About once a second, a busy node notes where all partitions end. When the stable ends have passed
   those, it puts them in a manifest as its *floor* (`series.py`). Transactions after the last floor
   are *suspects*.
3. Before a series begins, the node waits until every transaction that was open has ended in every
   partition (`recovery.py`). Then it reads the suspects' records, as a reader of committed records
   sees them and as they lie in the log.
4. A suspect has committed if any record of it is visible, or if its series went on. Where such a
   one is aborted, the owner of its series' home writes its records there again, under the same tag.
   Then the check begins anew. No series begins until a check finds nothing.
5. Commands count where they were first written, since an answer must not overtake its question.
   So a node reads `commands` past an aborted record only after a check, and puts the copy in its
   place (`assigned.py`). A replay does the same.
6. Offsets are taken from the manifests. The group's offsets serve to fence, and are set right.

Why it is right.

- A commit marker anywhere proves that the node asked to commit, which it does only when Kafka has
  acknowledged every record and the group has accepted the offsets. So the aborted records are
  complete, and their writer was the owner. Two things could forge that proof. One is a request to
  commit that arrives late and ends the next transaction (KAFKA-17754), so the producer takes a new
  epoch after a commit that was slow or lost a connection. The other is a commit that ends an
  aborted transaction which hangs, and step 3 lets no producer commit while one may.
- A series goes on only after a commit that succeeded, and ends at its first abort. So when a floor
  commits, every marker that it has waited for was a commit. A transaction that
  outlasts its timeout ends the series too, since a deposed coordinator may have aborted it.
- A transaction that shows no commit anywhere was seen by nobody, and its inputs are read again.
  Only its writer's store can have it, and `stores_ahead` finds that.
- Within a partition one marker decides for all of a transaction's records. So "no record of this
  tag is visible here" is exact, and a repair that is itself torn or repeated adds nothing twice.
- A repair sends its home's offset, so the group fences all but one repairer.
- In each partition the lost records are the last of their series, and no later series has begun.
  So a repair keeps each sender's order, and overwrites no newer row. Outside `commands`, other
  nodes' records can get ahead of the repaired ones, as they could of a slow transaction's.

Only compaction can destroy the proof's means, by removing aborted rows before they are read. The
manifest's counts show that, and the node stops.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from tidegate.topology.engine.manifests import (
    COPY,
    MANIFESTS,
    NO_TAG,
    History,
    LoggedManifest,
    Manifest,
    tag_of,
)
from tidegate.topology.ports import Archive, Fetched, Shard, Store


@dataclass
class Tear:
    """What one committed transaction lacks."""

    manifest: Manifest
    lost: dict[Shard, list[Fetched]] = field(default_factory=dict)  # and can be written again
    beyond_repair: list[Shard] = field(default_factory=list)


def find_tears(archive: Archive, history: History, ends: Mapping[Shard, int]) -> list[Tear]:
    """Oldest first. Every transaction in `history` must have ended, and lie before `ends`."""
    suspects = history.suspects()
    seen = _Seen()
    for shard, record in archive.scan(_ranges(history, suspects, ends), committed=True):
        seen.add(shard, record)
    latest = {entry.manifest.series: entry.manifest.number for entry in history.entries}
    doubtful = [
        entry
        for entry in suspects
        if (entry.visible or seen.counts.get(entry.manifest.tag) or _went_on(entry, latest))
        and not (entry.visible and seen.counts.get(entry.manifest.tag, {}) == entry.manifest.counts)
    ]
    tears = {entry.manifest.tag: Tear(entry.manifest) for entry in doubtful}
    for shard, record in archive.scan(_ranges(history, doubtful, ends), committed=False):
        tear = tears.get(tag := tag_of(record))
        if tear and shard[0] in tear.manifest.counts and (tag, shard) not in seen.places:
            tear.lost.setdefault(shard, []).append(record)
    for entry in doubtful:
        tear = tears[entry.manifest.tag]
        tear.beyond_repair = list(_spoiled_rows(tear, seen, history.floor_of(entry.manifest)))
        for shard in tear.beyond_repair:
            tear.lost.pop(shard, None)
        if not entry.visible:
            tear.lost[MANIFESTS] = [entry.record]
    return [tear for tear in tears.values() if tear.lost or tear.beyond_repair]


def stores_ahead(
    archive: Archive, store: Store, numbers: Collection[int], ends: Mapping[Shard, int]
) -> list[int]:
    """The partitions whose stores end in a row that Kafka reported committed, and then aborted."""
    last = {}
    for number in numbers:
        checkpoint = store.checkpoint(number)
        if checkpoint and 0 < checkpoint.offset <= ends["changelog", number]:
            last["changelog", number] = (checkpoint.offset - 1, checkpoint.offset)
    for shard, _ in list(archive.scan(last, committed=True)):
        del last[shard]
    return [shard[1] for shard, _ in archive.scan(last, committed=False)]


class _Seen:
    """Which transactions a reader of committed records sees, and where."""

    def __init__(self) -> None:
        self.counts: defaultdict[bytes, Counter[str]] = defaultdict(Counter)  # by tag and topic
        self.places: set[tuple[bytes, Shard]] = set()
        self.last: dict[Shard, tuple[bytes, int]] = {}  # the tag and offset of the last record

    def add(self, shard: Shard, record: Fetched) -> None:
        if (tag := tag_of(record).removesuffix(COPY)) != NO_TAG:
            self.counts[tag][shard[0]] += 1
            self.places.add((tag, shard))
            self.last[shard] = tag, record.offset

    def has_later(self, manifest: Manifest, shard: Shard, floor: int) -> bool:
        """Whether a later transaction has committed in a shard that has one writer at a time."""
        tag, offset = self.last.get(shard, (NO_TAG, -1))
        series, _, number = tag.partition(b".")
        if series == manifest.series.encode():
            return int(number) > manifest.number
        return offset >= floor


def _went_on(entry: LoggedManifest, latest: Mapping[str, int]) -> bool:
    return latest[entry.manifest.series] > entry.manifest.number


def _ranges(
    history: History, entries: list[LoggedManifest], ends: Mapping[Shard, int]
) -> dict[Shard, tuple[int, int]]:
    """Where the records of these transactions can be."""
    topics: defaultdict[str, set[str]] = defaultdict(set)
    for entry in entries:
        topics[entry.manifest.series].update(entry.manifest.counts)
    ranges: dict[Shard, tuple[int, int]] = {}
    for series, manifest in {it.manifest.series: it.manifest for it in entries}.items():
        floor = history.floor_of(manifest)
        for shard, end in ends.items():
            if shard[0] in topics[series] and (low := floor.get(shard, 0)) < end:
                ranges[shard] = min(low, ranges.get(shard, (low, end))[0]), end
    return ranges


def _spoiled_rows(tear: Tear, seen: _Seen, floor: Mapping[Shard, int]) -> Iterator[Shard]:
    """The changelog partitions that lack the transaction's rows, and cannot be given them."""
    manifest = tear.manifest
    for number, count in manifest.rows.items():
        shard = ("changelog", number)
        if (manifest.tag, shard) not in seen.places:
            # Committed rows vanish too, but only when later ones have replaced them.
            replaced = seen.has_later(manifest, shard, floor.get(shard, 0))
            if len(tear.lost.get(shard, ())) != (0 if replaced else count):
                yield shard
