"""A worker's right to run bodies.

Theory of operation. A lease lasts from the sending of each heartbeat that Kafka appended. Nodes
give a worker's runs away when its last heartbeat was appended longer ago than its lease and a
margin (`topology.roster`). An append never comes before the sending, so the worker stops first.

Results do not rest on the lease. A home raises a run's token whenever it gives the run to a worker,
and records only reports that have the latest token. Tokens and journals change in the same
transaction, and a body goes on only with what its home is sure to record. So two workers never both
have a step's result recorded, whatever their clocks, pauses or leases. The lease only limits how
long two of them may execute that step at once.

Step permits do rest on it. A home returns a worker's concurrency permits when it takes the worker's
runs away, and counts its throttle permits as spent. By then the worker calls no further function,
and has cancelled its async steps. It cannot stop a sync step's thread, nor a step that blocks the
event loop or was frozen with the process. Such a step may overlap the next holder of its permit.

Invariants:
- A lease that is lost is lost for good. The worker goes on under a new id.
- A worker that holds its lease is on every roster that has heard of it.
"""

import threading
import time
from collections.abc import Callable

from tidegate.schemas.durations import duration_text
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.tasks import LEASE_MS

_SHORTEST_MS, _LONGEST_MS = 1000, 3_600_000


def check_lease(length_ms: int) -> int:
    if not _SHORTEST_MS <= length_ms <= _LONGEST_MS:
        raise ConfigError(
            f"the lease is {duration_text(length_ms)}; give --lease from "
            f"{duration_text(_SHORTEST_MS)} to {duration_text(_LONGEST_MS)}"
        )
    return length_ms


class Lease:
    """It may be used from any thread."""

    def __init__(self, length_ms: int = LEASE_MS, collect: Callable[[], object] = bool) -> None:
        """`collect` calls `renew` for each acknowledgement that has come and is still unread."""
        self.length_ms = length_ms
        self.beat_ms = min(1000, length_ms // 4)  # how often to send a heartbeat
        self.why_lost: str | None = None
        self._collect, self._collecting = collect, threading.Lock()
        self._until = time.monotonic() + length_ms / 1000
        self._appended_ms: int | None = None

    def alive(self) -> bool:
        if (now := time.monotonic()) >= self._until and self.why_lost is None:
            self.catch_up()  # a step that holds the interpreter's lock delays the reading
            if now >= self._until:
                self._expire()
        return self.why_lost is None

    def catch_up(self) -> None:
        with self._collecting:
            self._collect()

    def renew(self, sent_at: float, appended_ms: int) -> None:
        """Count a heartbeat. Like the nodes, it judges the silence before it by Kafka's clock."""
        if self._appended_ms is None:
            in_time = time.monotonic() < self._until
        else:
            in_time = appended_ms - self._appended_ms <= self.length_ms
        if in_time:
            self._until = max(self._until, sent_at + self.length_ms / 1000)
            self._appended_ms = appended_ms
        else:
            self._expire()

    def lose(self, why: str) -> None:
        self.why_lost = self.why_lost or why

    def _expire(self) -> None:
        self.lose(f"Kafka took no heartbeat within its --lease of {duration_text(self.length_ms)}")
