"""The controls as users write them. A workflow checks them, so that an error can name it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from tidegate.schemas.durations import Duration
from tidegate.schemas.plan import Backfill, Overlap, SingletonMode

if TYPE_CHECKING:
    from tidegate.schemas.declarations.events import EventType

Key = str | tuple[str, ...] | list[str] | Callable[[Any], object]
Cost = int | str | Callable[[Any], int]  # a number of units, or where a payload has it


@dataclass(frozen=True)
class Debounce:
    """Run the latest start of a burst, at min(last + period, first + timeout)."""

    period: Duration
    key: Key | None = None
    timeout: Duration | None = None


@dataclass(frozen=True)
class Batch:
    """Run items together: when full, `timeout` after the first or `quiet` after the last.

    With `cost`, it also closes before an item would take it over `max_cost`.
    """

    max_size: int
    timeout: Duration
    key: Key | None = None
    quiet: Duration | None = None
    _: KW_ONLY
    cost: Cost | None = None
    max_cost: int | None = None


@dataclass(frozen=True)
class RateLimit:
    """Drop the starts beyond `limit` in any window of `period`."""

    limit: int
    period: Duration
    key: Key | None = None
    _: KW_ONLY
    cost: Cost | None = None


@dataclass(frozen=True)
class Singleton:
    """One start or run per key: a new one is skipped, or cancels the old one."""

    mode: SingletonMode
    key: Key | None = None


@dataclass(frozen=True)
class Fair:
    """Serve a limit's queue in shares, one for each value of `key`, in proportion to `weight`."""

    key: Key
    weight: float | str | Callable[[Any], float] = 1


@dataclass(frozen=True)
class Concurrency:
    """At most `limit` runs per key at once. A `pool` shares the slots between workflows."""

    limit: int
    key: Key | None = None
    pool: str | None = None
    _: KW_ONLY
    cost: Cost | None = None
    fair: Fair | Key | None = None
    max_waiting: int | None = None


@dataclass(frozen=True)
class Throttle:
    """At most `limit` admissions per key in any window of `period`. The excess waits."""

    limit: int
    period: Duration
    key: Key | None = None
    pool: str | None = None
    _: KW_ONLY
    cost: Cost | None = None
    fair: Fair | Key | None = None
    max_waiting: int | None = None


@dataclass(frozen=True)
class CancelOn:
    """Cancel earlier starts, and their runs, when an event has their key or passes `match`."""

    event: EventType[Any] | str
    key: Key | None = None
    match: Callable[[Any, Any], object] | None = None
    within: Duration | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Schedule:
    """Start the workflow at each slot of a cron expression of 5 fields, or 6 with seconds first."""

    cron: str
    timezone: str = "UTC"
    payload: Any = None
    _: KW_ONLY
    overlap: Overlap = "skip"
    backfill: Backfill = "skip"
    max_runtime: Duration | None = None
