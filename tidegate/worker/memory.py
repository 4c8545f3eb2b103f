"""Counts the bytes of payloads and journals that a worker holds, and says when it is *full*.

A worker is full while its runs hold more than their limit, or those that are queued more than a
small part of it. It then hands back each new task unread, and its heartbeats tell the homes to send
none. So it goes over a limit by one run at most, and by what running bodies add to their journals.
"""

import gc
from collections.abc import Callable

from tidegate.schemas.limits import KIB, MIB

BYTES_PER_RUN = 256 * KIB  # of a worker's capacity
LEAST_BYTES = 128 * MIB
QUEUE_BYTES = 16 * MIB
_GARBAGE_BYTES = 32 * MIB
_SETTLE_MS = 1000  # how long a little room must last to be offered; each offer costs some tasks


class RunMemory:
    def __init__(self, capacity: int, now_ms: Callable[[], int]) -> None:
        self.limit = max(LEAST_BYTES, capacity * BYTES_PER_RUN)
        self.held = self.queued = self._garbage = 0
        self.full = False
        self.stirred = False  # if not, `review` has nothing to do
        self._now_ms = now_ms
        self._sizes: dict[object, int] = {}
        self._in_queue: dict[object, int] = {}
        self._room_since_ms: int | None = None

    def add(self, run: object, size: int) -> None:
        self._sizes[run] = self._sizes.get(run, 0) + size
        self.held += size
        self.stirred |= self.held >= self.limit

    def enqueue(self, run: object) -> None:
        if run not in self._in_queue:
            self._in_queue[run] = self._sizes[run]
            self.queued += self._sizes[run]
            self.stirred |= self.queued >= QUEUE_BYTES

    def dequeue(self, run: object) -> None:
        self.queued -= self._in_queue.pop(run, 0)

    def remove(self, run: object) -> None:
        if run in self._in_queue:
            self.dequeue(run)
        size = self._sizes.pop(run)
        self.held -= size
        self._garbage += size
        self.stirred |= self._garbage >= _GARBAGE_BYTES

    def review(self) -> bool:
        """Bring `full` up to date. True if it has changed."""
        if self._garbage >= _GARBAGE_BYTES:
            self._garbage = 0
            gc.collect()  # a run that has left may be in a cycle, and Python counts only objects
        was_full, used = self.full, max(self.held / self.limit, self.queued / QUEUE_BYTES)
        if used >= 1 or used <= 0.5:
            self.full, self._room_since_ms = used >= 1, None
        elif self.full:
            now_ms = self._now_ms()
            self._room_since_ms = self._room_since_ms or now_ms
            self.full = now_ms - self._room_since_ms < _SETTLE_MS
        self.stirred = self.full
        return self.full != was_full
