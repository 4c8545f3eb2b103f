"""Lets a partition take its next turn before the store has the rows of its last one.

The store gets a transaction's rows only after Kafka has committed them. Until then they are held
here, and a partition reads them in place of the store's.

Invariant: a partition reads the same as if the store had those rows. If their commit fails, the
engine drops them together with everything that was computed from them.
"""

from bisect import bisect_left
from collections.abc import Iterable

from tidegate.processors.tables import Backing, Change


class WithUnwritten:
    def __init__(self, stored: Backing) -> None:
        self._stored = stored
        self._rows: dict[bytes, bytes | None] = {}
        self._keys: list[bytes] | None = None  # in order, from the first scan on

    def hold(self, changes: Iterable[Change]) -> None:
        """In place of those that it held, which the store must have before the next read."""
        self._rows, self._keys = dict(changes), None

    def get(self, key: bytes) -> bytes | None:
        return self._rows[key] if key in self._rows else self._stored.get(key)

    def scan(
        self, low: bytes, high: bytes, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        keys = self._keys = self._keys or sorted(self._rows)
        held = {it: self._rows[it] for it in keys[bisect_left(keys, low) : bisect_left(keys, high)]}
        deleted = sum([value is None for value in held.values()])
        found = self._stored.scan(low, high, limit + deleted, reverse)
        if not held:
            return found
        rows = [(key, value) for key, value in (dict(found) | held).items() if value is not None]
        return sorted(rows, reverse=reverse)[:limit]
