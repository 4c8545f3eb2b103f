"""Turns each input record into commands, or into a dead letter that gives the reason."""

from typing import Any, NamedTuple

import msgspec

from tidegate.schemas import limits
from tidegate.schemas.commands import Publish
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.durations import delay_ms, instant_ms
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import event_bucket, identity, place, placed_id
from tidegate.schemas.records import (
    NULL,
    ControlRecord,
    DeadLetter,
    EventRecord,
    Input,
    Reply,
    StartRecord,
    WatchReply,
)
from tidegate.schemas.sealing import is_secret
from tidegate.schemas.seals import is_sealed
from tidegate.schemas.source_marks import SourceMark
from tidegate.schemas.starts import RoutedEvent
from tidegate.topology.intake import requests
from tidegate.topology.intake.answers import Answerer
from tidegate.topology.intake.routing import optional_key, tenant_of
from tidegate.topology.intake.starts import Starter, one_line, reject, send


class InputPosition(NamedTuple):
    """Where a record was read. `topic` is the short name."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    sent_ms: int
    in_one_log: bool = False  # its offset orders it among all inputs, as in a simulation
    mark: SourceMark | None = None  # if a source has sent it

    @property
    def order(self) -> int:
        """Its place among what was sent in the same millisecond, as far as that is known.

        Events of one partition are ordered, with the starts that they make. A start on its own
        topic has none, and so counts as earlier.
        """
        return self.offset + 1 if self.in_one_log or self.topic == "events" else 0

    @property
    def unique(self) -> str:
        """A name that only this record has, and that is the same each time it is read."""
        return f"{self.sent_ms:x}-{self.topic[0]}{self.partition}-{self.offset}"


class Intake:
    def __init__(self, catalog: Catalog) -> None:
        catalog.check()
        self._catalog = catalog
        self._starter = Starter(catalog)
        self._encrypts = catalog.encrypts
        self.answer = Answerer(catalog, self._starter).answer

    def take(self, record: Input, source: InputPosition, effects: Effects) -> None:
        try:
            if type(record) is StartRecord:
                self._start(record, source, effects)
            elif type(record) is EventRecord:
                self._event(record, source, effects)
            elif type(record) is ControlRecord:
                when = source.sent_ms, source.order
                effects.send(requests.command_for(self._catalog, self._starter, record, *when))
        except InvalidInput as error:
            self.refuse(InvalidInput(str(error), msgspec.structs.asdict(record)), source, effects)

    def refuse(self, error: InvalidInput, source: InputPosition, effects: Effects) -> None:
        """Reject a request with a reply. Other input gets a dead letter, and a start a receipt."""
        reason, fields, at_ms = limits.cut(str(error)), error.fields, source.sent_ms
        record_id, workflow, tenant = (_usable(fields, it) for it in ("id", "workflow", "tenant"))
        if source.topic == "controls" and record_id is not None:
            effects.records.append(
                (WatchReply if fields.get("op") == "watch" else Reply)(
                    request_id=record_id, status="rejected", reason=reason, at=at_ms, tenant=tenant
                )
            )
            return
        if source.topic == "starts" and (workflow or record_id):
            start_id = record_id or placed_id(place(source.unique), source.unique)
            if tenant is None and workflow and isinstance(fields.get("payload"), msgspec.Raw):
                tenant = self._starter.tenant_in(workflow, bytes(fields["payload"]))
            reject(workflow or "", start_id, tenant, reason, at_ms, effects)
        self._dead_letter(source, reason, effects, workflow)

    def _dead_letter(
        self,
        source: InputPosition,
        reason: str,
        effects: Effects,
        workflow: str | None,
        suffix: str = "",
    ) -> None:
        """Its value is sealed for a workflow that encrypts, and provisionally if none is known."""
        value = source.value and source.value[: limits.INPUT_BYTES]
        known = self._catalog.workflows.get(workflow or "")
        if value and (self._encrypts if known is None else known.encrypt):
            value = self._catalog.sealer.seal(value, provisional=known is None)
        effects.records.append(
            DeadLetter(
                id=f"{source.topic}-{source.partition}-{source.offset}{suffix}",
                topic=source.topic,
                partition=source.partition,
                offset=source.offset,
                value=value,
                reason=reason,
                at=source.sent_ms,
            )
        )

    def _start(self, record: StartRecord, source: InputPosition, effects: Effects) -> None:
        if record.id is not None:
            limits.check_name("id", record.id)
        start = self._starter.build(
            record.workflow,
            bytes(record.payload),
            source.sent_ms,
            start_id=record.id,
            tenant=record.tenant,
            order=source.order,
            unique="" if record.id else source.unique,
            kafka_key=source.key,
            signal=record.signal,
        )
        if record.at is not None or record.delay is not None:
            start.due_ms = _due_ms(record, source.sent_ms)
        if record.after is not None:
            earlier = limits.check_name("after", record.after)
            start.after = identity(start.workflow, earlier, start.tenant)
        if record.context != NULL:
            limits.check_json("context", bytes(record.context), limits.CONTEXT_BYTES)
            start.context = one_line(bytes(record.context))
        send(start, effects, source.mark)

    def _event(self, record: EventRecord, source: InputPosition, effects: Effects) -> None:
        declared, sent = self._catalog.event(record.name), bytes(record.payload)
        if record.id is not None:
            limits.check_name(f"event {record.name!r}: id", record.id)
        # Any run may wait for any event, so all are kept sealed if any workflow encrypts.
        sealed, secret = self._encrypts or is_sealed(sent), is_secret(sent)
        try:
            value, text = self._starter.validate(declared.payload, sent)
            tenant = tenant_of(declared.tenant, value, record.tenant)
            key = optional_key("key", declared.key, value)
        except InvalidInput as error:
            reason = self._starter.reason(error, sealed)
            raise InvalidInput(f"event {record.name!r}: {reason}") from None
        kept = self._catalog.sealer.seal(text, provisional=not secret) if sealed else text
        event = RoutedEvent(record.name, key, kept, source.sent_ms, declared.keep_ms, record.id)
        event.tenant, event.order = tenant, source.order
        effects.send(Publish(event_bucket(record.name, None), event, source.mark))
        for name, workflow in self._catalog.workflows.items():
            if record.name in workflow.triggers:
                # An executor has no model to give it the defaults.
                given = text if workflow.body else declared.payload.completed(value, text)
                given = self._catalog.sealer.seal(given) if secret else given
                self._trigger(name, event, given, source, effects)

    def _trigger(
        self,
        workflow: str,
        event: RoutedEvent,
        text: bytes,
        source: InputPosition,
        effects: Effects,
    ) -> None:
        """Start a workflow for an event. Its id comes from the event's, so a repeat is dropped."""
        unique = f"{source.unique}-{place(workflow)}"
        start_id = event.id and f"{place(f'{event.name}/{workflow}')}:{event.id}"
        try:
            start = self._starter.build(
                workflow,
                text,
                source.sent_ms,
                start_id=start_id,
                tenant=event.tenant,
                order=source.order,
                unique=unique,
                kafka_key=source.key,
            )
        except InvalidInput as error:
            reason, start_id = limits.cut(str(error)), start_id or placed_id(place(unique), unique)
            reject(workflow, start_id, event.tenant, reason, source.sent_ms, effects)
            again = StartRecord(workflow, msgspec.Raw(text), start_id, tenant=event.tenant)
            as_start = source._replace(topic="starts", value=msgspec.json.encode(again))
            self._dead_letter(as_start, reason, effects, workflow, f"-{unique}")
        else:
            send(start, effects, source.mark)


def _due_ms(record: StartRecord, sent_ms: int) -> int | None:
    if record.at is not None and record.delay is not None:
        raise InvalidInput("a start has at or delay, not both")
    field = "delay" if record.at is None else "at"
    try:
        due_ms = (
            sent_ms + delay_ms(record.delay or 0)
            if record.at is None
            else instant_ms(record.at, sent_ms)
        )
    except InvalidInput as error:
        raise InvalidInput(f"{field}: {error}") from None
    return due_ms if due_ms > sent_ms else None


def _usable(fields: dict[str, Any], name: str) -> str | None:
    try:
        return limits.check_name(name, fields.get(name))
    except InvalidInput:
        return None
