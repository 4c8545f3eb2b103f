"""A run's deadlines, and the ways to go on after a failure: resume, restart, a new generation."""

from tidegate.processors.requests.replies import answer, decline
from tidegate.processors.rows import Job, Restart, Run
from tidegate.processors.runs import dispatch, journal, lifecycle
from tidegate.processors.starts import jobs
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Ending, Request, RunDeadline
from tidegate.schemas.durations import duration_text
from tidegate.schemas.keys import identity, kind_of
from tidegate.schemas.records import Cancellation, ErrorInfo
from tidegate.schemas.tasks import AGAIN, UNDO, Stopping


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
        identity(run.workflow, run.start_id),
        run.tenant,
        turn.now_ms,
        turn.now_ms,
        ticket=f"{run.id}.{turn.serial():x}",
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
        lifecycle.return_permits(turn, run)  # to keep them would break the order of permits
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
        jobs.advance(turn, _job_for(turn, run, Restart(request.name, request.caller)))


def resume(turn: Turn, run: Run, request: Request) -> None:
    if run.state != "parked":
        decline(turn, request, "rejected", f"run {run.id} is {run.state}, not parked")
        return
    entries = journal.entries(turn, run)
    if run.stopping is None:
        journal.drop_calls(turn, run, entries, journal.failed_calls(run, entries))
    for entry in entries:
        if entry.name.endswith(UNDO + AGAIN) or (entry.name.endswith(UNDO) and entry.error):
            journal.drop(turn, run, entry.seq)
    run.ending, run.crashes = None, 0
    turn.note(run.id, "resumed", run.workflow, by=request.by)
    dispatch.make_ready(turn, run)
    answer(turn, request.caller, "confirmed", {"run_id": run.id})
