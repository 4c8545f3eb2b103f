"""Reports runs that get nowhere, on the ledger and to `on_stalled`. A report changes nothing.

Ready and running runs come and go quickly, so they have no timers of their own: one timer per
partition looks through them. A wait for a signal, update or event has a timer, unless it times out
sooner. A parked run is reported as it parks.

Invariants:
- A generation is reported once for want of a worker or of progress, and each wait once.
- The search takes a bounded part of the partition's time, however long the backlog.
"""

from collections.abc import Iterator

from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs.states import state_of
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas import commands as c
from tidegate.schemas.asks import Stalled
from tidegate.schemas.limits import LATEST_MS
from tidegate.schemas.tasks import ForEvent, ForMessage

_REST_MS = 2  # between two searches, for each run that the first has read


def report(
    turn: Turn, run: Run, reason: str, since_ms: int, waiting_for: str | None = None
) -> None:
    state = state_of(run)
    detail = {"state": state, "since": since_ms, "reason": reason, "name": waiting_for}
    turn.note(run.id, "stalled", run.workflow, **detail)
    if turn.plan.calls_on_stall:
        ask = Stalled(run.id, run.workflow, since_ms, state, reason, waiting_for)
        ask.tenant, ask.start_id = run.tenant, run.start_id
        turn.ask(ask)


def on_find(turn: Turn, command: c.FindStalls) -> None:
    """Report the ready and running runs that have made no progress for too long."""
    after_ms, most, read = turn.plan.stall_after_ms, turn.work + 4 * CHUNK, command.read
    due = [] if command.due_ms is None else [command.due_ms]
    for cursor, run_ids in _watched(turn, command.cursor):
        read += len(run_ids)
        for run_id in run_ids:
            turn.charge()
            run = turn.runs.find(run_id)
            assert run is not None
            if not run.stalled and run.progress_ms + after_ms <= turn.now_ms:
                run.stalled = True
                turn.runs.save(run.id, run)
                reason = "no_worker" if run.state == "ready" else "no_progress"
                report(turn, run, reason, run.progress_ms)
            if not run.stalled:
                due.append(run.progress_ms + after_ms)
        if turn.work >= most:
            # Before it goes on, runs may come to where it has been.
            turn.later(c.FindStalls(command.to, cursor, min([*due, turn.now_ms + after_ms]), read))
            return
    turn.meta.watching_stalls = bool(due)
    if due:
        rest_ms = max(after_ms // 30, read * _REST_MS)
        turn.set_timer(c.FindStalls(command.to), max(min(due), turn.now_ms + rest_ms))


def _watched(turn: Turn, after: str) -> Iterator[tuple[str, list[str]]]:
    """Pages of running and then of ready runs, in the order of the cursors beside them."""
    key = after.removeprefix("A")
    while after < "R" and (pages := turn.assigned.pages.table.scan(key, CHUNK)):
        for key, run_ids in pages:
            yield f"A{key}", run_ids
    key = after[1:] if after >= "R" else ""
    while rows := turn.ready.table.scan(key, CHUNK):
        key = rows[-1][0]
        yield f"R{key}", [run_id for _, run_id in rows]


def due_ms(turn: Turn, wait: Wait) -> int | None:
    """When a wait becomes a stall. None if it never does."""
    after_ms = turn.plan.stall_waits_after_ms
    if after_ms is None or not isinstance(wait.what, ForMessage | ForEvent):
        return None
    at_ms = wait.started_ms + after_ms
    return at_ms if at_ms < min(wait.what.until_ms, LATEST_MS) else None


def time_wait(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    """Set a wait's timer for today's `stall_waits_after`, in place of any that it had."""
    at_ms = None if wait.stalled else due_ms(turn, wait)
    if at_ms is None and wait.stall_timer is None:
        return
    turn.cancel_timer(wait.stall_timer)
    wait.stall_timer = None
    if at_ms is not None:
        due = c.WaitStalled(run.id, name)
        wait.stall_timer = turn.set_timer(due, max(at_ms, turn.now_ms), workflow=run.workflow)
    turn.waits.update(run.id, name, wait)


def on_wait_stalled(turn: Turn, command: c.WaitStalled) -> None:
    run, wait = turn.runs.find(command.to), turn.waits.get(command.to, command.name)
    assert run is not None and wait is not None  # closing a wait cancels its timer
    at_ms, wait.stall_timer = due_ms(turn, wait), None
    turn.waits.update(run.id, command.name, wait)
    if at_ms is not None and at_ms <= turn.now_ms:
        report_wait(turn, run, command.name, wait)
    else:  # a deploy has changed the time
        time_wait(turn, run, command.name, wait)


def report_wait(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    """Unless it has been reported."""
    if wait.stalled:
        return
    turn.cancel_timer(wait.stall_timer)
    what, wait.stalled, wait.stall_timer = wait.what, True, None
    turn.waits.update(run.id, name, wait)
    if isinstance(what, ForEvent):
        report(turn, run, "event", wait.started_ms, what.event)
    elif isinstance(what, ForMessage):
        report(turn, run, wait.kind, wait.started_ms, what.name.partition(":")[2])


def on_retime(turn: Turn, command: c.RetimeWaits) -> None:
    """Give the open waits the `stall_waits_after` of a new deploy, some at a time."""
    rows = turn.waits.table.scan(command.cursor, CHUNK)
    for key, wait in rows:
        turn.charge()
        run_id, _, name = key.partition("\x00")
        if isinstance(wait.what, ForMessage | ForEvent) and (run := turn.runs.find(run_id)):
            time_wait(turn, run, name, wait)
    if len(rows) == CHUNK:
        turn.later(c.RetimeWaits(command.to, rows[-1][0]))
