"""Takes and returns the permits for one attempt of a step.

They come from the same buckets as those of jobs, and a `Wait` row holds the attempt's bid. When it
is complete, the worker is told to proceed. A throttle's permit is spent when the attempt begins,
and the others are returned when the wait is closed.
"""

from msgspec.structs import replace

from tidegate.processors import step_limit_identity
from tidegate.processors.limit_names import saw_step_limits
from tidegate.processors.permits import stale_costs
from tidegate.processors.permits.bids import Bid, asking
from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs import slots
from tidegate.processors.tickets import StepTicket, job_rank, parse_step_ticket
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.commands import Linger, ThreadEnded
from tidegate.schemas.limits import LATEST_MS
from tidegate.schemas.tasks import PERMITS, ForPermits

_LOOK_FOR_WORKER_MS = 5000


def bid_of(run_id: str, name: str, wait: Wait, run: Run | None = None) -> Bid:
    """Only one that will ask needs its run."""
    wanted = wait.what
    assert isinstance(wanted, ForPermits)
    who = (run.workflow, run.tenant) if run else ("", None)
    ticket = StepTicket(run_id, wait.serial, name).text
    buckets = [each.bucket for each in wanted.limits]
    return Bid(
        wait, ticket, wait.rank, *who, buckets, wanted.charges, wanted.limits, workers=wait.workers
    )


def _throttles(bid: Bid) -> list[str]:
    return [limit.bucket for limit in bid.numbers if limit.period_ms]


def ask(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    """Begin an attempt's bid, unless its limits have yet to be named."""
    assert isinstance(wait.what, ForPermits)
    wait.rank = wait.rank or job_rank(run.priority, wait.started_ms, wait.serial)
    if wait.what.charges and not wait.workers:
        wait.workers = stale_costs.workers_now(turn)
    ticket = StepTicket(run.id, wait.serial, name).text
    if wanted := step_limit_identity.with_stored_names(turn, wait.what, name, ticket):
        wait.what = wanted
        saw_step_limits(turn, run.workflow, wanted)
        bid = bid_of(run.id, name, wait, run)
        bid.ask(turn)
        show_wait(turn, bid)


def ask_again(turn: Turn, run: Run, old: Wait, report: c.Await) -> None:
    """Bid for what a later deploy's code wants, in the place of the old bid.

    The new one joins the queue first, so that it gets what the old one gives back.
    """
    wait = replace(old, what=report.what, note=report.note, serial=turn.serial())
    wait.permits, wait.detour, wait.begun, wait.workers = 0, None, False, ""
    turn.waits.update(run.id, report.name, wait)
    ask(turn, run, report.name, wait)
    give_back(turn, run.id, report.name, old)


def by_ticket(turn: Turn, text: str) -> tuple[Run, str, Wait] | None:
    """The wait that has this ticket, with its run and name. None if it was closed or replaced."""
    ticket = parse_step_ticket(text)
    assert ticket is not None
    run, wait = turn.runs.find(ticket.run_id), turn.waits.get(ticket.run_id, ticket.wait)
    if run is None or wait is None or wait.serial != ticket.serial:
        return None
    return run, ticket.wait, wait


def on_named(turn: Turn, answer: c.StepLimitsNamed) -> None:
    if found := by_ticket(turn, answer.to):
        run, name, wait = found
        assert isinstance(wait.what, ForPermits)
        wait.what = step_limit_identity.renamed(wait.what, answer.names)
        turn.waits.update(run.id, name, wait)
        ask(turn, run, name, wait)


def on_doubt_cost(turn: Turn, doubt: c.DoubtCost) -> None:
    """Have the run replayed. If it is on a worker, that one has looked at its cost already."""
    if (found := by_ticket(turn, doubt.to)) and (run := found[0]).state == "waiting":
        slots.wake(turn, run)
        turn.runs.save(run.id, run)


def show_wait(turn: Turn, bid: Bid) -> None:
    """Tell a simulation's summary where an attempt waits now, if it does."""
    if turn.on_step_wait is not None:
        at = asking(bid.row)
        bucket = bid.buckets[at] if at < len(bid.buckets) else None
        turn.on_step_wait(bid.ticket, bid.workflow, bucket, turn.now_ms)


def begin(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    """Spend an attempt's throttle permits. They count from now, so never from before it began."""
    if wait.begun:
        return
    wait.begun, wait.begun_ms = True, turn.now_ms
    turn.waits.update(run.id, name, wait)
    bid = bid_of(run.id, name, wait)
    for bucket in _throttles(bid):
        turn.send(c.ReturnPermit(bucket, bid.ticket, "", turn.now_ms))


def give_back(turn: Turn, run_id: str, name: str, wait: Wait) -> None:
    """Return an attempt's unspent permits, and leave the queue of the one that it awaits."""
    bid = bid_of(run_id, name, wait)
    bid.withdraw(turn, _throttles(bid) if wait.begun else ())
    if turn.on_step_wait is not None:
        turn.on_step_wait(bid.ticket, bid.workflow, None, turn.now_ms)


def settle(turn: Turn, run: Run, report: c.Settle) -> None:
    if not report.call:
        slots.settle_run(turn, run, report.costs)
    elif (wait := turn.waits.get(run.id, name := report.call + PERMITS)) and wait.begun:
        bid = bid_of(run.id, name, wait)
        slots.settle(turn, bid.charges or {}, report.costs, bid.ticket, wait.begun_ms)


def hold(turn: Turn, run: Run, report: c.Hold) -> None:
    """Close the buckets of a step for a while. If it has none, those that admitted its run."""
    wait = turn.waits.get(run.id, name := report.call + PERMITS)
    for bucket in run.route.permits if wait is None else bid_of(run.id, name, wait).buckets:
        turn.send(c.HoldBucket(bucket, min(LATEST_MS, turn.now_ms + report.for_ms)))


def _thread_row(report: Linger | ThreadEnded) -> tuple[str, str]:
    """The group and name of a thread's wait. Not the run's group: it may outlive the run."""
    return f"{report.to}\x1fthreads", f"{report.token}.{report.thread}"


def linger(turn: Turn, run: Run, report: Linger) -> None:
    """Pass a timed-out attempt's permits to its thread, until that ends or its worker goes."""
    name = report.call + PERMITS
    if (wait := turn.waits.get(run.id, name)) is not None:
        turn.waits.delete(run.id, name)
        run.waits -= 1
        turn.runs.save(run.id, run)
        check = ThreadEnded(run.id, report.worker, report.token, report.call, report.thread, True)
        wait.timer = turn.set_timer(check, turn.now_ms + _LOOK_FOR_WORKER_MS)
        turn.waits.add(*_thread_row(report), wait)


def on_thread_ended(turn: Turn, report: ThreadEnded) -> None:
    row = _thread_row(report)
    if (wait := turn.waits.get(*row)) is None:
        return
    if report.if_gone and report.worker in turn.workers:
        wait.timer = turn.set_timer(report, turn.now_ms + _LOOK_FOR_WORKER_MS)
        turn.waits.update(*row, wait)
    else:
        turn.cancel_timer(wait.timer)
        turn.waits.delete(*row)
        give_back(turn, report.to, report.call + PERMITS, wait)
