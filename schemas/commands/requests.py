"""Commands that carry out a control request, and answer it."""

from __future__ import annotations

from typing import Literal

from msgspec import field

from tidegate.schemas.commands.base import Command
from tidegate.schemas.plan import Scheduled
from tidegate.schemas.records import ErrorInfo, ReplyStatus
from tidegate.schemas.starts import RoutedStart
from tidegate.schemas.stored import Stored


class Caller(Stored):
    """Who awaits a reply. `seen_at` is the row that remembers a request that changes state."""

    id: str
    seen_at: str | None = None
    tenant: str | None = None  # whose id it is
    about: str = ""  # the tag of the tenant whose work the reply tells of
    watching: bool = False  # the reply goes to `watches`


class Filters(Stored):
    """What a `list` asks for, beyond a workflow, a tenant and a status."""

    key: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    since_ms: int | None = None
    until_ms: int | None = None
    error_group: str | None = None
    limit_name: str | None = None

    def has_labels(self, labels: dict[str, str] | None) -> bool:
        return self.labels.items() <= (labels or {}).items()

    def admits(self, at_ms: int, key: str | None) -> bool:
        is_early = self.until_ms is None or at_ms < self.until_ms
        return is_early and at_ms >= (self.since_ms or 0) and self.key in (None, key)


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
    has_cost: bool | None = None  # these two as its override's
    declared: int | None = None
    scheduled: Scheduled | None = None
    filters: Filters | None = None
    is_post: bool = False  # a signal whose start is kept until it is read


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


class DescribeChildren(Command):
    """Look up children's states for a description, on one partition after another."""

    request: Request
    description: bytes
    starts: list[tuple[str, int]]  # the address of each that is left, and its index in `children`
    buckets: list[tuple[str, int | None]]  # to ask afterwards, as in `DescribeBucket`


class LookAgain(Command):
    """A run's watchers may now hear of progress that came too soon after their last answer."""


class Gather(Command):
    gathering: str
    request: Request
    cursor: str = ""  # how far this partition has come with it
    count: int = 0
    found: bytes | None = None  # its part of a page, so far


class Gathered(Command):
    part: bytes


class Regather(Command):
    """Ask again, because the partitions have changed."""


class ChangeSchedule(Command):
    """A `schedule` or `unschedule` on its way from the place of its id to its calendar."""

    request: Request


class OverrideOver(Command):
    pass


class NoteStepLimit(Command):
    """A step of this workflow has asked for this limit."""

    name: str
    workflow: str
    limit: int
    period_ms: int
    keyed: bool
    owner: str
    has_cost: bool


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
    """Write to the compacted topics again and again, since Kafka compacts only a log that grows."""

    since_ms: int
