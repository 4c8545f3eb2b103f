"""Turns the slots of a cron schedule into starts.

A schedule has one `Calendar` row. A declared one lies at its workflow's address, and has its rule
in the plan. One that was made at run time (`requests.schedules`) has an address of its own, and its
rule in the row. Every change goes through `tick`. It finds the slots that have come, lets the
backfill and overlap policies choose among them, and buffers the chosen. If no slot is active, it
starts the oldest in the buffer. That slot is then active until its start or run ends, any
`max_runtime` has passed, or `cancel_other` cancels it. A slot whose run is restarted counts as
overlap again in the same way, beside any that is active.

Invariants:
- At most one slot is active, and a calendar has at most one timer.
- A slot's start id is made from its schedule and time, so a repeat is ignored like any repeated id.
- A slot that comes due is buffered, or counted on the ledger as skipped.
- A slot is missed only if no node was there. Waiting behind other timers does not count.
"""

from collections import deque

from tidegate.processors.rows import Calendar
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import Submit
from tidegate.schemas.commands import Request, SlotDue, SlotEnded, SlotRestarted, SlotRouted
from tidegate.schemas.cron import next_slot, slot_id, slots_after
from tidegate.schemas.keys import NO_TENANT, PLACE, identity, workflow_address
from tidegate.schemas.limits import LATEST_MS
from tidegate.schemas.plan import Scheduled, ScheduleRule
from tidegate.schemas.starts import SlotOf

MOST_BUFFERED = 10_000
_ON_TIME_MS = 60_000  # so that a takeover between nodes misses no slot
# A slot sets off a whole start and run in later turns, and these wait for no budget of timers.
_START_WORK = 14


def declare(turn: Turn, workflow: str) -> None:
    """Apply today's schedule of a workflow. A new or changed one begins with its next slot."""
    address = workflow_address(workflow)
    if not turn.owns(address):
        return
    rules = turn.plan.workflows[workflow]
    rule = rules.schedule if rules.gone_ms is None else None
    calendar = turn.calendars.get(address)
    if rule is None:
        if calendar is not None:
            remove(turn, address, calendar)
        return
    tick(turn, address, following(turn, calendar, rule))


def following(turn: Turn, calendar: Calendar | None, rule: ScheduleRule) -> Calendar:
    """The calendar, or a new one, set to a rule's times. If those are new, they count from now."""
    calendar = calendar or Calendar(rule.cron, rule.timezone, turn.now_ms)
    if (calendar.cron, calendar.timezone) != (rule.cron, rule.timezone):
        calendar.cron, calendar.timezone, calendar.last_ms = rule.cron, rule.timezone, turn.now_ms
    return calendar


def remove(turn: Turn, address: str, calendar: Calendar) -> None:
    """Delete a schedule. A slot that it has started goes on."""
    drop_buffer(turn, calendar)
    turn.cancel_timer(calendar.timer)
    turn.calendars.delete(address)
    if calendar.scheduled is not None:
        turn.schedule_payloads.delete(address)


def drop_buffer(turn: Turn, calendar: Calendar) -> None:
    if calendar.buffer and calendar.scheduled is not None:
        slots = calendar.buffer
        _note_skipped(turn, calendar.scheduled, slots[-1], len(slots), "unscheduled")
    calendar.buffer = []


def definition(turn: Turn, address: str, calendar: Calendar) -> Scheduled:
    if calendar.scheduled is not None:
        return calendar.scheduled
    rule = turn.plan.workflows[address[PLACE:]].schedule
    assert rule is not None
    return Scheduled(None, address[PLACE:], None, rule)


def on_due(turn: Turn, command: SlotDue) -> None:
    if calendar := turn.calendars.get(command.to):
        tick(turn, command.to, calendar)


def on_slot_routed(turn: Turn, command: SlotRouted) -> None:
    calendar = turn.calendars.get(command.to)
    if calendar is not None and calendar.started_ms == command.slot_ms:
        calendar.payload_tenant = command.tenant
        turn.calendars.put(command.to, calendar)


def on_slot_restarted(turn: Turn, command: SlotRestarted) -> None:
    if (calendar := turn.calendars.get(command.to)) is None:
        return
    if calendar.started_ms == command.slot_ms:
        calendar.status = "started"
    scheduled = definition(turn, command.to, calendar)
    if scheduled.workflow == command.workflow and len(calendar.restarted) < MOST_BUFFERED:
        calendar.restarted[command.slot_ms] = _guard_ms(turn, scheduled.rule)
    turn.calendars.put(command.to, calendar)


def on_slot_ended(turn: Turn, command: SlotEnded) -> None:
    if (calendar := turn.calendars.get(command.to)) is None:
        return
    was_restarted = calendar.restarted.pop(command.slot_ms, None) is not None
    if calendar.started_ms == command.slot_ms:
        calendar.status, calendar.reason, calendar.active_ms = command.status, command.reason, None
    elif not was_restarted:
        return
    if calendar.buffer:
        tick(turn, command.to, calendar)
    else:
        turn.calendars.put(command.to, calendar)


def tick(turn: Turn, address: str, calendar: Calendar) -> None:
    """Bring a calendar up to now, and store it."""
    scheduled = definition(turn, address, calendar)
    calendar.guard_ms = _guard_ms(turn, scheduled.rule, calendar.guard_ms)
    if calendar.guard_ms <= turn.now_ms:
        calendar.active_ms = None
    calendar.restarted = {
        slot_ms: until_ms
        for slot_ms, was_ms in calendar.restarted.items()
        if (until_ms := _guard_ms(turn, scheduled.rule, was_ms)) > turn.now_ms
    }
    due, count, next_ms = _due_slots(calendar, turn.now_ms)
    if due:
        calendar.last_ms = due[-1]
        _take(turn, scheduled, calendar, due, count, next_ms)
    if calendar.buffer and not calendar.guards:
        _start(turn, address, scheduled, calendar)
    guard_ms = min(calendar.guards.values()) if calendar.buffer else None
    wakes = [at_ms for at_ms in (next_ms, guard_ms) if at_ms and at_ms < LATEST_MS]
    turn.cancel_timer(calendar.timer)
    group = None if scheduled.id is None else scheduled.workflow
    calendar.timer = turn.set_timer(SlotDue(address), min(wakes), "", group) if wakes else None
    turn.calendars.put(address, calendar)


def _guard_ms(turn: Turn, rule: ScheduleRule, was_ms: int = LATEST_MS) -> int:
    """Until when a slot counts as overlap. A deploy may have shortened that, or lifted it."""
    if rule.max_runtime_ms == LATEST_MS:  # none is declared
        return LATEST_MS
    return min(was_ms, turn.now_ms + rule.max_runtime_ms)


def _start(turn: Turn, address: str, scheduled: Scheduled, calendar: Calendar) -> None:
    """Start the oldest slot in the buffer."""
    calendar.active_ms = calendar.started_ms = slot_ms = calendar.buffer.pop(0)
    calendar.status, calendar.reason, calendar.payload_tenant = "started", None, None
    calendar.guard_ms = _guard_ms(turn, scheduled.rule)
    ask = Submit(address, scheduled.workflow, slot_id(slot_ms, scheduled.id), None, SlotOf(slot_ms))
    if scheduled.id is not None:
        ask.payload, ask.tenant = turn.schedule_payloads[address], scheduled.tenant
        ask.origin = SlotOf(slot_ms, address)
    turn.charge(len(ask.payload or b""))
    turn.work += _START_WORK
    turn.ask(ask)


def _due_slots(calendar: Calendar, now_ms: int) -> tuple[list[int], int, int | None]:
    """The slots that have come (at most the latest `MOST_BUFFERED`), their count, and the next."""
    cron, timezone = calendar.cron, calendar.timezone
    first_ms = next_slot(cron, timezone, calendar.last_ms)
    if first_ms is None or first_ms > now_ms:
        return [], 0, first_ms
    second_ms = next_slot(cron, timezone, first_ms)
    if second_ms is None or second_ms > now_ms:
        return [first_ms], 1, second_ms
    due, count = deque([first_ms], maxlen=MOST_BUFFERED), 1
    for slot_ms in slots_after(cron, timezone, first_ms):
        if slot_ms > now_ms:
            return list(due), count, slot_ms
        due.append(slot_ms)
        count += 1
    return list(due), count, None


def _take(
    turn: Turn,
    scheduled: Scheduled,
    calendar: Calendar,
    due: list[int],
    count: int,
    next_ms: int | None,
) -> None:
    """Put the slots that are to run into the buffer, and the others on the ledger."""
    rule, latest_ms = scheduled.rule, due[-1]
    gap_ms = 2 * _ON_TIME_MS if next_ms is None else next_ms - latest_ms
    on_time = turn.first_turn_ms(latest_ms) - latest_ms < min(_ON_TIME_MS, gap_ms / 2)
    catching_up = rule.backfill == "all" and (count > 1 or not on_time)
    taken = due if catching_up else [latest_ms] if on_time or rule.backfill == "latest" else []
    why = "missed"
    if taken and calendar.guards and not catching_up:
        if rule.overlap == "skip":
            taken, why = [], "overlap"
        elif rule.overlap == "cancel_other":
            for slot_ms in calendar.guards:
                _cancel(turn, scheduled, calendar, slot_ms)
            calendar.active_ms, calendar.restarted = None, {}
    calendar.buffer += taken
    overflow = max(0, len(calendar.buffer) - MOST_BUFFERED)
    del calendar.buffer[:overflow]
    if skipped := count - len(taken) + overflow:
        _note_skipped(turn, scheduled, latest_ms, skipped, why)


def _cancel(turn: Turn, scheduled: Scheduled, calendar: Calendar, slot_ms: int) -> None:
    other = identity(scheduled.workflow, slot_id(slot_ms, scheduled.id))
    request = Request(other, "cancel", "identity", reason="overlap", item_only=True)
    if scheduled.id is not None:  # other tenants may have a schedule with this id
        request.tenant = scheduled.tenant or calendar.payload_tenant or NO_TENANT
    turn.send(request)


def _note_skipped(turn: Turn, scheduled: Scheduled, slot_ms: int, count: int, why: str) -> None:
    whose = {"schedule_id": scheduled.id, "tenant": scheduled.tenant} if scheduled.id else {}
    subject = slot_id(slot_ms, scheduled.id)
    turn.note(subject, "slots_skipped", scheduled.workflow, count=count, reason=why, **whose)
