"""A call that takes virtual time, written once for `Simulation` and `AsyncSimulation`.

Such a call is a generator that yields each `ClockWait`. `SimulationEngine.block_on` and
`SharedClock.run` move the clock and resume it. It is also resumed when nothing more is due, so it
checks what it waited for.
"""

from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class ClockWait(NamedTuple):
    """Until the clock reads `until_ms` and all that is due is done, or before that until `done`.

    While `futile`, moving the clock would not help, so only another caller can end the wait.
    """

    until_ms: int | None
    done: Callable[[], object] = bool
    futile: Callable[[], object] = bool


Waiting = Generator[ClockWait, None, T]
SENT = ClockWait(None, lambda: True)  # what was just sent is worked off, and the clock stays
