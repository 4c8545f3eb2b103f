"""The options of `app.workflow` and `app.external`. `batch` is apart: it changes the types."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from tidegate.schemas.declarations.controls import (
    CancelOn,
    Concurrency,
    Debounce,
    Key,
    RateLimit,
    Schedule,
    Singleton,
    Throttle,
)
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.durations import Duration

if TYPE_CHECKING:
    from tidegate.schemas.declarations.workflows import Workflow


class Options(TypedDict, total=False):
    tenant: Key | None
    debounce: Debounce | None
    idempotency_key: Key | None
    rate_limit: RateLimit | Sequence[RateLimit] | None
    singleton: Singleton | None
    concurrency: Concurrency | Sequence[Concurrency] | None
    throttle: Throttle | Sequence[Throttle] | None
    priority: Key | None
    start_timeout: Duration | None
    finish_timeout: Duration | None
    cancel_on: CancelOn | Sequence[CancelOn] | None
    cancel_grace: Duration
    on_failure: "Workflow[Any, Any] | str | None"
    on: EventType[Any] | str | Sequence[EventType[Any] | str] | None
    schedule: Schedule | None
    encrypt: bool
    keep_runs: Duration | None
    labels: Mapping[str, Key]


class BodyOptions(Options, total=False):
    signals: Mapping[str, Any]
    updates: Mapping[str, Any]
    version: str | int
    compatible_with: str | int | Sequence[str | int]
    patches: Sequence[str]
    suspend_on_failure: bool
    release_on_wait: bool


class ExternalOptions(Options, total=False):
    heartbeat_timeout: Duration | None
