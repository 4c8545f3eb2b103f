"""Turns a call's arguments into the records to publish."""

from collections.abc import Iterable
from typing import Any, TypedDict, TypeVar

from tidegate.interface.handles import StartName
from tidegate.interface.operations import AnyWorkflow, Operations
from tidegate.schemas import json_records, limits
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.sources import Start
from tidegate.schemas.declarations.workflows import Workflow, workflow_name
from tidegate.schemas.durations import Duration, Instant
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import NO_TENANT
from tidegate.schemas.records import StartRecord

T = TypeVar("T")
Keyed = tuple[str, bytes]  # a record's Kafka key, and its value
_TICK_S = 0.001


class SharedOptions(TypedDict, total=False):
    at: Instant | None
    delay: Duration | None
    tenant: str | None
    context: object
    signal: tuple[str, object] | None


class StartOptions(SharedOptions, total=False):
    id: str | None


class EventOptions(TypedDict, total=False):
    id: str | None
    tenant: str | None


class Interface(Operations[T]):
    def _one_start(
        self, workflow: AnyWorkflow, payload: object, options: StartOptions
    ) -> tuple[StartName, Keyed]:
        """The start's name, and what to publish."""
        return _ready(*self._composer.start(workflow, payload, **options))

    def _many_starts(
        self, workflow: Any, payloads: Iterable[Any] | None, options: SharedOptions
    ) -> tuple[list[StartName], list[Keyed]]:
        if payloads is None and not isinstance(workflow, Workflow | str):
            workflow, payloads = None, workflow
        if payloads is None or isinstance(payloads, str | bytes | dict):
            raise TypeError("start_many takes a workflow and its payloads, or Start objects")
        names, records, compose = [], [], self._composer.start
        for number, each in enumerate(payloads):
            try:
                if isinstance(each, Start):
                    composed = compose(each.workflow, each.payload, **_own(each, options))
                elif workflow is None:
                    raise TypeError(f"start_many: item {number} is not a Start")
                else:
                    composed = compose(workflow, each, **options)
            except InvalidInput as error:
                raise InvalidInput(f"item {number}: {error}; nothing was published") from None
            name, record = _ready(*composed)
            names.append(name)
            records.append(record)
        return names, records

    def _one_event(
        self, event: EventType[Any] | str, payload: object, options: EventOptions
    ) -> tuple[Keyed, float]:
        """What to publish, and how many seconds to let pass once Kafka has it.

        Kafka's times are whole milliseconds, and an event cancels a start that ties with it. So
        `emit` returns only when whatever is sent next will have a later time.
        """
        key, record = self._composer.event(event, payload, **options)
        pause_s = _TICK_S if self._catalog.orders_starts(record.name) else 0
        return (key, json_records.write(record)), pause_s

    def _named(self, workflow: AnyWorkflow, start_id: str, tenant: str | None) -> StartName:
        if tenant not in (None, NO_TENANT):
            limits.check_name("tenant", tenant)
        name = limits.check_name("workflow", workflow_name(workflow))
        return StartName(name, limits.check_name("start_id", start_id), tenant)


def _ready(key: str, record: StartRecord) -> tuple[StartName, Keyed]:
    name = StartName(record.workflow, record.id or "", record.tenant or NO_TENANT)
    return name, (key, json_records.write(record))


def _own(start: Start, shared: SharedOptions) -> Any:
    own = {name: getattr(start, name) for name in SharedOptions.__optional_keys__}
    return {**shared, **{name: value for name, value in own.items() if value is not None}}
