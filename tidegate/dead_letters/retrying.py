"""Turns a dead letter back into inputs. Their ids are the same at each retry, so they run once."""

import asyncio
from contextlib import closing
from hashlib import blake2b

from confluent_kafka import TopicPartition

from tidegate.client.cluster import Cluster, patiently
from tidegate.interface.sealed_inputs import seal_input
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.records import (
    INPUTS,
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


def value_of(letter: DeadLetter, sealer: Sealer) -> bytes | None:
    return letter.value and sealer.open(letter.value)


def _is_from_source(letter: DeadLetter) -> bool:
    """Decided by the id, since a source may read a topic that is itself called `starts`."""
    return letter.id.rpartition(":")[0] == f"{letter.topic}:{letter.partition}:{letter.offset}"


class Retrier:
    def __init__(self, catalog: Catalog, cluster: Cluster) -> None:
        self._catalog, self._cluster = catalog, cluster
        self._intake = Intake(catalog)

    def records_for(self, letter: DeadLetter) -> list[tuple[str, Input]]:
        """The inputs to send, with their Kafka keys. Raises `InvalidInput` if they would fail.

        Its reason may be sealed, as that of a new dead letter would be.
        """
        if _is_from_source(letter):
            return self._from_source(letter)
        if letter.topic not in INPUTS:
            raise InvalidInput("it is from an internal topic, and would be out of order now")
        value = value_of(letter, self._catalog.sealer)
        record = patiently(lambda: self._cluster.codec.read_input(letter.topic, value))
        if record.id is None:
            digest = blake2b(f"{letter.id} {letter.at}".encode(), digest_size=10).hexdigest()
            record.id = f"retry-{digest}"
        self._check_accepted(letter.topic, record, letter.at)
        key = self._key(record) or record.id
        seal_input(self._catalog, record, secret=is_secret(letter.value or b""))
        return [(key, record)]

    def _check_accepted(self, topic: str, record: Input, at_ms: int) -> None:
        effects = Effects(1)
        self._intake.take(record, InputPosition(topic, 0, 0, None, None, at_ms), effects)
        for refusal in effects.records:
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
