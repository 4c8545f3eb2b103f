"""Stops and ends runs.

`stop` asks a run to end: its executor gets a grace period, or as long as its undo steps take.
`terminate` waits for nothing. Every end goes through `finish`, in three parts. `end_generation`
publishes the outcome and closes what the run has open. `release` returns its permits and its
singleton. `settle` tells those who await it. An external run whose executor is replaced goes
through only the first, and so can keep its place.

Invariants:
- A generation has one outcome, and after it no worker, wait, deadline or unread message.
- A second stop changes nothing. Only `terminate` overrides the first.
- An ended run is kept, with its journal and its starts' fates, for `keep_runs`. It is not forgotten
  while it waits to restart.
"""

from msgspec.structs import replace

from tidegate.processors import failures
from tidegate.processors.events import join
from tidegate.processors.history import index
from tidegate.processors.requests import inbox
from tidegate.processors.requests.replies import answer
from tidegate.processors.rows import Run
from tidegate.processors.runs import children, dispatch, endings, journal, slots, step_ids, waits
from tidegate.processors.runs.states import input_of, move
from tidegate.processors.starts import fates
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Ending, Parent, ReleaseSingleton, ReturnPosts, RunDeadline
from tidegate.schemas.keys import PLACE
from tidegate.schemas.notes import without_notes
from tidegate.schemas.records import Cancellation, ErrorInfo, Outcome, OutcomeStatus, raw
from tidegate.schemas.starts import ChildOf, RoutedStart
from tidegate.schemas.tasks import Revoke, Stop, Stopping


def set_deadline(turn: Turn, run: Run, kind: str, after_ms: int) -> None:
    """Set a run's deadline of one kind, in place of any that it had."""
    cancel_deadline(turn, run, kind)
    deadline = RunDeadline(run.id, run.generation, kind)
    handle = turn.set_deadline(deadline, turn.now_ms + after_ms, run.workflow)
    run.deadlines = {**(run.deadlines or {}), kind: handle}


def cancel_deadline(turn: Turn, run: Run, kind: str) -> None:
    if run.deadlines:
        turn.cancel_deadline(run.deadlines.pop(kind, None))


def stop(turn: Turn, run: Run, stopping: Stopping) -> None:
    """Ask the executor to stop. The run ends when it confirms, or after the grace."""
    if run.stopping is not None:
        return
    grace_ms = turn.plan.workflows[run.workflow].cancel_grace_ms
    if not run.undoable and (run.state not in ("running", "external") or not grace_ms):
        terminate(turn, run, stopping)
        return
    run.stopping = stopping
    _announce(turn, run, stopping)
    if not run.undoable:
        set_deadline(turn, run, "grace", grace_ms)
    if run.state == "parked":
        dispatch.make_ready(turn, run)
    else:
        journal.tell(turn, run, Stop(run.id, run.token, stopping))


def terminate(turn: Turn, run: Run, stopping: Stopping) -> None:
    """End a run now: wait for nobody, and undo nothing."""
    if run.state in ("running", "external") and run.stopping is None:
        _announce(turn, run, stopping)
    if run.state == "running" and run.worker is not None:
        turn.tell(run.worker, Revoke(run.id, run.token))
        waits.end_attempts(turn, run)
    run.stopping = stopping
    finish(turn, run, stopping.status)


def _announce(turn: Turn, run: Run, stopping: Stopping) -> None:
    turn.publish(
        Cancellation(
            run_id=run.id, generation=run.generation, reason=stopping.reason or "", at=turn.now_ms
        )
    )


def finish(
    turn: Turn,
    run: Run,
    status: OutcomeStatus,
    output: bytes | None = None,
    error: ErrorInfo | None = None,
    traceback: bytes | None = None,
) -> None:
    """End a run. A success stands even after a stop; otherwise the stop gives the status."""
    reason = None
    if status != "succeeded" and run.stopping is not None:
        status, reason = run.stopping.status, run.stopping.reason
        error = run.stopping.error or error
    if run.skipped:
        turn.note(run.id, "calls_skipped", run.workflow, names=run.skipped)
    ending = Ending(run.start_id, status, reason, run.id, output, error, traceback)
    end_generation(turn, run, status, ending)
    release(turn, run)
    settle(turn, run)


def end_generation(turn: Turn, run: Run, status: OutcomeStatus, ending: Ending) -> None:
    """Publish a generation's outcome, and close all that it has open."""
    dispatch.withdraw(turn, run)
    run.ending, run.progress_ms = ending, turn.now_ms
    for kind in list(run.deadlines or ()):
        cancel_deadline(turn, run, kind)
    if run.waits:
        waits.cut_short(turn, run)
    if run.has_posts:
        _return_posts(turn, run)
    elif run.inbox:
        inbox.refuse_all(turn, run.id, run.inbox, inbox.ENDED)
    for caller in (run.updates or {}).values():
        answer(turn, caller, "rejected", reason="the run ended before the update had a result")
    run.updates = None
    if run.children:
        children.close(turn, run)
    move(turn, run, "ended")
    turn.charge(len(ending.output or b""))
    turn.publish(
        Outcome(
            key=run.id if run.route.key is None else run.route.key,
            run_id=run.id,
            generation=run.generation,
            workflow=run.workflow,
            status=status,
            output=without_notes(ending.output),
            error=ending.error,
            reason=ending.reason,
            start_id=run.start_id,
            tenant=run.tenant,
            context=raw(run.context),
            admitted_at=run.admitted_ms,
            at=turn.now_ms,
        )
    )
    dispatch.serve(turn)


def _return_posts(turn: Turn, run: Run) -> None:
    """Those that only a wait has taken leave the journal, or a restart would read them too."""
    for entry in journal.entries(turn, run):
        if inbox.is_unread_post(turn, run, entry):
            inbox.put_back(turn, run, entry)
            journal.drop(turn, run, entry.seq)
    if run.inbox:
        turn.send(ReturnPosts(run.id, run.inbox, run.has_read))
    run.inbox, run.has_posts = None, False


def release(turn: Turn, run: Run) -> None:
    """Return a run's concurrency permits and its singleton."""
    slots.give_back(turn, run)
    if run.ticket is not None and run.route.singleton is not None:
        turn.send(ReleaseSingleton(run.route.singleton, run.ticket))


def linked_starts(turn: Turn, run: Run) -> list[RoutedStart]:
    """Those of a run's starts that have a `cancel_on`, or were not sent from outside."""
    members = input_of(turn, run).members if run.linked else ()
    return [start for ref in members if (start := turn.fates[ref].start) is not None]


def settle(turn: Turn, run: Run) -> None:
    """Tell all who await an ended run, and let it expire."""
    ending = run.ending
    assert ending is not None
    if run.linked or run.waiters:
        _tell_all(turn, run, ending)
    if ending.status == "failed":
        failures.report_run(turn, run, input_of(turn, run).payload, ending)
    if (keep_ms := turn.plan.keeps_ms(run.workflow)) is not None:
        turn.forget("ended", run.id[:PLACE] + index.key_of_run(run), turn.now_ms + keep_ms)


def _tell_all(turn: Turn, run: Run, ending: Ending) -> None:
    parents = []
    for start in linked_starts(turn, run):
        turn.charge()
        join.unwatch(turn, start)
        if isinstance(start.origin, ChildOf):
            parents.append(Parent(start.origin.run_id, start.origin.name, start.id))
        else:
            fates.tell_origin(turn, start, ending)
    if parents and not run.batched:
        ending = replace(ending, step_ids=step_ids.for_successor(turn, run))
    callers = [each.caller for each in run.waiters or () if each.caller is not None]
    endings.tell(turn, run, ending, callers, parents)
    if run.waiters:
        run.waiters = None
        turn.ended.save(run.id, run)
