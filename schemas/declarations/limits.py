"""Concurrency limits, throttles and rate limits: their names, and the order of their permits."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from tidegate.schemas.declarations.checks import Checker, KeyReader
from tidegate.schemas.declarations.controls import Concurrency, RateLimit, Throttle
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.keys import ControlName

_KINDS: dict[type, str] = {
    Concurrency: "concurrency",
    Throttle: "throttle",
    RateLimit: "rate_limit",
}


@dataclass(frozen=True)
class Limit:
    """`name` names its buckets, so it stays the same when only the numbers change."""

    kind: str
    name: str
    limit: int
    period_ms: int
    key: KeyReader | None
    pool: str | None

    @property
    def order(self) -> tuple[Any, ...]:
        """One order for all workflows, so no two starts can each hold what the other needs.

        Narrow keys come first, so that one key's backlog never sits on a wider limit's permits.
        Of two keys with as many fields, the one with the lower limit is taken to be the narrower.
        """
        if self.pool is not None:
            return (self.key is None, True, self.pool, self.kind != "throttle")
        fields = self.key.fields if self.key else 0
        return (self.key is None, False, -fields, self.kind != "throttle", self.limit)


def check_limits(
    check: Checker,
    owner: str,
    controls: list[Concurrency | Throttle | RateLimit],
    payload: ValueType[Any],
) -> list[Limit]:
    limits = []
    seen: Counter[str] = Counter()
    for control in controls:
        limit = _check_limit(check, owner, control, payload)
        seen[limit.name] += 1
        if seen[limit.name] > 1:
            if limit.pool is not None:
                raise check.error(f"{limit.kind} names pool {limit.pool!r} twice")
            limit = replace(limit, name=f"{limit.name}#{seen[limit.name]}")
        limits.append(limit)
    return limits


def _check_limit(
    check: Checker, owner: str, control: Concurrency | Throttle | RateLimit, payload: ValueType[Any]
) -> Limit:
    kind = _KINDS[type(control)]
    key = check.key(f"{kind} key", control.key, payload)
    pool = None if isinstance(control, RateLimit) else control.pool
    if pool is not None:
        name = ControlName.of_pool(kind, check.name(f"{kind} pool", pool)).text
    else:
        name = ControlName.of_limit(kind, owner, key.label if key else "").text
    period_ms = 0
    if not isinstance(control, Concurrency):
        period_ms = check.duration(f"{kind} period", control.period)
    return Limit(kind, name, check.count(f"{kind} limit", control.limit), period_ms, key, pool)
