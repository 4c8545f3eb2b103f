"""Tracks the live workers, and recovers the runs of one that has gone.

Every partition hears `WorkerUp` and `WorkerGone`, and keeps its own roster. A lost worker's runs
become ready again. If it crashed, any of them may be the cause, so each counts a crash. A run that
is one crash short of `max_crashes` is a *suspect*. Its next worker runs it apart from other
suspects, and only a crash during that trial parks it.

Invariants:
- A worker that has left the roster is given no runs.
- A run's crashes count only while they come in a row: progress resets them.
"""

from tidegate.processors.permits import stale_costs
from tidegate.processors.rows import Run
from tidegate.processors.runs import dispatch, reports, waits
from tidegate.processors.store import ONLY
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas import commands as c
from tidegate.schemas.records import ErrorInfo


def on_up(turn: Turn, command: c.WorkerUp) -> None:
    if command.worker.id not in turn.workers:
        stale_costs.workers_changed(turn)
    turn.workers[command.worker.id] = command.worker
    turn.rosters.put(ONLY, turn.workers)
    turn.crews.forget(turn.plan)
    dispatch.serve(turn)


def on_leaving(turn: Turn, command: c.WorkerLeaving) -> None:
    turn.meta.leaving.append(command.worker)


def on_gone(turn: Turn, command: c.WorkerGone) -> None:
    worker = command.worker
    if turn.workers.pop(worker, None) is not None:
        stale_costs.workers_changed(turn)
    if turn.workers:
        turn.rosters.put(ONLY, turn.workers)
    else:
        turn.rosters.delete(ONLY)
    turn.crews.forget(turn.plan)
    _end_busy(turn, worker)
    for _ in range(CHUNK):
        if worker in turn.meta.loads and (first := turn.assigned.first(worker)):
            _recover(turn, _run(turn, first), command.crashed)
    if worker in turn.meta.loads:
        turn.later(command)
    elif worker in turn.meta.leaving:
        turn.meta.leaving.remove(worker)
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
    """A worker asks for one tenant's run or for a few of anybody's, or is no longer busy."""
    if command.workflow is not None:
        dispatch.fill_slot(turn, command, command.workflow)
    elif command.worker in turn.meta.busy:
        if command.runs:
            turn.meta.wanted[command.worker] = command.runs
        else:
            _end_busy(turn, command.worker)
        dispatch.serve(turn)


def _end_busy(turn: Turn, worker: str) -> None:
    if worker in turn.meta.busy:
        turn.meta.busy.remove(worker)
        turn.meta.wanted.pop(worker, None)


def _run(turn: Turn, run_id: str) -> Run:
    run = turn.runs.find(run_id)
    assert run is not None
    return run
