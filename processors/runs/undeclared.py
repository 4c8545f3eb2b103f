"""Finds the runs that wait for a signal or update which their workflow no longer declares.

Nobody can send that message, so nothing would wake such a run. The deploy that removes the name
reports the wait as a stall, and wakes the run. Its worker judges it: new code parks it as diverged,
and older code lets it sleep on. Since workers may be replaced later, each message wakes it again.
"""

from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs import slots, stalls
from tidegate.processors.turn import Turn
from tidegate.schemas.tasks import ForMessage


def _is_undeclared(turn: Turn, run: Run, wait: Wait) -> bool:
    """A loose wait is one that an operator has had the run pass over."""
    declared = turn.plan.workflows[run.workflow].messages
    if declared is None or wait.loose or not isinstance(wait.what, ForMessage):
        return False
    return wait.what.name not in declared


def visit_wait(turn: Turn, key: str, wait: Wait) -> None:
    """`key` is the wait's in its table."""
    run_id, _, name = key.partition("\x00")
    if (run := turn.runs.find(run_id)) is not None and _is_undeclared(turn, run, wait):
        stalls.report_wait(turn, run, name, wait)
        wake(turn, run)


def wake(turn: Turn, run: Run) -> None:
    """Wake a run if it is asleep in such a wait."""
    waits = turn.waits.all(run.id) if run.state == "waiting" else ()
    if any(_is_undeclared(turn, run, wait) for _, wait in waits):
        slots.wake(turn, run)
        turn.runs.save(run.id, run)
