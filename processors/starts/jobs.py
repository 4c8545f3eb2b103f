"""Takes a job through its controls until it is admitted or refused.

  rate limits -> pause -> singleton -> permits -> validation -> admission

A job is one start, a batch or a restart. It stays at its home, and sends a ticket to one control at
a time. Each answer is noted in the job's row. Then `advance` reads from the row what is still
missing, and asks for that. Validation is needed only if a deploy has changed the payload's type,
or how a limit's costs and shares are read. A restart cannot tell that, so if any limit has those,
it begins with validation.

Invariants:
- The home alone decides a job's fate, so a cancel, an expiry and an admission cannot race.
- A job that gives up withdraws its tickets, which frees them whether or not they were granted. So
  an answer to a ticket that no job has can be ignored.
- Once a batch has closed, its route's costs are the sums of its items'.
- A job's id is that of the run which it becomes.
"""

from msgspec.structs import replace

from tidegate.processors.controls import batch, pause
from tidegate.processors.permits.bids import Bid, asking
from tidegate.processors.requests.replies import answer
from tidegate.processors.rows import Job, Waiting
from tidegate.processors.runs import admission
from tidegate.processors.runs.states import input_of
from tidegate.processors.starts import fates
from tidegate.processors.starts.stages import AT_PERMITS, move_job, move_start
from tidegate.processors.tickets import (
    age_of,
    first_ticket,
    job_rank,
    job_ticket,
    run_id_of,
    with_age,
)
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.asks import Revalidate
from tidegate.schemas.keys import (
    control_of,
    is_sealed_run,
    key_of,
    kind_of,
    new_run_id,
)
from tidegate.schemas.records import ReceiptStatus
from tidegate.schemas.seals import is_sealed
from tidegate.schemas.starts import Charge


def new_job(turn: Turn, row: Waiting, *others: Waiting) -> Job:
    """A job for a start, with no items yet. `others` are known to be joining it."""
    start = row.start
    sealed = turn.plan.workflows[start.workflow].encrypt or is_sealed(start.payload)
    sealed = sealed or any(is_sealed(each.start.payload) for each in others)
    run_id = new_run_id(start.ref, turn.now_ms, turn.serial(), sealed)
    return Job(
        run_id,
        start.workflow,
        start.route,
        [],
        start.id,
        start.ref,
        start.tenant,
        row.arrived_ms,
        row.first_ms,
        ticket=first_ticket(run_id),
    )


def may_hold(turn: Turn, job: Job, row: Waiting) -> bool:
    """False if a sealed start needs a job of its own.

    Only a run's id tells an external executor, its client and intake to seal what it reports.
    """
    return (
        is_sealed_run(job.id)
        or not is_sealed(row.start.payload)
        or not turn.plan.workflows[job.workflow].external
    )


def enter(turn: Turn, row: Waiting) -> None:
    """Make a job of one start. If no control applies, admit it without storing the job."""
    job, start = new_job(turn, row), row.start
    route = start.route
    if not (
        route.permits
        or route.rates
        or route.singleton
        or start.shape != turn.plan.workflows[start.workflow].shape
        or pause.holding(turn, start.workflow, start.tenant, newcomer=True)
        or turn.is_closed(start.tenant)
    ):
        admission.admit(turn, job, [row])
        return
    turn.jobs.insert(job.id, job)
    add_item(turn, job, row)
    if start.signal is not None and route.rates and route.singleton:
        job.singleton = "reserved"
        turn.send(c.ReserveSingleton(route.singleton, job.ticket))
    advance(turn, job)


def add_item(turn: Turn, job: Job, row: Waiting, at: int | None = None) -> None:
    job.items.insert(len(job.items) if at is None else at, row.start.ref)
    job.size += batch.size_of(row)
    job.cost += row.start.route.batch_cost
    row.job = job.id
    move_start(turn, row, "job")


def take_item(job: Job, row: Waiting) -> int:
    """Take a start out of its job, and return the position that it had."""
    at = job.items.index(row.start.ref)
    del job.items[at]
    job.size -= batch.size_of(row)
    job.cost -= row.start.route.batch_cost
    row.job = None
    return at


def items_changed(turn: Turn, job: Job) -> None:
    """Bring a job up to date after a change of its items. An empty job is dissolved."""
    if not job.items:
        dissolve(turn, job)
        return
    if job.ref != job.items[0]:
        first = turn.starts[job.items[0]].start
        job.start_id, job.ref, job.tenant = first.id, first.ref, first.tenant
        if job.singleton != "no" and job.route.singleton:
            turn.send(c.RenameHolder(job.route.singleton, holder(job)))
    move_job(turn, job, job.stage)
    if job.route.charges or job.stage == "validation":
        reconsider(turn, job)


def reconsider(turn: Turn, job: Job) -> None:
    """Go on with a job whose items have changed, or were validated. A new cost is a new bid."""
    has_changed = job.stage != "batch" and _recost(turn, job, items_of(turn, job))
    if job.stage == "validation" or (has_changed and job.stage in AT_PERMITS):
        advance(turn, job)


def _recost(turn: Turn, job: Job, items: list[Waiting]) -> bool:
    """Have a job cost what these items do."""
    return set_charges(turn, job, batch.charges_of(items))


def set_charges(turn: Turn, job: Job, charges: dict[str, Charge] | None) -> bool:
    """True if that is a change, for which the job gives up its bid."""
    if charges == job.route.charges:
        return False
    return_permits(turn, job)
    job.route = replace(job.route, charges=charges)
    turn.jobs.save(job.id, job)
    return True


def close_batch(turn: Turn, job: Job) -> None:
    """Send a batch on, in parts if a deploy has made it too large."""
    batch.close(turn, job)
    _split(turn, job, batch.parts(turn, job, items_of(turn, job)))


def items_of(turn: Turn, job: Job) -> list[Waiting]:
    turn.work += len(job.items) // 2
    return [turn.starts[ref] for ref in job.items]


def holder(job: Job) -> c.Holder:
    return c.Holder(job.ticket, job.workflow, job.start_id, job.ref, job.tenant)


def advance(turn: Turn, job: Job) -> None:
    """Ask the next control on the job's route, or admit it."""
    route = job.route
    if turn.is_closed(job.tenant):
        refuse(turn, job, "cancelled", "erase")
        return
    if has_old_costs(turn, job):
        _recheck_restart(turn, job)
        return
    if job.rates < len(route.rates):
        move_job(turn, job, "rate_limit")
        address = route.rates[job.rates]
        cost = route.charge_at(address).cost or 1
        turn.send(c.CheckRate(address, job.ticket, job.arrived_ms, cost))
        return
    group = pause.holding(turn, job.workflow, job.tenant, newcomer=not job.rank)
    if not job.rank:
        job.rank = job_rank(route.priority, job.first_ms, turn.serial())
    if group is None and route.singleton and job.singleton in ("no", "reserved"):
        turn.send(c.TakeSingleton(route.singleton, holder(job), job.singleton == "reserved"))
        job.singleton = "asked"
        move_job(turn, job, "singleton")
        if turn.plan.workflows[job.workflow].singleton == "cancel":
            _confirm_restart(turn, job)
        return
    if group is not None and job.restart is not None and pause.is_abandoned(turn, job.workflow):
        refuse(turn, job, "abandoned", pause.why_gone(job.workflow))
        return
    _confirm_restart(turn, job)
    if group is not None:
        return_permits(turn, job)
        pause.hold(turn, job, group)
        move_job(turn, job, "pause")
        turn.note(job.id, "waiting", job.workflow, control="pause", key=None)
    elif asking(job) < len(route.permits):
        _ask_permit(turn, job)
    else:
        _admit(turn, job)


def _bid(job: Job) -> Bid:
    who, route = (job.permit_ticket or "", job.rank, job.workflow, job.tenant), job.route
    droppable = job.restart is None and not job.sent_again
    return Bid(job, *who, route.permits, route.charges, (), droppable)


def _ask_permit(turn: Turn, job: Job) -> None:
    if job.permit_ticket is None:
        job.permit_ticket = job_ticket(job.id, turn.serial())
        if len(job.route.permits) > 1:
            job.route = replace(job.route, permits=turn.plan.in_order(job.route.permits))
    is_throttle = kind_of(job.route.permits[asking(job)]) == "throttle"
    move_job(turn, job, "throttle" if is_throttle else "concurrency")
    _bid(job).ask(turn)


def _admit(turn: Turn, job: Job) -> None:
    """Admit a job that has its permits, unless a deploy calls for a split or a validation."""
    items = items_of(turn, job)
    rules = turn.plan.workflows[job.workflow]
    if len(items) > 1 and len(parts := batch.parts(turn, job, items)) > 1:
        _split(turn, job, parts)
    elif stale := [row for row in items if row.start.shape != rules.shape]:
        move_job(turn, job, "validation")
        for row in stale:
            recheck(turn, row)
    else:
        move_job(turn, job, "")
        admission.admit(turn, job, items)


def recheck(turn: Turn, row: Waiting) -> None:
    """Have intake validate a payload again, and read its costs, because those have changed."""
    start = row.start
    shape = turn.plan.workflows[start.workflow].shape
    if start.shape != shape and not row.rechecking:
        row.rechecking = True
        turn.starts.put(start.ref, row)
        turn.charge(len(start.payload))
        turn.ask(Revalidate(start.ref, start.workflow, start.payload, shape))


def has_old_costs(turn: Turn, job: Job) -> bool:
    """Whether it is a restart whose costs were not read by today's rules."""
    if job.restart is None:
        return False
    rules = turn.plan.workflows[job.workflow]
    return job.restart.shape != rules.shape and (rules.has_charges or bool(job.route.charges))


def _recheck_restart(turn: Turn, job: Job) -> None:
    run, rules = turn.ended.find(job.id), turn.plan.workflows[job.workflow]
    assert run is not None
    if not rules.has_charges:
        set_charges(turn, job, None)
        advance(turn, job)
        return
    move_job(turn, job, "validation")
    payload = input_of(turn, run).payload
    turn.charge(len(payload))
    turn.ask(Revalidate(job.id, job.workflow, payload, rules.shape, run.batched))


def _split(turn: Turn, job: Job, parts: list[list[Waiting]]) -> None:
    """Send each part of a batch on as a job. The first keeps the batch's own, with its rank."""
    first, *rest = parts
    if rest:
        job.items = [row.start.ref for row in first]
        job.size = sum(map(batch.size_of, first))
    _recost(turn, job, first)
    advance(turn, job)
    for rows in rest:
        part = new_job(turn, *rows)
        turn.jobs.insert(part.id, part)
        _recost(turn, part, rows)
        for row in rows:
            add_item(turn, part, row)
        advance(turn, part)


def return_permits(turn: Turn, job: Job) -> None:
    """Give back a job's permits, and leave the queue of the one that it waits for."""
    if job.permit_ticket is not None:
        _bid(job).withdraw(turn)
        job.permit_ticket = None


def dissolve(turn: Turn, job: Job, for_heir: int | None = None) -> None:
    """Give back all that a job holds, and delete it.

    With `for_heir`, the heir of its singleton takes over its age, and that many collapsed starts.
    """
    if job.timer is not None:
        batch.close(turn, job)
    if job.held is not None:
        pause.let_go(turn, job)
    return_permits(turn, job)
    if job.singleton != "no" and job.route.singleton:
        age = None if for_heir is None else age_of(job.rank)
        turn.send(c.ReleaseSingleton(job.route.singleton, job.ticket, age, for_heir or 0))
    if job.inbox:
        turn.send(c.ReturnPosts(job.id, job.inbox))
    move_job(turn, job, "")


def refuse(
    turn: Turn,
    job: Job,
    status: ReceiptStatus,
    reason: str,
    instead: tuple[str, str] | None = None,
    retry_after_ms: int | None = None,
) -> None:
    """End a job that will not run, and give each of its starts a receipt."""
    items = items_of(turn, job)
    folded = job.collapsed + sum(row.collapsed for row in items)
    dissolve(turn, job, folded if status == "superseded" else None)
    for row in items:
        fates.refuse(turn, row, status, reason, instead, retry_after_ms)
    if job.restart is not None:
        answer(turn, job.restart.caller, "rejected", reason=f"the restart was {status}: {reason}")
        turn.note(job.id, "restart_refused", job.workflow, status=status, reason=reason)
        admission.leave_ended(turn, job)


def _confirm_restart(turn: Turn, job: Job) -> None:
    """Confirm a restart to its caller. Called once no control can refuse it any more."""
    if job.restart is not None and job.restart.caller is not None:
        answer(turn, job.restart.caller, "confirmed", {"run_id": job.id})
        job.restart.caller = None


def by_ticket(turn: Turn, ticket: str) -> Job | None:
    """The job that has this ticket. None if the job has gone, or has withdrawn the ticket."""
    job = turn.jobs.find(run_id_of(ticket))
    return job if job is not None and ticket in (job.ticket, job.permit_ticket) else None


def on_rate_checked(turn: Turn, verdict: c.RateChecked) -> None:
    if (job := by_ticket(turn, verdict.to)) is None:
        return
    route = job.route
    if verdict.retry_after_ms is None and not verdict.oversize:
        job.rates += 1
        advance(turn, job)
        return
    for address in route.rates[: job.rates]:
        turn.send(c.RefundRate(address, job.arrived_ms, route.charge_at(address).cost or 1))
    reason = _at_key("rate_limit", address := route.rates[job.rates])
    if verdict.oversize:
        reason += f": its cost of {route.charge_at(address).cost or 1:,} is over the whole limit"
    refuse(turn, job, "dropped", reason, retry_after_ms=verdict.retry_after_ms)


def _at_key(reason: str, address: str) -> str:
    return reason if (key := key_of(address)) is None else f"{reason} at key {key!r}"


def on_singleton_taken(turn: Turn, taken: c.SingletonTaken) -> None:
    if (job := by_ticket(turn, taken.to)) is not None and job.singleton == "asked":
        job.singleton = "held"
        job.collapsed += taken.collapsed
        if taken.age:
            job.rank = with_age(job.rank, taken.age)
        advance(turn, job)


def on_singleton_refused(turn: Turn, refusal: c.SingletonRefused) -> None:
    if (job := by_ticket(turn, refusal.to)) is not None:
        job.singleton = "no"
        refuse(turn, job, "skipped", "singleton", (refusal.holder.start_id, refusal.holder.ref))


def on_permit_answer(turn: Turn, job: Job, answer: c.PermitGranted | c.PermitQueued) -> None:
    bid = _bid(job)
    if isinstance(answer, c.PermitGranted):
        bid.on_granted(answer)
        advance(turn, job)
    elif (strict := bid.forbids_waiting(turn)) is not None:
        _drop(turn, job, strict)
    else:
        bid.on_queued(turn, answer)
        turn.jobs.save(job.id, job)


def on_permit_refused(turn: Turn, refusal: c.PermitRefused) -> None:
    if (job := by_ticket(turn, refusal.to)) is not None:
        _drop(turn, job, refusal.bucket)


def _drop(turn: Turn, job: Job, bucket: str) -> None:
    limit = turn.plan.declared_name(control_of(bucket))
    refuse(turn, job, "dropped", f"{_at_key('max_waiting', bucket)} of {limit}")


def on_drain_held(turn: Turn, command: c.DrainHeld) -> None:
    if (job := pause.next_out(turn, command.group)) is not None:
        advance(turn, job)
