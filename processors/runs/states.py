"""The only place where a run's state changes.

  new       is being admitted, and is not stored
  ready     waits for a worker with room
  running   is on a worker
  waiting   has only durable waits, and no worker
  parked    waits for `resume`
  external  is run by the user's own consumer
  ended     has its outcome; a restart makes it new again, as its next generation

Invariants:
- A run moves only as `_MOVES` allows.
- A live run is in `runs`, and counted once in the tallies. An ended run is in the indexes of
  `history`, and in `ended` until it is put away.
- A ready run is in its lane.
"""

from tidegate.processors.history import counts, index
from tidegate.processors.requests import watches
from tidegate.processors.rows import Input, Run, RunState
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import PutAway

_MOVES: dict[RunState, tuple[RunState, ...]] = {
    "new": ("ready", "running", "external"),
    "ready": ("running", "ended"),
    "running": ("ready", "running", "waiting", "parked", "ended"),
    "waiting": ("ready", "running", "ended"),
    "parked": ("ready", "running", "ended"),
    "external": ("ended",),
    "ended": ("new",),
}
_UNCOUNTED = ("new", "ended")


def move(turn: Turn, run: Run, state: RunState) -> None:
    """Change a run's state, and store it."""
    was = run.state
    assert state in _MOVES[was], f"run {run.id} cannot go from {was} to {state}"
    run.state = state
    if run.watchers:
        watches.changed(turn, run)
    if was not in _UNCOUNTED:
        turn.count("runs", run.workflow, was, -1)
    if state == "ended":
        turn.runs.remove(run.id)
        turn.ended.insert(run.id, run)
        index.add(turn, run, input_of(turn, run))
        counts.add(turn, run)
        turn.send(PutAway(run.id))
    elif state == "new":
        turn.ended.remove(run.id)
        index.remove(turn, index.key_of_run(run))
    else:
        turn.count("runs", run.workflow, state, 1)
        (turn.runs.insert if was == "new" else turn.runs.save)(run.id, run)
    if run.tenant or state == "ready" or run.workflow in turn.lanes.demands:
        turn.lanes.moved(run, was)


def input_of(turn: Turn, run: Run) -> Input:
    """A run's input, from its own row or, if it is large, from `inputs`."""
    return run.input or turn.inputs[run.id]


def state_of(run: Run) -> str:
    """A run's state in the words that users see."""
    if run.state == "ended" and run.ending is not None:
        return run.ending.status
    return shown_state(run.state)


def shown_state(state: str) -> str:
    return {"external": "running", "waiting": "sleeping"}.get(state, state)
