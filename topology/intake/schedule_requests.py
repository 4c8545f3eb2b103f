"""Checks a `schedule` or `unschedule`. A payload is judged as a start's would be."""

from tidegate.schemas.commands import Request
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.controls import Schedule
from tidegate.schemas.declarations.schedules import check_schedule_id, rule_of_request
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import schedule_name
from tidegate.schemas.limits import check_name
from tidegate.schemas.plan import Scheduled
from tidegate.schemas.records import ControlRecord
from tidegate.schemas.seals import is_sealed
from tidegate.topology.intake import refusals
from tidegate.topology.intake.starts import Starter, one_line

_OPTIONS = ("timezone", "overlap", "backfill", "max_runtime")


def fill(catalog: Catalog, starter: Starter, record: ControlRecord, request: Request) -> None:
    schedule_id = request.subject = check_schedule_id(record.schedule_id)
    request.to, request.via = schedule_name(schedule_id), "schedule"
    if record.op == "unschedule":
        return
    workflow, sent = check_name("workflow", record.workflow), bytes(record.payload)
    if record.cron is None:
        raise InvalidInput("it needs a cron, such as '0 3 * * *'")
    given = {name: it for name in _OPTIONS if (it := getattr(record, name)) is not None}
    rule = rule_of_request(Schedule(record.cron, **given))
    with refusals.kept(record, request):
        start = starter.build(
            workflow, sent, 0, start_id=schedule_id, tenant=record.tenant, order=0
        )
        request.scheduled = Scheduled(schedule_id, workflow, start.tenant, rule)
        # It is kept as it was sent, so that each slot gets the defaults of its own day.
        text = one_line(starter.open(sent))
        request.value = catalog.sealer.seal(text) if is_sealed(start.payload) else text
