"""A schedule's checks, and the starts of its slots."""

from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSimError

from tidegate.schemas.cron import slots_after
from tidegate.schemas.declarations.annotations import field_types
from tidegate.schemas.declarations.checks import Checker
from tidegate.schemas.declarations.controls import Schedule
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.durations import to_datetime
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import cut
from tidegate.schemas.plan import Backfill, Overlap, ScheduleRule


def check_schedule(check: Checker, schedule: Schedule, payload: ValueType[Any]) -> ScheduleRule:
    cron = check.name("schedule cron", schedule.cron)
    zone = check.name("schedule timezone", getattr(schedule.timezone, "key", schedule.timezone))
    try:
        ZoneInfo(zone)
    except (LookupError, ValueError, OSError):
        raise check.error(
            f"schedule timezone {zone!r} is unknown; use a name like 'Europe/Paris'"
        ) from None
    try:
        next(slots_after(cron, zone, 86_400_000))
    except (CronSimError, StopIteration) as error:
        raise check.error(
            f"schedule cron {cron!r} is not valid ({str(error) or 'it never fires'}); "
            "write 5 fields, or 6 with seconds first"
        ) from None
    if not callable(schedule.payload):
        try:
            slot_payload(schedule, payload, 0)
        except InvalidInput as error:
            raise check.error(str(error)) from None
    return ScheduleRule(
        cron,
        zone,
        check.choice("schedule overlap", schedule.overlap, Overlap),
        check.choice("schedule backfill", schedule.backfill, Backfill),
        check.duration("schedule max_runtime", schedule.max_runtime),
    )


def slot_payload(schedule: Schedule, payload: ValueType[Any], slot_ms: int) -> bytes:
    """A function is given the slot's time in the schedule's zone."""
    value = schedule.payload
    if callable(value):
        try:
            value = value(to_datetime(slot_ms).astimezone(ZoneInfo(str(schedule.timezone))))
        except (Exception, SystemExit) as error:
            raise InvalidInput(cut(f"schedule payload raised {error!r}")) from None
    try:
        return payload.check(or_empty(value, payload))[1]
    except InvalidInput as error:
        raise InvalidInput(f"schedule payload {error}") from None


def or_empty(value: object, payload: ValueType[Any]) -> object:
    """No payload stands for a model with all its defaults."""
    is_object = payload.annotation is dict or hasattr(payload.annotation, "model_fields")
    return {} if value is None and (is_object or field_types(payload.annotation)) else value
