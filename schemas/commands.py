"""Commands: the only input of the processors. Each goes to the partition of its address, `to`."""

from __future__ import annotations

from typing import Literal

from msgspec import field

from tidegate.schemas.plan import Plan
from tidegate.schemas.records import ErrorInfo, OutcomeStatus, ReceiptStatus, ReplyStatus
from tidegate.schemas.starts import Charge, RoutedEvent, RoutedStart
from tidegate.schemas.stored import Stored, Tagged
from tidegate.schemas.tasks import Entry, EntryKind, Stopping, WaitFor, WorkerInfo


class Command(Tagged):
    to: str


# Declarations, time and housekeeping.


class Declare(Command):
    plan: Plan


class NameLimits(Command):
    """The first partition's `Rules.renamings` of a workflow, while it has this edition."""

    workflow: str
    edition: int
    renamings: dict[int, dict[str, str]]


class Sweep(Command):
    """Apply today's rules and pauses to the rows of `table` after `cursor`."""

    table: str
    workflows: list[str]
    cursor: str = ""


class Defer(Command):
    """Keep this `Deferred` ask, which a node with these declarations cannot answer."""

    ask: bytes
    fingerprint: str


class Undefer(Command):
    taken: bool = False  # by intake; or else its timer has fired


class FireDeadlines(Command):
    """All input that was sent by `upto_ms` is ahead of this command."""

    upto_ms: int


class Forget(Command):
    table: str
    keys: list[str]


class Relay(Command):
    """Carry a command along a path, so that it arrives after what is already on that path."""

    path: list[str]
    command: bytes


# A start at its home.


class Arrive(Command):
    start: RoutedStart


class NoteRejection(Command):
    workflow: str
    start_id: str
    reason: str
    tenant: str | None = None


class ClaimId(Command):
    ref: str


class IdClaimed(Command):
    owner: str
    fresh: bool
    requests: list[Request] | None = None  # that came before the start
    identity: str = ""  # where a fresh claim was made


class ReleaseId(Command):
    ref: str


class OpenGate(Command):
    pass


class DelayOver(Command):
    pass


class StartExpired(Command):
    pass


class Strand(Command):
    """Reject the starts whose command was set aside as a bug. `via` says what address `to` is."""

    via: Literal["arrival", "start", "burst", "gate", "ticket", "job", "held", "backlog", "step"]
    start: RoutedStart | None = None  # of an arrival
    group: str = ""  # of the pause that held a job


class Revalidated(Command):
    shape: str
    problem: str | None
    charges: dict[str, Charge] | None = None  # by the limit's declared name; None if not read


# Controls. A ticket is the id of the run to be, a dot and a serial number.


class BurstDue(Command):
    workflow: str


class BatchDue(Command):
    pass


class Claim(Command):
    ref: str
    start_id: str
    heir_of: str | None = None
    child: bool = False  # it takes over from an earlier start of the same call of its parent
    peek: bool = False  # only ask who has the key, and leave a trace if nobody does


class Claimed(Command):
    instead: str | None = None
    instead_ref: str | None = None
    holds: bool = True  # else that start has only left a trace


class AwaitClaim(Command):
    """Tell the start at `ref` when the start at this address no longer has a key to claim."""

    ref: str
    waited: bool = False


class MayClaim(Command):
    pass


class ReleaseClaim(Command):
    ref: str
    leaves_trace: bool = False


class CheckRate(Command):
    ticket: str
    at_ms: int
    cost: int = 1


class RateChecked(Command):
    retry_after_ms: int | None
    oversize: bool = False  # it costs more than the whole limit


class RefundRate(Command):
    at_ms: int
    cost: int = 1


class PruneRate(Command):
    due_ms: int


class Holder(Stored):
    ticket: str
    workflow: str
    start_id: str
    ref: str
    tenant: str | None = None


class TakeSingleton(Command):
    holder: Holder


class SingletonTaken(Command):
    age: str | None = None  # of the waiting holder whose place in the queue it takes
    collapsed: int = 0


class SingletonRefused(Command):
    holder: Holder


class Evict(Command):
    by: Holder


class ReleaseSingleton(Command):
    ticket: str
    age: str | None = None
    collapsed: int = 0


class RenameHolder(Command):
    holder: Holder


class AskPermit(Command):
    ticket: str
    workflow: str
    rank: str
    tenant: str | None = None
    limit: int | None = None  # steps bring their own numbers; those of runs are in the plan
    period_ms: int = 0
    charge: Charge | None = None
    others: tuple[str, ...] = ()  # the lines that it needs at its other limits
    tell: bool = False  # it has permits of others, so it must be told if it waits
    droppable: bool = False  # `max_waiting` applies to it


class PermitGranted(Command):
    lent: bool = False  # it has had its turn, holds nothing, and must come back


class PermitQueued(Command):
    first: bool = False  # nobody is ahead of it
    oversize: bool = False  # it costs more than the whole limit


class PermitRefused(Command):
    """It found `max_waiting` others."""

    bucket: str


class LendPermit(Command):
    """Frees a permit while its ticket waits at another limit, with this rank."""

    ticket: str
    waits_at: str
    rank: str
    cost: int


class ReturnPermit(Command):
    """Gives back a permit, or leaves the queue. A throttle's that was used counts on."""

    ticket: str
    rank: str
    used_ms: int | None = None
    charge: Charge | None = None  # as it asked


class SettlePermit(Command):
    ticket: str
    used_ms: int
    cost: int


class HoldBucket(Command):
    until_ms: int


class ServeBucket(Command):
    pass


class DrainHeld(Command):
    group: str


# Events.


class Publish(Command):
    event: RoutedEvent


class Subscriber(Stored):
    """A start's `cancel_on`, or with `wait`, a run's wait for one event."""

    address: str
    since_ms: int
    until_ms: int | None = None
    wait: str | None = None
    reads: bool = True  # whether it needs the event's payload
    taken: tuple[str, ...] = ()  # as in `ForEvent`
    knows_gap: bool = False
    tenant: str | None = None
    joined: int = 0  # the partition's serial number when it subscribed


class Subscribe(Command):
    subscriber: Subscriber
    after: str = ""
    resumed: bool = False


class Subscribed(Command):
    pass


class Unsubscribe(Command):
    subscriber: Subscriber


class FanOut(Command):
    cursor: str
    after: str


class OfferMore(Command):
    """Go on with the backlog of an event's address."""

    alone: bool = False  # only its first step, to find out whether that one meets a bug


class Offer(Command):
    event: RoutedEvent
    cursor: str
    wait: str | None = None


class Matched(Command):
    reason: str | None


# Requests.


class Caller(Stored):
    """Who awaits a reply. `seen_at` is the row that remembers a request that changes state."""

    id: str
    seen_at: str | None = None
    tenant: str | None = None  # whose id it is
    about: str = ""  # the tag of the tenant whose work the reply tells of


class Request(Command):
    """A control request on its way to its target. `via` says what kind of address `to` is."""

    op: str
    via: str
    caller: Caller | None = None
    tenant: str | None = None
    reason: str | None = None
    by: str | None = None
    generation: int | None = None
    workflow: str | None = None
    name: str | None = None  # of the signal, executor, step, budget or limit, or a list's kind
    value: bytes | None = None
    status: str | None = None
    error: ErrorInfo | None = None
    limit: int = 0
    cursor: str = ""
    checked: bool = False  # its payload is valid
    waited: bool = False  # it has given its target time to arrive
    item_only: bool = False  # a cancel that spares the rest of the start's batch
    subject: str | None = None  # the target, as the sender named it
    accept_divergence: bool = False
    sent_ms: int | None = None  # of a cancel or terminate from outside
    order: int = 0  # as a start's
    key: str | None = None  # of an override, which is for all keys if it has none
    duration_ms: int | None = None
    until_ms: int | None = None  # when that duration ends, once it has begun
    cost: int | None = None  # what a finished run has used
    back_to: str = ""  # the address from which it went to look among deferred starts
    was: int | None = None  # the override that it has replaced or lifted
    has_cost: bool | None = None  # as its override's


class Withdraw(Command):
    """Cancel a start that was deferred. With no request, it is erased, and leaves no fate."""

    start: RoutedStart
    reason: str
    request: Request | None = None


class Open(Command):
    """A request that is to act once, however often it is sent."""

    request: Request


class Answer(Command):
    status: ReplyStatus
    result: bytes | None = None
    reason: str | None = None
    tenant: str | None = None  # these two as in `Caller`
    about: str = ""


class GiveUpOnStart(Command):
    pass


class MessageChecked(Command):
    request: Request
    problem: str | None


class DescribeBucket(Command):
    """Add this bucket's part to a description: to its own `waiting_for`, or that of one `wait`."""

    request: Request
    description: bytes
    wait: int | None = None
    others: list[tuple[str, int | None]] = field(default_factory=list)  # the buckets to ask next


class Gather(Command):
    gathering: str
    request: Request
    cursor: str = ""  # how far this partition has come with it
    count: int = 0


class Gathered(Command):
    part: bytes


class Regather(Command):
    """Ask again, because the partitions have changed."""


class OverrideOver(Command):
    pass


class NoteStepLimit(Command):
    """A step of this workflow has asked for this limit."""

    name: str
    workflow: str
    limit: int
    period_ms: int
    keyed: bool


EraseStep = Literal["close", "clear", "open"]


class EraseRound(Command):
    """Have every partition take a step of an erasure."""

    step: EraseStep = "close"


class Erase(Command):
    """One partition's step. While it clears, the last three fields say how far it has come."""

    erasure: str
    tenant: str
    step: EraseStep
    part: int = 0
    cursor: str = ""
    counts: dict[str, int] = field(default_factory=dict)


class Erased(Command):
    counts: dict[str, int]


class Nudge(Command):
    """Write to the changelog again and again, since Kafka compacts only a log that grows."""

    since_ms: int


# Runs. Reports come from the worker that holds `token`.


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


class Diverged(Report):
    missed: list[str]
    repeated: list[str]
    new: list[str] | None = None


class ArgumentChanged(Report):
    step: str


class WorkerUp(Command):
    worker: WorkerInfo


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


# Schedules and failure reports.


class SlotDue(Command):
    pass


class SlotEnded(Command):
    slot_ms: int


class Resend(Command):
    ask: bytes


def _leaves(kind: type[Command]) -> list[type[Command]]:
    below = kind.__subclasses__()
    return [leaf for each in below for leaf in _leaves(each)] if below else [kind]


KINDS = _leaves(Command)
