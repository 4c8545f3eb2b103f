"""Names in the order of keys that change. Each call takes logarithmic time, on average."""

from heapq import heapify, heappop, heappush
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=str | tuple[Any, ...])


class Ranking(Generic[K]):
    """A heap in which an outdated entry stays until it comes to the top, or they are too many."""

    __slots__ = ("_heap", "keys")

    def __init__(self) -> None:
        self.keys: dict[str, K] = {}
        self._heap: list[tuple[K, str]] = []

    def put(self, name: str, key: K) -> None:
        self.keys[name] = key
        heappush(self._heap, (key, name))
        if len(self._heap) > 2 * len(self.keys) + 16:
            self._heap = [(key, name) for name, key in self.keys.items()]
            heapify(self._heap)

    def remove(self, name: str) -> None:
        self.keys.pop(name, None)

    def first(self) -> tuple[K, str] | None:
        """The lowest key, and its name."""
        heap, keys = self._heap, self.keys
        while heap:
            key, name = first = heap[0]
            if name in keys and keys[name] == key:
                return first
            heappop(heap)
        return None
