"""Takes and returns the permits for one attempt of a step.

They come from the same buckets as those of jobs. A `Wait` row counts how many the attempt has, and
they are asked for one at a time. With the last, the worker is told to proceed. A throttle's permit
is spent when the attempt begins, and the others are returned when the wait is closed.
"""

from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs import journal
from tidegate.processors.runs.dispatch import is_granted
from tidegate.processors.tickets import Rank, StepTicket, step_rank
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import AskPermit, Linger, ReturnPermit, ThreadEnded
from tidegate.schemas.tasks import PERMITS, ForPermits, Proceed, StepLimit

_LOOK_FOR_WORKER_MS = 5000


def _ticket(run_id: str, name: str, wait: Wait) -> str:
    return StepTicket(run_id, wait.serial, name).text


def _rank(wait: Wait) -> Rank:
    return step_rank(wait.started_ms, wait.serial)


def _limits(wait: Wait) -> tuple[StepLimit, ...]:
    assert isinstance(wait.what, ForPermits)
    return wait.what.limits


def ask_next(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    limit = _limits(wait)[wait.permits]
    turn.send(
        AskPermit(
            limit.bucket,
            _ticket(run.id, name, wait),
            run.workflow,
            _rank(wait),
            run.tenant,
            limit.limit,
            limit.period_ms,
        )
    )


def on_granted(turn: Turn, ticket: StepTicket) -> None:
    """Count a granted permit. A grant to a wait that has been closed is ignored."""
    run_id, name = ticket.run_id, ticket.wait
    run, wait = turn.runs.find(run_id), turn.waits.get(run_id, name)
    if run is None or wait is None or wait.serial != ticket.serial:
        return
    wait.permits += 1
    turn.waits.update(run_id, name, wait)
    if is_granted(wait):
        journal.tell(turn, run, Proceed(run.id, run.token, name))
    else:
        ask_next(turn, run, name, wait)


def begin(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    """Spend an attempt's throttle permits. They count from now, so never from before it began."""
    if wait.begun:
        return
    wait.begun = True
    turn.waits.update(run.id, name, wait)
    for limit in _limits(wait):
        if limit.period_ms:
            turn.send(ReturnPermit(limit.bucket, _ticket(run.id, name, wait), "", turn.now_ms))


def give_back(turn: Turn, run_id: str, name: str, wait: Wait) -> None:
    """Return an attempt's unspent permits, and leave the queue of the one that it awaits."""
    for limit in _limits(wait)[: wait.permits + 1]:
        if not (wait.begun and limit.period_ms):
            turn.send(ReturnPermit(limit.bucket, _ticket(run_id, name, wait), _rank(wait)))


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
