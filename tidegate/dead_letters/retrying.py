"""Turns a dead letter back into inputs. Their ids are the same at each retry, so they run once."""

import asyncio
import time
from contextlib import closing
from hashlib import blake2b

from confluent_kafka import TopicPartition

from tidegate.client.cluster import Cluster, patiently
from tidegate.dead_letters.remembering import Affected, Retried, is_from_source, name_of
from tidegate.interface.sealed_inputs import seal_input
from tidegate.schemas.commands import Arrive
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.records import (
    INPUTS,
    TOPIC_OF,
    ControlRecord,
    DeadLetter,
    EventRecord,
    Input,
    Reply,
    StartRecord,
)
from tidegate.schemas.sealing import Sealer, is_secret
from tidegate.topology.intake.records import InputPosition, Intake
from tidegate.topology.intake.routing import Router, event_key
from tidegate.topology.kafka import inquiries
from tidegate.topology.kafka.headers import headers_of

_MOST_AFFECTED = 100  # a source may make thousands of starts of one record


def value_of(letter: DeadLetter, sealer: Sealer) -> bytes | None:
    return letter.value and sealer.open(letter.value)


class Retrier:
    def __init__(self, catalog: Catalog, cluster: Cluster) -> None:
        self._catalog, self._cluster = catalog, cluster
        self._intake = Intake(catalog)

    def records_for(self, letter: DeadLetter) -> list[tuple[str, Input]]:
        """The inputs to send, with their Kafka keys. Raises `InvalidInput` if they would fail.

        Its reason may be sealed, as that of a new dead letter would be.
        """
        if is_from_source(letter):
            return self._from_source(letter)
        if letter.topic not in INPUTS:
            raise InvalidInput("it is from an internal topic, and would be out of order now")
        value = value_of(letter, self._catalog.sealer)
        record = patiently(lambda: self._cluster.codec.read_input(letter.topic, value))
        if record.id is None:
            digest = blake2b(f"{letter.id} {letter.at}".encode(), digest_size=10).hexdigest()
            record.id = f"retry-{digest}"
        self._check_accepted(record, letter.at)
        key = self._key(record) or record.id
        seal_input(self._catalog, record, secret=is_secret(letter.value or b""))
        return [(key, record)]

    def retried(self, letter: DeadLetter, records: list[tuple[str, Input]], by: str) -> Retried:
        """What to remember, once these inputs have been sent for the letter."""
        affected = [each for _, record in records for each in self._affected(record, letter.at)]
        return Retried(name_of(letter), time.time_ns() // 1_000_000, by, affected[:_MOST_AFFECTED])

    def _affected(self, record: Input, at_ms: int) -> list[Affected]:
        if isinstance(record, ControlRecord):
            target = Affected(record.workflow, record.start_id, record.tenant, record.run_id)
            return [target] if record.run_id or record.start_id else []
        commands = self._taken(record, at_ms).commands[0]
        starts = [each.start for each in commands if isinstance(each, Arrive)]
        return [Affected(each.workflow, each.id, each.tenant) for each in starts]

    def _taken(self, record: Input, at_ms: int) -> Effects:
        """What a node's intake would make of the record."""
        effects, position = (
            Effects(1),
            InputPosition(TOPIC_OF[type(record)], 0, 0, None, None, at_ms),
        )
        self._intake.take(record, position, effects)
        return effects

    def _check_accepted(self, record: Input, at_ms: int) -> None:
        for refusal in self._taken(record, at_ms).records:
            if isinstance(refusal, DeadLetter | Reply):
                raise InvalidInput(refusal.reason or "")

    def _key(self, record: Input) -> str | None:
        text = self._catalog.sealer.open(bytes(record.payload))
        if text == b"null":
            return None
        if isinstance(record, StartRecord):
            workflow = self._catalog.workflow(record.workflow)
            return Router(workflow).kafka_key(workflow.payload.load(text), bool(record.signal))
        if isinstance(record, EventRecord):
            event = self._catalog.event(record.name)
            return event_key(event, event.payload.load(text))
        return None

    def _from_source(self, letter: DeadLetter) -> list[tuple[str, Input]]:
        """Read the original record, with its key and headers, and give it to its source again."""
        from tidegate.edge.reader import Message  # Faust is slow to import
        from tidegate.sources.converting import Converter

        sources = [each for each in self._catalog.sources if each.topic == letter.topic]
        if not sources:
            raise InvalidInput(f"its source on {letter.topic} is no longer declared")
        where = TopicPartition(letter.topic, letter.partition, letter.offset)
        app_name, what = self._catalog.name, f"read {letter.topic}"
        with closing(
            inquiries.read_to_end(app_name, self._cluster.settings, [where], what)
        ) as read:
            found = next(read, None)
        if found is None or found.offset() != letter.offset:
            raise InvalidInput(f"its record is no longer in {letter.topic}")
        message = Message(
            *(letter.topic, letter.partition, letter.offset),
            *(found.key(), found.value(), headers_of(found), found.timestamp()[1]),  # type: ignore[arg-type]
        )
        converters = (Converter(self._catalog, each) for each in sources)
        converter = next((it for it in converters if it.name_of(message) == letter.id), None)
        if converter is None:
            raise InvalidInput(
                f"its source on {letter.topic} is no longer declared, or the topic was made anew"
            )
        records: list[tuple[str, Input]] = []
        for each in asyncio.run(converter.convert(message)):
            if isinstance(each.record, DeadLetter):
                raise InvalidInput(each.record.reason)
            records.append((each.key, each.record))
        return records
