"""What a check finds."""

from dataclasses import dataclass
from typing import Literal

Problem = Literal["diverges", "unreadable", "key", "version", "workflow", "fails", "hangs"]


@dataclass(frozen=True)
class ReplayFinding:
    """A live run that some code cannot go on with. docs/checking.md explains each `problem`."""

    workflow: str
    run_id: str
    tenant: str | None
    problem: Problem
    calls: tuple[str, ...]  # those that are not reached, or else the last one that was
    message: str
    parked: bool = False  # it is parked already
    sealed: bool = False  # the message may quote a secret
