"""Turns the slots of a cron schedule into starts.

A schedule has one `Calendar` row, at its workflow's address. Every change goes through `_tick`. It
finds the slots that have come, lets the backfill and overlap policies choose among them, and
buffers the chosen. If no slot is active, it starts the oldest in the buffer. That slot is then
active until its start or run ends, any `max_runtime` has passed, or `cancel_other` cancels it.

Invariants:
- At most one slot is active, and a calendar has at most one timer.
- A slot's start id is made from its time, so a repeat is ignored like any repeated id.
- A slot that comes due is buffered, or counted on the ledger as skipped.
"""

from collections import deque

from tidegate.processors.rows import Calendar
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import Submit
from tidegate.schemas.commands import Request, SlotDue, SlotEnded
from tidegate.schemas.cron import slot_id, slots_after
from tidegate.schemas.keys import PLACE, identity, workflow_address
from tidegate.schemas.limits import LATEST_MS
from tidegate.schemas.plan import ScheduleRule
from tidegate.schemas.starts import SlotOf

MOST_BUFFERED = 10_000
_ON_TIME_MS = 60_000  # so that a takeover between nodes misses no slot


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
            turn.cancel_timer(calendar.timer)
            turn.calendars.delete(address)
        return
    calendar = calendar or Calendar(rule.cron, rule.timezone, turn.now_ms)
    if (calendar.cron, calendar.timezone) != (rule.cron, rule.timezone):
        calendar.cron, calendar.timezone, calendar.last_ms = rule.cron, rule.timezone, turn.now_ms
    _tick(turn, address, calendar)


def on_due(turn: Turn, command: SlotDue) -> None:
    if calendar := turn.calendars.get(command.to):
        _tick(turn, command.to, calendar)


def on_slot_ended(turn: Turn, command: SlotEnded) -> None:
    calendar = turn.calendars.get(command.to)
    if calendar is not None and calendar.active_ms == command.slot_ms:
        calendar.active_ms = None
        _tick(turn, command.to, calendar)


def _tick(turn: Turn, address: str, calendar: Calendar) -> None:
    workflow = address[PLACE:]
    rule = turn.plan.workflows[workflow].schedule
    assert rule is not None
    if rule.max_runtime_ms == LATEST_MS:  # none is declared
        calendar.guard_ms = LATEST_MS
    else:  # a deploy may have shortened it
        calendar.guard_ms = min(calendar.guard_ms, turn.now_ms + rule.max_runtime_ms)
    if calendar.guard_ms <= turn.now_ms:
        calendar.active_ms = None
    due, count, next_ms = _due_slots(calendar, turn.now_ms)
    if due:
        calendar.last_ms = due[-1]
        _take(turn, workflow, rule, calendar, due, count, next_ms)
    if calendar.buffer and calendar.active_ms is None:
        calendar.active_ms = slot_ms = calendar.buffer.pop(0)
        calendar.guard_ms = min(LATEST_MS, turn.now_ms + rule.max_runtime_ms)
        turn.ask(Submit(address, workflow, slot_id(slot_ms), None, SlotOf(slot_ms)))
    guard_ms = calendar.guard_ms if calendar.buffer else None
    wakes = [at_ms for at_ms in (next_ms, guard_ms) if at_ms and at_ms < LATEST_MS]
    turn.cancel_timer(calendar.timer)
    calendar.timer = turn.set_timer(SlotDue(address), min(wakes)) if wakes else None
    turn.calendars.put(address, calendar)


def _due_slots(calendar: Calendar, now_ms: int) -> tuple[list[int], int, int | None]:
    """The slots that have come (at most the latest `MOST_BUFFERED`), their count, and the next."""
    due: deque[int] = deque(maxlen=MOST_BUFFERED)
    count = 0
    for slot_ms in slots_after(calendar.cron, calendar.timezone, calendar.last_ms):
        if slot_ms > now_ms:
            return list(due), count, slot_ms
        due.append(slot_ms)
        count += 1
    return list(due), count, None


def _take(
    turn: Turn,
    workflow: str,
    rule: ScheduleRule,
    calendar: Calendar,
    due: list[int],
    count: int,
    next_ms: int | None,
) -> None:
    """Put the slots that are to run into the buffer, and the others on the ledger."""
    latest_ms = due[-1]
    gap_ms = 2 * _ON_TIME_MS if next_ms is None else next_ms - latest_ms
    on_time = turn.now_ms - latest_ms < min(_ON_TIME_MS, gap_ms / 2)
    catching_up = rule.backfill == "all" and (count > 1 or not on_time)
    taken = due if catching_up else [latest_ms] if on_time or rule.backfill == "latest" else []
    why = "missed"
    if taken and calendar.active_ms is not None and not catching_up:
        if rule.overlap == "skip":
            taken, why = [], "overlap"
        elif rule.overlap == "cancel_other":
            other = identity(workflow, slot_id(calendar.active_ms))
            turn.send(Request(other, "cancel", "identity", reason="overlap", item_only=True))
            calendar.active_ms = None
    calendar.buffer += taken
    overflow = max(0, len(calendar.buffer) - MOST_BUFFERED)
    del calendar.buffer[:overflow]
    if skipped := count - len(taken) + overflow:
        turn.note(slot_id(latest_ms), "slots_skipped", workflow, count=skipped, reason=why)
