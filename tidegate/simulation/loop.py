"""An event loop on a virtual clock, which its owner moves."""

import asyncio
import selectors
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any

from tidegate.simulation.real_waits import JudgedFuture, RealWaits, source_of

POLL_S = 0.001  # how often a real wait is looked at again


class _NeverBlocks(selectors.DefaultSelector):
    """Where the loop would wait, it stops, having said for how long."""

    def __init__(self, on_idle: Callable[[float | None], None]) -> None:
        super().__init__()
        self._on_idle = on_idle
        self.stirred = False  # something outside the loop may have happened

    @property
    def has_sockets(self) -> bool:
        return len(self.get_map()) > 1  # one is the loop's own

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events = super().select(0) if self.stirred or self.has_sockets else []
        self.stirred = False
        if timeout != 0 and not events:
            self._on_idle(timeout)
        return events

    def block(self, seconds: float) -> None:
        """Until there is an event, which stays for the next `select`."""
        self.stirred |= bool(super().select(seconds))


class VirtualLoop(asyncio.SelectorEventLoop):
    """`asyncio.sleep` and timeouts follow the clock. Sync steps run in line."""

    _ready: deque[asyncio.Handle]

    def __init__(self, now_ms: Callable[[], int]) -> None:
        self.now_ms, self._origin_ms = now_ms, now_ms()
        self.due_ms: int | None = None  # by when it needs to run again
        self._io = _NeverBlocks(self._on_idle)
        self.real_waits = RealWaits(self)
        self._clock_moved = (self._origin_ms, time.monotonic())
        super().__init__(self._io)
        self._clock_resolution = 1e-4  # timers are whole milliseconds

    def time(self) -> float:
        return (self.now_ms() - self._origin_ms) / 1000

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return super().call_at(round(when, 3), callback, *args, context=context)

    def create_future(self) -> "asyncio.Future[Any]":
        future = JudgedFuture(loop=self)
        if (source := source_of(_caller())) is not None:
            self.real_waits.note(future, source)
        return future

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        """The worker's own calls run in line. Those of a step, like `to_thread`, get a thread."""
        if not _caller().startswith("tidegate."):
            return super().run_in_executor(executor, func, *args)
        future = self.create_future()
        with _no_running_loop():  # as in a thread, where `asyncio.run` is allowed
            try:  # inside, since contextlib assigns `__traceback__`, which a frozen error refuses
                result = func(*args)
            except (Exception, SystemExit) as error:
                future.set_exception(error)
            else:
                future.set_result(result)
        return future

    def _on_idle(self, timeout: float | None) -> None:
        self.due_ms = None if timeout is None else self.now_ms() + max(1, round(timeout * 1000))
        self.stop()

    def close(self) -> None:
        super().close()
        self.due_ms = None

    @property
    def has_work(self) -> bool:
        """Callbacks also come from threads, and from a test that sets an `Event`."""
        due = self.due_ms is not None and self.due_ms <= self.now_ms()
        return (due or bool(self._ready) or self._io.stirred) and not self.is_closed()

    def run_until_idle(self) -> None:
        """Also from inside another running loop, such as an async test's."""
        threads = threading.enumerate()
        with _no_running_loop():
            self.run_forever()
        if (now := threading.enumerate()) != threads:
            self.real_waits.note_threads(set(now) - set(threads))

    def holds(
        self,
        patience_s: float,
        *,
        wanted: Callable[[], bool] = lambda: True,
        background: bool = False,
    ) -> bool:
        """Whether the clock should stand still, because a task waits for the real world."""
        now_ms = self.now_ms()
        if now_ms != self._clock_moved[0]:
            self._clock_moved = (now_ms, time.monotonic())
        held = self.real_waits.hold(
            patience_s,
            wanted,
            background=background,
            sockets=self._io.has_sockets,
            timer_s=None if self.due_ms is None else (self.due_ms - now_ms) / 1000,
            clock_moved_at=self._clock_moved[1],
        )
        # Read last: a thread that has just ended left its callback first.
        return held or bool(self._ready)

    def wait_for_io(self, seconds: float = POLL_S) -> None:
        self._io.block(seconds)


def _caller() -> str:
    """The module that called the function that calls this."""
    return str(sys._getframe(2).f_globals.get("__name__"))


@contextmanager
def _no_running_loop() -> Iterator[None]:
    """Hide this thread's running loop, so that another can run inside one of its callbacks."""
    outer = asyncio._get_running_loop()
    # From Python 3.14 the current task belongs to the thread, and not to its loop.
    task = asyncio.current_task() if outer and sys.version_info >= (3, 14) else None
    if outer and task:
        asyncio._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(outer)
        if outer and task:
            asyncio._enter_task(outer, task)
