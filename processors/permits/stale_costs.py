"""Finds the waiting steps whose cost a deploy may have lowered.

Only a replay of its body can tell a step's cost, and a deploy of bodies shows only as a change of
the workers. A worker that replays a run asks again if the step's limits are not those that it
waits for. So no attempt begins at an old cost, since a grant leads to a replay. What is left is
the step that an old cost keeps from its grant: the first of a queue, or one that is oversize. Its
run is woken if the workers are not those of when it asked.

Invariant: a change of the workers replays no backlog at once, but each step when it is first.
"""

from msgspec.structs import replace

from tidegate.processors.permits import queue
from tidegate.processors.rows import Bucket, Ticket
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas import commands as c
from tidegate.schemas.keys import EVERYWHERE, place


def workers_now(turn: Turn) -> str:
    """A hash of the live workers, on which all partitions come to agree."""
    return place(" ".join(sorted(turn.workers)))


def workers_changed(turn: Turn) -> None:
    if any(each.has_cost for each in turn.live_limits.of_steps.values()):
        turn.later(c.Sweep(EVERYWHERE, "costs", []))


def on_review(turn: Turn, review: c.ReviewCosts) -> None:
    oversize = queue.oversize(turn, review.to, review.cursor)
    for _, ticket in oversize:
        turn.charge()
        doubt(turn, ticket)
    if len(oversize) == CHUNK:
        turn.later(replace(review, cursor=oversize[-1][0]))
    else:
        turn.send(c.ServeBucket(review.to))


def doubt(turn: Turn, ticket: Ticket) -> None:
    if _is_stale(turn, ticket):
        turn.send(c.DoubtCost(ticket.id))


def doubt_first(turn: Turn, bucket: Bucket, first: Ticket) -> None:
    """Once, however often the queue is served while it waits."""
    if _is_stale(turn, first) and bucket.doubted != (mark := workers_now(turn) + first.id):
        bucket.doubted = mark
        turn.send(c.DoubtCost(first.id))


def _is_stale(turn: Turn, ticket: Ticket) -> bool:
    return bool(ticket.workers and turn.workers) and ticket.workers != workers_now(turn)
