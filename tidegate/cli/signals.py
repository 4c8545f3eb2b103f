"""SIGTERM and Ctrl-C ask for a clean stop. A second Ctrl-C ends the process at once."""

import os
import signal
import time
from collections.abc import Callable

from tidegate.cli import INTERRUPTED

_ECHO_S = 1.0  # a wrapper may pass on a signal that the whole process group has just had


def on_stop(ask: Callable[[], object], hurry: Callable[[], object] | None = None) -> None:
    """`ask` is called for the first signal, and `hurry` for a SIGTERM after it."""
    asked_at: float | None = None

    def handle(number: int, _frame: object) -> None:
        nonlocal asked_at
        if asked_at is None:
            asked_at = time.monotonic()
            ask()
        elif number == signal.SIGINT:
            os._exit(INTERRUPTED)  # as safe as a crash: what was not committed is done again
        elif number == signal.SIGTERM and hurry and time.monotonic() >= asked_at + _ECHO_S:
            hurry()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, handle)


def interrupt() -> None:
    """For `on_stop`, where stopping means leaving through the `with` blocks."""
    raise KeyboardInterrupt
