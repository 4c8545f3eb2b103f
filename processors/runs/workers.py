"""Workers come and go. A lost worker's runs go to others, unless they keep killing workers."""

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
    """A crash counts against every run on the worker, but only one that ran alone can park.

    `max_crashes=1` leaves no room for such a trial, so then the first crash parks them all.
    """
    waits.end_attempts(turn, run)
    guilty = run.alone or turn.plan.max_crashes == 1
    if crashed and (guilty or not dispatch.is_suspect(turn, run)):
        run.crashes += 1
    ends_anyway = run.stopping is not None and not run.undoable
    if crashed and guilty and run.crashes >= turn.plan.max_crashes and not ends_anyway:
        times = "" if run.crashes == 1 else f" {run.crashes} times in a row"
        error = ErrorInfo("CrashLoop", f"its worker died{times} while it ran")
        reports.park(turn, run, error, intact=True)
    else:
        reports.requeue(turn, run)


def on_room(turn: Turn, command: c.HasRoom) -> None:
    if command.worker in turn.meta.busy:
        turn.meta.busy.remove(command.worker)
        dispatch.serve(turn)


def _run(turn: Turn, run_id: str) -> Run:
    run = turn.runs.find(run_id)
    assert run is not None
    return run


def on_find_stalls(turn: Turn, command: c.FindStalls) -> None:
    """One timer per partition looks at the runs that should be moving, and reports each once."""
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
