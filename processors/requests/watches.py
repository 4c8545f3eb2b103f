"""`watch`: a request that is answered once a start's or run's state or progress has changed.

Each answer has a cursor that stands for what it says, and the watcher asks again with that. A
request whose cursor is current waits on its start or run. Whatever changes a run sends its requests
to it anew, so they are judged when the command that made the change is done.

Answers go to the topic `watches`, so clients that watch nothing never read them.

Invariants:
- A request gets one answer. So a slow watcher builds no backlog, and a dead one costs one record.
- A watcher gets ten answers a second at most, but for changes of state.
- A watcher loses nothing with a node or a connection: its cursor is all its state.
"""

from typing import Any

from tidegate.processors.requests.replies import answer, decline
from tidegate.processors.rows import Run
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import LookAgain, Request
from tidegate.schemas.keys import digest
from tidegate.schemas.limits import PROGRESS_MS
from tidegate.schemas.records import raw

_MOST_WATCHERS = 100
_NAMING = ("state", "workflow", "start_id", "tenant", "run_id", "generation")


def tell(
    turn: Turn,
    request: Request,
    summary: dict[str, Any],
    progress: bytes | None = None,
    *,
    ended: bool = False,
) -> bool:
    """Answer, unless the watcher knows all this, or has only just heard of other progress."""
    found = {name: summary.get(name) for name in _NAMING}
    state, value = digest(repr(found)), _stamp(progress)
    known_state, known_value, told_ms = _parts(request.cursor)
    too_soon = told_ms <= turn.now_ms < told_ms + PROGRESS_MS
    if not ended and state == known_state and (value == known_value or too_soon):
        return False
    cursor = f"{state}.{value}.{turn.now_ms}"
    found |= {"progress": raw(progress), "ended": ended, "cursor": cursor}
    answer(turn, request.caller, "confirmed", found)
    return True


def _stamp(progress: bytes | None) -> str:
    return "" if progress is None else digest(progress.decode())


def _parts(cursor: str) -> tuple[str, str, int]:
    """A cursor that no answer gave matches nothing."""
    match cursor.split("."):
        case [state, value, at] if at.isdecimal() and len(at) < 20:
            return state, value, int(at)
    return "", "", 0


def on_run(turn: Turn, run: Run, request: Request, summary: dict[str, Any], *, ended: bool) -> None:
    if tell(turn, request, summary, run.progress, ended=ended):
        return
    run.watchers = [*(run.watchers or ()), request]
    if len(run.watchers) > _MOST_WATCHERS:
        decline(turn, run.watchers.pop(0), "rejected", "too many watch this run; ask again")
    _, known_value, told_ms = _parts(request.cursor)
    if known_value != _stamp(run.progress) and run.look_ms <= turn.now_ms:
        run.look_ms = told_ms + PROGRESS_MS
        turn.set_timer(LookAgain(run.id), run.look_ms, workflow=run.workflow)
    (turn.ended if run.state == "ended" else turn.runs).save(run.id, run)


def changed(turn: Turn, run: Run) -> None:
    """Have a run's watchers look at it again. The caller stores the run."""
    for request in run.watchers or ():
        turn.send(request)
    run.watchers = None


def on_look_again(turn: Turn, command: LookAgain) -> None:
    if (run := turn.runs.find(command.to)) is not None and run.watchers:
        changed(turn, run)
        turn.runs.save(run.id, run)
