"""Who is next at a bucket: by priority, then those that come back, then by fair share or age.

A ticket that costs more than the whole limit is *oversize*. It waits apart, by cost, until the
limit is raised.

Invariants:
- `Bucket.waiting` counts all tickets here, and `Bucket.oversize` those apart.
- A bucket is in `crowded` exactly while any wait.
- Every ticket that is not apart needs all the other limits in `Bucket.common`.
"""

from tidegate.processors.permits import shares
from tidegate.processors.rows import Bucket, Ticket
from tidegate.processors.tickets import is_returning
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.keys import control_of
from tidegate.schemas.starts import Charge


def _apart(address: str) -> str:
    return f"{address}\x1doversize"


def _name_apart(cost: int, ticket_id: str) -> str:
    return f"{cost:016x}{ticket_id}"


def add(turn: Turn, address: str, bucket: Bucket, ticket: Ticket, readable: str) -> None:
    if not bucket.waiting:
        turn.crowded.put(address, readable)
    _line_up(turn, address, bucket, ticket)
    bucket.waiting += 1
    turn.count("permits", control_of(address), "queued", 1)


def _line_up(turn: Turn, address: str, bucket: Bucket, ticket: Ticket) -> None:
    if bucket.waiting == bucket.oversize:
        bucket.common = ticket.others
    elif bucket.common:
        bucket.common = tuple([each for each in bucket.common if each in ticket.others])
    bucket.fair |= ticket.share is not None
    if is_returning(ticket.rank):  # it has had its share's turn
        ticket.share = None
    elif ticket.share is None and bucket.fair and shares.are_in_use(turn, address, ticket.rank):
        ticket.share = ""  # of a pool's members that are not fair, which would else go first
    if ticket.share is None:
        turn.queue.add(address, ticket.rank + ticket.id, ticket)
    else:
        shares.join(turn, address, ticket, ticket.share)


def first(turn: Turn, address: str, bucket: Bucket) -> Ticket | None:
    found = turn.queue.first(address) if bucket.waiting > bucket.oversize else None
    return None if found is None else found[1]


def take(turn: Turn, address: str, bucket: Bucket, ticket: Ticket) -> None:
    """Take out the first ticket, which is served."""
    _step_out(turn, address, ticket, served=True)
    _count_out(turn, address, bucket)


def _step_out(turn: Turn, address: str, ticket: Ticket, *, served: bool = False) -> None:
    if ticket.share is None:
        turn.queue.delete(address, ticket.rank + ticket.id)
    else:
        shares.leave(turn, address, ticket.rank, ticket.id, ticket.share, served=served)


def _count_out(turn: Turn, address: str, bucket: Bucket) -> None:
    bucket.waiting -= 1
    turn.count("permits", control_of(address), "queued", -1)
    if not bucket.waiting:
        turn.crowded.delete(address)


def withdraw(
    turn: Turn, address: str, bucket: Bucket, ticket_id: str, rank: str, charge: Charge
) -> Ticket | None:
    """Take a ticket out from wherever it waits. None if it does not."""
    apart = _apart(address), _name_apart(charge.cost or 1, ticket_id)
    if ticket := turn.queue.get(address, rank + ticket_id):
        turn.queue.delete(address, rank + ticket_id)
    elif bucket.oversize and (ticket := turn.queue.get(*apart)):
        turn.queue.delete(*apart)
        _count_oversize(turn, address, bucket, -1)
    elif bucket.fair:
        ticket = shares.leave(turn, address, rank, ticket_id, charge.share or "")
    if ticket is not None:
        _count_out(turn, address, bucket)
    return ticket


def set_apart(turn: Turn, address: str, bucket: Bucket, ticket: Ticket) -> None:
    _step_out(turn, address, ticket)
    turn.queue.add(_apart(address), _name_apart(ticket.cost, ticket.id), ticket)
    _count_oversize(turn, address, bucket, 1)


def oversize(turn: Turn, address: str, after: str) -> list[tuple[str, Ticket]]:
    """The next `CHUNK` of those that wait apart, each with its cursor."""
    return turn.queue.scan(_apart(address), CHUNK, after)


def _count_oversize(turn: Turn, address: str, bucket: Bucket, change: int) -> None:
    bucket.oversize += change
    turn.count("permits", control_of(address), "oversize", change)


def bring_back(turn: Turn, address: str, bucket: Bucket, limit: float) -> bool:
    """Put the cheapest oversize ticket back in its place, if the limit now allows it."""
    cheapest = turn.queue.first(_apart(address)) if bucket.oversize else None
    if cheapest is None or cheapest[1].cost > limit:
        return False
    turn.queue.delete(_apart(address), cheapest[0])
    _line_up(turn, address, bucket, cheapest[1])
    _count_oversize(turn, address, bucket, -1)
    return True
