"""A schedule as the record of the op `schedule`, checked before it is sent."""

from msgspec import Raw

from tidegate.interface.publishing import checked, is_plain, json_of
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.controls import Schedule
from tidegate.schemas.declarations.schedules import check_schedule_id, rule_of_request
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.records import ControlRecord


def schedule_record(
    catalog: Catalog, schedule_id: str, workflow: str, schedule: Schedule
) -> ControlRecord:
    try:
        if not isinstance(schedule, Schedule):
            raise InvalidInput(f"it takes a Schedule(...), not {schedule!r:.100}")
        record = ControlRecord("schedule", schedule_id=check_schedule_id(schedule_id))
        rule = rule_of_request(schedule)
        record.payload = _payload(catalog.workflow(workflow).payload, schedule.payload)
    except InvalidInput as error:
        raise InvalidInput(f"schedule: {error}") from None
    record.workflow, record.cron, record.timezone = workflow, rule.cron, rule.timezone
    record.overlap, record.backfill = rule.overlap, rule.backfill
    record.max_runtime = None if schedule.max_runtime is None else f"{rule.max_runtime_ms}ms"
    return record


def _payload(kind: ValueType[object], payload: object) -> Raw:
    if callable(payload):
        raise InvalidInput(
            "its payload is stored, so it cannot be a function; give a value, and read the "
            "slot's time from the end of the start's id"
        )
    text = checked(kind, payload)[1]
    # Plain data goes without the defaults, so that a factory makes them anew for each slot.
    return json_of("payload", payload) if is_plain(payload) else Raw(text)
