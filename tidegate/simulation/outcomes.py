"""Reading a simulation's outcomes as a client reads the topic."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tidegate.interface.handles import opened_outcome
from tidegate.interface.outcomes import Outcomes, Since
from tidegate.schemas import limits
from tidegate.schemas.durations import instant_ms
from tidegate.schemas.records import Outcome
from tidegate.simulation.engine import SimulationEngine
from tidegate.simulation.shared_clock import SharedClock
from tidegate.simulation.waiting import ClockWait, Waiting


@dataclass
class _Group:
    handled: int  # how many of the topic's outcomes
    readers: int = 0  # so far; the latest has the group's one partition


class OutcomesTopic:
    def __init__(self) -> None:
        self.outcomes: list[Outcome] = []
        self._groups: dict[str, _Group] = {}

    def join(self, group: str | None, since: Since, now_ms: int) -> _Group:
        """`since` counts only for a new group. A reader with no group gets one of its own."""
        first = 0 if since == "beginning" else len(self.outcomes)
        if since not in ("beginning", "now"):
            since_ms = instant_ms(since, now_ms)
            first = next((n for n, it in enumerate(self.outcomes) if it.at >= since_ms), first)
        joined = _Group(first)
        if group is not None:
            joined = self._groups.setdefault(limits.check_name("group", group), joined)
        joined.readers += 1
        return joined


class _Feed:
    def __init__(
        self,
        engine: SimulationEngine,
        topic: OutcomesTopic,
        group: str | None,
        since: Since,
        timeout_s: float | None,
    ) -> None:
        self._engine, self._outcomes, self._timeout_s = engine, topic.outcomes, timeout_s
        self._group = topic.join(group, since, engine.now_ms)
        self._number, self._position = self._group.readers, self._group.handled
        self._end_at_first = len(self._outcomes)
        self.follows = True  # whether it goes on to outcomes that came after it was made
        self.closed = False

    @property
    def _is_latest(self) -> bool:
        return self._number == self._group.readers

    def _has_more(self) -> bool:
        end = len(self._outcomes) if self.follows and self._is_latest else self._end_at_first
        return self._position < end and not self.closed

    def _opened(self, outcome: Outcome) -> Outcome:
        return opened_outcome(self._engine.catalog.sealer, outcome)

    def so_far(self) -> list[Outcome]:
        """They count as handled, until `ask` says how far the caller has really come."""
        self._group.handled = len(self._outcomes)
        return [self._opened(each) for each in self._outcomes[self._position :]]

    def ask(self) -> None:
        if self._is_latest and not self.closed:
            self._group.handled = self._position

    def take(self) -> Outcome | None:
        if not self._has_more():
            return None
        self._position += 1
        return self._opened(self._outcomes[self._position - 1])

    def close(self) -> None:
        self.closed = True

    def _fetching(self) -> Waiting[bool]:
        if self._timeout_s is not None and not (self.closed or self._engine.closed):
            yield ClockWait(self._engine.now_ms + round(self._timeout_s * 1000), self._has_more)
        return self._has_more()


class SimulatedFeed(_Feed):
    def fetch(self, most: int) -> bool:
        return self._engine.block_on(self._fetching())


class AsyncSimulatedFeed(_Feed):
    def __init__(
        self,
        clock: SharedClock,
        engine: SimulationEngine,
        topic: OutcomesTopic,
        group: str | None,
        since: Since,
        timeout_s: float | None,
    ) -> None:
        super().__init__(engine, topic, group, since, timeout_s)
        self._clock = clock

    async def fetch(self) -> bool:
        return await self._clock.run(self._fetching())

    async def aclose(self) -> None:
        self.close()


class OutcomeList(Outcomes, list[Outcome]):
    """A list of the outcomes so far, which is also the iterator that a client gives.

    A plain loop over it gives the list's items, as often as it is repeated. It goes on to later
    outcomes if `follows`, and once it is used as only an iterator can be: by `with` or `next`.
    """

    _feed: SimulatedFeed

    def __init__(self, feed: SimulatedFeed, *, follows: bool) -> None:
        Outcomes.__init__(self, feed)
        list.__init__(self, feed.so_far())
        feed.follows, self._looped = follows, False

    def __iter__(self) -> Iterator[Outcome]:  # type: ignore[override]
        if self._feed.follows:
            return self
        looped, self._looped = self._looped, True
        return list.__iter__(self) if looped else iter(super().__next__, None)

    def __next__(self) -> Outcome:
        self._feed.follows = True
        return super().__next__()

    def __enter__(self) -> Self:
        self._feed.follows = True
        self._feed.ask()
        return self
