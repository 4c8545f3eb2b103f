"""The calls of `AsyncClient` and `AsyncSimulation`."""

import asyncio
import builtins
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from tidegate.interface.base import EventOptions, Interface, Keyed, SharedOptions, StartOptions
from tidegate.interface.handles import BaseHandle, opened, output_of, seconds
from tidegate.interface.questions import Question
from tidegate.interface.watching import RunStatus, WatchQuestion
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.sources import Start
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.durations import Duration
from tidegate.schemas.records import Reply

P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")


@dataclass(frozen=True)
class AsyncHandle(BaseHandle, Generic[R]):
    """Names a start."""

    _wait: Callable[[Question, float | None], Awaitable[dict[str, Any]]] = field(
        repr=False, compare=False
    )

    async def result(self, timeout: Duration | None = None) -> R:
        """The run's output, or that of the start which stands for this one.

        Raises `NotAdmitted`, `RunFailed`, `RunCancelled` or `TimeoutError`.
        """
        ending = await self._wait(Question(self.name), seconds(timeout))
        output: R = output_of(self._catalog, self.workflow, ending)
        return output

    async def watch(self, timeout: Duration | None = None) -> AsyncIterator[RunStatus]:
        """As `Handle.watch`, for `async for`."""
        watch, timeout_s = WatchQuestion(self.name), seconds(timeout)
        while not watch.ended:
            found = opened(self._catalog.sealer, await self._wait(watch, timeout_s))
            if (status := watch.take(found)) is not None:
                yield status


class AsyncCalls(Interface[Coroutine[Any, Any, Reply]]):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _publish(self, topic: str, records: builtins.list[Keyed]) -> None:
        """Returns once the topic has them all."""

    @abstractmethod
    async def _answer(self, question: Question, timeout_s: float | None) -> dict[str, Any]:
        """Put a question until it is answered, and give the reply's result."""

    @abstractmethod
    async def _compute(self, work: Callable[[], T]) -> T:
        """Call a function that may take long."""

    async def _let_pass(self, pause_s: float) -> None:
        """Wait for Kafka's clock to move on."""
        await asyncio.sleep(pause_s)

    @overload
    async def start(
        self, workflow: Workflow[None, R], **options: Unpack[StartOptions]
    ) -> AsyncHandle[R]: ...
    @overload
    async def start(
        self, workflow: Workflow[P, R], payload: P, **options: Unpack[StartOptions]
    ) -> AsyncHandle[R]: ...
    @overload
    async def start(
        self, workflow: str, payload: object = None, **options: Unpack[StartOptions]
    ) -> AsyncHandle[Any]: ...
    async def start(
        self, workflow: Any, payload: object = None, **options: Unpack[StartOptions]
    ) -> AsyncHandle[Any]:
        """Returns once Kafka has the record. A start sent again with the same `id` is ignored."""
        name, record = self._one_start(workflow, payload, options)
        await self._publish("starts", [record])
        return AsyncHandle(name, self._catalog, self._answer)

    @overload
    async def start_many(
        self,
        workflow: Workflow[P, R],
        payloads: Iterable[P | Start],
        **options: Unpack[SharedOptions],
    ) -> builtins.list[AsyncHandle[R]]: ...
    @overload
    async def start_many(
        self, workflow: str, payloads: Iterable[object], **options: Unpack[SharedOptions]
    ) -> builtins.list[AsyncHandle[Any]]: ...
    @overload
    async def start_many(
        self, workflow: Iterable[Start], **options: Unpack[SharedOptions]
    ) -> builtins.list[AsyncHandle[Any]]: ...
    async def start_many(
        self, workflow: Any, payloads: Iterable[Any] | None = None, **options: Unpack[SharedOptions]
    ) -> builtins.list[AsyncHandle[Any]]:
        """Checks them all, then publishes them in order, and returns once Kafka has them all."""
        names, records = await self._compute(lambda: self._many_starts(workflow, payloads, options))
        await self._publish("starts", records)
        answer = self._answer
        return [AsyncHandle(name, self._catalog, answer) for name in names]

    @overload
    async def emit(
        self, event: EventType[P], payload: P, **options: Unpack[EventOptions]
    ) -> None: ...
    @overload
    async def emit(
        self, event: str, payload: object = None, **options: Unpack[EventOptions]
    ) -> None: ...
    async def emit(
        self, event: Any, payload: object = None, **options: Unpack[EventOptions]
    ) -> None:
        """Returns once Kafka has the record."""
        record, pause_s = self._one_event(event, payload, options)
        await self._publish("events", [record])
        if pause_s:
            await self._let_pass(pause_s)

    @overload
    def handle(
        self, workflow: Workflow[Any, R], start_id: str, *, tenant: str | None = None
    ) -> AsyncHandle[R]: ...
    @overload
    def handle(
        self, workflow: str, start_id: str, *, tenant: str | None = None
    ) -> AsyncHandle[Any]: ...
    def handle(
        self, workflow: Any, start_id: str, *, tenant: str | None = None
    ) -> AsyncHandle[Any]:
        """The handle of a start, whoever sent it. With no `tenant`, of the one with that id."""
        return AsyncHandle(self._named(workflow, start_id, tenant), self._catalog, self._answer)
