"""A run's journal, and what a home tells a worker on the `tasks` topic."""

from typing import Literal

from msgspec import field

from tidegate.schemas.records import ErrorInfo, OutcomeStatus
from tidegate.schemas.starts import Charge, ClosePolicy
from tidegate.schemas.stored import Loader, Stored, Tagged

# Separates a call's name from the name of one of its inner parts, such as a back-off.
PART = "\x1e"
UNDO = f"{PART}undo"
PERMITS = f"{PART}permits"
INTENT = f"{PART}intent"
RESULT = f"{PART}result"
AGAIN = f"{PART}again"  # the latest round of a call that repeats, such as a back-off
HANDLER = ":handler"  # after the name of a wait for an update, that of the step which answers it

# How long a worker goes on unheard, unless it is told otherwise. A stock failover takes 9 to 15 s.
PADDING = 512  # empty records before a worker loses its runs: see `worker.going_ahead`
LEASE_MS = 17_000

# In place of an event: one that the wait may have wanted is past its `keep`.
EXPIRED = ErrorInfo("EventExpired", "an event is no longer kept")
# In place of a value for which the home has found no room.
JOURNAL_FULL = ErrorInfo("SizeLimitExceeded", "takes the journal over its limit of 32 MiB")

EntryKind = Literal[
    "step",
    "raised",
    "undo",
    "retry",
    "sleep",
    "signal",
    "update",
    "event",
    "budget",
    "child",
    "result",
    "emit",
    "now",
]


class Entry(Stored):
    """One recorded result. `note` is the worker's own state of a call that takes several rounds.

    `undo` with an `error` marks a step that failed, and may have had its effect all the same.
    """

    name: str
    kind: EntryKind
    value: bytes | None = None
    seq: int = 0
    at_ms: int = 0
    started_ms: int = 0
    attempts: int = 1
    error: ErrorInfo | None = None
    undo: bool = False
    note: bytes | None = None
    cursor: str = ""  # which event or message this was
    binds: int = 1  # the generation whose replays must reach it; other generations take it by name
    event: str = ""  # the event's `serial`
    traceback: bytes | None = None  # JSON text, sealed if the run's values are
    is_post: bool = False  # a signal that goes to another run, unless the body reads it
    took_ms: int | None = None  # of a step, by its worker's clock. `at_ms` includes its home's lag

    @property
    def call(self) -> str:
        return self.name.partition(PART)[0]

    @property
    def size(self) -> int:
        """The bytes that count against the journal's limit."""
        return len(self.value or b"") + len(self.traceback or b"")


class Sleep(Tagged):
    duration_ms: int
    until_ms: int | None = None
    budget: str | None = None  # `release_budget` ends it early


class ForMessage(Tagged):
    name: str
    until_ms: int


class ForEvent(Tagged):
    event: str
    key: str | None
    since_ms: int
    until_ms: int
    after: str = ""  # no event up to this cursor is wanted
    taken: tuple[str, ...] = ()  # nor are these, by serial: earlier waits of the run took them
    knows_gap: bool = False  # it has been told that events have expired


class LimitTraits(Stored):
    """What tells a step's limit from its others. Only `hint` may differ from run to run."""

    kind: str
    period_ms: int
    key: str = ""  # its label
    key_reads: str = ""  # a hash of what its code reads
    cost: str | None = None  # its path, or empty for a number or function
    cost_reads: str = ""
    hint: str = ""  # a hash of what its functions were made with


class NamedLimit(Stored):
    """A step's limit, under its declared name in an ask and under its stored name once known."""

    name: str
    traits: LimitTraits
    step: str  # a hash of the name of the step that had it


class StepLimit(Stored):
    bucket: str
    limit: int
    period_ms: int
    traits: LimitTraits | None = None  # until its bucket has the stored name; a pool has none


class ForPermits(Tagged):
    limits: tuple[StepLimit, ...]
    charges: dict[str, Charge] | None = None  # as a `Route`'s
    owner: str = ""  # the workflow and the step's function


class StartChild(Tagged):
    workflow: str
    payload: bytes
    policy: ClosePolicy


class ForChild(Tagged):
    name: str


WaitFor = Sleep | ForMessage | ForEvent | ForPermits | StartChild | ForChild


class OpenWait(Stored):
    name: str
    note: bytes | None
    granted: bool
    loose: bool = False  # a replay need not reach it


class Stopping(Stored):
    """How a run will end, unless it succeeds first."""

    status: OutcomeStatus
    reason: str | None
    error: ErrorInfo | None = None


class WorkerInfo(Stored):
    """`workflows` has the versions of each that the worker accepts. Capacity 0 is draining."""

    id: str
    capacity: int
    workflows: dict[str, list[str]]
    patches: dict[str, list[str]] = field(default_factory=dict)  # of those that have some
    lease_ms: int = LEASE_MS
    refusing: Literal["full", "out of threads"] | None = None  # why it takes no runs for now


class Notice(Tagged):
    """`token` fences: it rises each time that the run is given to a worker."""

    run_id: str
    token: int


class Task(Notice):
    """Run this. It is followed by `entries` times `Appended`: the journal so far."""

    workflow: str
    payload: bytes
    start_id: str
    sent_ms: int
    generation: int
    version: str
    entries: int = 0
    tenant: str | None = None
    context: bytes | None = None
    patches: tuple[str, ...] = ()
    waits: tuple[OpenWait, ...] = ()
    stopping: Stopping | None = None
    suspect: bool = False  # of killing workers: run one such at a time, after `Begin`
    home: int = 0  # the partition that sent it
    batched: bool = False  # the payload is a batch
    shown: int = -1  # an earlier execution acted on the entries below this, if there was one
    # Steps with an undo whose attempt was lost, and for each whether a replay must reach it.
    doubtful: dict[str, bool] | None = None
    step_ids: dict[str, str] | None = None  # the prefix of each call's id; under "", of the rest
    accepts_divergence: bool = False  # an undo that the code no longer has is passed over
    new_patches: tuple[str, ...] = ()  # those of `patches` that came after its first generation
    priority: float = 0.0
    more: bool = False  # its home has further ready runs of this workflow and tenant
    lap: int = 1
    events: bytes | None = None  # as in `Continue`
    progress_mark: tuple[int, int] = (-1, 0)  # the body's reports up to this one are old
    safe_below: int = 0  # a result at a lower offset of `commands` is sure to be recorded
    rivals: tuple[str, ...] = ()  # of the latest `Race`


class Appended(Notice):
    """An entry is committed. One that the worker recorded itself comes without its value."""

    entry: Entry
    safe_below: int = 0  # as in `Task`


class Proceed(Notice):
    """Answers a step's ask for permits, its `Intend` or, with no name, a suspect's `Begin`."""

    name: str
    note: bytes | None = None  # of the wait for permits that is granted


class Stop(Notice):
    stopping: Stopping


class Revoke(Notice):
    """The run is no longer this worker's."""


class NoneReady(Notice):
    """A home has no run to send for a slot that the worker holds. `run_id` is where it asked."""

    workflow: str
    tag: str


AnyNotice = Task | Appended | Proceed | Stop | Revoke | NoneReady
load_notices: Loader[list[AnyNotice]] = Loader(list[AnyNotice])
