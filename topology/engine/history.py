"""Keeps the values of the table `history` in the topic of that name.

Theory of operation. In place of each value, the changelog and the store get a *pointer*: an offset
at or before the value's record, and its length and checksum. Both are written in one transaction.
The offset can be known beforehand, since a partition has one writer at a time. To read a value is
to fetch from that offset until a record has the key, the length and the checksum. A record of an
aborted transaction serves as well as any, so a read never waits for an open one.

Invariants:
- A node restores nothing of this topic, and has none of its values on disk.
- A read that finds no record raises. It never passes for an absent row.
"""

from collections.abc import Iterable, Iterator, Mapping
from zlib import crc32

from tidegate.processors.store import HISTORY
from tidegate.processors.tables import Backing, Change
from tidegate.schemas.errors import FormatError
from tidegate.schemas.limits import KIB, MIB
from tidegate.schemas.stored import Loader, dump
from tidegate.topology.ports import Fetched, Log, Shard

TOPIC = "history"
_CODE = ord(HISTORY)
_RECENT_BYTES = 4 * MIB  # twice this is cached
_BLOCK_BYTES, _BLOCK = (
    256 * KIB,
    128,
)  # about so much is fetched at once, in at most so many offsets
_FURTHEST = 500_000  # offsets by which a record that was torn off may lie beyond its pointer

_load_pointer: Loader[tuple[int, int, int]] = Loader(tuple[int, int, int])


def is_history(key: bytes) -> bool:
    return key[0] == _CODE


def pointer_to(value: bytes, offset: int) -> bytes:
    return dump((offset, len(value), crc32(value)))


def _points_to(pointer: bytes, value: bytes) -> bool:
    return _load_pointer(pointer)[1:] == (len(value), crc32(value))


def is_current(stored: Backing, record: Fetched) -> bool:
    """Whether this committed record is the one that a partition's rows point to."""
    pointer = stored.get(record.key) if record.key and is_history(record.key) else None
    if pointer is None or record.value is None:
        return False
    return record.offset >= _load_pointer(pointer)[0] and _points_to(pointer, record.value)


def unplaced(rows: Iterable[Change], *, pointers: bool) -> Iterator[Change]:
    """The same for rows that hold their values, and for rows that point to those anywhere."""

    def plain(value: bytes) -> bytes:
        return dump((0, *_load_pointer(value)[1:])) if pointers else pointer_to(value, 0)

    return ((key, plain(value) if value and is_history(key) else value) for key, value in rows)


class HistoryTopic:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._ends: dict[int, int] = {}  # by partition: the next record lies here or later
        self._recent: dict[bytes, bytes] = {}
        self._older: dict[bytes, bytes] = {}
        self._recent_bytes = 0

    def divert(self, rows: Mapping[int, list[Change]]) -> dict[int, list[Change]]:
        """Put pointers in place of the values, and return those. No commit may be under way."""
        places = {
            number: found
            for number, changes in rows.items()
            if (found := [at for at, (key, _) in enumerate(changes) if key[0] == _CODE])
        }
        if unknown := [(TOPIC, number) for number in places.keys() - self._ends.keys()]:
            self.committed(self._log.ends(sorted(unknown), stable=False))
        diverted = {number: [rows[number][at] for at in places[number]] for number in places}
        for number, changes in diverted.items():
            for offset, (at, (key, value)) in enumerate(
                zip(places[number], changes, strict=True), self._ends[number]
            ):
                if value is not None:
                    rows[number][at] = key, pointer_to(value, offset)
                    self._remember(key, value)
        return diverted

    def committed(self, ends: Mapping[Shard, int]) -> None:
        self._ends.update({number: end for (topic, number), end in ends.items() if topic == TOPIC})

    def forget(self) -> None:
        """Others may write from now on, so the ends must be asked for again."""
        self._ends.clear()

    def read(self, number: int, key: bytes, pointer: bytes) -> bytes:
        cached = self._recent.get(key) or self._older.get(key)
        if cached is not None and _points_to(pointer, cached):
            return cached
        offset, size, _ = _load_pointer(pointer)
        shard, block = (TOPIC, number), max(1, min(_BLOCK, _BLOCK_BYTES // size))
        # Its neighbours come too, since runs are often asked for in order, forwards or backwards.
        low, high = offset - offset % block, offset + block
        end = self._ends.get(number, 0)
        while low < offset + _FURTHEST:
            if high > end and low >= (end := self._log.ends([shard], stable=False)[shard]):
                break
            if (value := self._fetch(shard, low, min(high, end), key, pointer)) is not None:
                return value
            low, high = high, high + 4 * (high - low)
        raise FormatError(
            f"an ended run is missing from partition {number} of the topic history, at or after "
            f"offset {offset}; that topic must be compacted, and nothing may delete from it"
        )

    def _fetch(self, shard: Shard, low: int, high: int, key: bytes, pointer: bytes) -> bytes | None:
        found = None
        for _, record in self._log.scan({shard: (low, high)}, committed=False):
            if record.key and record.value:
                self._remember(record.key, record.value)
                if record.key == key and _points_to(pointer, record.value):
                    found = record.value
        return found

    def _remember(self, key: bytes, value: bytes) -> None:
        if self._recent_bytes > _RECENT_BYTES:
            self._older, self._recent, self._recent_bytes = self._recent, {}, 0
        self._recent[key] = value
        self._recent_bytes += len(value) + 200


class WithHistory:
    """A partition's rows, with values in place of pointers. That table is never scanned."""

    def __init__(self, stored: Backing, topic: HistoryTopic, number: int) -> None:
        self._stored, self._topic, self._number = stored, topic, number

    def get(self, key: bytes) -> bytes | None:
        value = self._stored.get(key)
        if value is None or key[0] != _CODE:
            return value
        return self._topic.read(self._number, key, value)

    def scan(
        self, low: bytes, high: bytes, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        return self._stored.scan(low, high, limit, reverse)
