"""Commands of the controls. A ticket is the id of the run to be, a dot and a serial number."""

from __future__ import annotations

from tidegate.schemas.commands.base import Command
from tidegate.schemas.starts import Charge
from tidegate.schemas.stored import Stored
from tidegate.schemas.tasks import NamedLimit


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


class ReserveSingleton(Command):
    """Keep a place in the key's lobby for a job that will ask for it."""

    ticket: str


class TakeSingleton(Command):
    holder: Holder
    reserved: bool = False


class ServeLobby(Command):
    opens: bool = False  # its last holder's posts have all come back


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
    workers: str = ""  # of a step that costs more than 1: see `permits.stale_costs`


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


class ReviewCosts(Command):
    """The workers have changed, so the steps that wait at this bucket may cost less."""

    cursor: str = ""


class DoubtCost(Command):
    """Have a worker look at the cost of the step that has this ticket."""


class NameStepLimits(Command):
    """Asks the first partition for stored names."""

    ticket: str
    owner: str
    limits: list[NamedLimit]


class StepLimitsNamed(Command):
    names: list[str]


class KnowStepLimits(Command):
    """All that the first partition knows of one owner's limits."""

    owner: str
    limits: list[NamedLimit]


class DrainHeld(Command):
    group: str
