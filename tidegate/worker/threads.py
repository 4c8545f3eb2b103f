"""The threads on which a worker calls sync steps.

Theory of operation. A step reserves a thread before its attempt begins, so its timeout and its
throttle count from the call. While all threads are taken, steps wait, and runs take turns: one run
with thousands of steps does not keep another waiting behind them all.

A thread cannot be stopped. One that still works although nobody awaits it, as after a timeout, is
*lost* until its function returns. When all are lost the pool is *exhausted*, and stays so until a
tenth of them have come back.

Invariants:
- A step waits only while every thread is reserved or at work.
- All but `_Daemons` runs on the worker's event loop.
"""

import asyncio
import concurrent.futures
import logging
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

SPARE_THREADS = 64  # beyond one for each run: for parallel steps, and for threads that are lost

log = logging.getLogger("tidegate.worker")


class StepThreads:
    def __init__(self, capacity: int) -> None:
        """For a worker of this capacity. They outlast its sessions, as a lost thread does."""
        self.taken = self.lost = 0
        self.exhausted = False
        self.on_exhaustion: Callable[[], object] = bool  # called when `exhausted` changes
        self._waiting: dict[object, deque[asyncio.Future[bool]]] = {}  # by run, whose turn is first
        self._daemons = _Daemons(capacity + SPARE_THREADS)

    @property
    def size(self) -> int:
        return self._daemons.most

    @property
    def problem(self) -> str | None:
        """None unless it is exhausted. It may be read from any thread."""
        if not self.exhausted:
            return None
        return (
            f"{self.lost:,} of its {self.size:,} threads hang in sync steps that timed out or were "
            "stopped; restart it, and give the calls in those steps a timeout of their own"
        )

    async def reserve(self, run: object) -> bool:
        """Wait for a thread, which the caller must `release`. False if it was turned away."""
        if self.taken < self.size:
            self.taken += 1
            return True
        granted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(run, deque()).append(granted)
        try:
            return await granted
        except asyncio.CancelledError:
            if not granted.cancelled() and granted.result():
                self.release()
            raise

    def release(self) -> None:
        self.taken -= 1
        while self._waiting and self.taken < self.size:
            run = next(iter(self._waiting))
            steps = self._waiting.pop(run)
            if not (granted := steps.popleft()).cancelled():
                self.taken += 1
                granted.set_result(True)
            if steps:
                self._waiting[run] = steps

    def turn_away(self) -> None:
        """End every wait in `reserve`."""
        waiting, self._waiting = self._waiting, {}
        for granted in (each for steps in waiting.values() for each in steps):
            if not granted.cancelled():
                granted.set_result(False)

    def start(self, call: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":
        """Call it in a thread, which is taken until it returns. A reservation may then go."""
        thread = asyncio.get_running_loop().run_in_executor(self._daemons, call, *args)
        self.taken += 1
        thread.add_done_callback(self._returned)
        return thread

    def give_up(self, thread: "asyncio.Future[Any]") -> None:
        """Count a thread as lost."""
        self._count_lost(1)
        thread.add_done_callback(lambda _: self._count_lost(-1))

    def close(self) -> None:
        self._daemons.shutdown()

    def _returned(self, thread: "asyncio.Future[Any]") -> None:
        if not thread.cancelled():
            thread.exception()  # or asyncio would log the error of one that is lost
        self.release()

    def _count_lost(self, change: int) -> None:
        self.lost += change
        exhausted = self.lost > self.size * 0.9 if self.exhausted else self.lost >= self.size
        if exhausted != self.exhausted:
            self.exhausted = exhausted
            self.on_exhaustion()


class _Daemons(concurrent.futures.Executor):
    """A pool whose threads let the process end. `ThreadPoolExecutor` waits for one that hangs."""

    def __init__(self, most: int) -> None:
        self.most, self._count = most, 0
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        if not self._idle.acquire(blocking=False) and self._count < self.most:
            self._add_thread()
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._jobs.put(partial(_call, future, partial(fn, *args, **named)))
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        for _ in range(self._count):
            self._jobs.put(None)

    def _add_thread(self) -> None:
        name = f"tidegate-step_{self._count}"
        try:
            threading.Thread(target=self._work, name=name, daemon=True).start()
        except RuntimeError:  # as under a container's limit on processes
            if not self._count:
                raise
            self.most = self._count
            log.warning("the system allows only %d threads for sync steps; others wait", self.most)
        else:
            self._count += 1

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            job()
            del job  # or an idle thread would keep its last result
            self._idle.release()


def _call(future: "concurrent.futures.Future[Any]", call: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
