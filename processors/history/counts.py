"""Counts the runs that have ended, by workflow, state and minute.

A row holds one hour. Its key ends with a place of this partition's, so a repartition keeps the rows
of all partitions apart. A new row pushes out a few that are too old, so none needs a timer.
"""

from tidegate.processors import tally
from tidegate.processors.rows import Run
from tidegate.processors.turn import Turn
from tidegate.schemas.keys import PLACE

KEPT_DAYS = 31
_MINUTE_MS = 60_000


def add(turn: Turn, run: Run) -> None:
    assert run.ending is not None
    hour, minute = divmod(run.progress_ms // _MINUTE_MS, 60)
    key = f"{hour:06x}{run.workflow}\x00{run.ending.status}{turn.number:0{PLACE}x}"
    if (minutes := turn.ended_counts.get(key)) is None:
        minutes = {}
        for old, _ in turn.ended_counts.scan("", 4, f"{max(0, hour - 24 * KEPT_DAYS - 1):06x}"):
            turn.ended_counts.delete(old)
    minutes[minute] = minutes.get(minute, 0) + 1
    turn.ended_counts.put(key, minutes)


def between(turn: Turn, since_ms: int, until_ms: int | None) -> dict[str, int]:
    """As tallies. Every minute counts that the window touches."""
    first = since_ms // _MINUTE_MS
    last = (turn.now_ms if until_ms is None else until_ms - 1) // _MINUTE_MS
    totals: dict[str, int] = {}
    for key, minutes in turn.ended_counts.scan(
        f"{first // 60:06x}", 2**31, f"{last // 60 + 1:06x}"
    ):
        begins, (workflow, state) = 60 * int(key[:6], 16), key[6:-PLACE].split("\x00")
        count = sum([each for at, each in minutes.items() if first <= begins + at <= last])
        tally.add(totals, tally.name("ended", workflow, state), count)
    return totals
