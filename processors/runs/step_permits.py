"""Permits for one attempt of a step, from the same kind of bucket that admits runs."""

from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs import journal
from tidegate.processors.runs.dispatch import is_granted
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import AskPermit, PermitGranted, ReturnPermit
from tidegate.schemas.tasks import ForPermits, Proceed, StepLimit


def is_step_ticket(ticket: str) -> bool:
    return ticket.count(".") > 1


def _ticket(run: Run, name: str, wait: Wait) -> str:
    return f"{run.id}.{wait.serial:x}.{name}"


def _rank(wait: Wait) -> str:
    return f"{wait.started_ms:012x}{wait.serial:012x}"


def _limits(wait: Wait) -> tuple[StepLimit, ...]:
    assert isinstance(wait.what, ForPermits)
    return wait.what.limits


def ask_next(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    limit = _limits(wait)[wait.permits]
    turn.send(
        AskPermit(
            limit.bucket,
            _ticket(run, name, wait),
            run.workflow,
            _rank(wait),
            run.tenant,
            limit.limit,
            limit.period_ms,
        )
    )


def on_granted(turn: Turn, grant: PermitGranted) -> None:
    run_id, _, name = grant.to.split(".", 2)
    run, wait = turn.runs.find(run_id), turn.waits.get(run_id, name)
    if run is None or wait is None or _ticket(run, name, wait) != grant.to:
        return
    wait.permits += 1
    turn.waits.update(run_id, name, wait)
    if is_granted(wait):
        journal.tell(turn, run, Proceed(run.id, run.token, name))
    else:
        ask_next(turn, run, name, wait)


def begin(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    """A throttle counts from when the home hears that the attempt began, which is never early."""
    if wait.begun:
        return
    wait.begun = True
    turn.waits.update(run.id, name, wait)
    for limit in _limits(wait):
        if limit.period_ms:
            turn.send(ReturnPermit(limit.bucket, _ticket(run, name, wait), "", turn.now_ms))


def give_back(turn: Turn, run: Run, name: str, wait: Wait) -> None:
    for limit in _limits(wait)[: wait.permits + 1]:
        if not (wait.begun and limit.period_ms):
            turn.send(ReturnPermit(limit.bucket, _ticket(run, name, wait), _rank(wait)))
