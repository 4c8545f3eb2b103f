"""A virtual loop whose tasks can await what belongs to the test's own loop."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from tidegate.simulation.loop import VirtualLoop
from tidegate.simulation.real_waits import Waker


class GuestLoop(VirtualLoop):
    """It takes turns with the test's loop in one thread, so their futures need no locks."""

    def __init__(self, now_ms: Callable[[], int]) -> None:
        super().__init__(now_ms)
        self.set_task_factory(self._new_task)

    def _new_task(self, _: object, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        return asyncio.Task(_Bridged(coroutine, self), loop=self, **options)


class _Bridged(Coroutine[Any, Any, Any]):
    """A task refuses a future of another loop. This hands it one of its own, which ends with it."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], loop: GuestLoop) -> None:
        self._coroutine, self._loop = coroutine, loop

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # `cr_frame` and the like, for a task's repr

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._own(self._coroutine.send(value))

    def throw(self, *error: Any) -> Any:
        return self._own(self._coroutine.throw(*error))

    def close(self) -> None:
        self._coroutine.close()

    def _own(self, awaited: Any) -> Any:
        loop = self._loop
        if not asyncio.isfuture(awaited) or awaited.get_loop() is loop:
            return awaited
        stand_in = loop.create_future()
        loop.real_waits.note(stand_in, Waker.REAL)

        def wake(_: object) -> None:
            """The coroutine then reads the result from the future that it awaited."""
            if not (stand_in.done() or loop.is_closed()):
                stand_in.set_result(None)

        awaited.add_done_callback(wake)
        stand_in.add_done_callback(lambda _: awaited.cancel())
        awaited._asyncio_future_blocking, stand_in._asyncio_future_blocking = False, True
        return stand_in
