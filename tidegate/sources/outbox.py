"""Publishes what a source yields, and says when Kafka has all of it."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from tidegate.schemas.codecs import Codec
from tidegate.schemas.errors import BrokerUnavailable, RegistryUnavailable
from tidegate.schemas.limits import MIB
from tidegate.schemas.records import DeadLetter
from tidegate.schemas.source_marks import SourceMark
from tidegate.sources.converting import Outgoing
from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings
from tidegate.topology.topics import topic_name

_HELD_BYTES = 8 * MIB

log = logging.getLogger("tidegate.sources")


class Outbox:
    """A node ignores a start or event that comes twice, but nothing unsays a refusal.

    So refusals are held until `flush`, just ahead of the commit, when a kill can hardly part them.
    """

    def __init__(self, app_name: str, settings: Settings, codec: Codec) -> None:
        self._app_name = app_name
        self._codec = codec
        # Tidegate's own inputs go as JSON, which needs no registry and is the quickest to read.
        self._json = Codec(app_name, "json")
        patient = {"message.timeout.ms": 0, "delivery.report.only.error": True}
        self._producer = clients.producer(
            settings,
            {**patient, "on_delivery": self._note, "allow.auto.create.topics": False},
            tuning={"linger.ms": 5, "queue.buffering.max.kbytes": 32 * 1024},
        )
        self._held: list[tuple[str, str, bytes]] = []
        self._held_bytes = 0
        self._failure: BrokerUnavailable | None = None

    @property
    def full(self) -> bool:
        return self._held_bytes > _HELD_BYTES

    async def send(self, outgoing: Outgoing, mark: SourceMark) -> None:
        topic = topic_name(self._app_name, outgoing.topic)
        record = (topic, outgoing.key, await self._encode(outgoing))
        if outgoing.refused:
            self._held.append(record)
            self._held_bytes += len(record[2])
        else:
            await self._produce(*record, [mark.header()])

    async def flush(self) -> None:
        """After a failure it raises each time, so that no later offset is committed."""
        await self._drain()
        while self._held:
            await self._produce(*self._held[-1])
            self._held.pop()
        self._held_bytes = 0
        await self._drain()

    async def write(self, topic: str, records: Mapping[str, bytes]) -> None:
        """Sends these values by their keys, and waits until Kafka has them. Refusals stay held."""
        for key, value in records.items():
            await self._produce(topic, key, value)
        await self._drain()

    def discard(self) -> None:
        self._producer.purge(blocking=False)

    async def _encode(self, outgoing: Outgoing) -> bytes:
        if not isinstance(outgoing.record, DeadLetter):
            return self._json.write(outgoing.record)
        said = False
        while True:
            try:
                return self._codec.write(outgoing.record)
            except RegistryUnavailable as error:
                if not said:
                    log.warning("a dead letter waits, because %s", error)
                said = True
                await asyncio.sleep(1)

    async def _produce(self, topic: str, key: str, value: bytes, headers: Any = None) -> None:
        while True:
            try:
                return self._producer.produce(topic, value, key.encode(), headers=headers)
            except BufferError:
                await self._drain()
            except KafkaException as failure:
                raise self._fail(failure.args[0], f"write to {topic}") from None

    async def _drain(self) -> None:
        try:
            while self._producer.flush(0) and self._failure is None:
                await asyncio.sleep(0.001)
        except KafkaException as fatal:
            self._fail(fatal.args[0], "write to Kafka")
        if self._failure is not None:
            raise self._failure

    def _note(self, error: KafkaError | None, message: Any) -> None:
        if error is not None:
            self._fail(error, f"write to {message.topic()}")

    def _fail(self, error: KafkaError, what: str) -> BrokerUnavailable:
        """The first failure stands."""
        if self._failure is None:
            self._failure = clients.refusal(error, what) or BrokerUnavailable(
                f"could not {what}: {error.str()}; nothing is lost, "
                "and the sources go on from there when they are started again"
            )
        return self._failure
