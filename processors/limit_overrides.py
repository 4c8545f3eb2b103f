"""Overrides: numbers that an operator has put in place of a limit's declared one.

An override is a row of `overrides`, at the masked address of its key's bucket. One for all keys has
the address that a bucket with no key would have, and every partition keeps a copy of it.
`requests.limits` sets and lifts them.

Invariants:
- A key's override beats one for all keys, which beats the declaration.
- The tally `overrides` counts each limit's rows, so a limit that has none costs no read.
- An override counts for nothing from `until_ms` on, even before its row or copy has gone.
- An override counts for nothing while its limit has other units than it was set in.
"""

import math

from tidegate.processors.rows import LiveLimits, Override
from tidegate.processors.store import ONLY
from tidegate.processors.turn import Turn
from tidegate.schemas.keys import control_of, masked


def limit_at(turn: Turn, address: str, declared: float) -> float:
    """The limit in force at a bucket. One that is no longer declared, and so infinite, stays so."""
    override = override_at(turn, address)
    return declared if override is None or declared == math.inf else override.limit


def override_at(turn: Turn, address: str) -> Override | None:
    """The override in force at a bucket of this partition. Its address may be masked or not."""
    control = control_of(address)
    if turn.counts_any("overrides", control):
        own = turn.overrides.get(masked(address))
        if own is not None and _applies(turn, control, own):
            return own
    if for_all := turn.live_limits.for_all:
        shared = for_all.get(turn.plan.heirs.get(control, control))
        if shared is not None and _applies(turn, control, shared):
            return shared
    return None


def has_overrides(turn: Turn, control: str) -> bool:
    return control in turn.live_limits.for_all or turn.counts_any("overrides", control)


def _applies(turn: Turn, control: str, override: Override) -> bool:
    return not is_over(turn, override) and fits_units(turn, control, override)


def is_over(turn: Turn, override: Override) -> bool:
    return override.until_ms is not None and override.until_ms <= turn.now_ms


def units(turn: Turn, control: str) -> tuple[bool | None, int | None]:
    """An `Override`'s `has_cost` and `declared`, as they would be now."""
    if (rule := turn.plan.limit(control)) is not None:
        return rule.cost_reads is not None, None
    seen = turn.live_limits.of_steps.get(control)
    return (None, None) if seen is None else (seen.has_cost, seen.limit)


def fits_units(turn: Turn, control: str, override: Override) -> bool:
    """False if the limit has gained or lost its cost since. 0 means the same in any unit.

    Steps with a cost and without may share a pool, and are met only as they ask. So the units of
    their limit have changed only if its number has too.
    """
    has_cost, declared = units(turn, control)
    if not override.limit or (declared is not None and declared == override.declared):
        return True
    return {override.has_cost, has_cost} != {True, False}


def store(turn: Turn, address: str, override: Override | None) -> Override | None:
    """Write or delete the row of a bucket. Returns the override that was there."""
    address = masked(address)
    if (before := turn.overrides.get(address)) is not None:
        turn.cancel_timer(before.timer)
    if override is None:
        turn.overrides.delete(address)
    else:
        turn.overrides.put(address, override)
    turn.count("overrides", control_of(address), "", (override is not None) - (before is not None))
    return before


def store_copy(turn: Turn, control: str, override: Override | None) -> None:
    """Write or delete this partition's copy of an override for all keys."""
    if override is None:
        turn.live_limits.for_all.pop(control, None)
    else:
        turn.live_limits.for_all[control] = override
    save_own_row(turn)


def save_own_row(turn: Turn) -> None:
    if turn.live_limits != LiveLimits():
        turn.live_limit_sets.put(ONLY, turn.live_limits)
    else:
        turn.live_limit_sets.delete(ONLY)
