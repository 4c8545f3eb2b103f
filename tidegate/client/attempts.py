"""Work that waits for Kafka, done once for all the callers who need it at that time.

Each attempt has a thread of its own. So a caller can stop waiting when its own time is up, and an
outage costs a few threads however many threads or tasks are calling.
"""

import asyncio
import copy
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def promise() -> Future[Any]:
    """One that its waiter cannot cancel, so that it can always be fulfilled."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def fulfilled(result: T) -> Future[T]:
    future = promise()
    future.set_result(result)
    return future


def result_of(shared: Future[T], timeout_s: float | None = None) -> T:
    """Raises a copy of its error, or one traceback would grow by the frames of every caller."""
    if (error := shared.exception(timeout_s)) is not None:
        raise own_copy(error)
    return shared.result()


async def awaited(shared: Future[T]) -> T:
    """`result_of`, for an event loop."""
    if not shared.done():
        waiting = asyncio.wrap_future(shared)
        try:
            await asyncio.wait([waiting])
        finally:
            waiting.cancel()  # also marks its error as seen
    return result_of(shared)


def own_copy(error: BaseException) -> BaseException:
    return copy.copy(error).with_traceback(error.__traceback__)


class SharedAttempts:
    def __init__(self) -> None:
        self._running: dict[Hashable, Future[Any]] = {}
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def join(self, goal: Hashable, work: Callable[[], T]) -> Future[T]:
        """The attempt at `goal` that is under way, or else a new one, which calls `work`."""
        with self._lock:
            if goal not in self._running:
                attempt = promise()
                thread = threading.Thread(
                    target=self._run, args=(goal, work, attempt), name="tidegate-connect"
                )
                thread.daemon = True
                thread.start()
                self._running[goal] = attempt
                self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            return self._running[goal]

    def wait(self, seconds: float) -> None:
        """Until their threads have ended, or for this long."""
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self, goal: Hashable, work: Callable[[], T], attempt: Future[T]) -> None:
        try:
            try:
                result = work()
            finally:
                with self._lock:  # first, so that whoever hears of a failure can try afresh
                    del self._running[goal]
        except Exception as error:
            attempt.set_exception(error)
        else:
            attempt.set_result(result)
