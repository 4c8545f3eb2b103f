"""The limits that exist, by the names that users give them.

Those of runs are in the plan. Those of steps are declared only as a body runs. So the home that
first meets one tells every partition, and each remembers up to `MOST_OF_STEPS` of them.

An override is *dormant* while its limit is not declared, or has other units. If its name could be
taken for that of a limit that exists, it is listed and reset with `FORMER` before it.
"""

from difflib import get_close_matches
from typing import NamedTuple

from tidegate.processors.limit_overrides import fits_units, has_overrides, save_own_row
from tidegate.processors.rows import Override, SeenLimit
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import NoteStepLimit, Request, Sweep
from tidegate.schemas.keys import EVERYWHERE, control_of, key_of
from tidegate.schemas.starts import charge_in
from tidegate.schemas.tasks import ForPermits

FORMER = "former:"
MOST_OF_STEPS = 500
_MOST_OWNERS = 64  # of one limit
_CHANGE_MS = 60_000  # how often a change of a limit's numbers is told
_RENEW_MS = 3_600_000  # how often it is told that a limit is still in use
_STALE_MS = 24 * _RENEW_MS  # after so long unused, a name makes room for another


class Known(NamedTuple):
    """A limit as it was declared. Intake refuses a key for a run's limit that takes none."""

    stored: str
    limit: int
    period_ms: int
    takes_key: bool = True


def find(turn: Turn, name: str) -> Known | None:
    stored = turn.plan.stored_name(name)
    if turn.plan.declared_name(stored) == name:
        return find_stored(turn, stored)
    return None


def find_stored(turn: Turn, stored: str) -> Known | None:
    if (rule := turn.plan.limits.get(stored)) is not None:
        return Known(stored, rule.limit, rule.period_ms)
    if (seen := turn.live_limits.of_steps.get(stored)) is not None:
        return Known(stored, seen.limit, seen.period_ms, seen.keyed)
    return None


def is_dormant(turn: Turn, stored: str, override: Override) -> bool:
    return find_stored(turn, stored) is None or not fits_units(turn, stored, override)


def dormant_name(turn: Turn, stored: str) -> str:
    """The name of a dormant override, which no limit has."""
    return FORMER + stored if find(turn, stored) or find_stored(turn, stored) else stored


def names(turn: Turn) -> list[str]:
    return sorted({*map(turn.plan.declared_name, turn.plan.limits), *turn.live_limits.of_steps})


def unknown(name: str, known: list[str]) -> str:
    """Why a name is refused. The likeliest come first, since a long message is cut."""
    likeliest = get_close_matches(name[:200], known, n=3)
    listed = ", ".join(dict.fromkeys([*likeliest, *known])) or "none"
    return (
        f"unknown limit {name[:200]!r} (a step's is known once a step has asked for it); "
        f"the limits are: {listed}"
    )


def is_of(turn: Turn, stored: str, workflow: str) -> bool:
    """Whether a workflow declares this limit, or a step of it has asked for it."""
    rules, seen = turn.plan.workflows.get(workflow), turn.live_limits.of_steps.get(stored)
    return bool((rules and stored in rules.limits) or (seen and workflow in seen.workflows))


def is_listed(turn: Turn, request: Request, stored: str) -> bool:
    """Whether a limit passes the filters of a `list`."""
    name = request.filters and request.filters.limit_name
    if name and name != turn.plan.declared_name(stored):
        return False
    return request.workflow is None or is_of(turn, stored, request.workflow)


def saw_step_limits(turn: Turn, workflow: str, wanted: ForPermits) -> None:
    """Tell every partition of a step's limits, unless they have been told as much lately."""
    for limit in wanted.limits:
        name, keyed = control_of(limit.bucket), key_of(limit.bucket) is not None
        has_cost = charge_in(wanted.charges, limit.bucket).cost is not None
        numbers = limit.limit, limit.period_ms
        note = NoteStepLimit(EVERYWHERE, name, workflow, *numbers, keyed, wanted.owner, has_cost)
        if _is_news(turn, note) and _remember(turn, note):
            turn.effects.broadcast(note)


def _is_news(turn: Turn, note: NoteStepLimit) -> bool:
    seen = turn.live_limits.of_steps.get(note.name)
    if seen is None or note.workflow not in seen.workflows or (note.keyed and not seen.keyed):
        return True
    same = (seen.limit, seen.period_ms) == (note.limit, note.period_ms)
    is_due = turn.now_ms - seen.at_ms >= (_RENEW_MS if same else _CHANGE_MS)
    return is_due or _costs(seen, note) != seen.costs


def _costs(seen: SeenLimit, note: NoteStepLimit) -> dict[str, bool]:
    """Who gives the limit a cost, with this note.

    No step says that it has gone. But one that comes with another number and no cost, and was not
    known to have none, speaks for a deploy that has changed the units.
    """
    had_cost = seen.costs.get(note.owner)
    if note.has_cost or had_cost is False or (had_cost is None and note.limit == seen.limit):
        is_full = had_cost is None and len(seen.costs) >= _MOST_OWNERS
        return seen.costs if is_full else seen.costs | {note.owner: note.has_cost}
    return seen.costs if note.limit == seen.limit else {note.owner: False}


def on_note(turn: Turn, note: NoteStepLimit) -> None:
    _remember(turn, note)


def _remember(turn: Turn, note: NoteStepLimit) -> bool:
    """False if there is no room for another name."""
    of_steps = turn.live_limits.of_steps
    if (before := of_steps.get(note.name)) is None and len(of_steps) >= MOST_OF_STEPS:
        oldest = next(iter(of_steps))
        if turn.now_ms - of_steps[oldest].at_ms < _STALE_MS:
            return False
        del of_steps[oldest]
    seen = SeenLimit(note.limit, note.period_ms, note.keyed, [note.workflow], turn.now_ms)
    seen.costs = _costs(before or seen, note)
    if before is not None:
        if before.has_cost != seen.has_cost and has_overrides(turn, note.name):
            turn.later(Sweep(EVERYWHERE, "buckets", []))
        seen.keyed |= before.keyed
        seen.workflows = sorted({*before.workflows, note.workflow})
        del of_steps[note.name]  # so that they stay in order of time
    of_steps[note.name] = seen
    save_own_row(turn)
    return True
