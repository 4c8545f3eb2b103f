"""The calls of `Client` and `Simulation`."""

import builtins
import time
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, Self, TypeVar, Unpack, overload

from tidegate.interface.base import EventOptions, Interface, Keyed, SharedOptions, StartOptions
from tidegate.interface.handles import Handle
from tidegate.interface.questions import Question
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.sources import Start
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.records import Reply

P = TypeVar("P")
R = TypeVar("R")


class BlockingCalls(Interface[Reply]):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _publish(self, topic: str, records: builtins.list[Keyed]) -> None:
        """Returns once the topic has them all."""

    @abstractmethod
    def _answer(self, question: Question, timeout_s: float | None) -> dict[str, Any]:
        """Put a question until it is answered, and give the reply's result."""

    def _let_pass(self, pause_s: float) -> None:
        """Wait for Kafka's clock to move on."""
        time.sleep(pause_s)

    @overload
    def start(self, workflow: Workflow[None, R], **options: Unpack[StartOptions]) -> Handle[R]: ...
    @overload
    def start(
        self, workflow: Workflow[P, R], payload: P, **options: Unpack[StartOptions]
    ) -> Handle[R]: ...
    @overload
    def start(
        self, workflow: str, payload: object = None, **options: Unpack[StartOptions]
    ) -> Handle[Any]: ...
    def start(
        self, workflow: Any, payload: object = None, **options: Unpack[StartOptions]
    ) -> Handle[Any]:
        """Returns once Kafka has the record. A start sent again with the same `id` is ignored."""
        name, record = self._one_start(workflow, payload, options)
        self._publish("starts", [record])
        return Handle(name, self._catalog, self._answer)

    @overload
    def start_many(
        self,
        workflow: Workflow[P, R],
        payloads: Iterable[P | Start],
        **options: Unpack[SharedOptions],
    ) -> builtins.list[Handle[R]]: ...
    @overload
    def start_many(
        self, workflow: str, payloads: Iterable[object], **options: Unpack[SharedOptions]
    ) -> builtins.list[Handle[Any]]: ...
    @overload
    def start_many(
        self, workflow: Iterable[Start], **options: Unpack[SharedOptions]
    ) -> builtins.list[Handle[Any]]: ...
    def start_many(
        self, workflow: Any, payloads: Iterable[Any] | None = None, **options: Unpack[SharedOptions]
    ) -> builtins.list[Handle[Any]]:
        """Checks them all, then publishes them in order, and returns once Kafka has them all."""
        names, records = self._many_starts(workflow, payloads, options)
        self._publish("starts", records)
        answer = self._answer
        return [Handle(name, self._catalog, answer) for name in names]

    @overload
    def emit(self, event: EventType[P], payload: P, **options: Unpack[EventOptions]) -> None: ...
    @overload
    def emit(self, event: str, payload: object = None, **options: Unpack[EventOptions]) -> None: ...
    def emit(self, event: Any, payload: object = None, **options: Unpack[EventOptions]) -> None:
        """Returns once Kafka has the record."""
        record, pause_s = self._one_event(event, payload, options)
        self._publish("events", [record])
        if pause_s:
            self._let_pass(pause_s)

    @overload
    def handle(
        self, workflow: Workflow[Any, R], start_id: str, *, tenant: str | None = None
    ) -> Handle[R]: ...
    @overload
    def handle(self, workflow: str, start_id: str, *, tenant: str | None = None) -> Handle[Any]: ...
    def handle(self, workflow: Any, start_id: str, *, tenant: str | None = None) -> Handle[Any]:
        """The handle of a start, whoever sent it. With no `tenant`, of the one with that id."""
        return Handle(self._named(workflow, start_id, tenant), self._catalog, self._answer)
