"""Slow questions: asked off the event loop, and once for all the browsers that want to know."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_KEPT = 64
_LONGEST_REST_S = 15.0


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Unlike `asyncio.to_thread`, it does not hold up the process's end while Kafka is away."""
    future: Future[T] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=call, name="tidegate-console", daemon=True).start()
    return await asyncio.wrap_future(future)


@dataclass
class _Answer:
    task: asyncio.Task[Any]
    good_until: float = float("inf")


class Shared:
    """Nothing here asks by itself: a question is put only when a browser wants its answer.

    What took a second to answer is not asked again for `rest_factor` seconds.
    """

    def __init__(self, fresh_s: float, rest_factor: float = 3) -> None:
        self._fresh_s, self._rest_factor = fresh_s, rest_factor
        self._answers: dict[Hashable, _Answer] = {}

    async def get(self, question: Hashable, ask: Callable[[], Coroutine[Any, Any, T]]) -> T:
        now = time.monotonic()
        kept = [each for each in self._answers.items() if each[1].good_until > now]
        self._answers = dict(kept[-_MOST_KEPT:])
        if question not in self._answers:
            self._answers[question] = self._begin(ask(), now)
        result: T = await asyncio.shield(self._answers[question].task)
        return result

    def forget(self) -> None:
        self._answers = {}

    def _begin(self, asking: Coroutine[Any, Any, Any], began: float) -> _Answer:
        answer = _Answer(asyncio.create_task(asking))

        def done(task: asyncio.Task[Any]) -> None:
            now = time.monotonic()
            failed = task.cancelled() or task.exception() is not None
            rest_s = 0 if failed else min(self._rest_factor * (now - began), _LONGEST_REST_S)
            answer.good_until = now + max(self._fresh_s, rest_s)

        answer.task.add_done_callback(done)
        return answer
