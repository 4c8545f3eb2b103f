"""What each transaction says of itself on the topic `transactions`, and how that is read back.

`tears.py` has the protocol that these serve.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from tidegate.schemas.errors import FormatError
from tidegate.schemas.stored import Loader, Stored
from tidegate.topology.ports import TAG_HEADER, Archive, Fetched, Shard

MANIFESTS = ("transactions", 0)
ENVELOPED = ("commands", "asks")  # the topics in which nodes send each other work
COPY = b"+"  # ends the tag of a record that was written again
NO_TAG = b"-"  # of a record that means nothing, whether it commits or not
_FIRST_WINDOW = 1024  # offsets

Offsets = dict[str, dict[int, int]]  # by topic and partition


class Floor(Stored):
    """All of the series before it is whole, and all that follows lies at or after `ends`."""

    ends: Offsets
    origins: dict[str, str]  # offsets mean nothing in a topic that was made anew


class Manifest(Stored):
    series: str
    number: int  # within the series, from 0
    home: Shard  # whoever owns it repairs the series
    counts: dict[str, int]  # of the transaction's other records, by topic
    rows: dict[int, int]  # of those in the changelog, by partition
    offsets: Offsets  # how far it has read. With a floor, it names every shard of the series
    sent: Offsets  # the ends of envelopes that earlier transactions wrote. With a floor, all
    sending: list[Shard]  # where envelopes went whose end no manifest has given yet
    floor: Floor | None = None

    @property
    def tag(self) -> bytes:
        return f"{self.series}.{self.number}".encode()


load_manifest: Loader[Manifest] = Loader(Manifest)


def nested(offsets: Mapping[Shard, int]) -> Offsets:
    by_topic: Offsets = {}
    for (topic, number), offset in offsets.items():
        by_topic.setdefault(topic, {})[number] = offset
    return by_topic


def flat(offsets: Offsets) -> dict[Shard, int]:
    return {(topic, n): at for topic, each in offsets.items() for n, at in each.items()}


def tag_of(record: Fetched) -> bytes:
    for name, value in record.headers or ():
        if name == TAG_HEADER and value:
            return bytes(value)
    return NO_TAG


@dataclass(slots=True)
class LoggedManifest:
    """A manifest as the topic has it."""

    manifest: Manifest
    record: Fetched  # as it was first written
    visible: bool  # whether it, or a copy, has committed


class History:
    """The latest manifests, back to the floor of every shard."""

    def __init__(self, archive: Archive, shards: Collection[Shard], end: int) -> None:
        """`shards` are the group's. No transaction may be open before `end`."""
        self._origins = archive.origins
        self.entries: list[LoggedManifest] = []  # oldest first
        self._floors: dict[str, Floor] = {}  # the latest of each series
        self._covers: dict[Shard, Floor] = {}  # the latest that committed, for each shard
        found: dict[bytes, LoggedManifest] = {}
        start, low, window = archive.starts([MANIFESTS])[MANIFESTS], end, _FIRST_WINDOW
        while low > max(start, self._oldest_needed(shards)):
            low, high, window = max(start, low - window), low, 4 * window
            for committed in (False, True):
                for manifest, record in _read(archive, low, high, committed):
                    entry = found.setdefault(manifest.tag, LoggedManifest(manifest, record, False))
                    entry.record = min(entry.record, record, key=lambda it: it.offset)
                    entry.visible |= committed
            self.entries = sorted(found.values(), key=lambda it: it.record.offset)
            self._note_floors(shards)

    def suspects(self) -> list[LoggedManifest]:
        """The transactions that no floor vouches for, oldest first."""
        return [entry for entry in self.entries if self._is_suspect(entry)]

    def floor_of(self, manifest: Manifest) -> dict[Shard, int]:
        """Where a suspect's records begin, at the earliest."""
        return self._current(manifest, self._floors[manifest.series].ends)

    def offsets(self) -> dict[Shard, int]:
        """How far each shard has been read. Ask only when nothing is torn."""
        offsets: dict[Shard, int] = {}
        for manifest in self._committed():
            offsets |= self._current(manifest, manifest.offsets)
        return offsets

    def sent(self, ends: Mapping[Shard, int]) -> dict[Shard, int]:
        """For `commands` and `asks`, an offset at and after which no node's envelope lies."""
        known: dict[Shard, int] = {}
        last: dict[str, Manifest] = {}
        for manifest in self._committed():
            last[manifest.series] = manifest
            for shard, end in self._current(manifest, manifest.sent).items():
                known[shard] = max(end, known.get(shard, 0))
        for entry in self.suspects():
            if last.get(entry.manifest.series) is entry.manifest:
                for shard in entry.manifest.sending:
                    known.pop(shard, None)
        return {
            shard: known.get(shard, end) for shard, end in ends.items() if shard[0] in ENVELOPED
        }

    def _committed(self) -> Iterator[Manifest]:
        return (entry.manifest for entry in self.entries if entry.visible)

    def _note_floors(self, shards: Collection[Shard]) -> None:
        for entry in self.entries:
            manifest = entry.manifest
            # A series' first floor comes from a check. A later one is proved by its own commit.
            if manifest.floor and (entry.visible or manifest.number == 0):
                self._floors[manifest.series] = manifest.floor
            if manifest.floor and entry.visible:
                self._covers |= dict.fromkeys(flat(manifest.offsets), manifest.floor)
            if manifest.floor and entry.visible and manifest.number == 0:
                yet_to_come = set(shards) - flat(manifest.floor.ends).keys()
                self._covers |= dict.fromkeys(yet_to_come, manifest.floor)

    def _oldest_needed(self, shards: Collection[Shard]) -> int:
        return min((self._first_manifest(self._covers.get(shard)) for shard in shards), default=0)

    def _first_manifest(self, floor: Floor | None) -> int:
        topic, number = MANIFESTS
        is_current = floor is not None and floor.origins[topic] == self._origins[topic]
        return floor.ends[topic][number] if floor and is_current else 0

    def _is_suspect(self, entry: LoggedManifest) -> bool:
        floor = self._floors.get(entry.manifest.series)
        if floor is None or floor.origins["changelog"] != self._origins["changelog"]:
            return False  # a later series has checked it, or a repartition has
        floors = (floor, self._covers.get(entry.manifest.home))
        return entry.record.offset >= max(map(self._first_manifest, floors))

    def _current(self, manifest: Manifest, offsets: Offsets) -> dict[Shard, int]:
        """Those offsets whose topics are still the ones that the manifest's series knew."""
        floor = self._floors.get(manifest.series)
        origins = floor.origins.items() if floor else ()
        same = {topic for topic, origin in origins if origin == self._origins.get(topic)}
        return flat({topic: each for topic, each in offsets.items() if topic in same})


def _read(
    archive: Archive, low: int, high: int, committed: bool
) -> Iterator[tuple[Manifest, Fetched]]:
    for _, record in archive.scan({MANIFESTS: (low, high)}, committed):
        if tag_of(record) != NO_TAG:
            with suppress(FormatError):  # another format's, which its migration has checked
                yield load_manifest(record.value or b""), record
