"""Tells whether a task waits for the real world: a thread, a process or a socket.

The virtual clock must stand still for those, and must not for a sleep or for an `Event` that nobody
will set. An idle loop looks the same in both cases, so each pending future is judged by the code
that made it:

    asyncio.sleep, wait, shield; Tidegate   never real: it ends by a timer or by another future
    wrap_future, a subprocess, a stream     real
    Event, Queue, Lock, Condition           real while a socket is open, or while a thread works
                                            that a step in flight has started
    any other code, such as a driver        real while a socket is open, or any thread works

A thread works unless it waits on a queue, or still stands where it stood when the loop was made.
So neither the idle thread of a pool nor the test runner's threads hold the clock.
"""

import asyncio
import linecache
import re
import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

PATIENCE_S = 30.0  # of real time, for one future
_PICKUP_S = 0.25  # an idle thread that was handed work has taken it up by then
_TAKES_FROM_A_QUEUE = re.compile(r"\.get\((block=True|True|timeout=[^,]*)?\)")

# True in a lifespan and in its tasks, whose waits alone do not hold the clock.
in_background: ContextVar[bool] = ContextVar("tidegate_in_background", default=False)


class Waker(Enum):
    REAL = auto()
    PRIMITIVE = auto()
    UNKNOWN = auto()


@cache
def source_of(module: str) -> Waker | None:
    """What may end a future that this module has made. None if only the loop itself can."""
    package, _, rest = module.partition(".")
    if package == "tidegate" or module in ("asyncio.tasks", "asyncio.taskgroups"):
        return None
    if package != "asyncio":
        return Waker.UNKNOWN
    return Waker.PRIMITIVE if rest in ("locks", "queues") else Waker.REAL


class JudgedFuture(asyncio.Future[Any]):
    """One that the loop has made, and so knows the source of."""


@dataclass(slots=True)
class _Pending:
    source: Waker
    background: bool
    since: float | None = None  # when the clock was first held for it
    thread_worked_at: float = 0


class RealWaits:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._pending: WeakKeyDictionary[asyncio.Future[Any], _Pending] = WeakKeyDictionary()
        self._bystanders = {ident: _place(it) for ident, it in sys._current_frames().items()}
        self._started: set[threading.Thread] = set()

    def note(self, future: "asyncio.Future[Any]", source: Waker) -> None:
        self._pending[future] = _Pending(source, in_background.get())

    def note_threads(self, started: set[threading.Thread]) -> None:
        self._started |= started

    def hold(
        self,
        patience_s: float,
        wanted: Callable[[], bool],
        *,
        background: bool,
        sockets: bool,
        timer_s: float | None,
        clock_moved_at: float,
    ) -> bool:
        """Whether to wait on, in real time. No wait outlasts the loop's next timer, `timer_s` away.

        `wanted` is false while no step is in flight. With `background`, a lifespan's waits count.
        """
        new_threads = any(it.ident not in self._bystanders for it in threading.enumerate())
        if not (self._pending or sockets or new_threads):
            return False
        if not wanted():
            self._started.clear()
            return False
        if sockets or new_threads:
            self._find_unseen()
        now, working = time.monotonic(), cache(self._working_threads)
        # With no other thread and no socket, nothing can end these.
        alone = not sockets and threading.active_count() == 1
        for each in self._awaited(background):
            if each.source is not Waker.REAL and alone:
                continue
            if each.source is Waker.PRIMITIVE and not sockets:
                started = self._started
                if not (started and any(it.ident in working() for it in started)):
                    continue
            if each.since is None:
                each.since = each.thread_worked_at = now
            if now - each.since >= patience_s:
                continue
            if timer_s is not None and now - max(each.since, clock_moved_at) >= timer_s:
                continue
            if each.source is Waker.UNKNOWN and not sockets:
                if working():
                    each.thread_worked_at = now
                elif now - each.thread_worked_at >= _PICKUP_S:
                    continue
            return True
        return False

    def _awaited(self, background: bool) -> list[_Pending]:
        """A step that waits at all may be waiting for what a background task is doing."""
        found = []
        for future, pending in list(self._pending.items()):
            if future.done():
                del self._pending[future]
            elif future._callbacks:
                found.append(pending)
        return found if background or not all(each.background for each in found) else []

    def _find_unseen(self) -> None:
        """`asyncio.Future()` makes a future without asking the loop."""
        for task in asyncio.all_tasks(self._loop):
            future = getattr(task, "_fut_waiter", None)
            if type(future) is asyncio.Future and future not in self._pending:
                context = future._callbacks[0][1] if future._callbacks else None
                background = bool(context and context.get(in_background))
                self._pending[future] = _Pending(Waker.UNKNOWN, background)

    def _working_threads(self) -> set[int]:
        return {
            ident
            for ident, frame in sys._current_frames().items()
            if ident != threading.get_ident()
            and self._bystanders.get(ident) != _place(frame)
            and not _waits_on_a_queue(frame)
        }


def _place(frame: FrameType) -> tuple[CodeType, int]:
    return frame.f_code, frame.f_lasti


def _waits_on_a_queue(frame: FrameType) -> bool:
    """`SimpleQueue.get` is written in C and has no frame, so its caller's line has to tell."""
    if frame.f_globals.get("__name__") == "threading" and frame.f_back is not None:
        return frame.f_back.f_code.co_qualname == "Queue.get"
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)
    return _TAKES_FROM_A_QUEUE.search(line) is not None
