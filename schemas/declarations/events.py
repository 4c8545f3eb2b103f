"""A declared kind of event."""

from typing import Any, Generic, TypeVar

from tidegate.schemas.declarations.checks import Checker
from tidegate.schemas.declarations.controls import Key
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.durations import Duration

P = TypeVar("P")


class EventType(Generic[P]):
    def __init__(
        self, name: str, payload: Any, key: Key | None, keep: Duration, tenant: Key | None = None
    ) -> None:
        check = Checker(f"event {name!r}")
        self.name = check.name("its name", name)
        self.payload: ValueType[P] = check.value_type("its payload type", payload).with_every_field
        self.key = check.key("key", key, self.payload)
        self.tenant = check.single_key("tenant", tenant, self.payload)
        self.keep_ms = check.duration("keep", keep)

    def __repr__(self) -> str:
        return f"<event {self.name}>"


def event_name(event: "EventType[Any] | str") -> str:
    return event.name if isinstance(event, EventType) else event
