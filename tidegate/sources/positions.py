"""Where a source begins. Each has a consumer group of its own, so that each can be new.

The group and the ids of what it yields both come from the source's name. So a new group beside one
that no source owns any more is taken for a rename, which would do all the work again.
"""

import asyncio
import re
import shlex
import threading
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from tidegate.edge.progress import Gap
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.sources import SourceDeclaration
from tidegate.schemas.errors import ConfigError
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, NoAnswer, asking, persist, require
from tidegate.topology.settings import Settings
from tidegate.topology.topics import topic_name


def group_of(app_name: str, source: SourceDeclaration) -> str:
    return f"{app_name}.sources.{source.name}.{source.topic}"


def describe_gap(gap: Gap) -> str:
    where = f"{gap.topic} [{gap.partition}]"
    if gap.offset < gap.first:
        return (
            f"offsets {gap.offset} to {gap.first - 1} of {where} were deleted before it read them"
        )
    return f"{where} was cut back or made anew, so offset {gap.offset} is past its end"


async def prepare(
    catalog: Catalog,
    source: SourceDeclaration,
    settings: Settings,
    stop: threading.Event,
    is_new: bool,
) -> bool:
    """Waits for the topics, and names any ACL that is missing. False if `stop` comes first."""
    ready: asyncio.Future[bool] = asyncio.Future()
    loop = ready.get_loop()

    def work() -> None:
        try:
            prepared = _prepare(catalog, source, settings, stop, is_new)
            loop.call_soon_threadsafe(ready.set_result, prepared)
        except Exception as error:
            if not stop.is_set():
                loop.call_soon_threadsafe(ready.set_exception, error)

    # Not the loop's pool: any number may wait here for long, and none may hold up the exit.
    threading.Thread(target=work, daemon=True).start()
    while not ready.done() and not stop.is_set():
        await asyncio.wait([ready], timeout=0.1)
    return ready.done() and ready.result()


def _prepare(
    catalog: Catalog,
    source: SourceDeclaration,
    settings: Settings,
    stop: threading.Event,
    is_new: bool,
) -> bool:
    app_name, admin = catalog.name, clients.admin(settings)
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
        shards = [TopicPartition(source.topic, each) for each in range(counts[source.topic])]
        if _has_offsets(settings, group, shards):
            return True
        if not is_new:
            _refuse_rename(catalog, source, settings, admin, shards)
        # All of a topic that appeared while this waited was written after "now".
        from_end = source.since == "now" and not missing
        _begin(settings, group, shards, from_end)
        return True

    return bool(
        persist(position, stop, f"the topic {source.topic}")
        and persist(lambda: require(admin, own), stop, f"a node to create {', '.join(own)}")
    )


def _has_offsets(settings: Settings, group: str, shards: list[TopicPartition]) -> bool:
    with closing(clients.consumer(settings, group)) as consumer, asking(f"read as group {group}"):
        found: list[Any] = consumer.committed(shards, REQUEST_SECONDS)
    if failed := next((each.error for each in found if each.error), None):
        raise NoAnswer(f"could not read as group {group}: {failed.str()}")
    return any(each.offset >= 0 for each in found)


def _refuse_rename(
    catalog: Catalog,
    source: SourceDeclaration,
    settings: Settings,
    admin: AdminClient,
    shards: list[TopicPartition],
) -> None:
    with asking("list the consumer groups"):
        listed = admin.list_consumer_groups(request_timeout=REQUEST_SECONDS).result()
        for error in listed.errors:  # a broker that did not answer may hold the old group
            raise KafkaException(error)
    groups = {each.group_id for each in listed.valid}
    groups -= {group_of(catalog.name, each) for each in catalog.sources}
    pattern = rf"{re.escape(catalog.name)}\.sources\.(.+)\.{re.escape(source.topic)}"
    former = [
        match[1]
        for group in sorted(groups)
        if (match := re.fullmatch(pattern, group)) and _has_offsets(settings, group, shards)
    ]
    if former:
        harm = "skip what is unread" if source.since == "now" else "start all the work again"
        raise ConfigError(
            f"source {source.name!r} has never read {source.topic}, but {former[0]!r} has, and is "
            f"no longer declared. If it was renamed, it would {harm}: declare it with "
            f"{' or '.join(f'name={each!r}' for each in former)}. If it is another source, "
            f"run `tidegate sources` once with --new-source {shlex.quote(source.name)}"
        )


def _begin(settings: Settings, group: str, shards: list[TopicPartition], from_end: bool) -> None:
    """A new group's offsets are committed at once, so that a restart does not move "now"."""
    with closing(clients.consumer(settings, group)) as consumer, asking(f"read as group {group}"):
        offsets = []
        for each in shards:
            low, high = consumer.get_watermark_offsets(each, REQUEST_SECONDS)
            offsets.append(TopicPartition(each.topic, each.partition, high if from_end else low))
        consumer.commit(offsets=offsets, asynchronous=False)
