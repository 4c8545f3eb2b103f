"""Which steps keep their `step_id` when work is done again, so that no effect is doubled.

An id is a prefix, `run:generation`, and the step's name. A step keeps its prefix unless it is meant
to have its effect anew: it was undone, or a restart's `from_step` covers it. That also holds in a
child that a restarted parent starts again, which is a new run.

So a run that is not the first try has a table of prefixes:

    ""               of every call that has no row
    call             of that call. Empty: the prefix of the run that gets the table
    call PART key    row `key` of the table for the child that `call` starts

The table lasts through all of a run's laps, so a call is named with its lap.
"""

from tidegate.processors.rows import Run
from tidegate.processors.runs import journal
from tidegate.processors.runs.states import input_of
from tidegate.processors.turn import Turn
from tidegate.schemas.keys import call_in_lap
from tidegate.schemas.limits import KIB
from tidegate.schemas.tasks import PART, UNDO, Entry

Prefixes = dict[str, str]
_MOST_INHERITED_CHARACTERS = 256 * KIB  # of descendants' rows, which travel with a start


def undone(entries: list[Entry]) -> set[str]:
    return {entry.call for entry in entries if entry.name.endswith(UNDO)}


def _in_lap(run: Run, calls: set[str]) -> set[str]:
    return {call_in_lap(call, run.lap) for call in calls}


def _own(turn: Turn, run: Run) -> Prefixes:
    return input_of(turn, run).step_ids or {"": f"{run.id}:{run.generation}"}


def for_first_generation(run_id: str, inherited: Prefixes) -> Prefixes:
    return {key: it if it or PART in key else f"{run_id}:1" for key, it in inherited.items()}


def for_next_generation(
    turn: Turn, run: Run, unfinished: set[str], repeated: set[str], *, rest_too: bool
) -> Prefixes:
    """With `rest_too`, the calls that the run had not come to count as repeated."""
    old, new = _own(turn, run), f"{run.id}:{run.generation + 1}"
    unfinished, repeated = _in_lap(run, unfinished), _in_lap(run, repeated)
    kept = {key: it for key, it in old.items() if key.partition(PART)[0] not in repeated}
    if rest_too:
        return dict.fromkeys(sorted(unfinished - repeated), old[""]) | kept | {"": new}
    return kept | dict.fromkeys(sorted(repeated), new)


def for_successor(turn: Turn, run: Run) -> Prefixes:
    """For the run that would take an ended child's place."""
    entries = journal.entries(turn, run) if run.undoable else []
    prefixes = _own(turn, run) | dict.fromkeys(sorted(_in_lap(run, undone(entries))), "")
    room = _MOST_INHERITED_CHARACTERS
    for call, child in turn.children.all(run.id) if run.children else ():
        name = call_in_lap(call, run.lap)
        inherited = (child.ending and child.ending.step_ids) or {}
        room -= sum(len(name) + len(key) + len(it) for key, it in inherited.items())
        prefixes = _without(prefixes, name)
        if room > 0:
            prefixes |= {f"{name}{PART}{key}": it for key, it in inherited.items()}
    return prefixes


def _without(prefixes: Prefixes, child: str) -> Prefixes:
    if child + PART not in prefixes:
        return prefixes
    return {key: it for key, it in prefixes.items() if not key.startswith(child + PART)}


def for_child(turn: Turn, run: Run, name: str) -> Prefixes | None:
    """For a child that this run starts for the first time, and its predecessor had started too."""
    prefixes, lead = input_of(turn, run).step_ids or {}, call_in_lap(name, run.lap) + PART
    if lead not in prefixes:
        return None
    return {key.removeprefix(lead): it for key, it in prefixes.items() if key.startswith(lead)}
