"""A run's deadlines, and the ways to go on after a failure: resume, restart, a new generation."""

from tidegate.processors.requests.replies import answer, decline
from tidegate.processors.rows import Job, Restart, Run
from tidegate.processors.runs import children, dispatch, journal, lifecycle, slots
from tidegate.processors.starts import fates, jobs
from tidegate.processors.tickets import job_ticket
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Ending, Request, RunDeadline
from tidegate.schemas.durations import duration_text
from tidegate.schemas.keys import identity, kind_of
from tidegate.schemas.records import Cancellation, ErrorInfo
from tidegate.schemas.tasks import AGAIN, UNDO, Entry, Stopping


def on_deadline(turn: Turn, deadline: RunDeadline) -> None:
    run = turn.runs.find(deadline.to)
    if run is None or run.generation != deadline.generation:
        return
    if deadline.kind == "finish":
        timeout_ms = turn.plan.workflows[run.workflow].finish_timeout_ms
        within = duration_text(timeout_ms or turn.now_ms - run.admitted_ms)
        error = ErrorInfo("FinishTimeout", f"the run did not finish within {within}")
        lifecycle.stop(turn, run, Stopping("failed", "finish_timeout", error))
    elif run.stopping is not None:
        lifecycle.terminate(turn, run, run.stopping)
    else:
        _replace_executor(turn, run)


def _job_for(turn: Turn, run: Run, restart: Restart) -> Job:
    job = Job(
        run.id,
        run.workflow,
        run.route,
        [],
        run.start_id,
        identity(run.workflow, run.start_id, run.tenant),
        run.tenant,
        turn.now_ms,
        turn.now_ms,
        ticket=job_ticket(run.id, turn.serial()),
        restart=restart,
    )
    turn.jobs.save(job.id, job)
    return job


def _replace_executor(turn: Turn, run: Run) -> None:
    """The next generation keeps the run's singleton and slots, but a throttle counts it anew."""
    reason = "heartbeat_timeout"
    error = ErrorInfo("HeartbeatTimeout", "the executor fell silent")
    turn.publish(
        Cancellation(run_id=run.id, generation=run.generation, reason=reason, at=turn.now_ms)
    )
    ending = Ending(run.start_id, "failed", reason, run.id, error=error)
    lifecycle.end_generation(turn, run, "failed", ending)
    job = _job_for(turn, run, Restart(reason=reason))
    job.rates, job.first_ms = len(run.route.rates), run.sent_ms
    if run.ticket is not None:
        job.ticket, job.singleton = run.ticket, "held"
    if any(kind_of(address) == "throttle" for address in run.route.permits):
        slots.give_back(turn, run)  # to keep them would break the order of permits
    else:
        job.permit_ticket, job.permits = run.permit_ticket, len(run.route.permits)
    jobs.advance(turn, job)


def restart(turn: Turn, run: Run, request: Request) -> None:
    status = run.ending.status if run.state == "ended" and run.ending else run.state
    steps = {entry.call for entry in journal.entries(turn, run)} if request.name else ()
    if status != "failed":
        hint = "; resume it" if status == "parked" else ""
        decline(turn, request, "rejected", f"run {run.id} is {status}, not failed{hint}")
    elif turn.jobs.find(run.id) is not None:
        decline(turn, request, "rejected", f"run {run.id} is already waiting to restart")
    elif request.name is not None and request.name not in steps:
        decline(turn, request, "rejected", f"run {run.id} has no step {request.name!r}")
    else:
        turn.note(run.id, "restarted", run.workflow, by=request.by, from_step=request.name)
        for start in lifecycle.linked_starts(turn, run):
            fates.tell_restart(turn, start)
        jobs.advance(turn, _job_for(turn, run, Restart(request.name, request.caller)))


def resume(turn: Turn, run: Run, request: Request) -> None:
    if run.state != "parked":
        decline(turn, request, "rejected", f"run {run.id} is {run.state}, not parked")
        return
    rewind(turn, run)
    if request.accept_divergence:
        run.accepts_divergence |= run.stopping is not None
        journal.loosen(turn, run, 0)
    run.ending, run.crashes, run.diverged = None, 0, False
    turn.note(run.id, "resumed", run.workflow, by=request.by)
    dispatch.make_ready(turn, run)
    answer(turn, request.caller, "confirmed", {"run_id": run.id})


def rewind(turn: Turn, run: Run) -> None:
    """Take out of a parked run's journal what a `resume` does again."""
    entries = journal.entries(turn, run)
    if run.stopping is not None:
        _undo_again(turn, run, entries)
    elif not run.intact:
        failed = journal.failed_calls(run, entries)
        children.make_again(turn, run, failed, set())
        _keep_doubt(run, {it.name for it in entries if it.undo and it.error and it.call in failed})
        journal.drop_calls(turn, run, entries, failed)
        if failed:  # what followed a failure may not follow a success
            journal.loosen(turn, run, min(each.seq for each in entries if each.call in failed))


def _undo_again(turn: Turn, run: Run, entries: list[Entry]) -> None:
    """An undo that gave up gets fresh attempts, and so does a step whose effect is in doubt."""
    in_doubt = {each.name for each in entries if each.undo and each.error}
    in_doubt -= {each.call for each in entries if each.kind == "undo" and not each.error}
    for entry in entries:
        gave_up = entry.name.endswith(UNDO + AGAIN) or (entry.name.endswith(UNDO) and entry.error)
        if gave_up or entry.call in in_doubt:
            journal.drop(turn, run, entry.seq)
    _keep_doubt(run, in_doubt)


def _keep_doubt(run: Run, steps: set[str]) -> None:
    """These steps lose their entries, and may have had their effect all the same."""
    if steps:
        run.begun = (run.begun or {}) | dict.fromkeys(sorted(steps), 0)
