"""What a partition stores. A field named `timer` or `deadline` holds the handle to cancel one."""

from typing import TYPE_CHECKING, Literal

from msgspec import field

from tidegate.processors.tickets import UNRANKED, Rank
from tidegate.schemas.asks import Deferred
from tidegate.schemas.commands import Answer, Caller, Ending, EraseStep, Holder, Request
from tidegate.schemas.plan import Scheduled
from tidegate.schemas.records import ErrorInfo, ReceiptStatus
from tidegate.schemas.starts import ClosePolicy, Route, RoutedStart
from tidegate.schemas.stored import Stored
from tidegate.schemas.tasks import EntryKind, ForPermits, NamedLimit, Stopping, WaitFor

StartStage = Literal["", "id", "cancel_on", "delay", "repeat", "debounce", "idempotency_key", "job"]
if TYPE_CHECKING:
    JobStage = Literal[
        "", "batch", "rate_limit", "pause", "singleton", "concurrency", "throttle", "validation"
    ]
else:
    JobStage = str  # the stored format allows any text, so the decoder must too
RunState = Literal["new", "ready", "running", "waiting", "parked", "external", "ended"]


def control_at(stage: StartStage) -> str:
    """The control that a start at this stage is said to wait for."""
    return "idempotency_key" if stage == "repeat" else stage


class Meta(Stored):
    """The partition's position, clock and running counts."""

    offset: int = 0
    clock_ms: int = 0
    serial: int = 0
    spilled: int = 0  # rows in `spill`
    counts: dict[str, int] = field(default_factory=dict)  # only some: see `tally`
    held: dict[str, int] = field(default_factory=dict)  # jobs by the pause that holds them
    wanted: dict[str, int] = field(default_factory=dict)  # runs that each busy worker asks for
    loads: dict[str, int] = field(default_factory=dict)  # running runs by worker
    busy: list[str] = field(default_factory=list)  # workers that have handed runs back
    watching_stalls: bool = False
    turn_logs: int = 0  # how many records of its turns `commands` has
    unlogged: list[tuple[int, int]] = field(default_factory=list)  # later turns: clock and offset
    # By event, the latest cursor of one that has expired and left no trace at its key.
    forgotten: dict[str, str] | None = None
    erasing: dict[str, str] | None = None  # by the erasure's address, the tenant that is closed
    nudge: str | None = None  # the timer of the next `Nudge`
    unread: int = 0  # commands of input in `spill`, which `spilled` does not count
    timers_set: int = 0  # by the last turn's input
    firing: str | None = None  # the timer that goes on with deadlines
    behind: list[tuple[int, int]] | None = None  # spans of turns that have left due timers
    leaving: list[str] = field(default_factory=list)  # workers that are about to lose their runs


class Pause(Stored):
    """When a workflow or tenant was paused, by whom and why."""

    at_ms: int
    by: str | None
    reason: str | None


class Override(Stored):
    """A number in place of a limit's declared one, for one key or, with none, for all."""

    limit: int
    key: str | None
    at_ms: int
    until_ms: int | None = None
    by: str | None = None
    reason: str | None = None
    tenant: str | None = None  # whom a part of its key names
    timer: str | None = None
    has_cost: bool | None = None  # whether its limit had a cost then
    declared: int | None = None  # of a limit of steps: its number then

    def is_of(self, tenant: str) -> bool:
        return tenant in (self.key, self.tenant)


class SeenLimit(Stored):
    """A limit of steps, as it was last asked for."""

    limit: int
    period_ms: int
    keyed: bool
    workflows: list[str]
    at_ms: int
    costs: dict[str, bool] = field(default_factory=dict)  # by owner, whether it gives a cost

    @property
    def has_cost(self) -> bool:
        return any(self.costs.values())


class LiveLimits(Stored):
    """What every partition knows of limits beyond the plan, by their stored names."""

    for_all: dict[str, Override] = field(default_factory=dict)
    of_steps: dict[str, SeenLimit] = field(default_factory=dict)  # the longest unused first
    by_owner: dict[str, list[NamedLimit]] = field(default_factory=dict)  # `step_limit_identity`


class Claimant(Stored):
    """The start that holds an idempotency key, or has left its trace there."""

    ref: str
    start_id: str
    holds: bool = True


class Waiting(Stored):
    """A start that has no receipt yet."""

    start: RoutedStart
    arrived_ms: int  # by the broker's clock
    first_ms: int  # when its burst began, by the partition's clock
    stage: StartStage = ""
    collapsed: int = 1  # itself, and the starts that it superseded
    job: str | None = None
    pending: int = 0  # answers that it needs before it may leave its gate
    gate: str | None = None
    delay_timer: str | None = None
    expiry_timer: str | None = None
    claiming: bool = False  # it holds its idempotency key, or has asked for it
    rechecking: bool = False  # intake is validating its payload again
    waiters: list[Request] | None = None
    inbox: dict[str, int] | None = None
    repeats: Claimant | None = None  # who had its idempotency key when it came to its burst


class Fate(Stored):
    """What became of a start that has its receipt, or what else is known of a start id.

    With the status `elsewhere`, the id belongs to the start at `ref`. With `expected`, a request
    has named the id, but no start has come.
    """

    status: ReceiptStatus | Literal["elsewhere", "expected"]
    run_id: str | None = None
    identity: str | None = None
    claim: str | None = None
    start_id: str = ""
    workflow: str = ""
    tenant: str | None = None
    start: RoutedStart | None = None  # while events can cancel it, or somebody awaits its end
    cancelled: bool = False
    reason: str | None = None
    at_ms: int = 0
    instead: str | None = None
    ref: str | None = None  # of the start that stands for this one
    expires_ms: int | None = None
    requests: list[Request] | None = None


class Restart(Stored):
    """Marks a job that is to become the next generation of an ended run."""

    from_step: str | None = None
    caller: Caller | None = None
    reason: str = "restart"
    shape: str = ""  # of the rules by which its costs were read


class Detour(Stored):
    """Of a bid that has had to wait after some limits served it. Limits are named by position."""

    lent: list[int] = field(default_factory=list)  # those that it must ask again
    back: int | None = None  # the one that it is asking again
    setbacks: int = 0  # how often it came back, was first, and had to wait


class Job(Stored):
    """One start, a batch or a restart, on its way to becoming the run `id`."""

    id: str
    workflow: str
    route: Route
    items: list[str]
    start_id: str
    ref: str
    tenant: str | None
    arrived_ms: int
    first_ms: int
    ticket: str  # for its rate limits and its singleton
    stage: JobStage = ""
    counted: int = 0  # what it adds to the tally of its stage
    rank: Rank = UNRANKED
    permit_ticket: str | None = None
    permits: int = 0  # how many of the route's limits have served it
    rates: int = 0  # how many of the route's it has passed
    singleton: Literal["no", "reserved", "asked", "held"] = "no"
    held: str | None = None  # the group of the pause that holds it
    collapsed: int = 0  # starts that it replaced, beyond its items' own
    size: int = 0
    opened_ms: int = 0
    last_ms: int = 0
    timer: str | None = None
    restart: Restart | None = None
    detour: Detour | None = None
    cost: int = 0  # of its items, towards a batch's `max_cost`
    inbox: dict[str, int] | None = None  # of the posts that it got as a singleton's holder
    sent_again: bool = False  # its start is a post, which its sender takes to be accepted


class Burst(Stored):
    """One debounce key. `latest` is being debounced; `earlier` won before, and still waits."""

    latest: str | None = None
    first_ms: int = 0
    last_ms: int = 0
    timer: str | None = None
    earlier: str | None = None


class RatePage(Stored):
    """A summary of one row of `rate_pages`, so that most checks need not read it."""

    name: str
    first_ms: int
    last_ms: int
    count: int  # in units
    touched_ms: int
    weighted: bool = False  # some arrival costs more than 1, so it has a row of costs too


class SingletonKey(Stored):
    """One singleton key: the job or run that holds it, and the job that is next."""

    holder: Holder
    heir: Holder | None = None
    posts_away: bool = False  # the holder lives at another place, and was handed posts


class Ticket(Stored):
    """A job or step that holds a permit, or waits for one."""

    id: str
    workflow: str
    tenant: str | None = None
    limit: int | None = None  # as a step asked
    period_ms: int = 0
    cost: int = 1
    # The rest is as in `AskPermit`, and kept only while it waits.
    rank: str = ""
    share: str | None = None
    weight: float = 1.0
    others: tuple[str, ...] = ()
    tell: bool = False
    workers: str = ""


class FairLine(Stored):
    """One fair share's tickets of one priority, or that priority's clock. Times are virtual."""

    start: float = 0.0
    size: int = 0  # tickets, or of a clock, lines
    first: str = ""
    due: float = 0.0  # of the first


class Loan(Stored):
    """Units that a ticket has given back while it waits at another limit."""

    waits_at: str
    rank: str
    cost: int


class Terms(Stored):
    """A limit and period that steps asked for. They apply while such a step counts here."""

    limit: int
    period_ms: int
    tickets: int = 0  # that hold or wait
    until_ms: int = 0  # when the last that was spent comes back


class Bucket(Stored):
    """The permits of one key. `held` and `spent` count units, and the other counts tickets."""

    held: int = 0
    waiting: int = 0
    spent: int = 0
    last_spent_ms: int = 0
    timer: str | None = None
    limit: int | None = None
    period_ms: int = 0
    holders: dict[str, Ticket] = field(default_factory=dict)  # a few; the rest have rows
    asked: list[Terms] | None = None
    oversize: int = 0  # of those that wait
    loans: int = 0
    common: tuple[str, ...] = ()  # lines at other limits that all who wait here need too
    fair: bool = False  # some ticket that waited here had a share
    hold_ms: int = 0  # it grants nothing before this
    doubted: str = ""  # see `permits.stale_costs`


class Slots(Stored):
    """A run's bid for the concurrency permits that it gave up. No `ticket`: it has none yet."""

    ticket: str = ""
    rank: Rank = UNRANKED
    buckets: tuple[str, ...] = ()
    permits: int = 0
    detour: Detour | None = None
    queued: bool = False  # a limit has made it wait
    put_off: list[str] = field(default_factory=list)  # see `runs.waking`


class Input(Stored):
    payload: bytes
    members: list[str]
    step_ids: dict[str, str] | None = None  # see `runs.step_ids`
    events: bytes | None = None  # as in `Continue`
    other_labels: list[dict[str, str]] | None = None  # of a batch's items, if not the first's


class Run(Stored):
    """In `runs` until it ends, then in `ended` or `history`. A large `input` is in `inputs`."""

    id: str
    workflow: str
    start_id: str
    sent_ms: int
    route: Route
    input: Input | None
    items: int  # those not yet cancelled
    collapsed: int
    state: RunState = "new"
    generation: int = 0
    admitted_ms: int = 0
    progress_ms: int = 0
    version: str = ""
    token: int = 0
    worker: str | None = None  # or an external run's executor
    ending: Ending | None = None
    ticket: str | None = None
    permit_ticket: str | None = None
    entries: int = 0  # the next sequence number of its journal
    news: int = 0  # entries and grants that its worker was told of
    tenant: str | None = None
    context: bytes | None = None
    patches: tuple[str, ...] = ()
    on_failure: str | None = None
    lineage: tuple[str, ...] = ()
    linked: bool = False  # some member's fate holds its start
    waiters: list[Request] | None = None
    deadlines: dict[str, str] | None = None
    stopping: Stopping | None = None
    undoable: bool = False
    culprit: str | None = None
    waits: int = 0
    children: bool = False
    inbox: dict[str, int] | None = None
    checking: int = 0  # messages that intake is validating
    updates: dict[str, Caller] | None = None  # given to the body, and not yet answered
    crashes: int = 0
    alone: bool = False  # no other suspect runs on its worker
    stalled: bool = False
    diverged: bool = False
    batched: bool = False
    shown: int = -1  # its body has acted on the entries below this
    skipped: list[str] | None = None  # calls that its body makes when it is cancelled
    # Steps with an undo that have begun and not ended, each with the token under which it began.
    # With any other token, an attempt was lost or timed out; with 0, a replay need not reach it.
    begun: dict[str, int] | None = None
    intact: bool = False  # it is parked although none of its calls has failed
    accepts_divergence: bool = False
    retired: tuple[str, ...] = ()  # patches that were gone when it was admitted
    lane: str = ""  # stands for its patches, which decide the workers that may take it
    new_patches: tuple[str, ...] = ()  # those that came after its first generation
    journal_bytes: int | None = None  # once they have been counted
    priority: float = 0.0  # the highest of a workflow's ready runs goes first
    slots: Slots | None = None  # see `runs.slots`
    lap: int = 1
    lap_ms: int = 0  # when that began, if it is not the first
    hasty: int = 0  # laps in a row that only spun
    progress: bytes | None = None  # the latest value of `ctx.progress`, sealed if its values are
    progress_mark: tuple[int, int] = (-1, 0)  # see `worker.progress`
    watchers: list[Request] | None = None  # see `requests.watches`
    look_ms: int = 0  # when their latest `LookAgain` is due
    cut_short: list[tuple[str, str, int]] | None = None  # waits open at its end: name, kind, start
    labels: dict[str, str] | None = None
    awaited: int = 0  # once it has ended, the children that have not
    has_posts: bool = False  # this generation was given some
    has_read: bool = False  # it has used up a message, which no other run can get
    rivals: tuple[str, ...] = ()  # see `runs.waits.deliver`
    earlier_children: int = 0  # how many its earlier laps started


class Needs(Stored):
    """What decides which workers can take a lane's runs."""

    workflow: str
    version: str
    patches: tuple[str, ...]
    retired: tuple[str, ...]
    begun: bool  # they have been on a worker


class Demand(Stored):
    """The lanes in which a workflow has ready runs."""

    since: str
    lanes: dict[str, Needs] = field(default_factory=dict)


class Share(Stored):
    """One tenant's ready and running runs of one workflow.

    Runs with no tenant are not counted as they come and go. Their share's `running` is minus all
    the tenants', and the workflow's tally makes up the rest.
    """

    running: int = 0
    since: str = ""
    filed: int = 0  # the running runs that its names in `heads` show
    firsts: dict[str, tuple[str, str]] = field(default_factory=dict)  # by lane: name and run id


class Wait(Stored):
    """Something that a run waits for. `serial` tells it from earlier waits of the same name."""

    kind: EntryKind
    what: WaitFor
    note: bytes | None
    serial: int
    started_ms: int
    until_ms: int | None = None
    timer: str | None = None
    permits: int = 0
    begun: bool = False
    loose: bool = False  # a replay need not reach it
    attempts: int = 1  # of a back-off: the step's so far, and how the last one failed
    error: ErrorInfo | None = None
    traceback: bytes | None = None
    rank: Rank = UNRANKED  # these four are of a wait for permits
    detour: Detour | None = None
    begun_ms: int = 0
    workers: str = ""  # as in `AskPermit`
    stall_timer: str | None = None
    stalled: bool = False  # it has been reported

    @property
    def shown_kind(self) -> str:
        return "permit" if isinstance(self.what, ForPermits) else self.kind


class Child(Stored):
    workflow: str
    start_id: str
    policy: ClosePolicy
    deadlock: str | None = None
    ending: Ending | None = None
    again: bool = False  # its parent's call is to be made again, and goes on from this start
    tenant: str | None = None  # as in a request, once it is known
    bulky: bool = False  # its ending's output and traceback are in `bulk`


class SeenRequest(Stored):
    """A request id that was seen: its answer, and how many repeats await that answer."""

    repeats: int = 0
    answer: Answer | None = None
    shared: bool = False  # whose id it is was not recorded, so it is every tenant's


class Gathering(Stored):
    """A request that went to every partition, with the answers that have come so far."""

    request: Request
    missing: int
    merged: bytes | None = None


class Erasure(Stored):
    """An `erase` that is under way."""

    request: Request
    step: EraseStep = "close"
    missing: int = 0  # partitions that have yet to answer
    found: bool = False  # whether this round has met anything
    counts: dict[str, int] = field(default_factory=dict)


class Deferral(Stored):
    ask: Deferred
    timer: str
    away: bool = False  # it has gone back to intake
    requests: list[Request] | None = None  # that wait for intake to read it


class Calendar(Stored):
    """A schedule. `active_ms` is the slot whose start or run guards against overlap."""

    cron: str
    timezone: str
    last_ms: int
    timer: str | None = None
    active_ms: int | None = None
    guard_ms: int = 0
    buffer: list[int] = field(default_factory=list)
    scheduled: Scheduled | None = None  # if it was made at run time
    started_ms: int | None = None  # the latest slot that was started
    status: str | None = None  # of that slot's start or run
    reason: str | None = None  # why it was rejected
    payload_tenant: str | None = None  # see `SlotRouted`
    restarted: dict[int, int] = field(default_factory=dict)  # slots that guard too, and until when

    @property
    def guards(self) -> dict[int, int]:
        """The slots that count as overlap, each with the time until which it does."""
        return self.restarted | ({} if self.active_ms is None else {self.active_ms: self.guard_ms})
