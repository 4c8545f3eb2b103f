"""A bucket's note of the tickets that have had their turn here, and wait at another limit.

Such a ticket has *lent* its units: it holds nothing, and will ask again. Its loan counts only
against those that would have to wait behind it there too. Without that, a backlog would move from
one queue to the other whenever the bottleneck does.

Invariants:
- A ticket has at most one loan here, and `Bucket.loans` counts them.
- `loans` orders them by the limit that they wait at, and `sums` adds up each such group's units.
"""

from tidegate.processors.permits import sums
from tidegate.processors.rows import Bucket, Loan, Ticket
from tidegate.processors.tickets import priority_of
from tidegate.processors.turn import Turn

CAPPED = "+"  # begins the name of a limit with `max_waiting`, whose backlog must come to it


def _group(address: str, other: str) -> str:
    return f"{address}\x1e{other}"


def add(turn: Turn, address: str, bucket: Bucket, ticket_id: str, loan: Loan) -> None:
    turn.lenders.put(f"{address}\x00{ticket_id}", loan)
    turn.loans.add(_group(address, loan.waits_at), loan.rank + ticket_id, True)
    sums.add(turn, _group(address, loan.waits_at), loan.cost)
    bucket.loans += 1


def has(turn: Turn, address: str, bucket: Bucket, ticket_id: str) -> bool:
    return bucket.loans > 0 and turn.lenders.get(f"{address}\x00{ticket_id}") is not None


def remove(turn: Turn, address: str, bucket: Bucket, ticket_id: str) -> Loan | None:
    key = f"{address}\x00{ticket_id}"
    if (loan := turn.lenders.get(key) if bucket.loans else None) is not None:
        turn.lenders.delete(key)
        turn.loans.delete(_group(address, loan.waits_at), loan.rank + ticket_id)
        sums.add(turn, _group(address, loan.waits_at), -loan.cost)
        bucket.loans -= 1
    return loan


def followed_by(turn: Turn, address: str, ticket: Ticket) -> str | None:
    """A limit that this ticket needs too, and at which others have gone to wait."""
    return next((it for it in ticket.others if sums.get(turn, _group(address, it))), None)


def ahead_of(turn: Turn, address: str, bucket: Bucket, first: Ticket) -> int:
    """The lent units that count against the whole queue, of which this is the first ticket."""
    units = 0
    for other in bucket.common:
        group = _group(address, other)
        if other.startswith(CAPPED) or not (lent := sums.get(turn, group)):
            continue
        is_behind = (turn.loans.first_name(group) or "") < first.rank
        if is_behind and not turn.loans.scan(group, 1, priority_of(first.rank) + "~"):
            units += lent  # none of them has a lower priority
    return units
