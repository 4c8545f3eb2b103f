"""Starts, events and messages as records for their topics, checked before they are sent."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count
from secrets import token_hex
from typing import Any

from msgspec import Raw

from tidegate.interface.sealed_inputs import seal_input
from tidegate.interface.tracing import with_current_trace
from tidegate.schemas import limits
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.schedules import or_empty
from tidegate.schemas.declarations.value_forms import is_all_of
from tidegate.schemas.declarations.values import ANY, ValueType
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.durations import Duration, Instant, delay_ms, instant_field, instant_ms
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import place, placed_id
from tidegate.schemas.records import EventRecord, SignalRecord, StartRecord
from tidegate.topology.intake.routing import Router, event_key, start_signal_type, tenant_of

_KEYS_REMEMBERED = 10_000


def json_of(what: str, value: object, most: int = limits.PAYLOAD_BYTES) -> Raw:
    try:
        text = bytes(value) if isinstance(value, Raw) else ANY.dump(value)
    except InvalidInput as error:
        raise InvalidInput(f"{what} {error}") from None
    limits.check_json(what, text, most)
    return Raw(text)


def checked(kind: ValueType[Any], payload: object) -> tuple[Any, bytes]:
    """A `Raw` payload is JSON that a command was given, and is read as another producer's."""
    try:
        if isinstance(payload, Raw):
            value, text = kind.accept(bytes(payload))
        else:
            value, text = kind.check(or_empty(payload, kind) if payload is None else payload)
    except InvalidInput as error:
        raise InvalidInput(f"payload {error}") from None
    limits.check_json("payload", text)
    return value, text


class Composer:
    """Each method gives the record's Kafka key, and the record."""

    def __init__(
        self,
        catalog: Catalog,
        unique: Iterator[str] | None = None,
        now_ms: Callable[[], int] = lambda: limits.LATEST_MS,
    ) -> None:
        """A simulation gives its own ids and clock, on which small numbers can be times."""
        catalog.check(keys=False)
        self._catalog = catalog
        self._routers: dict[str, Router] = {}
        self._unique, self._now_ms = unique, now_ms
        # By workflow, tenant and idempotency key: the id and Kafka key of the first such start.
        self._first_with = lru_cache(_KEYS_REMEMBERED)(lambda *_: list[tuple[str, str | None]]())

    def new_id(self) -> str:
        return token_hex(10) if self._unique is None else next(self._unique)

    def start(
        self,
        workflow: Workflow[Any, Any] | str,
        payload: object,
        *,
        id: str | None = None,
        at: Instant | None = None,
        delay: Duration | None = None,
        tenant: str | None = None,
        context: object = None,
        signal: tuple[str, object] | None = None,
    ) -> tuple[str, StartRecord]:
        declared = self._catalog.workflow(workflow)
        if (router := self._routers.get(declared.name)) is None:
            router = self._routers[declared.name] = Router(declared)
        try:
            value, text = checked(declared.payload, payload)
            record = StartRecord(declared.name, Raw(text), id)
            if at is not None and delay is not None:
                raise InvalidInput("give at or delay, not both")
            if at is not None:
                record.at = instant_field(instant_ms(at, self._now_ms()))
            if delay is not None:
                record.delay = f"{delay_ms(delay)}ms"
            record.tenant = tenant_of(declared.tenant, value, tenant)
            if (context := with_current_trace(context)) is not None:
                record.context = json_of("context", context, limits.CONTEXT_BYTES)
            if id is not None:
                limits.check_name("id", id)
            if signal is not None:
                record.signal = _signal_record(declared, signal)
        except InvalidInput as error:
            raise InvalidInput(f"workflow {declared.name!r}: {error}") from None
        seal_input(self._catalog, record)
        try:
            key = router.kafka_key(value, signal is not None)
            claim = router.idempotency_key(value) if router.may_race else None
        except InvalidInput:  # the node rejects it, with a receipt and a dead letter
            key = claim = None
        if record.id is None:
            unique = self.new_id()
            record.id = placed_id(place(unique if key is None else key), unique)
        if claim is not None:
            first = self._first_with(declared.name, record.tenant, claim)
            if not first:
                first.append((record.id, key))
            elif first[0][0] != record.id and first[0][1] != key:
                record.after = first[0][0]
        return (record.id if key is None else key), record

    def event(
        self,
        event: EventType[Any] | str,
        payload: object,
        *,
        id: str | None = None,
        tenant: str | None = None,
    ) -> tuple[str, EventRecord]:
        declared = self._catalog.event(event)
        try:
            value, text = checked(declared.payload, payload)
            if id is not None:
                limits.check_name("id", id)
            tenant = tenant_of(declared.tenant, value, tenant)
        except InvalidInput as error:
            raise InvalidInput(f"event {declared.name!r}: {error}") from None
        key = event_key(declared, value)
        record = EventRecord(declared.name, Raw(text), id, tenant)
        seal_input(self._catalog, record)
        return (declared.name if key is None else key), record

    def message(self, op: str, workflow: str | None, name: str, payload: object) -> Raw:
        """A signal's or an update's payload. One that is invalid is left for a node to reject."""
        what = f"{op} {name!r}"
        kinds = self._message_types(op, workflow, name)
        # Each of several types would add defaults of its own.
        if isinstance(payload, Raw) or (len(kinds) > 1 and is_plain(payload)):
            return json_of(what, payload)
        texts, refusals = set(), []
        for kind in kinds:
            try:
                texts.add(kind.check(payload)[1])
            except InvalidInput as error:
                refusals.append(InvalidInput(f"{what} {error}"))
        if len(texts) == 1:
            limits.check_json(what, text := texts.pop())
            return Raw(text)
        if texts:
            raise InvalidInput(
                f"{what} has different types in different workflows; "
                "give a handle, or workflow= beside the run id"
            )
        try:
            plain = json_of(what, payload)
        except InvalidInput as error:
            raise (refusals[0] if refusals else error) from None
        for kind, refusal in zip(kinds, refusals, strict=True):
            if _loads(kind, bytes(plain)):  # a node would take it, as another value
                raise refusal
        return plain

    def _message_types(self, op: str, workflow: str | None, name: str) -> list[ValueType[Any]]:
        """A run id does not tell its workflow, so then it may be any that declares the name."""
        kinds: list[ValueType[Any]] = []
        for each in self._catalog.workflows.values():
            kind = (each.signals if op == "signal" else each.updates).get(name)
            if kind is None or workflow not in (None, each.name):
                continue
            if all(kind.annotation != it.annotation for it in kinds):
                kinds.append(kind)
        return kinds


def _signal_record(workflow: Workflow[Any, Any], signal: object) -> SignalRecord:
    if not isinstance(signal, tuple | list) or len(signal) != 2:
        raise InvalidInput('signal= takes a name and a payload, as in ("add", item)')
    name, payload = signal
    kind = start_signal_type(workflow, name)
    try:
        return SignalRecord(name, Raw(checked(kind, payload)[1]))
    except InvalidInput as error:
        raise InvalidInput(f"signal {name!r}: {error}") from None


def is_plain(value: object) -> bool:
    """Whether it is only what JSON holds, so that every type reads it as from another producer."""
    try:
        return isinstance(value, Raw) or is_all_of(ANY.dump(value), value)
    except InvalidInput:
        return False


def _loads(kind: ValueType[Any], text: bytes) -> bool:
    try:
        kind.load(text)
    except InvalidInput:
        return False
    return True


def numbered_ids() -> Iterator[str]:
    """Ids that repeat from one simulation to the next."""
    return map(str, count(1))
