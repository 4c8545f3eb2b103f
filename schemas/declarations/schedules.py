"""A schedule's checks, and the starts of its slots."""

import difflib
import re
from typing import Any

from cronsim import CronSim, CronSimError

from tidegate.schemas.cron import next_slot
from tidegate.schemas.declarations.annotations import field_types
from tidegate.schemas.declarations.checks import Checker
from tidegate.schemas.declarations.controls import Schedule
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.durations import to_datetime
from tidegate.schemas.errors import DeclarationError, InvalidInput
from tidegate.schemas.limits import LATEST_MS, check_name, cut
from tidegate.schemas.plan import Backfill, Overlap, ScheduleRule
from tidegate.schemas.zones import zone, zone_names

_ID_CHARACTERS = 200  # so that a slot's start id is within its limit
# Each field's name, CronSim's attribute for it, and after how many steps it begins again.
_FIELDS = (
    ("second", "seconds", 60),
    ("minute", "minutes", 60),
    ("hour", "hours", 24),
    ("day-of-month", "days", 31),
    ("month", "months", 12),
    ("day-of-week", "weekdays", 7),
)


def check_schedule(check: Checker, schedule: Schedule, payload: ValueType[Any]) -> ScheduleRule:
    rule = _check_rule(check, schedule)
    if not callable(schedule.payload):
        try:
            slot_payload(schedule, payload, 0)
        except InvalidInput as error:
            raise check.error(str(error)) from None
    return rule


def check_schedule_id(given: object) -> str:
    schedule_id = check_name("schedule_id", given)
    if len(schedule_id) > _ID_CHARACTERS:
        raise InvalidInput(f"schedule_id is over the limit of {_ID_CHARACTERS} characters")
    return schedule_id


def rule_of_request(schedule: Schedule) -> ScheduleRule:
    """Check a schedule that is made at run time, but for its payload."""
    try:
        return _check_rule(Checker(""), schedule)
    except DeclarationError as error:
        raise InvalidInput(cut(str(error).removeprefix(": schedule "))) from None


def _check_rule(check: Checker, schedule: Schedule) -> ScheduleRule:
    timezone = _check_zone(check, schedule.timezone)
    return ScheduleRule(
        _check_cron(check, schedule.cron, timezone),
        timezone,
        check.choice("schedule overlap", schedule.overlap, Overlap),
        check.choice("schedule backfill", schedule.backfill, Backfill),
        check.optional_duration("schedule max_runtime", schedule.max_runtime) or LATEST_MS,
    )


def _check_zone(check: Checker, given: object) -> str:
    name = check.name("schedule timezone", getattr(given, "key", given))
    if name not in zone_names():
        close = difflib.get_close_matches(name, zone_names(), n=1, cutoff=0.8) or ["Europe/Paris"]
        raise check.error(f"schedule timezone {name!r} is unknown; use a name like {close[0]!r}")
    return name


def _check_cron(check: Checker, given: object, timezone: str) -> str:
    cron = check.name(
        "schedule cron", re.sub(r"\s", " ", given) if isinstance(given, str) else given
    )
    try:
        CronSim(cron, to_datetime(0))
    except CronSimError as error:
        raise check.error(
            f"schedule cron {cron!r} is not valid ({error}); "
            "write 5 fields, or 6 with seconds first"
        ) from None
    fields = cron.split()
    for at, field in enumerate(fields, len(_FIELDS) - len(fields)):
        for term in field.split(","):
            if _misleads(term, at):
                raise check.error(
                    f"schedule cron {cron!r}: {term!r} does not repeat as it reads, since a step "
                    f"counts only within the {_FIELDS[at][0]} field's range; list the values, "
                    "such as '0 0,6,18 * * *', or sleep in a body for any other interval"
                )
    if next_slot(cron, timezone, 86_400_000) is None:
        raise check.error(f"schedule cron {cron!r} never fires; write a day that its months have")
    return cron


def _misleads(term: str, at: int) -> bool:
    """Whether a term's step is never taken. One of the field's whole length is as it reads."""
    _, attribute, length = _FIELDS[at]
    if "/" not in term:
        return False
    alone = " ".join(term if each == at else "*" for each in range(len(_FIELDS)))
    values = getattr(CronSim(alone, to_datetime(0)), attribute)
    step = int(term.rpartition("/")[2])
    return len(values) == 1 and step not in (1, length)


def slot_payload(schedule: Schedule, payload: ValueType[Any], slot_ms: int) -> bytes:
    """A function is given the slot's time in the schedule's zone."""
    value = schedule.payload
    if callable(value):
        try:
            value = value(to_datetime(slot_ms).astimezone(zone(str(schedule.timezone))))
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
