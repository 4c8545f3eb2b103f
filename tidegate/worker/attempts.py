"""One call of a step's function: through the hooks, within its timeout, in a thread if sync."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tidegate.interface.tracing import traced_step
from tidegate.schemas.declarations.reports import StepInfo
from tidegate.schemas.errors import InvalidStep
from tidegate.schemas.tasks import ForPermits
from tidegate.worker.home import HomeLink


@dataclass(slots=True)
class Attempt:
    home: HomeLink
    name: str
    step_id: str
    number: int
    on_thread: Callable[[], None]  # called when a sync function has been given its thread
    had_effect: bool = False
    timed_out: bool = False
    over: bool = False  # though its thread may go on
    thread: "asyncio.Future[Any] | None" = None
    permits: ForPermits | None = None
    settled: dict[str, int] | None = None  # as in `Settle`

    @property
    def info(self) -> StepInfo:
        task, resources = self.home.task, self.home.host.resources
        return StepInfo(task.workflow, task.run_id, self.name, self.step_id, self.number, resources)

    def hooked(
        self, fn: Callable[..., Any], args: tuple[Any, ...], timeout_ms: int | None
    ) -> Awaitable[Any]:
        call: Callable[[], Awaitable[Any]] = partial(self.invoke, fn, args, timeout_ms)
        if hooks := self.home.host.catalog.step_hooks:
            info = self.info
            for hook in reversed(hooks):
                call = partial(hook, info, call)
        return traced_step(self.home.task, self.name, self.number, call())

    async def invoke(
        self, fn: Callable[..., Any], args: tuple[Any, ...], timeout_ms: int | None = None
    ) -> Any:
        if timeout_ms is None:
            return await self._call(fn, args, None)
        loop, timeout = asyncio.get_running_loop(), asyncio.timeout(None)
        try:
            async with timeout:
                return await self._call(
                    fn, args, lambda: timeout.reschedule(loop.time() + timeout_ms / 1000)
                )
        except TimeoutError as error:
            if timeout.expired():  # the cause shows the line that was waiting
                raise TimeoutError(f"the attempt took over {timeout_ms} ms") from error.__cause__
            raise
        finally:
            self.timed_out |= timeout.expired()

    async def _call(
        self, fn: Callable[..., Any], args: tuple[Any, ...], on_call: Callable[[], None] | None
    ) -> Any:
        """`on_call` is told when the function is called, which may be after a wait for a thread."""
        if inspect.iscoroutinefunction(fn):
            if on_call is not None:
                on_call()
            return await fn(*args)
        loop, wanted = asyncio.get_running_loop(), threading.Event()

        def in_thread() -> Any:
            if not wanted.is_set():  # its run left while it waited for a thread
                return None
            if on_call is not None:
                loop.call_soon_threadsafe(lambda: wanted.is_set() and on_call())
            try:
                return fn(*args)
            except StopIteration as error:  # a future cannot hold one, and would never be done
                raise RuntimeError("the step raised StopIteration") from error

        wanted.set()
        threads = self.home.host.threads
        self.thread = thread = threads.start(contextvars.copy_context().run, in_thread)
        self.on_thread()
        try:
            result = await asyncio.shield(thread)
        finally:
            wanted.clear()
            if not thread.done():
                threads.give_up(thread)
        if not inspect.isawaitable(result):
            return result
        if on_call is not None:
            on_call()
        return await result


current_attempt: contextvars.ContextVar[Attempt | None] = contextvars.ContextVar(
    "tidegate_attempt", default=None
)


def current_step() -> StepInfo:
    """The step that is executing, so that its function needs no `ctx`."""
    if (attempt := current_attempt.get()) is None:
        raise InvalidStep("current_step() is only for the inside of a step; pass it to ctx.step")
    return attempt.info
