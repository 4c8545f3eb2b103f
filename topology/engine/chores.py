"""Spaces out what the engine does only now and then."""

from tidegate.topology.ports import Clock


class Chores:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last_ticks_ms: dict[str, int] = {}

    def every(self, chore: str, period_ms: int) -> bool:
        """True at most once in `period_ms` for each `chore`."""
        ticks_ms = self._clock.ticks_ms()
        if chore in self._last_ticks_ms and ticks_ms - self._last_ticks_ms[chore] < period_ms:
            return False
        self._last_ticks_ms[chore] = ticks_ms
        return True
