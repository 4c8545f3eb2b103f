"""Calls a source's function, and survives it. No I/O of its own."""

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncIterable, Iterable
from hashlib import blake2b
from typing import NamedTuple

from tidegate.edge.reader import Message
from tidegate.interface.publishing import Composer
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.sources import Event, SourceDeclaration, SourceRecord, Start
from tidegate.schemas.durations import hinted_ms
from tidegate.schemas.errors import InvalidInput, Unavailable
from tidegate.schemas.limits import INPUT_BYTES, cut
from tidegate.schemas.records import DeadLetter, EventRecord, StartRecord
from tidegate.schemas.sealing import MissingKey
from tidegate.topology.intake.routing import Router

MOST_YIELDS = 10_000
_LONGEST_WAIT_SECONDS = 30.0

log = logging.getLogger("tidegate.sources")


class Outgoing(NamedTuple):
    topic: str
    key: str
    record: StartRecord | EventRecord | DeadLetter
    refused: bool = False  # a dead letter, or a start that a node will reject


class Converter:
    def __init__(self, catalog: Catalog, source: SourceDeclaration) -> None:
        self._catalog = catalog
        self._source = source
        self._composer = Composer(catalog)
        self._routers = {name: Router(each) for name, each in catalog.workflows.items()}

    async def convert(self, message: Message) -> list[Outgoing]:
        """All that the record yields, or else one dead letter. `Unavailable` waits instead."""
        name = self.name_of(message)
        wait_seconds = 0.5
        while True:
            try:
                return await self._attempt(message, name)
            except Unavailable as outage:
                log.warning("source %r waits at %s: %r", self._source.name, name, outage)
                await asyncio.sleep(_asked_seconds(outage) or wait_seconds)
                wait_seconds = min(2 * wait_seconds, _LONGEST_WAIT_SECONDS)
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                return [self._dead_letter(message, name, error)]

    def name_of(self, message: Message) -> str:
        """The hash tells apart two sources of a topic, and a topic from its deleted namesake."""
        whose = f"{self._source.name}\x00{message.timestamp_ms}".encode()
        digest = blake2b(whose, digest_size=4).hexdigest()
        return f"{message.topic}:{message.partition}:{message.offset}:{digest}"

    async def _attempt(self, message: Message, name: str) -> list[Outgoing]:
        topic, partition, offset, key, value, headers, _ = message
        result = self._source.fn(SourceRecord(key, value, list(headers), topic, partition, offset))
        if inspect.isawaitable(result):
            result = await result
        # Each is composed as it comes, because a generator may go on to change its payload.
        outgoing: list[Outgoing] = []
        if isinstance(result, AsyncIterable):
            async for item in result:
                outgoing.append(self._compose(item, name, len(outgoing)))
        elif result is not None:
            for item in result if isinstance(result, Iterable) else [result]:
                outgoing.append(self._compose(item, name, len(outgoing)))
        return outgoing

    def _compose(self, item: object, name: str, position: int) -> Outgoing:
        if position == MOST_YIELDS:
            raise InvalidInput(f"it yielded more than the limit of {MOST_YIELDS:,} for one record")
        own_id = f"{name}:{position}"
        if isinstance(item, Event):
            key, event = self._composer.event(
                item.event, item.payload, id=own_id, tenant=item.tenant
            )
            return Outgoing("events", key, event)
        if not isinstance(item, Start):
            raise InvalidInput(f"it yielded a {type(item).__name__}; yield a Start or an Event")
        key, record = self._composer.start(
            item.workflow,
            item.payload,
            id=own_id,
            at=item.at,
            delay=item.delay,
            tenant=item.tenant,
            context=item.context,
            signal=item.signal,
        )
        return Outgoing("starts", key, record, refused=not self._has_keys(record))

    def _has_keys(self, record: StartRecord) -> bool:
        router = self._routers[record.workflow]
        try:
            payload = router.workflow.payload.load(self._catalog.sealer.open(bytes(record.payload)))
            router.route(payload)
            router.watches(payload)
        except (InvalidInput, MissingKey):
            return False
        return True

    def _dead_letter(self, message: Message, name: str, error: BaseException) -> Outgoing:
        value, cause = message.value and message.value[:INPUT_BYTES], _message_of(error)
        if self._catalog.encrypts:
            # Nobody knows which workflow the record was meant for, and errors quote their input.
            value = value and self._catalog.sealer.seal(value)
            cause = self._catalog.sealer.seal_message(cause)
        if not isinstance(error, InvalidInput):
            cause = f"{type(error).__name__}: {cause}"
        letter = DeadLetter(
            id=name,
            topic=message.topic,
            partition=message.partition,
            offset=message.offset,
            value=value,
            reason=cut(f"source {self._source.name!r}: {cause}"),
            at=time.time_ns() // 1_000_000,
        )
        return Outgoing("dead-letters", name, letter, refused=True)


def _asked_seconds(outage: Unavailable) -> float:
    return (hinted_ms(outage.retry_after, time.time_ns() // 1_000_000) or 0) / 1000


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"
