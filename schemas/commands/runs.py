"""Commands about workers, and about a run from its timers and children."""

from __future__ import annotations

from tidegate.schemas.commands.base import Command
from tidegate.schemas.commands.requests import Caller
from tidegate.schemas.records import ErrorInfo, OutcomeStatus, ReceiptStatus
from tidegate.schemas.stored import Stored
from tidegate.schemas.tasks import WorkerInfo


class WorkerUp(Command):
    worker: WorkerInfo


class WorkerLeaving(Command):
    """A `WorkerGone` follows, after `PADDING` records."""

    worker: str


class WorkerGone(Command):
    worker: str
    crashed: bool


class HasRoom(Command):
    worker: str
    runs: int = 0  # if set, it is still busy and asks for so many
    workflow: str | None = None  # if set, it holds a slot for one run of this, and of this tenant
    tag: str = ""


class Dispatch(Command):
    pass


class FindStalls(Command):
    cursor: str = ""
    due_ms: int | None = None  # when the first of the runs before `cursor` may stall
    read: int = 0  # how many runs those are


class WaitStalled(Command):
    name: str


class RetimeWaits(Command):
    cursor: str = ""


class PutAway(Command):
    """Move an ended run's rows to `history`."""


class RunDeadline(Command):
    generation: int
    kind: str


class WaitOver(Command):
    name: str
    serial: int


class ChildRouted(Command):
    name: str
    start_id: str
    deadlock: str | None
    tenant: str | None = None
    lineage: tuple[str, ...] = ()
    permits: tuple[str, ...] = ()  # the child's, by the declared names of this edition
    edition: int = 0


class Ending(Stored):
    """How a start ended: its receipt's status if it never ran, else its run's."""

    start_id: str
    status: ReceiptStatus | OutcomeStatus
    reason: str | None = None
    run_id: str | None = None
    output: bytes | None = None
    error: ErrorInfo | None = None
    traceback: bytes | None = None
    step_ids: dict[str, str] | None = None  # of a child, for a run that takes its place

    @property
    def size(self) -> int:
        return len(self.output or b"") + len(self.traceback or b"")


class Parent(Stored):
    """A run that awaits a child: the run, its call and the child's start."""

    run_id: str
    name: str
    start_id: str


class TellEnding(Command):
    ending: Ending
    callers: list[Caller]
    parents: list[Parent]
    tenant: str | None = None


class ChildEnded(Command):
    name: str
    ending: Ending
