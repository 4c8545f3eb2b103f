"""Counts a bucket's units: those that tickets hold, and those of a throttle that are spent.

Invariants:
- Holders are a set of tickets, so a second return of one ticket does nothing.
- `held` adds up the costs in `Bucket.holders` and in the table `holders`, and `spent` the rows of
  `spent`. The partition's tally of permits adds up both.
"""

from tidegate.processors.rows import Bucket, Ticket
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.keys import control_of

OWN_HOLDERS = 16  # holders kept in the bucket's own row, which is written at every change anyway
_TIME_DIGITS = 12


def hold(turn: Turn, address: str, bucket: Bucket, ticket: Ticket) -> None:
    bucket.held += ticket.cost
    if len(bucket.holders) < OWN_HOLDERS:
        bucket.holders[ticket.id] = ticket
    else:
        turn.holders.add(address, ticket.id, ticket)
    turn.count("permits", control_of(address), "", ticket.cost)


def release(turn: Turn, address: str, bucket: Bucket, ticket: str) -> Ticket | None:
    """Remove a ticket from the holders and return it. None if it holds no permit."""
    if (holder := bucket.holders.pop(ticket, None)) is None:
        if (holder := turn.holders.get(address, ticket)) is None:
            return None
        turn.holders.delete(address, ticket)
    bucket.held -= holder.cost
    turn.count("permits", control_of(address), "", -holder.cost)
    return holder


def holders(turn: Turn, address: str, bucket: Bucket, most: int) -> list[Ticket]:
    own = list(bucket.holders.values())
    rest = turn.holders.scan(address, most) if bucket.held > sum(it.cost for it in own) else ()
    return [*own, *(ticket for _, ticket in rest)][:most]


def spend(turn: Turn, address: str, bucket: Bucket, ticket: str, used_ms: int, units: int) -> None:
    turn.spent.add(address, _use(used_ms, ticket), units)
    bucket.spent += units
    bucket.last_spent_ms = max(bucket.last_spent_ms, used_ms)
    turn.count("permits", control_of(address), "", units)


def _refund(turn: Turn, address: str, bucket: Bucket, use: str) -> None:
    """Stop counting a use, if it still counts."""
    if (units := turn.spent.get(address, use)) is not None:
        turn.spent.delete(address, use)
        bucket.spent -= units
        turn.count("permits", control_of(address), "", -units)


def settle(turn: Turn, address: str, bucket: Bucket, ticket: str, used_ms: int, units: int) -> None:
    """Have a use count as so many units, in place of what it has counted as."""
    _refund(turn, address, bucket, _use(used_ms, ticket))
    if units:
        spend(turn, address, bucket, ticket, used_ms, units)


def _use(used_ms: int, ticket: str) -> str:
    return f"{used_ms:0{_TIME_DIGITS}x}{ticket}"


def first_spent_ms(turn: Turn, address: str, bucket: Bucket) -> int | None:
    name = turn.spent.first_name(address) if bucket.spent else None
    return None if name is None else int(name[:_TIME_DIGITS], 16)


def expire(turn: Turn, address: str, bucket: Bucket, period_ms: int) -> int | None:
    """Free the spent units whose period is over. Returns when to do so again, if ever."""
    for _ in range(CHUNK):
        if (used_ms := first_spent_ms(turn, address, bucket)) is None:
            return None
        if used_ms + period_ms > turn.now_ms:
            return used_ms + period_ms
        _refund(turn, address, bucket, turn.spent.first_name(address) or "")
        turn.charge()
    return turn.now_ms
