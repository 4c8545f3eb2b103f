"""Interrupts a function of the app that does not return, so that one record cannot stop a node.

Theory of operation. While intake works, the kernel sends `SIGALRM` ten times a second. Python runs
the handler on the main thread, also in the midst of a loop, a regular expression, a sleep, or a
wait for a lock or socket. The handler looks up the stack for one of the functions that call the
app's code. If it has found the same call there too often, it raises `TookTooLong`, which that
function reports like any error of the app's. So a call that returns in time costs nothing.

Invariants:
- It raises only beneath one of its `callers`, where no effect is half made.
- Time is counted in signals, so a process that was frozen blames no function for that.
"""

import signal
import threading
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType

from tidegate.schemas.declarations.schedules import slot_payload
from tidegate.schemas.declarations.values import ValueType
from tidegate.topology.intake import routing
from tidegate.topology.intake.answers import Answerer

TICK_S = 0.1
PATIENCE_S = 5.0  # enough for a first call that imports a library
# For a function that was interrupted lately, since all else waits while it is called.
SHORT_PATIENCE_S, _SHORT_FOR_S = 0.5, 60

# Each catches `SystemExit` from the app's code.
_CALLERS = {
    each.__code__
    for each in (
        *(routing.read_as, routing.read_priority, routing.matches),
        *(ValueType.load, slot_payload, Answerer.call_on_stalled),
    )
}


class TookTooLong(SystemExit):
    """Not an `Exception`, so that a loop which retries after any of those does not swallow it."""


class Watchdog:
    def __init__(self, callers: Container[CodeType] = _CALLERS) -> None:
        self._callers = callers
        self.interruptions = 0
        self.ticked = False  # the present watch has lasted a tick, so it is time to let others work
        self._thread: int | None = None
        self._call: FrameType | None = None
        self._ticks = 0  # at which `_call` was found
        self._suspects: dict[CodeType, float] = {}  # when each was last interrupted

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Take over `SIGALRM`. Only the main thread gets signals, so on another it does nothing."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGALRM, self._tick)
        self._thread = threading.get_ident()
        try:
            yield
        finally:
            self._thread = None
            signal.signal(signal.SIGALRM, before)

    def __enter__(self) -> None:
        if self._thread == threading.get_ident():
            signal.setitimer(signal.ITIMER_REAL, TICK_S, TICK_S)

    def __exit__(self, *_: object) -> None:
        if self._thread == threading.get_ident():
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.ticked, self._call = False, None

    def _tick(self, _signal: int, frame: FrameType | None) -> None:
        self.ticked = True
        called = frame
        while frame is not None and frame.f_code not in self._callers:
            called, frame = frame, frame.f_back
        self._ticks = self._ticks + 1 if frame is self._call else 1
        self._call = frame
        if frame is None or called is None:
            return
        now = time.monotonic()
        is_suspect = now < self._suspects.get(called.f_code, -_SHORT_FOR_S) + _SHORT_FOR_S
        patience_s = SHORT_PATIENCE_S if is_suspect else PATIENCE_S
        if self._ticks >= round(patience_s / TICK_S):
            self._suspects[called.f_code], self._ticks = now, 0
            self.interruptions += 1
            raise TookTooLong(
                f"it had not returned after {patience_s:g} s; move slow work into a step"
            )


watchdog = Watchdog()  # a process has one `SIGALRM`
