"""Concurrency limits, throttles and rate limits: their names, and the order of their permits."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

from tidegate.schemas.declarations.amounts import amount, as_cost, as_weight
from tidegate.schemas.declarations.checks import Checker, KeyReader
from tidegate.schemas.declarations.controls import Concurrency, Fair, RateLimit, Throttle
from tidegate.schemas.declarations.reads import reads_of
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.keys import ControlName
from tidegate.schemas.plan import LimitRule
from tidegate.schemas.stored import dump

_KINDS: dict[type, str] = {
    Concurrency: "concurrency",
    Throttle: "throttle",
    RateLimit: "rate_limit",
}


@dataclass(frozen=True)
class Limit:
    """`name` is as declared. `processors.limit_identity` keeps its counts if that changes."""

    kind: str
    name: str
    limit: int
    period_ms: int
    key: KeyReader | None
    pool: str | None
    cost: KeyReader | None = None
    share: KeyReader | None = None  # the key of `fair=`
    weight: KeyReader | None = None
    max_waiting: int | None = None

    @property
    def order(self) -> tuple[Any, ...]:
        """The one order in which all workflows first ask their limits.

        Narrow keys come first, so that a key's backlog waits there, and need not be moved.
        Of two keys with as many fields, the one with the lower limit is taken to be the narrower.
        """
        if self.pool is not None:
            return (self.key is None, True, self.pool, self.kind != "throttle")
        fields = self.key.fields if self.key else 0
        return (self.key is None, False, -fields, self.kind != "throttle", self.limit)

    def rule(self, order: int = 0) -> LimitRule:
        key_reads = reads_of(self.key) if self.key else ""
        cost_reads = (reads_of(self.cost) or self.cost.label) if self.cost else None
        return LimitRule(self.limit, self.period_ms, order, self.max_waiting, key_reads, cost_reads)


def edition_of(limits: list[Limit]) -> int:
    """A hash of one workflow's limits, which says what the names in a route stand for."""
    return crc32(dump([(each.name, each.rule()) for each in limits])) if limits else 0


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
    limit = Limit(kind, name, check.count(f"{kind} limit", control.limit), period_ms, key, pool)
    if control.cost is not None:
        limit = replace(limit, cost=amount(check, f"{kind} cost", control.cost, payload, as_cost))
    if isinstance(control, RateLimit):
        return limit
    if control.fair is not None:
        fair = control.fair if isinstance(control.fair, Fair) else Fair(control.fair)
        limit = replace(
            limit,
            share=check.key(f"{kind} fair key", () if fair.key is None else fair.key, payload),
            weight=amount(check, f"{kind} weight", fair.weight, payload, as_weight),
        )
    if control.max_waiting is not None:
        most = check.count(f"{kind} max_waiting", control.max_waiting, least=0)
        limit = replace(limit, max_waiting=most)
    return limit
