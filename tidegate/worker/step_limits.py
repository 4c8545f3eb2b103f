"""The buckets whose permits each attempt of a step needs, and what it costs there."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tidegate.schemas.declarations.amounts import as_cost
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.checks import Checker
from tidegate.schemas.declarations.controls import Concurrency, RateLimit, Throttle
from tidegate.schemas.declarations.limits import Limit, check_limits
from tidegate.schemas.declarations.reads import code_reads_of, hint_of
from tidegate.schemas.declarations.values import ANY
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import ControlName, control_of, kind_of
from tidegate.schemas.tasks import ForPermits, LimitTraits, StepLimit
from tidegate.topology.intake.routing import charge_of_all, limit_bucket

Concurrencies = Concurrency | Sequence[Concurrency] | None
Throttles = Throttle | Sequence[Throttle] | None


def permits_for(
    catalog: Catalog,
    workflow: str,
    subject: str,
    fn: Callable[..., Any],
    items: Sequence[object],
    concurrency: Concurrencies,
    throttle: Throttles,
) -> ForPermits | None:
    """Keys read the run's payload, or a batch's first item. Costs that items give are added up.

    With no pool, the workflow's calls of `fn` share the limit.
    """
    check = Checker(subject)
    controls: list[Concurrency | Throttle | RateLimit] = [
        *check.several("throttle", throttle, Throttle),
        *check.several("concurrency", concurrency, Concurrency),
    ]
    owner = f"{workflow}.{_name_of(fn)}"
    limits = [_with_units(each) for each in check_limits(check, owner, controls, ANY)]
    limits.sort(key=lambda each: each.order)
    run_pools = {limit.pool for _, limit in catalog.pools.values()}
    for limit in limits:
        if limit.pool in run_pools:
            raise check.error(f"pool {limit.pool!r} admits runs; a pool serves runs or steps")
        if limit.max_waiting is not None:
            raise check.error("max_waiting is for a workflow's limits, since no step is dropped")
    wanted = [
        StepLimit(limit_bucket(it, items[0]), it.limit, it.period_ms, _traits(it, items[0]))
        for it in limits
    ]
    charges = {
        at.bucket: charge_of_all(
            limit, items if limit.cost and limit.cost.reads_payload else items[:1]
        )
        for at, limit in zip(wanted, limits, strict=True)
        if limit.cost or limit.share
    }
    return ForPermits(tuple(wanted), charges or None, owner) if wanted else None


def _with_units(limit: Limit) -> Limit:
    """One that gains a cost is another limit, so its name says what it counts."""
    if limit.cost is None or limit.pool is not None:
        return limit
    return replace(limit, name=f"{limit.name}*{','.join(limit.cost.paths) or 'cost'}")


def _traits(limit: Limit, payload: object) -> LimitTraits | None:
    if limit.pool is not None:
        return None
    traits, key, cost = LimitTraits(limit.kind, limit.period_ms), limit.key, limit.cost
    if key is not None:
        traits.key, traits.key_reads = key.label, code_reads_of(key)
    if cost is not None:
        traits.cost, traits.cost_reads = ",".join(cost.paths), code_reads_of(cost)
    traits.hint = hint_of(filter(None, (key, cost)), payload)
    return traits


def with_cost(
    settled: dict[str, int] | None, pools: Collection[str | None], cost: object, pool: str | None
) -> dict[str, int]:
    """What is settled after one more `ctx.settle`, by one who took these throttles with a cost."""
    if not pools:
        raise InvalidInput("has nothing to settle, since it took no throttle with a cost=")
    if pool is not None and pool not in pools:
        known = ", ".join(sorted(repr(each) for each in pools if each)) or "none"
        raise InvalidInput(f"took no pool {pool!r} with a cost=; it took {known}")
    try:
        units = as_cost(cost, least=0)
    except InvalidInput as error:
        raise InvalidInput(f"settles a cost that {error}") from None
    return {"": units} if pool is None else {**(settled or {}), pool: units}


def costed_pools(permits: ForPermits | None) -> list[str | None]:
    """The pool, or None, of each of a step's throttles that has a cost."""
    return [
        ControlName.parse(control_of(bucket)).pool
        for bucket, charge in ((permits and permits.charges) or {}).items()
        if charge.cost is not None and kind_of(bucket) == "throttle"
    ]


def _name_of(fn: Callable[..., Any]) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    return getattr(fn, "__name__", type(fn).__name__)
