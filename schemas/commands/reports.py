"""Reports: what the worker that holds `token` says of its run."""

from __future__ import annotations

from tidegate.schemas.commands.base import Command
from tidegate.schemas.records import ErrorInfo, OutcomeStatus
from tidegate.schemas.tasks import Entry, EntryKind, Stopping, WaitFor


class Report(Command):
    worker: str
    token: int


class Record(Report):
    entry: Entry
    emits: str | None = None  # the event whose payload is the entry's value
    answers: str | None = None  # the cursor of the update that this is the result of


class Await(Report):
    name: str
    kind: EntryKind
    what: WaitFor
    note: bytes | None = None
    replaces: int | None = None  # the entry of the same call's previous round
    error: ErrorInfo | None = None  # of the attempt that this back-off follows
    attempts: int = 1
    traceback: bytes | None = None


class Intend(Report):
    """An attempt of a step with an undo is about to begin. It waits for `Proceed`."""

    call: str


class Doubt(Report):
    """An attempt of a step with an undo has timed out, and may have had its effect."""

    call: str


class Linger(Report):
    """An attempt has timed out, but its thread goes on, and so keeps the attempt's permits."""

    call: str
    thread: int


class ThreadEnded(Report):
    """With `if_gone` it is the home's own timer, and holds only if the worker has gone."""

    call: str
    thread: int
    if_gone: bool = False


class Begin(Report):
    """An attempt that holds permits has started or, with an empty name, a suspect is next."""

    name: str


class Settle(Report):
    """What a step's attempt has really cost or, with no `call`, the run. By pool, or "" for all."""

    call: str
    costs: dict[str, int]


class Hold(Report):
    """Nobody is to get a permit at a step's limits for so long."""

    call: str
    for_ms: int


class ProgressMade(Report):
    """The latest value of `ctx.progress`, and how far the body had come: see `worker.progress`."""

    value: bytes
    mark: tuple[int, int]


class Forgo(Report):
    """A call was cancelled, and needs no permit, message or event."""

    call: str


class Suspend(Report):
    """The body only waits, and has left memory, having seen so many results."""

    seen: int
    shown: int = -1  # it has acted on the entries below this
    skipped: list[str] | None = None  # the calls that it makes when it is cancelled


class Release(Report):
    busy: bool = False  # the worker has too much, until it says `HasRoom`


class Undoing(Report):
    stopping: Stopping
    culprit: str | None = None


class Finish(Report):
    status: OutcomeStatus
    output: bytes | None = None
    error: ErrorInfo | None = None
    culprit: str | None = None  # the call whose failure ended the run
    park: bool = False
    intact: bool = False  # it parks because it cannot be replayed here; nothing has failed
    traceback: bytes | None = None
    skipped: list[str] | None = None  # the calls that it made after it was cancelled


class Read(Report):
    """The body has got these posts, named by their entries' cursors."""

    cursors: list[str]


class Race(Report):
    """The body awaits the messages of these names at once. Empty if it awaits only one name."""

    rivals: tuple[str, ...]


class Continue(Report):
    """The body has called `continue_as_new`, and none of its steps executes any more."""

    payload: bytes
    read: list[int]  # the entries of the signals that it got
    batched: bool = False  # the payload is a batch
    events: bytes | None = None  # which of them the run has taken, in the worker's own terms
    skipped: list[str] | None = None


class Diverged(Report):
    missed: list[str]
    repeated: list[str]
    new: list[str] | None = None


class ArgumentChanged(Report):
    step: str
