"""An event loop on a virtual clock, which its owner moves."""

import asyncio
import selectors
from collections.abc import Callable
from contextvars import Context
from typing import Any

_IO_SECONDS = 30


class _NeverBlocks(selectors.DefaultSelector):
    """Where the loop would wait, it stops, having said for how long.

    Only while a step is in flight and sockets are open does it first wait for those, in real time.
    """

    def __init__(
        self, on_idle: Callable[[float | None], None], in_step: Callable[[], bool]
    ) -> None:
        super().__init__()
        self._on_idle, self._in_step = on_idle, in_step

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events = []
        if len(self.get_map()) > 1:  # one is the loop's own
            patience = _IO_SECONDS if timeout is None else min(timeout, _IO_SECONDS)
            events = super().select(patience if self._in_step() else 0)
        if timeout != 0 and not events:
            self._on_idle(timeout)
        return events


class VirtualLoop(asyncio.SelectorEventLoop):
    """`asyncio.sleep` and timeouts follow the clock. Functions meant for threads run in line."""

    def __init__(self, now_ms: Callable[[], int], in_step: Callable[[], bool] = bool) -> None:
        self._now_ms, self._origin_ms = now_ms, now_ms()
        self.due_ms: int | None = None  # by when it needs to run again
        super().__init__(_NeverBlocks(self._on_idle, in_step))
        self._clock_resolution = 1e-4  # timers are whole milliseconds

    def time(self) -> float:
        return (self._now_ms() - self._origin_ms) / 1000

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return super().call_at(round(when, 3), callback, *args, context=context)

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        future = self.create_future()
        asyncio._set_running_loop(None)  # as in a thread, where `asyncio.run` is allowed
        try:
            future.set_result(func(*args))
        except (Exception, SystemExit) as error:
            future.set_exception(error)
        finally:
            asyncio._set_running_loop(self)
        return future

    def _on_idle(self, timeout: float | None) -> None:
        self.due_ms = None if timeout is None else self._now_ms() + max(1, round(timeout * 1000))
        self.stop()

    def run_until_idle(self) -> None:
        """Also from inside another running loop, such as an async test's."""
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            self.run_forever()
        finally:
            asyncio._set_running_loop(outer)
