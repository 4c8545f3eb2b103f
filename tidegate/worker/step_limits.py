"""The buckets whose permits each attempt of a step needs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.checks import Checker
from tidegate.schemas.declarations.controls import Concurrency, RateLimit, Throttle
from tidegate.schemas.declarations.limits import check_limits
from tidegate.schemas.declarations.values import ANY
from tidegate.schemas.tasks import ForPermits, StepLimit
from tidegate.topology.intake.routing import limit_bucket

Concurrencies = Concurrency | Sequence[Concurrency] | None
Throttles = Throttle | Sequence[Throttle] | None


def permits_for(
    catalog: Catalog,
    workflow: str,
    subject: str,
    fn: Callable[..., Any],
    payload: object,
    concurrency: Concurrencies,
    throttle: Throttles,
) -> ForPermits | None:
    """Keys read the run's payload. With no pool, the workflow's calls of `fn` share the limit."""
    check = Checker(subject)
    controls: list[Concurrency | Throttle | RateLimit] = [
        *check.several("throttle", throttle, Throttle),
        *check.several("concurrency", concurrency, Concurrency),
    ]
    owner = f"{workflow}.{_name_of(fn)}"
    limits = sorted(check_limits(check, owner, controls, ANY), key=lambda each: each.order)
    run_pools = {limit.pool for _, limit in catalog.pools.values()}
    for limit in limits:
        if limit.pool in run_pools:
            raise check.error(f"pool {limit.pool!r} admits runs; a pool serves runs or steps")
    wanted = [StepLimit(limit_bucket(each, payload), each.limit, each.period_ms) for each in limits]
    return ForPermits(tuple(wanted)) if wanted else None


def _name_of(fn: Callable[..., Any]) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    return getattr(fn, "__name__", type(fn).__name__)
