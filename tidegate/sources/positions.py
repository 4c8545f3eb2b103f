"""Where a source begins. Each has a consumer group of its own, so that each can be new."""

import asyncio
import logging
import threading
from contextlib import closing
from typing import Any

from confluent_kafka import TopicPartition

from tidegate.schemas.declarations.sources import SourceDeclaration
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, asking, persist, require
from tidegate.topology.settings import Settings
from tidegate.topology.topics import topic_name

log = logging.getLogger("tidegate.sources")


def group_of(app_name: str, source: SourceDeclaration) -> str:
    return f"{app_name}.sources.{source.name}.{source.topic}"


async def prepare(
    app_name: str, source: SourceDeclaration, settings: Settings, stop: threading.Event
) -> bool:
    """Waits for the topics, and names any ACL that is missing. False if `stop` comes first."""
    ready: asyncio.Future[bool] = asyncio.Future()
    loop = ready.get_loop()

    def work() -> None:
        try:
            loop.call_soon_threadsafe(ready.set_result, _prepare(app_name, source, settings, stop))
        except Exception as error:
            if not stop.is_set():
                loop.call_soon_threadsafe(ready.set_exception, error)

    # Not the loop's pool: any number may wait here for long, and none may hold up the exit.
    threading.Thread(target=work, daemon=True).start()
    while not ready.done() and not stop.is_set():
        await asyncio.wait([ready], timeout=0.1)
    return ready.done() and ready.result()


def _prepare(
    app_name: str, source: SourceDeclaration, settings: Settings, stop: threading.Event
) -> bool:
    admin = clients.admin(settings)
    own = {topic_name(app_name, each): ["WRITE"] for each in ("starts", "events", "dead-letters")}
    group = group_of(app_name, source)
    missing = False

    def position() -> bool | None:
        nonlocal missing
        counts = require(admin, {source.topic: ["READ"]})
        if counts is None:
            missing = True
            return None
        with asking(f"read as group {group}"):  # a consumer would only time out
            admin.describe_consumer_groups([group], request_timeout=REQUEST_SECONDS)[group].result()
        # All of a topic that appeared while this waited was written after "now".
        from_end = source.since == "now" and not missing
        _position(settings, group, source.topic, counts[source.topic], from_end)
        return True

    return bool(
        persist(position, stop, f"the topic {source.topic}")
        and persist(lambda: require(admin, own), stop, f"a node to create {', '.join(own)}")
    )


def _position(settings: Settings, group: str, topic: str, count: int, from_end: bool) -> None:
    """A new group's offsets are committed at once, so that a restart does not move "now"."""
    wanted = [TopicPartition(topic, number) for number in range(count)]
    with closing(clients.consumer(settings, group)) as consumer, asking(f"read as group {group}"):
        found: list[Any] = consumer.committed(wanted, REQUEST_SECONDS)
        is_new = all(each.offset < 0 for each in found)
        for each in found:
            where = TopicPartition(topic, each.partition)
            low, high = consumer.get_watermark_offsets(where, REQUEST_SECONDS)
            if is_new:
                each.offset = high if from_end else low
            elif 0 <= each.offset < low:
                log.error(
                    "offsets %d to %d of %s [%d] were deleted before %s read them; it goes on",
                    *(each.offset, low - 1, topic, each.partition, group),
                )
        if is_new:
            consumer.commit(offsets=found, asynchronous=False)
