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

from tidegate.processors.rows import Override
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


def _applies(turn: Turn, control: str, override: Override) -> bool:
    return not is_over(turn, override) and fits_units(turn, control, override)


def is_over(turn: Turn, override: Override) -> bool:
    return override.until_ms is not None and override.until_ms <= turn.now_ms


def has_cost(turn: Turn, control: str) -> bool | None:
    """None for a limit that no workflow declares, since each step may give a cost or not."""
    rule = turn.plan.limit(control)
    return None if rule is None else rule.cost_reads is not None


def fits_units(turn: Turn, control: str, override: Override) -> bool:
    """False if the limit has gained or lost its cost since. 0 means the same in any unit."""
    return not override.limit or {override.has_cost, has_cost(turn, control)} != {True, False}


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
    if turn.live_limits.for_all or turn.live_limits.of_steps:
        turn.live_limit_sets.put(ONLY, turn.live_limits)
    else:
        turn.live_limit_sets.delete(ONLY)
