"""A start as intake leaves it: validated, with every key evaluated."""

from typing import Literal

from tidegate.schemas.stored import Stored, Tagged

ClosePolicy = Literal["cancel", "terminate", "abandon"]


class Charge(Stored):
    """What a start or step takes of one limit. With no `cost` declared, it takes one unit."""

    cost: int | None = None
    share: str | None = None  # its key of `fair=`
    weight: float = 1.0


UNIT = Charge()


def charge_in(charges: dict[str, Charge] | None, bucket: str) -> Charge:
    return charges.get(bucket, UNIT) if charges else UNIT


class Route(Stored):
    """The bucket of each control that the start will meet."""

    key: str | None = None  # of the first keyed control
    permits: tuple[str, ...] = ()
    debounce: str | None = None
    batch: str | None = None
    claim: str | None = None
    rates: tuple[str, ...] = ()
    singleton: str | None = None
    priority: float = 0.0
    charges: dict[str, Charge] | None = None  # by bucket, of limits that have a cost or are fair
    batch_cost: int = 1

    def charge_at(self, bucket: str) -> Charge:
        return charge_in(self.charges, bucket)

    def queues_like(self, other: "Route") -> bool:
        return (
            set(self.permits) == set(other.permits)
            and self.batch == other.batch
            and self.rates == other.rates
            and self.singleton == other.singleton
            and self.priority == other.priority
            and self.charges == other.charges
        )


class Watch(Stored):
    """One `cancel_on` entry. `match` is the entry's position, if it has a function to ask."""

    event: str
    key: str | None
    reason: str
    within_ms: int | None = None
    match: int | None = None


class ChildOf(Tagged):
    run_id: str
    name: str
    lineage: tuple[str, ...]  # the concurrency buckets that its ancestors hold
    step_ids: dict[str, str] | None = None  # of the run whose place it takes
    workflow: str | None = None  # the parent's


class SlotOf(Tagged):
    slot_ms: int
    calendar: str | None = None  # its address, unless the workflow declares the schedule


class ReportOf(Tagged):
    """A failure report, which is sent again if its handler's controls drop it."""

    first_id: str
    attempt: int = 1


Origin = ChildOf | SlotOf | ReportOf


class StartSignal(Stored):
    name: str
    payload: bytes
    first: str | None = None  # of a start that was sent again: the address of the first


class RoutedStart(Stored):
    ref: str  # its address; the place is its home
    id: str
    workflow: str
    payload: bytes
    sent_ms: int
    shape: str
    route: Route
    identity: str | None = None  # where its id is claimed, if not at `ref`
    due_ms: int | None = None
    tenant: str | None = None
    context: bytes | None = None
    watches: tuple[Watch, ...] = ()
    on_failure: str | None = None
    origin: Origin | None = None
    order: int = 0  # among what was sent in the same millisecond; 0 if that is not known
    after: str | None = None  # the identity of a start that must claim its idempotency key first

    edition: int = 0  # of the limits whose declared names are in `route`
    labels: dict[str, str] | None = None
    signal: StartSignal | None = None

    @property
    def size(self) -> int:
        return len(self.payload) + (len(self.signal.payload) if self.signal else 0)


class RoutedEvent(Stored):
    name: str
    key: str | None
    payload: bytes
    sent_ms: int
    keep_ms: int
    id: str | None = None
    serial: str = ""  # tells it from the others of its name, also at its key's partition
    tenant: str | None = None
    order: int = 0  # as a start's


def is_before(start_ms: int, start_order: int, sent_ms: int, order: int) -> bool:
    """Whether a start was sent before an event or a request. If nothing tells, it was."""
    return (start_ms, start_order) < (sent_ms, order) if order else start_ms <= sent_ms
