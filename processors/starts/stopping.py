"""Stops a waiting start from outside: by cancel, eviction, expiry or abandonment.

A cancel takes one start, and the rest of its batch goes on. So does a payload that is no longer
valid. An eviction, an expiry and the abandonment of a workflow take the whole job.
"""

from msgspec.structs import replace

from tidegate.processors import failures
from tidegate.processors.controls import pause
from tidegate.processors.rows import Job, Waiting
from tidegate.processors.runs import lifecycle
from tidegate.processors.starts import fates, jobs, letters
from tidegate.processors.tickets import run_id_of
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.durations import duration_text
from tidegate.schemas.keys import PLACE, control_of
from tidegate.schemas.records import (
    ErrorInfo,
    ReceiptStatus,
)
from tidegate.schemas.starts import Charge, Route
from tidegate.schemas.tasks import Stopping


def withdraw(turn: Turn, row: Waiting, status: ReceiptStatus, reason: str) -> None:
    """Settle one start, wherever it waits. The rest of its batch goes on."""
    job = turn.jobs.find(row.job) if row.job else None
    if job is not None:
        jobs.take_item(job, row)
    fates.refuse(turn, row, status, reason)
    if job is not None:
        jobs.items_changed(turn, job)


def cancel_item(turn: Turn, ref: str, reason: str, *, terminate: bool = False) -> None:
    """Cancel a start or, once all of a run's items are cancelled, the run."""
    if row := turn.starts.get(ref):
        withdraw(turn, row, "cancelled", reason)
        return
    fate = turn.fates.get(ref)
    if fate is None or fate.run_id is None or fate.cancelled:
        return
    job = turn.jobs.find(fate.run_id)  # of a run that is between two generations
    table = turn.runs if job is None else turn.ended
    run = table.find(fate.run_id)
    if run is None:
        return
    fate.cancelled = True
    turn.fates.put(ref, fate)
    run.items -= 1
    table.save(run.id, run)
    if run.items == 0 and job is not None:
        jobs.refuse(turn, job, "cancelled", reason)
    elif run.items == 0:
        (lifecycle.terminate if terminate else lifecycle.stop)(
            turn, run, Stopping("cancelled", reason)
        )


def on_evict(turn: Turn, evict: c.Evict) -> None:
    """Make way for a singleton's heir: stop the run that has the ticket, or supersede the job."""
    by = evict.by
    if job := jobs.by_ticket(turn, evict.to):
        heir = jobs.by_ticket(turn, by.ticket) if by.ticket[:PLACE] == job.id[:PLACE] else None
        if heir is not None and _can_swap(turn, job, heir):
            _swap(turn, job, heir)
        else:
            jobs.refuse(turn, job, "superseded", "singleton", (by.start_id, by.ref))
        return
    run = turn.runs.find(run_id_of(evict.to))
    if run is not None and run.ticket == evict.to and run.stopping is None:
        turn.note(run.id, "evicted", run.workflow, by=by.start_id)
        lifecycle.stop(turn, run, Stopping("cancelled", "singleton"))


def _can_swap(turn: Turn, job: Job, heir: Job) -> bool:
    return (
        job.singleton == "held"
        and job.restart is None
        and heir.restart is None
        and job.route.queues_like(heir.route)
        and all(jobs.may_hold(turn, job, row) for row in jobs.items_of(turn, heir))
    )


def _swap(turn: Turn, job: Job, heir: Job) -> None:
    """Replace a job's items with its heir's, which so get the job's rank and permits."""
    losers, winners = jobs.items_of(turn, job), jobs.items_of(turn, heir)
    job.collapsed += heir.collapsed + sum(row.collapsed for row in losers)
    jobs.dissolve(turn, heir)
    job.items, job.size, job.cost = [], 0, 0
    for row in losers:
        fates.supersede(turn, row, winners[0], "singleton")
    for row in winners:
        jobs.add_item(turn, job, row)
    jobs.items_changed(turn, job)


def arm_expiry(turn: Turn, row: Waiting) -> None:
    """Set a start's `start_timeout` timer by today's rules, in place of any that it had."""
    turn.cancel_timer(row.expiry_timer)
    row.expiry_timer = None
    timeout_ms = turn.plan.workflows[row.start.workflow].start_timeout_ms
    if timeout_ms is not None:
        # Last at its instant, so that a start which is admitted just then is not expired.
        at_ms = max(turn.now_ms, row.first_ms + timeout_ms)
        expired = c.StartExpired(row.start.ref)
        row.expiry_timer = turn.set_timer(expired, at_ms, "~", row.start.workflow)


def on_expired(turn: Turn, command: c.StartExpired) -> None:
    row = turn.starts[command.to]
    timeout = duration_text(turn.now_ms - row.first_ms)
    error = ErrorInfo("StartTimeout", f"the start was not admitted within {timeout}")
    _give_up(turn, row, "expired", "start_timeout", error)


def abandon_gone(turn: Turn, row: Waiting) -> None:
    reason = pause.why_gone(row.start.workflow)
    _give_up(turn, row, "abandoned", reason, ErrorInfo("Abandoned", reason))


def on_revalidated(turn: Turn, verdict: c.Revalidated) -> None:
    """Act on intake's verdict on a payload whose type, or whose limits' costs, have changed."""
    if (row := turn.starts.get(verdict.to)) is None:
        if (job := turn.jobs.find(verdict.to)) and job.stage == "validation":
            _restart_revalidated(turn, job, verdict)
        return
    row.rechecking = False
    is_current = verdict.shape == turn.plan.workflows[row.start.workflow].shape
    if verdict.problem is not None and is_current:
        letters.publish(turn, row.start, "abandoned", verdict.problem)
        failures.report_starts(turn, [row], "abandoned", ErrorInfo("Abandoned", verdict.problem))
        withdraw(turn, row, "abandoned", verdict.problem)
        return
    if is_current:
        row.start.shape = verdict.shape
        if verdict.charges is not None:
            row.start.route = _charged(turn, row.start.route, verdict.charges)
    turn.starts.put(verdict.to, row)
    job = turn.jobs.find(row.job) if row.job else None
    if job and not any(turn.starts[ref].rechecking for ref in reversed(job.items)):
        jobs.reconsider(turn, job)


def _restart_revalidated(turn: Turn, job: Job, verdict: c.Revalidated) -> None:
    assert job.restart is not None
    if verdict.shape == turn.plan.workflows[job.workflow].shape:
        if verdict.problem is not None:
            jobs.refuse(turn, job, "abandoned", verdict.problem)
            return
        job.restart.shape = verdict.shape
        if verdict.charges is not None:
            jobs.set_charges(turn, job, _charged(turn, job.route, verdict.charges).charges)
    jobs.advance(turn, job)


def _charged(turn: Turn, route: Route, declared: dict[str, Charge]) -> Route:
    """A route on which each bucket has the charge of its limit, or of that one's successor."""
    plan = turn.plan
    by_limit = {plan.stored_name(name): charge for name, charge in declared.items()}
    limits = {it: control_of(it) for it in route.rates + route.permits}
    found = {it: by_limit.get(plan.heirs.get(name, name)) for it, name in limits.items()}
    return replace(route, charges={it: each for it, each in found.items() if each} or None)


def _give_up(
    turn: Turn, row: Waiting, status: ReceiptStatus, reason: str, error: ErrorInfo
) -> None:
    """Refuse a start with the rest of its job, and send one failure report for them all."""
    job = turn.jobs.find(row.job) if row.job else None
    rows = jobs.items_of(turn, job) if job else [row]
    failures.report_starts(turn, rows, status, error)
    if status == "abandoned":
        for each in rows:
            letters.publish(turn, each.start, status, reason)
    if job is None:
        fates.refuse(turn, row, status, reason)
    else:
        jobs.refuse(turn, job, status, reason)
