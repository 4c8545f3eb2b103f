"""A partition's rows in memory, for simulations."""

from collections.abc import Iterable
from itertools import islice

from sortedcontainers import SortedList

from tidegate.processors.tables import Change


class MemoryBacking:
    def __init__(self) -> None:
        self.rows: dict[bytes, bytes] = {}
        self._keys: dict[bytes, SortedList[bytes]] = {}  # by table; built at its first scan

    def get(self, key: bytes) -> bytes | None:
        return self.rows.get(key)

    def scan(
        self, low: bytes, high: bytes, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        table = low[:1] if low[:1] == high[:1] else b""
        if table not in self._keys:
            self._keys[table] = SortedList(key for key in self.rows if key.startswith(table))
        keys = self._keys[table].irange(low, high, (True, False), reverse)
        return [(key, self.rows[key]) for key in islice(keys, limit)]

    def write(self, changes: Iterable[Change]) -> None:
        rows = self.rows
        self._keys.pop(b"", None)
        for key, value in changes:
            keys = self._keys.get(key[:1])
            if value is None:
                if rows.pop(key, None) is not None and keys is not None:
                    keys.remove(key)
            else:
                if keys is not None and key not in rows:
                    keys.add(key)
                rows[key] = value
