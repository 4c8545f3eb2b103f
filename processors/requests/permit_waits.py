"""What `describe` and `list` say of a bucket, and of a job, step or run that waits at one.

The asker's home knows what it asks for. Only the bucket's partition knows why it must wait.
"""

import math
from typing import Any

from tidegate.processors.limit_overrides import override_at
from tidegate.processors.permits import buckets, counter, loans, queue, shares, terms
from tidegate.processors.permits.bids import asking
from tidegate.processors.rows import Bucket, Run, Wait
from tidegate.processors.turn import Turn
from tidegate.schemas.keys import ControlName, control_of, key_of, kind_of
from tidegate.schemas.starts import UNIT, Charge
from tidegate.schemas.tasks import ForPermits

Json = dict[str, Any]


def asked(turn: Turn, address: str, charges: dict[str, Charge] | None) -> Json:
    """What a home can say of a wait at this bucket."""
    charge = (charges or {}).get(address, UNIT)
    return {
        "control": kind_of(address),
        "limit_name": turn.plan.declared_name(control_of(address)),
        "key": key_of(address),
        "cost": charge.cost,
        "share": charge.share,
        "weight": None if charge.share is None else charge.weight,
    }


def bucket_of_step(wait: Wait) -> str | None:
    """The bucket at which a step's attempt waits, if it does."""
    if isinstance(wait.what, ForPermits) and asking(wait) < len(wait.what.limits):
        return wait.what.limits[asking(wait)].bucket
    return None


def bucket_of_waking(run: Run) -> str | None:
    """The bucket at which a run waits to take its slots again, if it does."""
    if run.slots is not None and asking(run.slots) < len(run.slots.buckets):
        return run.slots.buckets[asking(run.slots)]
    return None


def summary(turn: Turn, address: str, bucket: Bucket) -> Json:
    at, name = buckets.stored_at(address), turn.plan.declared_name(control_of(address))
    limit, period_ms = terms.of(turn, at, bucket)
    declared, override = terms.declared(turn, at, bucket)[0], override_at(turn, at)
    first_ms = counter.first_spent_ms(turn, at, bucket)
    hold_ms = bucket.hold_ms if bucket.hold_ms > turn.now_ms else None
    return {
        "control": kind_of(address),
        "name": ControlName.parse(name).scope,
        "limit_name": name,
        "key": key_of(address),
        "limit": None if limit == math.inf else limit,
        "period_ms": period_ms or None,
        "in_use": bucket.held + bucket.spent,
        "waiting": bucket.waiting,
        "until": hold_ms or (None if first_ms is None else first_ms + period_ms),
        "oversize": bucket.oversize,
        "waiting_elsewhere": bucket.loans,
        "max_waiting": terms.max_waiting(turn, at),
        "hold_until": hold_ms,
        "override": None
        if override is None or declared == math.inf
        else {
            "key": override.key,
            "declared": declared,
            "until": override.until_ms,
            "by": override.by,
            "reason": override.reason,
        },
    }


def explained(turn: Turn, address: str, bucket: Bucket, ask: Json) -> Json:
    """Complete what `asked` gave, at the bucket's partition."""
    at, share = buckets.stored_at(address), ask.get("share")
    return (ask | summary(turn, address, bucket)) | {
        "cause": _cause(turn, at, bucket, ask.get("cost") or 1),
        "waiting_in_share": None if share is None else shares.waiting(turn, at, share),
    }


def _cause(turn: Turn, at: str, bucket: Bucket, cost: int) -> str:
    limit = terms.of(turn, at, bucket)[0]
    room = limit - bucket.held - bucket.spent
    if not limit:
        return "closed"
    if cost > limit:
        return "oversize"
    if bucket.hold_ms > turn.now_ms:
        return "hold"
    if cost > room:
        return "full"
    first = queue.first(turn, at, bucket)
    if first is not None and 0 <= room - first.cost < loans.ahead_of(turn, at, bucket, first):
        return "other_limit"
    return "queue"
