"""Fair shares of a bucket's queue, by self-clocked fair queueing.

Each priority has a virtual clock. A share's tickets of one priority are a *line*, in order of rank,
and only the first of each line stands in the bucket's own queue. It is due there at the line's
start plus its cost over its weight. When it is served, the clock and the line's start move to that
time. A new line starts at the clock, so a share that was idle has neither credit nor debt.

Invariants:
- A line has a row in `lines` exactly while it has tickets, and a priority while it has lines.
- `sums` counts each share's tickets, over all priorities.
"""

import struct

from tidegate.processors.permits import sums
from tidegate.processors.rows import FairLine, Ticket
from tidegate.processors.tickets import priority_of
from tidegate.processors.turn import Turn

_DUE = "~"  # in the bucket's queue, after the tickets of the same priority that have no share


def _clock_key(address: str, rank: str) -> str:
    return f"{address}\x1d{priority_of(rank)}"


def _line_key(address: str, rank: str, share: str) -> str:
    return f"{_clock_key(address, rank)}:{share}"


def _share_key(address: str, share: str) -> str:
    return f"{address}\x1d:{share}"


def waiting(turn: Turn, address: str, share: str) -> int:
    return sums.get(turn, _share_key(address, share))


def are_in_use(turn: Turn, address: str, rank: str) -> bool:
    return turn.lines.get(_clock_key(address, rank)) is not None


def join(turn: Turn, address: str, ticket: Ticket, share: str) -> None:
    key, name = _line_key(address, ticket.rank, share), ticket.rank + ticket.id
    sums.add(turn, _share_key(address, share), 1)
    turn.queue.add(key, name, ticket)
    if (line := turn.lines.get(key)) is None:
        clock = turn.lines.get(clock_key := _clock_key(address, ticket.rank)) or FairLine()
        clock.size += 1
        turn.lines.put(clock_key, clock)
        line = FairLine(clock.start)
    line.size += 1
    if not line.first or name < line.first:
        if line.first:
            turn.queue.delete(address, _entry(line))
        _put_first(turn, address, line, ticket)
    turn.lines.put(key, line)


def leave(
    turn: Turn, address: str, rank: str, ticket_id: str, share: str, *, served: bool = False
) -> Ticket | None:
    """Take a ticket out of its line. None if it is not there."""
    key, name = _line_key(address, rank, share), rank + ticket_id
    if (ticket := turn.queue.get(key, name)) is None:
        return None
    turn.queue.delete(key, name)
    sums.add(turn, _share_key(address, share), -1)
    line, clock = turn.lines[key], turn.lines[clock_key := _clock_key(address, rank)]
    line.size -= 1
    if served:
        clock.start, line.start = max(clock.start, line.due), line.due
    if name == line.first:
        turn.queue.delete(address, _entry(line))
        if line.size and (following := turn.queue.first(key)):
            _put_first(turn, address, line, following[1])
    clock.size -= not line.size
    for at, row in ((key, line), (clock_key, clock)):
        turn.lines.put(at, row) if row.size else turn.lines.delete(at)
    return ticket


def _put_first(turn: Turn, address: str, line: FairLine, ticket: Ticket) -> None:
    line.first, line.due = ticket.rank + ticket.id, line.start + ticket.cost / ticket.weight
    turn.queue.add(address, _entry(line), ticket)


def _entry(line: FairLine) -> str:
    """The name of a line's first ticket in the bucket's queue. Positive floats sort as bytes."""
    return f"{priority_of(line.first)}{_DUE}{struct.pack('>d', line.due).hex()}{line.first}"
