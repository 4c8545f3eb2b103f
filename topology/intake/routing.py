"""Calls users' key, priority and match functions. Whatever they raise becomes `InvalidInput`."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from tidegate.schemas.declarations.amounts import as_cost, as_weight
from tidegate.schemas.declarations.checks import KeyReader
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.limits import Limit
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.declarations.workflows import Canceller, Workflow
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.key_values import key_text, part_text
from tidegate.schemas.keys import (
    ControlName,
    bucket,
    burst_key,
    claim_bucket,
    place,
    scoped,
    singleton_bucket,
)
from tidegate.schemas.limits import check_name, cut
from tidegate.schemas.starts import Charge, Route, Watch

T = TypeVar("T")
_NO_ROUTE = Route()


def read_as(what: str, reader: KeyReader, payload: object, convert: Callable[[object], T]) -> T:
    try:
        return convert(reader.read(payload))
    except InvalidInput as error:
        raise InvalidInput(cut(f"{what} {reader.label!r} {error}")) from None
    except (Exception, SystemExit) as error:
        raise InvalidInput(cut(f"{what} {reader.label!r} raised {error!r}")) from None


def optional_key(what: str, reader: KeyReader | None, payload: object) -> str | None:
    return None if reader is None else read_as(what, reader, payload, key_text)


def tenant_of(reader: KeyReader | None, payload: object, named: str | None) -> str | None:
    """Whose work a record is: the tenant that its payload gives, or else the one that it names."""
    if named is not None:
        check_name("tenant", named)
    if reader is None:
        return named
    own = check_name(f"tenant {reader.label!r}", read_as("tenant", reader, payload, part_text))
    if named not in (None, own) and reader.text_of(named) != key_text(own):
        raise InvalidInput(
            cut(f"it is sent for tenant {named!r}, but its payload's {reader.label!r} is {own!r}")
        )
    return own


def event_key(event: EventType[Any], payload: object) -> str | None:
    return optional_key(f"event {event.name!r}: key", event.key, payload)


def message_type(workflow: Workflow[Any, Any], op: str, name: str) -> ValueType[Any]:
    """The type of a signal or update. The error's text follows the message's name."""
    known = workflow.signals if op == "signal" else workflow.updates
    if name not in known:
        declared = ", ".join(known) or "none"
        raise InvalidInput(f"is not declared by workflow {workflow.name!r} ({declared})")
    return known[name]


def start_signal_type(workflow: Workflow[Any, Any], name: str) -> ValueType[Any]:
    if workflow.debounce or workflow.batch:
        raise InvalidInput(
            f"a start cannot bring a signal, since {'batch' if workflow.batch else 'debounce'}= "
            "folds starts together; put the message in the payload"
        )
    check_name("signal name", name)
    try:
        return message_type(workflow, "signal", name)
    except InvalidInput as error:
        raise InvalidInput(f"signal {name!r} {error}") from None


def limit_bucket(limit: Limit, payload: object) -> str:
    return bucket(limit.name, optional_key(f"{limit.kind} key", limit.key, payload))


def charge_of(limit: Limit, payload: object) -> Charge:
    charge = Charge(share=optional_key(f"{limit.kind} fair key", limit.share, payload))
    if limit.cost is not None:
        charge.cost = read_as(f"{limit.kind} cost", limit.cost, payload, as_cost)
    if limit.weight is not None:
        charge.weight = read_as(f"{limit.kind} weight", limit.weight, payload, as_weight)
    return charge


def charge_of_all(limit: Limit, items: Sequence[object]) -> Charge:
    """A batch's: the first item's share, and the sum of all their costs."""
    charge = charge_of(limit, items[0])
    if charge.cost is not None:
        charge.cost += sum([charge_of(limit, item).cost or 0 for item in items[1:]])
    return charge


def matches(entry: Canceller, event: object, payload: object) -> bool:
    try:
        return entry.match is not None and bool(entry.match(event, payload))
    except (Exception, SystemExit) as error:
        raise InvalidInput(cut(f"cancel_on {entry.event!r}: match raised {error!r}")) from None


class Router:
    """Evaluates one workflow's keys on a validated payload."""

    def __init__(self, workflow: Workflow[Any, Any]) -> None:
        self.workflow = workflow
        self._collapses = bool(workflow.debounce or workflow.batch)
        limits = workflow.rates + workflow.permits
        self.ordered = bool(self._collapses or workflow.singleton or limits)
        self._charged = [(at, it) for at, it in enumerate(limits) if it.cost or it.share]
        self._plain = not (self.ordered or workflow.idempotency_key or workflow.priority)
        self._serial = bool(
            self._collapses or workflow.singleton or any(each.limit == 1 for each in limits)
        )
        skips = workflow.singleton == "skip"
        self._takes_posts = skips and bool(workflow.signals) and not self._collapses
        keys = workflow.keyed_controls()
        if self._collapses:  # a burst or batch has one home, also when it has no key
            keys = [it for it in keys if it[0] == ("batch" if workflow.batch else "debounce")]
        self._home_key = keys[0] if keys else None
        # Whether two starts with one idempotency key can have different homes, and so race.
        self.may_race = False
        if workflow.idempotency_key and self._home_key and not workflow.debounce:
            paths = set(self._home_key[1].paths)
            self.may_race = not (paths and paths <= set(workflow.idempotency_key.paths))

    def home_at_singleton(self, has_signal: bool) -> bool:
        """Whether a start lives at its singleton's key, whatever its other controls' keys.

        That keeps posts in order. A start with no signal may get some, so it lives there too,
        unless a keyed rate limit must judge it in order first.
        """
        return self._takes_posts and (has_signal or not any(it.key for it in self.workflow.rates))

    def kafka_key(self, payload: object, has_signal: bool = False) -> str | None:
        """The Kafka key that keeps related starts in order. None if no control needs an order."""
        if has_signal and self._takes_posts:
            key = optional_key("singleton key", self.workflow.singleton_key, payload)
            return self.workflow.name if key is None else key
        if self._home_key:
            return optional_key(f"{self._home_key[0]} key", self._home_key[1], payload)
        return self.workflow.name if self._serial else self.idempotency_key(payload)

    def idempotency_key(self, payload: object) -> str | None:
        return optional_key("idempotency_key", self.workflow.idempotency_key, payload)

    def route(self, payload: object, tenant: str | None = None) -> tuple[Route, str | None]:
        """The controls that a start must pass, and its home partition if a control decides that."""
        if self._plain:
            return _NO_ROUTE, None
        workflow, name = self.workflow, self.workflow.name
        route = Route()
        keys: list[str | None] = []  # in the order that a start meets their controls
        home = self._collapse(route, payload, tenant, keys) if self._collapses else None
        if (value := self.idempotency_key(payload)) is not None:
            route.claim = scoped(claim_bucket(name, value), tenant)
        if workflow.rates:
            route.rates = _buckets(workflow.rates, payload, keys)
        if workflow.singleton:
            keys.append(optional_key("singleton key", workflow.singleton_key, payload))
            route.singleton = scoped(singleton_bucket(name, keys[-1]), tenant)
        route.permits = _buckets(workflow.permits, payload, keys)
        if self._charged:
            buckets = route.rates + route.permits
            route.charges = {buckets[at]: charge_of(it, payload) for at, it in self._charged}
        if workflow.priority:
            route.priority = read_priority(workflow.priority, payload)
        for key in keys:
            if key is not None:
                route.key = key
                return route, home or place(key)
        return route, home

    def _collapse(
        self, route: Route, payload: object, tenant: str | None, keys: list[str | None]
    ) -> str:
        workflow, name = self.workflow, self.workflow.name
        burst = optional_key("debounce key", workflow.debounce_key, payload)
        batch = optional_key("batch key", workflow.batch_key, payload)
        keys += [batch, burst]
        home_key = batch if workflow.batch else burst
        home = place(name if home_key is None else home_key)
        if workflow.batch:
            route.batch = scoped(bucket(ControlName("batch", name).text, batch, home), tenant)
        if workflow.batch_cost:
            route.batch_cost = read_as("batch cost", workflow.batch_cost, payload, as_cost)
        if workflow.debounce:
            within = burst_key(batch, burst)
            route.debounce = scoped(
                bucket(ControlName("debounce", name).text, within, home), tenant
            )
        return home

    def labels(self, payload: object) -> dict[str, str] | None:
        found = {
            name: read_as(f"label {name!r}:", reader, payload, _label_text)
            for name, reader in self.workflow.labels.items()
        }
        return {name: text for name, text in found.items() if text is not None} or None

    def watches(self, payload: object) -> tuple[Watch, ...]:
        return tuple(
            Watch(
                entry.event,
                optional_key("cancel_on key", entry.key, payload),
                entry.reason,
                entry.within_ms,
                position if entry.match else None,
            )
            for position, entry in enumerate(self.workflow.cancellers)
        )


def _label_text(value: object) -> str | None:
    """A start that lacks the value, or a part of it, only lacks the label."""
    parts = value if isinstance(value, tuple | list) else [value]
    return None if any(each is None for each in parts) else key_text(value)


def _buckets(limits: Iterable[Limit], payload: object, keys: list[str | None]) -> tuple[str, ...]:
    """The address of each limit's bucket for this payload. Appends their keys to `keys`."""
    buckets = []
    for limit in limits:
        keys.append(optional_key(f"{limit.kind} key", limit.key, payload))
        buckets.append(bucket(limit.name, keys[-1]))
    return tuple(buckets)


def read_priority(reader: KeyReader, payload: object) -> float:
    try:
        value: Any = reader.read(payload)
        priority = math.nan if isinstance(value, str | bytes | None) else float(value)
    except (Exception, SystemExit) as error:
        raise InvalidInput(cut(f"priority {reader.label!r} raised {error!r}")) from None
    if not math.isfinite(priority):
        raise InvalidInput(f"priority {reader.label!r} is not a number")
    return priority
