"""A function that turns the records of an existing topic into starts and events."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.durations import Duration, Instant

Since = Literal["beginning", "now"]


@dataclass(frozen=True)
class SourceRecord:
    """A record of the existing topic. A tombstone's value is None."""

    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    topic: str
    partition: int
    offset: int


@dataclass(frozen=True)
class Start:
    """What a source yields to start a workflow."""

    workflow: Workflow[Any, Any] | str
    payload: Any = None
    _: KW_ONLY
    at: Instant | None = None
    delay: Duration | None = None
    tenant: str | None = None
    context: Any = None
    signal: tuple[str, Any] | None = None


@dataclass(frozen=True)
class Event:
    """What a source yields to emit an event."""

    event: EventType[Any] | str
    payload: Any = None
    _: KW_ONLY
    tenant: str | None = None


@dataclass(frozen=True)
class SourceDeclaration:
    topic: str
    name: str
    fn: Callable[[SourceRecord], Any]
    since: Since
