"""Handles what workers report of their runs.

Each time that a run is given to a worker, its token rises. A report counts only if the run is
running and the report has that token. Any other is answered with `Revoke`. So a worker that has
lost a run cannot change it.
"""

from collections.abc import Callable
from typing import TypeVar

from msgspec import Raw

from tidegate.processors.requests import inbox, watches
from tidegate.processors.requests.replies import answer
from tidegate.processors.rows import Run
from tidegate.processors.runs import (
    dispatch,
    journal,
    laps,
    lifecycle,
    slots,
    stalls,
    step_permits,
    waits,
)
from tidegate.processors.runs.states import move
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.keys import in_lap
from tidegate.schemas.records import ErrorInfo, EventRecord
from tidegate.schemas.tasks import AGAIN, INTENT, PART, UNDO, Proceed, Revoke

R = TypeVar("R", bound=c.Report)


def _fenced(handler: Callable[[Turn, Run, R], None]) -> Callable[[Turn, R], None]:
    """Wrap a handler so that it gets only reports with the current token, and their run."""

    def on_report(turn: Turn, report: R) -> None:
        run = turn.runs.find(report.to)
        if run is not None and run.state == "running" and run.token == report.token:
            handler(turn, run, report)
        else:
            turn.tell(report.worker, Revoke(report.to, report.token))

    return on_report


@_fenced
def on_record(turn: Turn, run: Run, report: c.Record) -> None:
    """Append a call's result to the journal, with the event or reply that goes with it."""
    entry = journal.fitted(turn, run, report.entry)
    waits.end_attempt(turn, run, entry.call)
    if run.begun:
        run.begun.pop(entry.name, None)
    run.crashes, run.alone = 0, False
    if entry.undo and run.stopping is not None:
        lifecycle.cancel_deadline(turn, run, "grace")  # it ended after the stop, and must be undone
    if report.emits is not None and entry.error is None:
        event_id = f"{in_lap(run.id, run.lap)}:{run.entries}"
        turn.publish(EventRecord(report.emits, Raw(entry.value or b"null"), event_id, run.tenant))
    if report.answers is not None and run.updates:
        caller = run.updates.pop(report.answers, None)
        if entry.error is None:
            answer(turn, caller, "confirmed", Raw(entry.value or b"null"))
        else:
            answer(turn, caller, "rejected", reason=f"{entry.error.type}: {entry.error.message}")
    journal.append(turn, run, entry, own=True)


@_fenced
def on_await(turn: Turn, run: Run, report: c.Await) -> None:
    if report.name.endswith(AGAIN):
        _attempt_over(run, report.name.removesuffix(AGAIN))
        waits.end_attempt(turn, run, report.name.removesuffix(AGAIN))
    if report.error is not None and turn.plan.record_steps:
        step = report.name.partition(PART)[0]
        turn.note(run.id, "retry", run.workflow, name=step, error=report.error)
    run.progress_ms = turn.now_ms
    waits.open_wait(turn, run, report)


@_fenced
def on_progress(turn: Turn, run: Run, report: c.ProgressMade) -> None:
    run.progress, run.progress_mark, run.progress_ms = report.value, report.mark, turn.now_ms
    turn.charge(len(report.value))
    watches.changed(turn, run)
    turn.runs.save(run.id, run)


@_fenced
def on_intend(turn: Turn, run: Run, report: c.Intend) -> None:
    """Note that a step with an undo begins, so that it is undone even if its worker is lost."""
    if run.stopping is None:  # or else the worker is about to hear of the stop
        run.begun = run.begun or {}
        run.begun.setdefault(report.call, run.token)
        run.undoable = True
        journal.tell(turn, run, Proceed(run.id, run.token, report.call + INTENT))


@_fenced
def on_doubt(turn: Turn, run: Run, report: c.Doubt) -> None:
    """Take an attempt for lost, by giving it a token that no task has."""
    run.begun = (run.begun or {}) | {report.call: -1}
    turn.runs.save(run.id, run)


def _attempt_over(run: Run, call: str) -> None:
    """Forget an attempt that had no result. If an earlier one was lost, keep the doubt."""
    if run.begun and run.begun.get(call) == run.token:
        del run.begun[call]


on_linger = _fenced(step_permits.linger)
on_settle = _fenced(step_permits.settle)
on_hold = _fenced(step_permits.hold)


@_fenced
def on_begin(turn: Turn, run: Run, report: c.Begin) -> None:
    if not report.name:
        run.alone = True
        journal.tell(turn, run, Proceed(run.id, run.token, ""))
    elif (wait := turn.waits.get(run.id, report.name)) is not None:
        step_permits.begin(turn, run, report.name, wait)


@_fenced
def on_forgo(turn: Turn, run: Run, report: c.Forgo) -> None:
    _attempt_over(run, report.call)
    waits.forgo(turn, run, report.call)
    turn.runs.save(run.id, run)


@_fenced
def on_suspend(turn: Turn, run: Run, report: c.Suspend) -> None:
    """Take a run that only waits off its worker."""
    run.crashes, run.shown, run.skipped = 0, report.shown, report.skipped
    if run.stopping is not None and not run.undoable:
        lifecycle.finish(turn, run, run.stopping.status)
        return
    dispatch.withdraw(turn, run)
    if report.seen != run.news or not run.waits:
        dispatch.make_ready(turn, run)  # something came while the report was on its way
    else:
        slots.rest(turn, run)
        move(turn, run, "waiting")
    dispatch.serve(turn)


@_fenced
def on_release(turn: Turn, run: Run, report: c.Release) -> None:
    """Take back a run that its worker will not go on with."""
    if report.busy and report.worker not in turn.meta.busy:
        turn.meta.busy.append(report.worker)
    requeue(turn, run)
    dispatch.serve(turn)


def requeue(turn: Turn, run: Run) -> None:
    """Make a run ready for another worker, or end it if it is stopping with nothing to undo."""
    if run.stopping is not None and not run.undoable:
        lifecycle.finish(turn, run, run.stopping.status)
    else:
        dispatch.withdraw(turn, run)
        dispatch.make_ready(turn, run)


@_fenced
def on_undoing(turn: Turn, run: Run, report: c.Undoing) -> None:
    """Note that a run has begun its undo steps. They outlast the grace, and survive a crash."""
    run.stopping = run.stopping or report.stopping
    run.undoable = True
    run.culprit = report.culprit or run.culprit
    lifecycle.cancel_deadline(turn, run, "grace")
    waits.withdraw_asks(turn, run)
    turn.runs.save(run.id, run)


@_fenced
def on_finish(turn: Turn, run: Run, report: c.Finish) -> None:
    undo_failed = report.culprit is not None and report.culprit.endswith(UNDO)
    if not undo_failed:
        run.culprit = report.culprit or run.culprit
    run.skipped = report.skipped
    if not report.park:
        lifecycle.finish(turn, run, report.status, report.output, report.error, report.traceback)
    elif run.stopping is not None and not undo_failed:
        requeue(turn, run)  # it was stopped just before it could park
    else:
        park(turn, run, report.error or ErrorInfo(), report.traceback, intact=report.intact)
        dispatch.serve(turn)


@_fenced
def on_read(turn: Turn, run: Run, report: c.Read) -> None:
    for cursor in report.cursors:
        if inbox.take_start(turn, run.id, cursor) is not None and not run.has_read:
            run.has_read = True
            turn.runs.save(run.id, run)


@_fenced
def on_race(turn: Turn, run: Run, report: c.Race) -> None:
    run.rivals = report.rivals
    turn.runs.save(run.id, run)
    waits.deliver(turn, run)


@_fenced
def on_continue(turn: Turn, run: Run, report: c.Continue) -> None:
    if run.stopping is None:
        laps.begin_next(turn, run, report)
    else:
        requeue(turn, run)  # it was stopped just before, and ends in this lap
        dispatch.serve(turn)


def park(
    turn: Turn, run: Run, error: ErrorInfo, traceback: bytes | None = None, *, intact: bool
) -> None:
    """Set a run aside until `resume`.

    An `intact` run has had no failed call. So its waits go on, and `resume` repeats nothing.
    """
    dispatch.withdraw(turn, run)
    waits.close_for_parking(turn, run, intact)
    run.ending = c.Ending(run.start_id, "failed", "parked", run.id, None, error, traceback)
    run.intact = intact
    move(turn, run, "parked")
    turn.note(run.id, "parked", run.workflow, error=error)
    stalls.report(turn, run, "parked", turn.now_ms)


@_fenced
def on_diverged(turn: Turn, run: Run, report: c.Diverged) -> None:
    if not run.diverged:
        run.diverged = True
        turn.runs.save(run.id, run)
        detail = {"missed": report.missed, "repeated": report.repeated, "new": report.new or []}
        turn.note(run.id, "replay_diverged", run.workflow, **detail)


@_fenced
def on_argument_changed(turn: Turn, run: Run, report: c.ArgumentChanged) -> None:
    turn.note(run.id, "argument_changed", run.workflow, name=report.step)
