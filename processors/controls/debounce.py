"""Debounce: of the starts that come close together at one key, only the latest goes on.

Such starts are a *burst*. Each supersedes the one before it. The burst is due at min(last + period,
first + timeout), and its latest start is then the winner. A winner may still wait at later
controls, so it is remembered as `earlier`, for the next winner to replace.

Invariants:
- A burst has a timer exactly while it has a `latest`.
- `latest` and `earlier` name starts that are still waiting. With neither, the row is deleted.
"""

from tidegate.processors.rows import Burst, Claimant, Waiting
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import BurstDue
from tidegate.schemas.keys import debounce_key_of, key_of
from tidegate.schemas.starts import Route


def join(turn: Turn, address: str, row: Waiting) -> Waiting | None:
    """Make a start the latest of its burst, and return the one that it replaces."""
    burst = turn.bursts.get(address) or Burst()
    previous = turn.starts[burst.latest] if burst.latest else None
    burst.latest, burst.last_ms = row.start.ref, turn.now_ms
    if previous is None:
        burst.first_ms = turn.now_ms
        arm(turn, address, burst, row.start.workflow)
        key = own_key(row.start.route)
        turn.note(row.start.id, "waiting", row.start.workflow, control="debounce", key=key)
    else:
        row.first_ms = previous.first_ms
        row.collapsed += previous.collapsed
    turn.bursts.put(address, burst)
    return previous


def own_key(route: Route) -> str | None:
    """The debounce key as declared, without the batch key that precedes it in the address."""
    return debounce_key_of(key_of(route.debounce or ""), key_of(route.batch or ""))


def due_ms(turn: Turn, burst: Burst, workflow: str) -> int:
    rule = turn.plan.workflows[workflow].debounce
    return turn.now_ms if rule is None else rule.due_ms(burst.first_ms, burst.last_ms)


def arm(turn: Turn, address: str, burst: Burst, workflow: str) -> None:
    """Set the burst's timer. Later starts do not move it: if it fires early, it is set again."""
    turn.cancel_timer(burst.timer)
    at_ms = max(turn.now_ms, due_ms(turn, burst, workflow))
    burst.timer = turn.set_timer(BurstDue(address, workflow), at_ms, workflow=workflow)
    turn.bursts.put(address, burst)


def winner(turn: Turn, due: BurstDue) -> Waiting | None:
    """End the burst and return its latest start. If it is not due yet, set its timer again."""
    burst = turn.bursts[due.to]
    burst.timer = None
    if due_ms(turn, burst, due.workflow) > turn.now_ms:
        arm(turn, due.to, burst, due.workflow)
        return None
    assert burst.latest is not None
    row = turn.starts[burst.latest]
    burst.latest = None
    _save(turn, due.to, burst)
    return row


def earlier(turn: Turn, address: str) -> Waiting | None:
    """The winner of an earlier burst, if it still waits."""
    burst = turn.bursts.get(address)
    return turn.starts[burst.earlier] if burst and burst.earlier else None


def is_redelivery(turn: Turn, row: Waiting, first: Claimant) -> bool:
    """Whether a start must stay out of its burst, since `first` came with its idempotency key.

    It may take the place of a start with that key, and it may run if the key is free and no newer
    start waits.
    """
    route = row.start.route
    burst = turn.bursts.get(route.debounce or "") or Burst()
    newest = burst.latest or burst.earlier
    pushes_out = newest is not None and turn.starts[newest].start.route.claim != route.claim
    return pushes_out or (first.holds and first.ref != burst.earlier)


def remember(turn: Turn, address: str, row: Waiting) -> None:
    """Note that a burst's winner has gone on, so that the next winner can replace it."""
    burst = turn.bursts.get(address) or Burst()
    burst.earlier = row.start.ref
    turn.bursts.put(address, burst)


def leave(turn: Turn, address: str, ref: str) -> None:
    """Take a start that has its receipt out of its burst."""
    burst = turn.bursts.get(address)
    if burst is None:
        return
    if burst.latest == ref:
        turn.cancel_timer(burst.timer)
        burst.latest = burst.timer = None
        _save(turn, address, burst)
    elif burst.earlier == ref:
        burst.earlier = None
        _save(turn, address, burst)


def _save(turn: Turn, address: str, burst: Burst) -> None:
    if burst.latest or burst.earlier:
        turn.bursts.put(address, burst)
    else:
        turn.bursts.delete(address)
