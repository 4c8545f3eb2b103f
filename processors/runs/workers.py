"""Tracks the live workers, recovers the runs of one that has gone, and reports stalled runs.

Every partition hears `WorkerUp` and `WorkerGone`, and keeps its own roster. A lost worker's runs
become ready again. If it crashed, any of them may be the cause, so each counts a crash. A run that
is one crash short of `max_crashes` is a *suspect*. Its next worker runs it apart from other
suspects, and only a crash during that trial parks it.

Invariants:
- A worker that has left the roster is given no runs.
- A run's crashes count only while they come in a row: progress resets them.
"""

from tidegate.processors.rows import Run
from tidegate.processors.runs import dispatch, reports, waits
from tidegate.processors.store import ONLY
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas import commands as c
from tidegate.schemas.asks import Stalled
from tidegate.schemas.records import ErrorInfo

_MOST_READY_CHECKED = 16 * CHUNK


def on_up(turn: Turn, command: c.WorkerUp) -> None:
    turn.workers[command.worker.id] = command.worker
    turn.rosters.put(ONLY, turn.workers)
    dispatch.serve(turn)


def on_gone(turn: Turn, command: c.WorkerGone) -> None:
    worker = command.worker
    turn.workers.pop(worker, None)
    if turn.workers:
        turn.rosters.put(ONLY, turn.workers)
    else:
        turn.rosters.delete(ONLY)
    if worker in turn.meta.busy:
        turn.meta.busy.remove(worker)
    for _ in range(CHUNK):
        if worker in turn.meta.loads and (first := turn.assigned.first(worker)):
            _recover(turn, _run(turn, first), command.crashed)
    if worker in turn.meta.loads:
        turn.later(command)
    dispatch.serve(turn)


def _recover(turn: Turn, run: Run, crashed: bool) -> None:
    """Make a lost worker's run ready again, or park it if it keeps crashing workers.

    `max_crashes=1` leaves no room for a trial, so then the first crash parks all of a worker's
    runs.
    """
    waits.end_attempts(turn, run)
    is_cause = run.alone or turn.plan.max_crashes == 1
    if crashed and (is_cause or not dispatch.is_suspect(turn, run)):
        run.crashes += 1
    ends_anyway = run.stopping is not None and not run.undoable
    if crashed and is_cause and run.crashes >= turn.plan.max_crashes and not ends_anyway:
        times = "" if run.crashes == 1 else f" {run.crashes} times in a row"
        error = ErrorInfo("CrashLoop", f"its worker died{times} while it ran")
        reports.park(turn, run, error, intact=True)
    else:
        reports.requeue(turn, run)


def on_room(turn: Turn, command: c.HasRoom) -> None:
    """Note that a busy worker takes more runs again."""
    if command.worker in turn.meta.busy:
        turn.meta.busy.remove(command.worker)
        dispatch.serve(turn)


def _run(turn: Turn, run_id: str) -> Run:
    run = turn.runs.find(run_id)
    assert run is not None
    return run


def on_find_stalls(turn: Turn, command: c.FindStalls) -> None:
    """Report, once each, the ready and running runs that have made no progress for too long."""
    run_ids = [run_id for worker in turn.meta.loads for run_id in turn.assigned.all(worker)]
    for lane in turn.meta.lanes:
        run_ids += [run_id for _, run_id in turn.ready.scan(lane, _MOST_READY_CHECKED)]
    after_ms = turn.plan.stall_after_ms
    due = []
    for run_id in run_ids:
        turn.charge()
        run = _run(turn, run_id)
        if not run.stalled and run.progress_ms + after_ms <= turn.now_ms:
            _report_stall(turn, run)
        if not run.stalled:
            due.append(run.progress_ms + after_ms)
    turn.meta.watching_stalls = bool(due)
    if due:
        turn.set_timer(command, max(min(due), turn.now_ms + after_ms // 30))


def _report_stall(turn: Turn, run: Run) -> None:
    run.stalled = True
    turn.runs.save(run.id, run)
    turn.note(run.id, "stalled", run.workflow, state=run.state, since=run.progress_ms)
    if turn.plan.calls_on_stall:
        turn.ask(Stalled(run.id, run.workflow, run.progress_ms, run.state))
