"""Typed tables over one partition's ordered key-value store.

A table reads through a cache of decoded rows, and keeps its changes in memory. At the end of a
turn, `flush` encodes them for the caller to commit. Nothing here writes to the store.

Invariants:
- Reads and scans see the changes that have not been flushed yet.
- A row is a shared object. Whoever changes one must `put` it, or the change is lost.
- Flushed changes must reach the backing before the table is read again, or the table is dropped.
- The result of a read does not depend on the size of the cache. Nor does the work that it counts:
  a large row is never cached from one turn to the next, and never read ahead.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from types import SimpleNamespace
from typing import Any, Generic, Protocol, TypeVar

from tidegate.schemas.keys import PLACE
from tidegate.schemas.stored import Loader, dump

R = TypeVar("R")
Change = tuple[bytes, bytes | None]

_UNKNOWN: Any = object()
_LAST = "\U0010ffff"
_CACHED_ROW_BYTES = 4096
_READ_AHEAD = 128
_LOADERS: dict[Any, Loader[Any]] = {}


def group_of_key(key: str) -> str:
    """The group of a row of `Queues`, from its key in the table beneath."""
    return key.partition("\x00")[0]


class Backing(Protocol):
    """One partition's rows, as its last turn left them."""

    def get(self, key: bytes) -> bytes | None: ...

    def scan(
        self, low: bytes, high: bytes, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        """Rows with low <= key < high."""


class Meter(Protocol):
    """Counts what a table reads: one unit for 4 KiB of a large row, or for four rows of a scan."""

    work: int


def rows_of(backing: Backing, code: str = "") -> Iterator[tuple[bytes, bytes]]:
    """The rows of one table, or of all, in the order of their keys."""
    low, high = code.encode(), code.encode() + b"\xff"
    while found := backing.scan(low, high, 2 * _READ_AHEAD):
        low = found[-1][0] + b"\x00"
        yield from found


class Table(Generic[R]):
    """Rows by key. A changed row is encoded once, on flush, however often it was `put`."""

    def __init__(self, code: str, kind: Any, backing: Backing, cache_rows: int) -> None:
        self.code = code
        self.load: Callable[[bytes], R] = _LOADERS.get(kind) or _LOADERS.setdefault(
            kind, Loader(kind)
        )
        self._backing = backing
        self._cache_rows = cache_rows
        self._cache: dict[str, R | None] = {}
        self._dirty: dict[str, bool] = {}  # whether the backing may have the key
        # Keys to evict on flush: large rows, and absent keys such as new ids.
        self._short_lived: list[str] = []
        self.scanned_bytes = 0
        self.meter: Meter = SimpleNamespace(work=0)

    def get(self, key: str) -> R | None:
        row = self._cache.get(key, _UNKNOWN)
        if row is _UNKNOWN:
            data = self._backing.get((self.code + key).encode())
            row = self._cache[key] = None if data is None else self._decode(key, data)
            if data is None and self._cache_rows:
                self._short_lived.append(key)
        return row

    def __getitem__(self, key: str) -> R:
        row = self.get(key)
        if row is None:
            raise KeyError(f"table {self.code!r} has no row {key!r}")
        return row

    def put(self, key: str, row: R) -> None:
        if key not in self._dirty:
            self._dirty[key] = self._cache.get(key, _UNKNOWN) is not None
        self._cache[key] = row

    def add(self, key: str, row: R) -> None:
        """Put a key that is known to be new. Deleted in the same turn, it is never written."""
        self._dirty.setdefault(key, False)
        self._cache[key] = row

    def delete(self, key: str) -> None:
        if key not in self._dirty:
            if self._cache.get(key, _UNKNOWN) is None:
                return
            self._dirty[key] = True
        self._cache[key] = None

    def scan(
        self, after: str, limit: int, before: str = _LAST, reverse: bool = False
    ) -> list[tuple[str, R]]:
        """Rows with after < key < before. It looks at all unflushed changes, so call it rarely."""
        changed = [key for key in self._dirty if after < key < before]
        return self._merge(after, before, changed, limit, reverse)

    def _merge(
        self,
        after: str,
        before: str,
        changed: list[str],
        limit: int,
        reverse: bool,
        ahead: bool = False,
    ) -> list[tuple[str, R]]:
        """Scan the store, and lay the unflushed changes of the keys in `changed` over it.

        With `ahead` only the keys may be used, for large rows are left unread.
        """
        cache, code = self._cache, self.code
        hidden = sum([cache[key] is None and self._dirty[key] for key in changed])
        low, high = f"{code}{after}\x00".encode(), (code + before).encode()
        found = self._backing.scan(low, high, limit + hidden, reverse)
        if not (found or changed):
            return []
        stored = {key[1:].decode(): data for key, data in found}
        self.scanned_bytes += sum(map(len, stored.values()))
        rows = []
        for key in sorted({*stored, *changed}, reverse=reverse):
            row = cache.get(key, _UNKNOWN)
            if row is _UNKNOWN and not (ahead and len(stored[key]) > _CACHED_ROW_BYTES):
                row = cache[key] = self._decode(key, stored[key])
            if row is not None:
                rows.append((key, row))
                if len(rows) == limit:
                    break
        if not ahead:
            self.meter.work += len(rows) // 4
        return rows

    def _decode(self, key: str, data: bytes) -> R:
        if len(data) > _CACHED_ROW_BYTES:
            self._short_lived.append(key)
            self.meter.work += len(data) // _CACHED_ROW_BYTES
        return self.load(data)

    def flush(self, changes: list[Change]) -> None:
        """Append the changed rows to `changes`, and trim the cache."""
        cache, code = self._cache, self.code
        if not cache:
            return
        for key, stored in self._dirty.items():
            row = cache[key]
            if row is not None:
                data = dump(row)
                changes.append(((code + key).encode(), data))
                if len(data) > _CACHED_ROW_BYTES:
                    del cache[key]
            else:
                del cache[key]
                if stored:
                    changes.append(((code + key).encode(), None))
        for key in self._short_lived:
            if key not in self._dirty:
                cache.pop(key, None)
        self._dirty.clear()
        self._short_lived.clear()
        if len(cache) > self._cache_rows:
            keep = self._cache_rows // 2
            self._cache = dict(islice(cache.items(), len(cache) - keep, None))


@dataclass(slots=True)
class _Front:
    """A group's lowest keys: all of them up to `bound`, or all that there are if `whole`."""

    keys: list[str]
    bound: str
    whole: bool = False
    ahead: int = 2  # how many to read next. It grows, since most of many groups give only a few


class Queues(Generic[R]):
    """Rows in groups, each ordered by name.

    The first names of a group are kept in memory. So taking the first row costs the same however
    long the group is, and however many rows have left it.
    """

    def __init__(self, code: str, kind: Any, backing: Backing, cache_rows: int) -> None:
        self.table: Table[R] = Table(code, kind, backing, cache_rows)
        self._most_fronts = max(cache_rows, 16)
        self._fronts: dict[str, _Front] = {}
        self._changed: defaultdict[str, set[str]] = defaultdict(set)

    def get(self, group: str, name: str) -> R | None:
        return self.table.get(f"{group}\x00{name}")

    def add(self, group: str, name: str, row: R) -> None:
        """Add a row whose name is new to the group."""
        key = f"{group}\x00{name}"
        self.table.add(key, row)
        self._changed[group].add(key)
        front = self._fronts.get(group)
        if front is not None and (front.whole or key <= front.bound):
            insort(front.keys, key)
            if len(front.keys) > 8 * _READ_AHEAD:
                del front.keys[4 * _READ_AHEAD :]
                front.bound, front.whole = front.keys[-1], False

    def update(self, group: str, name: str, row: R) -> None:
        """Replace a row that is in the group."""
        self.table.put(f"{group}\x00{name}", row)

    def delete(self, group: str, name: str) -> None:
        key = f"{group}\x00{name}"
        self.table.delete(key)
        self._changed[group].add(key)
        front = self._fronts.get(group)
        if front is not None:
            at = bisect_left(front.keys, key)
            if at < len(front.keys) and front.keys[at] == key:
                del front.keys[at]

    def first_name(self, group: str) -> str | None:
        front = self._fronts.get(group)
        if front is None:
            front = self._fronts[group] = _Front([], group)
        if not front.keys:
            if front.whole:
                return None
            front.keys = [key for key, _ in self._scan(group, front.bound, front.ahead, ahead=True)]
            front.whole = len(front.keys) < front.ahead
            front.ahead = min(4 * front.ahead, _READ_AHEAD)
            if not front.keys:
                return None
            front.bound = front.keys[-1]
        return front.keys[0][len(group) + 1 :]

    def first(self, group: str) -> tuple[str, R] | None:
        name = self.first_name(group)
        return None if name is None else (name, self.table[f"{group}\x00{name}"])

    def scan(
        self, group: str, limit: int, after: str = "", before: str = ""
    ) -> list[tuple[str, R]]:
        rows = self._scan(group, f"{group}\x00{after}" if after else group, limit, before)
        return [(key[len(group) + 1 :], row) for key, row in rows]

    def all(self, group: str) -> list[tuple[str, R]]:
        """A whole group. Only for groups whose size has a limit, such as a journal."""
        return self.scan(group, 2**31)

    def groups(self) -> Iterator[str]:
        """The groups that have rows. Call it only while no change is unflushed."""
        after = ""
        while found := self.table._merge(after, _LAST, [], 1, False, ahead=True):
            yield (group := group_of_key(found[0][0]))
            after = group + "\x01"

    def _scan(
        self, group: str, after: str, limit: int, before: str = "", ahead: bool = False
    ) -> list[tuple[str, R]]:
        dirty, end = self.table._dirty, f"{group}\x00{before}" if before else f"{group}\x01"
        changed = [it for it in self._changed.get(group, ()) if after < it < end and it in dirty]
        return self.table._merge(after, end, changed, limit, False, ahead)

    def flush(self, changes: list[Change]) -> None:
        self.table.flush(changes)
        self._changed.clear()
        if len(self._fronts) > self._most_fronts:
            # Long groups keep their fronts: to find one again is to seek past every deleted row.
            long = {group: front for group, front in self._fronts.items() if not front.whole}
            self._fronts = long if len(long) < self._most_fronts // 2 else {}


class ByTime(Table[R]):
    """Rows by run id, stored oldest first: the id's place moves to the end of the key."""

    def find(self, run_id: str) -> R | None:
        return self.get(run_id[PLACE:] + run_id[:PLACE])

    def insert(self, run_id: str, row: R) -> None:
        self.add(run_id[PLACE:] + run_id[:PLACE], row)

    def save(self, run_id: str, row: R) -> None:
        self.put(run_id[PLACE:] + run_id[:PLACE], row)

    def remove(self, run_id: str) -> None:
        self.delete(run_id[PLACE:] + run_id[:PLACE])
