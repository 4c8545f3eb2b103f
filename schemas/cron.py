"""The slots of a cron expression, in epoch milliseconds."""

from collections.abc import Iterator
from datetime import timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from tidegate.schemas.durations import to_datetime


def slots_after(cron: str, timezone: str, after_ms: int) -> Iterator[int]:
    """A fixed local time comes once in a repeated hour, and at the end of a skipped one."""
    fields = cron.split()
    if len(fields) != 6:
        yield from (slot for slot in _minutes(cron, timezone, after_ms) if slot > after_ms)
        return
    # cronsim treats daylight saving in that way only for five fields, so seconds are added here.
    seconds = sorted(CronSim(cron, to_datetime(0)).seconds)
    for minute_ms in _minutes(" ".join(fields[1:]), timezone, after_ms - 60_000):
        yield from (slot for each in seconds if (slot := minute_ms + each * 1000) > after_ms)


def _minutes(cron: str, timezone: str, after_ms: int) -> Iterator[int]:
    start = (to_datetime(after_ms) - timedelta(seconds=1)).astimezone(ZoneInfo(timezone))
    for moment in CronSim(cron, start):
        yield round(moment.timestamp() * 1000)


def slot_id(slot_ms: int) -> str:
    """A slot's start id, so that a firing and a backfill of the same slot make one start."""
    return f"schedule:{to_datetime(slot_ms):%Y-%m-%dT%H:%M:%SZ}"
