"""The slots of a cron expression, in epoch milliseconds.

cronsim gives the local times that match, and knows nothing of the zone. Where the clocks change,
what an expression means decides:

- One that names all 24 hours follows the clock: it fires in both passes of a repeated hour, and
  has nothing to make up for a skipped one.
- Any other names times of day. Those that are skipped fire once, when the gap ends. Those that are
  repeated fire in the first pass, and in the second too if the minute field begins with `*`.

Invariant: slots rise strictly, and do not depend on where the search began.
"""

from collections import deque
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache

from cronsim import CronSim

from tidegate.schemas.durations import to_datetime
from tidegate.schemas.zones import end_of_gap, occurrences, zone


def slots_after(cron: str, timezone: str, after_ms: int) -> Iterator[int]:
    fields = cron.split()
    seconds = sorted(CronSim(cron, to_datetime(0)).seconds) if len(fields) == 6 else [0]
    for minute in _minutes(fields[-5:], timezone, after_ms - seconds[-1] * 1000):
        for second in seconds:
            if (slot_ms := (minute + second) * 1000) > after_ms:
                after_ms = slot_ms
                yield slot_ms


def next_slot(cron: str, timezone: str, after_ms: int) -> int | None:
    return _slot_after_second(cron, timezone, after_ms // 1000)


@lru_cache(maxsize=4096)  # many schedules share their times
def _slot_after_second(cron: str, timezone: str, second: int) -> int | None:
    return next(slots_after(cron, timezone, second * 1000), None)


def _minutes(fields: list[str], timezone: str, after_ms: int) -> Iterator[int]:
    """In epoch seconds and in order. Some may repeat, or lie before `after_ms`."""
    where = zone(timezone)
    matches = CronSim(" ".join(fields), _earliest_local(after_ms, timezone))
    all_day = len(matches.hours) == 24
    repeats = all_day or fields[0].startswith("*")
    second_pass: deque[int] = deque()
    for local in matches:
        found = occurrences(local, where)
        if not found and all_day:
            continue
        first = found[0] if found else end_of_gap(local, where)
        while second_pass and second_pass[0] < first:
            yield second_pass.popleft()
        yield first
        if repeats:
            second_pass += found[1:]
    yield from second_pass


def _earliest_local(after_ms: int, timezone: str) -> datetime:
    """The local time, or in the first pass of a repeated hour, the earlier time of the second."""
    moment = to_datetime(after_ms)
    offset = moment.astimezone(zone(timezone)).replace(fold=1).utcoffset()
    assert offset is not None
    return moment.replace(tzinfo=None) + offset


def slot_id(slot_ms: int, schedule_id: str | None = None) -> str:
    """A slot's start id, so that a firing and a backfill of the same slot make one start."""
    lead = "schedule" if schedule_id is None else f"schedule:{schedule_id}"
    return f"{lead}:{to_datetime(slot_ms):%Y-%m-%dT%H:%M:%SZ}"
