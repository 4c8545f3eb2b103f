"""Tells a run's ending to the callers and parents who await it.

A batch may have thousands of both, and each gets a copy of the output. So the copies are made a
share at a time, and a timer holds those who have yet to be told.
"""

from collections import deque
from typing import Any

from msgspec.structs import replace

from tidegate.processors.requests.replies import answer
from tidegate.processors.rows import Run
from tidegate.processors.turn import SHARE, Turn
from tidegate.schemas.commands import Caller, ChildEnded, Ending, Parent, TellEnding
from tidegate.schemas.notes import split_notes
from tidegate.schemas.records import raw

_MOST_IN_A_ROW = 1000  # of those to be told, so that a timer fits in a record


def tell(
    turn: Turn, run: Run, ending: Ending, callers: list[Caller], parents: list[Parent]
) -> None:
    most = turn.work + SHARE
    for at in range(0, max(len(callers), len(parents)), _MOST_IN_A_ROW):
        some = slice(at, at + _MOST_IN_A_ROW)
        _tell(turn, TellEnding(run.id, ending, callers[some], parents[some], run.tenant), most)


def on_tell(turn: Turn, command: TellEnding) -> None:
    _tell(turn, command, turn.work + SHARE)


def _tell(turn: Turn, command: TellEnding, most: int) -> None:
    ending, parents, callers = command.ending, deque(command.parents), deque(command.callers)
    while parents and turn.work < most:
        parent = parents.popleft()
        turn.charge(ending.size)
        turn.send(ChildEnded(parent.run_id, parent.name, replace(ending, start_id=parent.start_id)))
    while callers and turn.work < most:
        answer(turn, callers.popleft(), "confirmed", result_of(ending))
    if parents or callers:
        turn.later(replace(command, callers=list(callers), parents=list(parents)))


def result_of(ending: Ending) -> dict[str, Any]:
    """A reply's values lose their notes, so a client that has the output's type gets them apart."""
    notes = split_notes(ending.output or b"")[1]
    return {
        "start_id": ending.start_id,
        "status": ending.status,
        "run_id": ending.run_id,
        "output": raw(ending.output),
        "error": ending.error,
        "reason": ending.reason,
        "traceback": raw(ending.traceback),
    } | ({"notes": notes} if notes else {})
