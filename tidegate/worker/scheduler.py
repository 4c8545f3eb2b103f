"""An event loop for one body, so that its branches run in the same order on every replay.

The loop has a queue of callbacks and nothing else: no clock, no sockets, no threads. Whoever owns
it hands the body one result, and runs the queue until it is empty. So:

- The body is idle exactly when the queue is empty.
- What the body does depends only on the order of its results.

Anything else that could wake a branch would not happen again on a replay. It is *refused*: the
loop notes an error and stops. It does not raise, because a body could catch that and go on.
"""

import asyncio
import ctypes
import logging
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextvars import Context
from types import TracebackType
from typing import Any, Self
from zlib import crc32

from tidegate.schemas.errors import InvalidStep

log = logging.getLogger("asyncio")

_SLICE = 10_000  # callbacks that a body may run before the worker's other runs go first
_MOST_CALLBACKS = 1_000_000  # between one result and the next
_CANCELS = 5  # one for each nested `finally` that awaits
_TIMERS = (
    "uses asyncio's clock, through asyncio.sleep, timeout, wait_for or a timeout=, which a replay "
    "cannot repeat; use ctx.sleep, ctx.now, a ctx call's timeout=, or a race with ctx.sleep"
)
_THREADS = "uses a thread through asyncio; pass the function to ctx.step, which gives it one"
_IO = "does I/O through asyncio; do that inside ctx.step"
SHARED = (
    "shares an asyncio lock, queue, event or future with a step or another run, which a replay "
    "cannot repeat; use a step's result, ctx.wait_for_signal, or ctx.step(concurrency=)"
)
_SPINS = (
    "keeps running without waiting for any ctx call, such as in a loop on asyncio.sleep(0); "
    "await the task that it polls, or use ctx.sleep"
)


class _Branch(asyncio.Task[Any]):
    """A set of these has the same order on every replay. `TaskGroup` cancels in that order."""

    def __init__(self, number: int, coro: Coroutine[Any, Any, Any], **options: Any) -> None:
        self._number = number
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._number


_Loop: Any = asyncio.AbstractEventLoop  # most of which a body has no use for


class _Refusing(_Loop):  # type: ignore[misc]
    """The methods of an event loop that reach outside it."""

    def time(self) -> float:
        self.refuse(_TIMERS)
        return 0.0

    def call_later(self, *_: Any, **__: Any) -> Any:
        self.refuse(_TIMERS)
        return self.create_future()  # like a timer's handle, it can be cancelled

    def run_in_executor(self, *_: Any, **__: Any) -> Any:
        self.refuse(_THREADS)
        return self.create_future()

    def _io(self, *_: Any, **__: Any) -> Any:
        self.refuse(_IO)
        return self.create_future()

    call_at = call_later


for _name in vars(asyncio.AbstractEventLoop):
    if _name.startswith(("sock_", "connect_", "subprocess_", "add_", "getaddr", "getname")) or (
        _name.endswith(("_connection", "_server", "_endpoint", "_tls", "sendfile"))
    ):
        setattr(_Refusing, _name, _Refusing._io)


class BodyLoop(_Refusing):
    """Inside `with`, it stands in for the worker's loop."""

    def __init__(self, run_id: str, on_refusal: Callable[[], object]) -> None:
        """`on_refusal` may be called from any thread."""
        self.refusal: InvalidStep | None = None
        self.inside = False
        self._run_id = run_id
        self._on_refusal: Callable[[], object] | None = on_refusal
        self._ready: deque[asyncio.Handle] = deque()
        self._branches: dict[asyncio.Task[Any], None] = {}
        self._made = self._callbacks = 0

    def __enter__(self) -> Self:
        self.outer = asyncio.get_running_loop()
        self._outer_task = asyncio.current_task(self.outer)
        if self._outer_task is not None:  # from Python 3.14 a thread has one current task
            asyncio._leave_task(self.outer, self._outer_task)
        asyncio._set_running_loop(self)
        self._outer_hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, self._close_generator)
        self.inside = True
        return self

    def __exit__(self, *_: object) -> None:
        self.inside = False
        sys.set_asyncgen_hooks(*self._outer_hooks)
        asyncio._set_running_loop(self.outer)
        if self._outer_task is not None:
            asyncio._enter_task(self.outer, self._outer_task)

    def run(self) -> bool:
        """True once the body is idle or has been refused. False if there is more to run."""
        ready, left = self._ready, _SLICE
        while ready and self.refusal is None:
            if not left:
                self._callbacks += _SLICE
                if self._callbacks < _MOST_CALLBACKS:
                    return False
                self.refuse(_SPINS)
            left -= 1
            _call(ready.popleft())
        self._callbacks = 0
        return True

    def refuse(self, problem: str) -> None:
        """The first refusal counts, with the traceback of the line that caused it."""
        if self.refusal is None and self._on_refusal is not None:
            error = InvalidStep(f"run {self._run_id}: its body {problem}")
            self.refusal = error.with_traceback(_stack())
            if not self.inside:
                self._on_refusal()

    def unwind(self, main: "asyncio.Task[Any]") -> None:
        """End the body and every branch, also those that catch their cancellation."""
        self._on_refusal = None
        if main.done() and not self._branches:
            return
        with self:
            tasks = [main]  # first, since it may have its own way of ending its branches
            for _ in range(_CANCELS + 1):
                for task in tasks:
                    task.cancel()
                for _ in range(_SLICE + 100 * len(self._branches)):
                    if not self._ready:
                        break
                    _call(self._ready.popleft())
                if not (tasks := [each for each in (main, *self._branches) if not each.done()]):
                    break
            for task in tasks:
                _discard(task)
        self._ready.clear()
        self._branches.clear()

    # What asyncio calls.

    def call_soon(
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        if not self.inside:
            self.refuse(SHARED)
        return handle

    def call_soon_threadsafe(
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        self.refuse(_THREADS)
        if (tell := self._on_refusal) is not None:
            tell()
        return asyncio.Handle(callback, args, self, context)

    def create_future(self) -> "asyncio.Future[Any]":
        # From Python 3.14, a thread that has finished gives its result with no other call here.
        if sys._getframe(1).f_code is asyncio.wrap_future.__code__:
            self.refuse(_THREADS)
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, *, name: str | None = None, **options: Any) -> _Branch:
        self._made += 1
        # asyncio keeps the tasks of all loops in one set, so runs must differ in their numbers.
        number = crc32(self._run_id.encode()) + self._made
        branch = _Branch(number, coro, loop=self, name=name or f"branch-{self._made}", **options)
        self._branches[branch] = None
        branch.add_done_callback(self._forget)
        return branch

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        """One that a `break` has left runs its `finally` as a branch, as under asyncio."""
        if self.inside:
            self.create_task(generator.aclose())

    def _forget(self, branch: "asyncio.Task[Any]") -> None:
        self._branches.pop(branch, None)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not isinstance(error := context.get("exception"), asyncio.CancelledError):
            log.error("run %s: %s", self._run_id, context["message"], exc_info=error)

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return self.inside

    def is_closed(self) -> bool:
        return False


def _call(handle: asyncio.Handle) -> None:
    if not handle.cancelled():
        try:  # noqa: SIM105
            handle._run()
        except (SystemExit, KeyboardInterrupt):
            pass  # the task that raised it has it as its result, like any other error


def _stack() -> TracebackType | None:
    traceback, frame = None, sys._getframe(1)
    while frame.f_back is not None and frame.f_code is not asyncio.Handle._run.__code__:
        traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno or 0)
        frame = frame.f_back
    return traceback


def _discard(task: "asyncio.Task[Any]") -> None:
    """Give up on a task that goes on whatever is thrown into it.

    The collector would throw GeneratorExit into it, at some later time when its loop is not
    running. Its every await would then raise, and a loop with a bare `except` would spin for ever.
    Python finalizes an object only once, so that is done here, where awaiting still suspends.
    """
    task._log_destroy_pending = False  # type: ignore[attr-defined]
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        coroutine: object = task.get_coro()
        while coroutine is not None:
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(coroutine))
            coroutine = getattr(coroutine, "cr_await", None)
    finally:
        sys.unraisablehook = hook
