"""SIGTERM and Ctrl-C ask for a clean stop. A second Ctrl-C ends the process at once."""

import os
import signal
from collections.abc import Callable

from tidegate.cli import INTERRUPTED


def on_stop(ask: Callable[[], object]) -> None:
    asked = False

    def handle(number: int, _frame: object) -> None:
        nonlocal asked
        if asked and number == signal.SIGINT:
            os._exit(INTERRUPTED)  # as safe as a crash: what was not committed is done again
        if not asked:
            asked = True
            ask()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, handle)


def interrupt() -> None:
    """For `on_stop`, where stopping means leaving through the `with` blocks."""
    raise KeyboardInterrupt
