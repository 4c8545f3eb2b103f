"""A worker's right to run bodies."""

import time

from tidegate.topology.roster import LEASE_MS


class Lease:
    """It lasts from the sending of each acknowledged heartbeat. Once lost, it is lost for good."""

    def __init__(self) -> None:
        self._until = time.monotonic() + LEASE_MS / 1000
        self.why_lost: str | None = None

    def alive(self) -> bool:
        if time.monotonic() >= self._until:
            self.lose(f"Kafka acknowledged no heartbeat for {LEASE_MS // 1000} s")
        return self.why_lost is None

    def renew(self, sent_at: float) -> None:
        if self.alive():
            self._until = max(self._until, sent_at + LEASE_MS / 1000)

    def lose(self, why: str) -> None:
        self.why_lost = self.why_lost or why
