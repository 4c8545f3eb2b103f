"""`Simulation` and `AsyncSimulation`: the clients' calls over the real code, in virtual time."""

import builtins
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar, Unpack

from tidegate.app import App
from tidegate.checking.findings import ReplayFinding
from tidegate.files.text import FilePath
from tidegate.interface.asynchronous import AsyncCalls, AsyncHandle
from tidegate.interface.base import Keyed, StartOptions
from tidegate.interface.blocking import BlockingCalls
from tidegate.interface.handles import Handle, seconds
from tidegate.interface.outcomes import AsyncOutcomes, Since
from tidegate.interface.questions import Question
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.durations import Duration
from tidegate.schemas.errors import TidegateError
from tidegate.schemas.records import ControlRecord, Reply
from tidegate.simulation.base import BaseSimulation
from tidegate.simulation.guest_loop import GuestLoop
from tidegate.simulation.outcomes import AsyncSimulatedFeed, OutcomeList, SimulatedFeed
from tidegate.simulation.shared_clock import SharedClock
from tidegate.simulation.waiting import Waiting

__all__ = ["AsyncSimulation", "Simulation"]

P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")


class Simulation(BaseSimulation, BlockingCalls):
    """Stands in for `Client`. Time stands still until `advance`, or until an answer is awaited.

    Bodies run unless `execute=False`. With `run_for`, or without bodies, the runs that no body
    executes succeed after that long and confirm a cancel at once; otherwise an external run is
    yours to `finish`. `start` is the clock's first reading, in epoch seconds.
    """

    def _begin(self) -> None:
        try:
            if self._engine.execute:
                self.start_worker()
        except BaseException:
            self.close()
            raise

    def __del__(self) -> None:
        with suppress(AttributeError, RuntimeError, TidegateError):
            self.close()

    def close(self) -> None:
        """Stop the workers, and leave the app's lifespan."""
        self._engine.close()

    # Time.

    def advance(self, duration: Duration) -> None:
        self._engine.block_on(self._advancing(duration))

    def advance_to(self, seconds: float) -> None:
        self._engine.block_on(self._advancing_to(seconds))

    def run_until_idle(self, limit: Duration = "3650d") -> None:
        """Advance until nothing waits or runs but what is paused or parked."""
        self._engine.block_on(self._running_until_idle(limit))

    # The client's side.

    def start(
        self,
        workflow: Workflow[P, R] | str,
        payload: P = None,  # type: ignore[assignment]
        *,
        runs: Duration | None = None,
        **options: Unpack[StartOptions],
    ) -> Handle[R]:
        """As `Client.start`. `runs` is how long its run lasts if no body executes it."""
        name, (key, value) = self._one_start(workflow, payload, options)
        self._note_duration(name, runs)
        self.send("starts", value, key=key)
        return Handle(name, self._catalog, self._answer)

    def send(self, topic: str, value: object, *, key: str | None = None) -> None:
        """Publish as another producer would, unchecked: bytes, None, or what JSON can hold."""
        self._engine.block_on(self._sending(topic, value, key))

    def outcomes(
        self, group: str | None = None, since: Since = "beginning", timeout: Duration | None = None
    ) -> OutcomeList:
        """As `Client.outcomes`, and a list of those so far. Only a `timeout` moves the clock."""
        feed = SimulatedFeed(self._engine, self._outcomes, group, since, seconds(timeout))
        return OutcomeList(feed, follows=timeout is not None or since == "now")

    def _publish(self, topic: str, records: builtins.list[Keyed]) -> None:
        self._engine.block_on(self._publishing(topic, records))

    def _let_pass(self, pause_s: float) -> None:
        """Its inputs are ordered without that."""

    def _request(self, key: str, record: ControlRecord, timeout_s: float | None) -> Reply:
        return self._engine.block_on(self._requesting(key, record, timeout_s))

    def _answer(self, question: Question, timeout_s: float | None) -> dict[str, Any]:
        return self._engine.block_on(self._awaiting_answer(question, timeout_s))

    # The operator's side.

    def deploy(self, app: App, *, workers: bool = True) -> None:
        """Put new declarations in force and, unless told not to, replace the workers."""
        self._engine.block_on(self._deploying(app, workers))

    def check(
        self, app: App, *, file: FilePath | None = None, save: FilePath | None = None
    ) -> builtins.list[ReplayFinding]:
        """The live runs, or those in `file`, that this code would break. As `tidegate check`."""
        return self._engine.block_on(self._checking(app, file, save))

    def restart_node(self) -> None:
        """Forget all that is not stored."""
        self._engine.block_on(self._restarting_node())

    def start_worker(self, app: App | None = None, *, capacity: int | None = None) -> str:
        return self._engine.block_on(self._starting_worker(app, capacity))

    def kill_worker(self, name: str | None = None) -> None:
        """One worker, or all, as by SIGKILL. A step may call it, to die at that point."""
        self._engine.block_on(self._killing_worker(name))

    def stop_worker(self, name: str | None = None) -> None:
        """One worker, or all, as by SIGTERM: steps in flight finish, and runs are handed back."""
        self._engine.block_on(self._stopping_worker(name))


class AsyncSimulation(BaseSimulation, AsyncCalls):
    """`Simulation` for asyncio, which stands in for `AsyncClient`. Many tasks may use it at once.

    Its first worker starts with `async with`, or else with the first call that is awaited.
    """

    _make_loop = GuestLoop

    def _begin(self) -> None:
        self._clock = SharedClock(self._engine)
        self._needs_worker = self._engine.execute

    async def __aenter__(self) -> Self:
        try:
            await self._clock.run(self._beginning())
        except BaseException:
            await self.close()
            raise
        return self

    async def close(self) -> None:
        """Stop the workers, and leave the app's lifespan."""
        await self._clock.run(self._engine.closing())

    def _beginning(self) -> Waiting[None]:
        """Calls that come together all wait for the lifespan, and one of them starts the worker."""
        if self._needs_worker and not self._engine.closed:
            yield from self._engine.enter_lifespan(self._catalog)
            if self._needs_worker:
                self._needs_worker = False
                yield from self._starting_worker(None, None)

    async def _run(self, waiting: Waiting[T]) -> T:
        await self._clock.run(self._beginning())
        return await self._clock.run(waiting)

    # Time.

    async def advance(self, duration: Duration) -> None:
        await self._run(self._advancing(duration))

    async def advance_to(self, seconds: float) -> None:
        await self._run(self._advancing_to(seconds))

    async def run_until_idle(self, limit: Duration = "3650d") -> None:
        """Advance until nothing waits or runs but what is paused or parked."""
        await self._run(self._running_until_idle(limit))

    # The client's side.

    async def start(
        self,
        workflow: Workflow[P, R] | str,
        payload: P = None,  # type: ignore[assignment]
        *,
        runs: Duration | None = None,
        **options: Unpack[StartOptions],
    ) -> AsyncHandle[R]:
        """As `AsyncClient.start`. `runs` is how long its run lasts if no body executes it."""
        name, record = self._one_start(workflow, payload, options)
        self._note_duration(name, runs)
        await self._publish("starts", [record])
        return AsyncHandle(name, self._catalog, self._answer)

    async def send(self, topic: str, value: object, *, key: str | None = None) -> None:
        """Publish as another producer would, unchecked: bytes, None, or what JSON can hold."""
        await self._run(self._sending(topic, value, key))

    def outcomes(
        self, group: str | None = None, since: Since = "beginning", timeout: Duration | None = None
    ) -> AsyncOutcomes:
        """As `AsyncClient.outcomes`. Without a `timeout` it ends after those so far."""
        timeout_s = seconds(timeout)

        async def open_feed() -> AsyncSimulatedFeed:
            await self._clock.run(self._beginning())
            return AsyncSimulatedFeed(
                self._clock, self._engine, self._outcomes, group, since, timeout_s
            )

        return AsyncOutcomes(open_feed)

    async def _compute(self, work: Callable[[], T]) -> T:
        return work()  # in a thread, the ids would depend on its timing

    async def _publish(self, topic: str, records: builtins.list[Keyed]) -> None:
        await self._run(self._publishing(topic, records))

    async def _let_pass(self, pause_s: float) -> None:
        """Its inputs are ordered without that."""

    async def _request(self, key: str, record: ControlRecord, timeout_s: float | None) -> Reply:
        return await self._run(self._requesting(key, record, timeout_s))

    async def _answer(self, question: Question, timeout_s: float | None) -> dict[str, Any]:
        return await self._run(self._awaiting_answer(question, timeout_s))

    # The operator's side.

    async def deploy(self, app: App, *, workers: bool = True) -> None:
        """Put new declarations in force and, unless told not to, replace the workers."""
        await self._run(self._deploying(app, workers))

    async def check(
        self, app: App, *, file: FilePath | None = None, save: FilePath | None = None
    ) -> builtins.list[ReplayFinding]:
        """The live runs, or those in `file`, that this code would break. As `tidegate check`."""
        return await self._run(self._checking(app, file, save))

    async def restart_node(self) -> None:
        """Forget all that is not stored."""
        await self._run(self._restarting_node())

    async def start_worker(self, app: App | None = None, *, capacity: int | None = None) -> str:
        return await self._run(self._starting_worker(app, capacity))

    async def kill_worker(self, name: str | None = None) -> None:
        """One worker, or all, as by SIGKILL. A step may call it, to die at that point."""
        await self._run(self._killing_worker(name))

    async def stop_worker(self, name: str | None = None) -> None:
        """One worker, or all, as by SIGTERM: steps in flight finish, and runs are handed back."""
        await self._run(self._stopping_worker(name))
