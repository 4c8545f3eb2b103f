"""Where a bucket's limit and period come from: the plan or the steps there, and any override."""

import math

from tidegate.processors.limit_overrides import limit_at
from tidegate.processors.rows import Bucket, Terms, Ticket
from tidegate.processors.turn import Turn
from tidegate.schemas.keys import control_of


def of(turn: Turn, address: str, bucket: Bucket) -> tuple[float, int]:
    """The limit and period that apply to a bucket now."""
    limit, period_ms = declared(turn, address, bucket)
    return limit_at(turn, address, limit), period_ms


def declared(turn: Turn, address: str, bucket: Bucket) -> tuple[float, int]:
    """The limit and period that the code gives a bucket. A removed control has no limit.

    Steps bring their own numbers. Where those differ, the strictest apply to all.
    """
    if bucket.limit is None:
        rule = turn.plan.limit(control_of(address))
        return (math.inf, 0) if rule is None else (rule.limit, rule.period_ms)
    if binding := _binding(turn, bucket):
        return min(it.limit for it in binding), max(it.period_ms for it in binding)
    return bucket.limit, bucket.period_ms


def max_waiting(turn: Turn, address: str) -> int | None:
    rule = turn.plan.limit(control_of(address))
    return None if rule is None else rule.max_waiting


def _binding(turn: Turn, bucket: Bucket) -> list[Terms]:
    """The numbers of the steps that hold, await or have lately spent a permit here."""
    return [each for each in bucket.asked or () if each.tickets or each.until_ms > turn.now_ms]


def count(
    turn: Turn, bucket: Bucket, ticket: Ticket, change: int, used_ms: int | None = None
) -> None:
    """Count a step's ticket in or out, under the limit and period that it asked for."""
    if ticket.limit is None:
        return
    asked = bucket.asked = _binding(turn, bucket)
    same = (it for it in asked if (it.limit, it.period_ms) == (ticket.limit, ticket.period_ms))
    if (own := next(same, None)) is None:
        asked.append(own := Terms(ticket.limit, ticket.period_ms))
    own.tickets += change
    if used_ms is not None:
        own.until_ms = max(own.until_ms, used_ms + own.period_ms)
