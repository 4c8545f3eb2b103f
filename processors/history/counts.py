"""Counts by workflow and minute: how runs ended, what became of starts, and how long they waited.

A row holds one hour of one *measure*. Its key ends with a place of this partition's, so a
repartition keeps the rows of all partitions apart. A new row pushes out a few that are too old, so
none needs a timer.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple, Self

from tidegate.processors import tally
from tidegate.processors.rows import Run
from tidegate.processors.turn import Turn
from tidegate.schemas.keys import PLACE

KEPT_DAYS = 31
ENDED_STATES = ("succeeded", "failed", "cancelled")
_LONGEST = "longest_wait_ms"  # a maximum, where every other measure is a sum
_MINUTE_MS = 60_000
_INTERVALS = (1, 5, 15, 60, 360, 1440)  # in minutes
_MOST_INTERVALS = 125
_ROWS_AT_ONCE = 512


def add(turn: Turn, run: Run) -> None:
    assert run.ending is not None
    _add(turn, run.progress_ms, run.workflow, run.ending.status, 1)


def add_admission(turn: Turn, workflow: str, waited_ms: int) -> None:
    _add(turn, turn.now_ms, workflow, "admitted", 1)
    if waited_ms:
        _add(turn, turn.now_ms, workflow, "waited_ms", waited_ms)
        _add(turn, turn.now_ms, workflow, _LONGEST, waited_ms)


def add_refusal(turn: Turn, workflow: str, status: str) -> None:
    """A start that will not run. Most that are rejected never reach a partition, so none counts."""
    if status != "rejected":
        measure = "cancelled_waiting" if status == "cancelled" else status
        _add(turn, turn.now_ms, workflow, measure, 1)


def _add(turn: Turn, at_ms: int, workflow: str, measure: str, amount: int) -> None:
    hour, minute = divmod(at_ms // _MINUTE_MS, 60)
    key = f"{hour:06x}{workflow}\x00{measure}{turn.number:0{PLACE}x}"
    if (minutes := turn.minute_counts.get(key)) is None:
        minutes = {}
        for old, _ in turn.minute_counts.scan("", 4, f"{max(0, hour - 24 * KEPT_DAYS - 1):06x}"):
            turn.minute_counts.delete(old)
    so_far = minutes.get(minute, 0)
    minutes[minute] = max(so_far, amount) if measure == _LONGEST else so_far + amount
    turn.minute_counts.put(key, minutes)


class Window(NamedTuple):
    """The minutes that a span of time touches, in intervals that begin at round times."""

    first: int
    last: int
    interval: int

    @classmethod
    def of(cls, since_ms: int, until_ms: int) -> Self:
        first = since_ms // _MINUTE_MS
        last = max(first, (until_ms - 1) // _MINUTE_MS)
        fits = (size for size in _INTERVALS if last // size - first // size < _MOST_INTERVALS)
        return cls(first, last, next(fits))

    @property
    def interval_ms(self) -> int:
        return self.interval * _MINUTE_MS

    @property
    def from_ms(self) -> int:
        return self.first // self.interval * self.interval_ms

    def interval_of(self, minute: int) -> int:
        return minute // self.interval - self.first // self.interval


def ended(turn: Turn, since_ms: int, until_ms: int | None) -> dict[str, int]:
    """As tallies. Every minute counts that the window touches."""
    first = since_ms // _MINUTE_MS
    last = (turn.now_ms if until_ms is None else until_ms - 1) // _MINUTE_MS
    totals: dict[str, int] = {}
    for key, minutes in turn.minute_counts.scan(_hour(first), 2**31, _hour(last + 60)):
        begins, workflow, measure = _parts(key)
        if measure in ENDED_STATES:
            count = sum([each for at, each in minutes.items() if first <= begins + at <= last])
            tally.add(totals, tally.name("ended", workflow, measure), count)
    return totals


def add_trends(
    turn: Turn, trends: dict[str, list[int]], window: Window, wanted: str | None, after: str
) -> str | None:
    """Add some rows to each measure's values. Returns the last one's key, if more may follow."""
    rows = turn.minute_counts.scan(
        after or _hour(window.first), _ROWS_AT_ONCE, _hour(window.last + 60)
    )
    for key, minutes in rows:
        begins, workflow, measure = _parts(key)
        if wanted not in (None, workflow):
            continue
        turn.work += 1
        name, combine = f"{workflow}\x00{measure}", _combiner(measure)
        for minute, amount in minutes.items():
            if window.first <= begins + minute <= window.last:
                if name not in trends:
                    trends[name] = [0] * (window.interval_of(window.last) + 1)
                at = window.interval_of(begins + minute)
                trends[name][at] = combine(trends[name][at], amount)
    return rows[-1][0] if len(rows) == _ROWS_AT_ONCE else None


def merged(one: dict[str, list[int]], other: dict[str, list[int]]) -> dict[str, list[int]]:
    trends = one | other
    for name in one.keys() & other.keys():
        trends[name] = list(map(_combiner(name.partition("\x00")[2]), one[name], other[name]))
    return dict(sorted(trends.items()))


def trend_items(trends: dict[str, list[int]], window: Window) -> list[dict[str, object]]:
    times = {"from": window.from_ms, "interval_ms": window.interval_ms}
    named = ((name.split("\x00"), values) for name, values in trends.items())
    return [{"workflow": of, "measure": what, **times, "values": it} for (of, what), it in named]


def _combiner(measure: str) -> Callable[[int, int], int]:
    return max if measure == _LONGEST else operator.add


def _hour(minute: int) -> str:
    return f"{minute // 60:06x}"


def _parts(key: str) -> tuple[int, str, str]:
    """The minute at which a row's hour begins, its workflow and its measure."""
    workflow, measure = key[6:-PLACE].split("\x00")
    return 60 * int(key[:6], 16), workflow, measure
