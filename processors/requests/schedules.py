"""`schedule` and `unschedule`, and a schedule as `list` gives it.

Each tenant has its own schedule ids. A request comes to the place of its id, where
`schedule_owners` tells which tenants have that id. So one that names no tenant finds the one owner
by a short scan. It goes on to the calendar, whose place depends on the tenant too. So schedules
spread over the partitions, also if all tenants call theirs by one id.

Invariants:
- Only the id's place refuses a request. A calendar follows its row of `schedule_owners`.
- A slot that has come belongs to the schedule that was there then. So a replacement neither loses
  nor doubles one.
"""

from msgspec.structs import replace

from tidegate.processors import schedules
from tidegate.processors.requests.describe import Json
from tidegate.processors.requests.replies import answer, decline, decline_ambiguous
from tidegate.processors.rows import Calendar
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import ChangeSchedule, Request
from tidegate.schemas.cron import next_slot
from tidegate.schemas.keys import NO_TENANT, TAG_MARK, schedule_address, schedule_name, scoped, tag
from tidegate.schemas.plan import Scheduled

OPS = ("schedule", "unschedule")


def at_id(turn: Turn, request: Request) -> None:
    """Note who has the id from now on, and send the request on to the calendar."""
    owner = _claim(turn, request) if request.op == "schedule" else _release(turn, request)
    if owner is None:
        return
    if request.caller is not None:
        request.caller = replace(request.caller, about=tag(owner))
    turn.send(ChangeSchedule(schedule_address(request.subject or "", owner), request))


def _claim(turn: Turn, request: Request) -> str | None:
    assert request.scheduled is not None
    tenant = request.scheduled.tenant
    if turn.is_closed(tenant):
        reason = "its tenant is being erased; send it again once that is done"
        decline(turn, request, "rejected", reason)
        return None
    turn.schedule_owners.put(scoped(request.to, tenant), tenant or NO_TENANT)
    return tenant or NO_TENANT


def _release(turn: Turn, request: Request) -> str | None:
    name, table = request.to, turn.schedule_owners
    found = [table.get(scoped(name, request.tenant))]
    if request.tenant is None:
        found += [owner for _, owner in table.scan(name, 2, f"{name}{TAG_MARK}~")]
    owners = [each for each in found if each is not None]
    if len(owners) == 1:
        table.delete(scoped(name, owners[0]))
        return owners[0]
    if owners:
        decline_ambiguous(turn, request)
    else:
        reason = f"there is no schedule {request.subject!r}"
        rules = turn.plan.workflows.get(request.subject or "")
        if rules is not None and rules.schedule is not None:
            reason += "; that workflow's own is declared in code, so pause it or deploy without it"
        decline(turn, request, "not_found", reason)
    return None


def on_change(turn: Turn, command: ChangeSchedule) -> None:
    address, request = command.to, command.request
    calendar = turn.calendars.get(address)
    if request.scheduled is not None:
        _set(turn, address, calendar, request, request.scheduled)
    elif calendar is None or calendar.scheduled is None:  # an erase came first
        answer(turn, request.caller, "not_found", reason="its tenant has been erased")
    else:
        schedules.remove(turn, address, calendar)
        _confirm(turn, request, "unscheduled", calendar.scheduled, {})


def _set(
    turn: Turn, address: str, old: Calendar | None, request: Request, scheduled: Scheduled
) -> None:
    if old is not None:
        schedules.tick(turn, address, old)  # its timer may be due, and wait behind others
        if schedules.definition(turn, address, old).workflow != scheduled.workflow:
            schedules.drop_buffer(turn, old)
            old.active_ms, old.payload_tenant, old.restarted = None, None, {}
    calendar = schedules.following(turn, old, scheduled.rule)
    calendar.scheduled = scheduled
    turn.schedule_payloads.put(address, request.value or b"null")
    turn.charge(len(request.value or b""))
    schedules.tick(turn, address, calendar)
    facts = _times(calendar) | {"replaced": old is not None}
    _confirm(turn, request, "scheduled", scheduled, facts)


def _confirm(turn: Turn, request: Request, kind: str, scheduled: Scheduled, facts: Json) -> None:
    detail = {"tenant": scheduled.tenant, "by": request.by, "reason": request.reason, **facts}
    turn.note(scheduled.id or "", kind, scheduled.workflow, **detail)
    answer(turn, request.caller, "confirmed", _names(scheduled) | facts)


def erase(turn: Turn, tenant: str, address: str, calendar: Calendar) -> str | None:
    """Delete a calendar if it is the tenant's, or has come to start the tenant's work."""
    scheduled = calendar.scheduled
    if scheduled is None or tenant != (scheduled.tenant or calendar.payload_tenant):
        return None
    calendar.buffer = []
    schedules.remove(turn, address, calendar)
    if scheduled.tenant is None:  # so no walk would find its row of `schedule_owners`
        name = schedule_name(scheduled.id or "")
        turn.send(Request(name, "unschedule", "schedule", None, NO_TENANT, subject=scheduled.id))
    return "schedules"


def summary(scheduled: Scheduled, calendar: Calendar) -> Json:
    return {
        **_names(scheduled),
        **_times(calendar),
        "overlap": scheduled.rule.overlap,
        "backfill": scheduled.rule.backfill,
        "active_slot": max(calendar.guards, default=None),
        "buffered": len(calendar.buffer),
        "last_slot": calendar.started_ms,
        "last_status": calendar.status,
        "last_reason": calendar.reason,
    }


def _names(scheduled: Scheduled) -> Json:
    return {"schedule_id": scheduled.id, "workflow": scheduled.workflow, "tenant": scheduled.tenant}


def _times(calendar: Calendar) -> Json:
    next_ms = next_slot(calendar.cron, calendar.timezone, calendar.last_ms)
    return {"cron": calendar.cron, "timezone": calendar.timezone, "next_at": next_ms}
