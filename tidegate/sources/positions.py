"""Where a source begins. Each has a consumer group of its own, so that each can be new.

A source is new if it has neither offsets nor bookmarks. These and the ids of what it yields all
come from its name. So a new source beside the offsets or bookmarks of one that is no longer
declared is taken for a rename, which would do all the work again.
"""

import asyncio
import re
import shlex
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from tidegate.edge.progress import Gap
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.sources import SourceDeclaration
from tidegate.schemas.errors import ConfigError
from tidegate.sources.bookmarks import Bookmarks, Shelf
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, NoAnswer, asking, persist, require
from tidegate.topology.settings import Settings
from tidegate.topology.topics import topic_name

T = TypeVar("T")


def group_of(app_name: str, source: SourceDeclaration) -> str:
    return f"{app_name}.sources.{source.name}.{source.topic}"


def describe_gap(gap: Gap) -> str:
    where = f"{gap.topic} [{gap.partition}]"
    if gap.offset < gap.first:
        return (
            f"offsets {gap.offset} to {gap.first - 1} of {where} were deleted before it read them"
        )
    return f"{where} was cut back or made anew, so offset {gap.offset} is past its end"


async def in_thread(work: Callable[[], T]) -> T:
    """Not in the loop's pool: any number may wait for long, and none may hold up the exit."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


def prepare(
    catalog: Catalog,
    source: SourceDeclaration,
    settings: Settings,
    bookmarks: Bookmarks,
    stop: threading.Event,
    is_new: bool,
) -> dict[int, int] | None:
    """Waits for the topics, names any ACL that is missing, and gives the group offsets.

    Returns those that it gave, by partition, or None if `stop` comes first.
    """
    admin, group = bookmarks.admin, group_of(catalog.name, source)
    missing = False

    def position() -> dict[int, int] | None:
        nonlocal missing
        counts = require(admin, {source.topic: ["READ"]})
        if counts is None:
            missing = True
            return None
        with asking(f"read as group {group}"):  # a consumer would only time out
            admin.describe_consumer_groups([group], request_timeout=REQUEST_SECONDS)[group].result()
        shards = [TopicPartition(source.topic, each) for each in range(counts[source.topic])]
        if _has_offsets(settings, group, shards):
            return {}
        bookmarks.identify_topic()
        shelf = bookmarks.read()
        if source.name in shelf:
            offsets = bookmarks.offsets(shelf, range(len(shards)))
        else:
            if not is_new:
                _refuse_rename(catalog, source, settings, admin, shards, shelf)
            # All of a topic that appeared while this waited was written after "now".
            offsets = _first_offsets(settings, group, shards, source.since == "now" and not missing)
        _commit(settings, group, source.topic, offsets)  # so that a restart does not move "now"
        return offsets

    given = persist(position, stop, f"the topic {source.topic}")
    needs = {topic_name(catalog.name, it): ["WRITE"] for it in ("starts", "events", "dead-letters")}
    for name, operations in (needs | {bookmarks.topic: ["READ", "WRITE"]}).items():
        if not persist(
            partial(require, admin, {name: operations}), stop, f"a node to create {name}"
        ):
            return None
    return given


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
    shelf: Shelf,
) -> None:
    with asking("list the consumer groups"):
        listed = admin.list_consumer_groups(request_timeout=REQUEST_SECONDS).result()
        for error in listed.errors:  # a broker that did not answer may hold the old group
            raise KafkaException(error)
    groups = {each.group_id for each in listed.valid}
    groups -= {group_of(catalog.name, each) for each in catalog.sources}
    pattern = rf"{re.escape(catalog.name)}\.sources\.(.+)\.{re.escape(source.topic)}"
    readers = shelf.keys() | {
        match[1]
        for group in groups
        if (match := re.fullmatch(pattern, group)) and _has_offsets(settings, group, shards)
    }
    declared = {each.name for each in catalog.sources if each.topic == source.topic}
    if former := sorted(readers - declared):
        harm = "skip what is unread" if source.since == "now" else "start all the work again"
        raise ConfigError(
            f"source {source.name!r} has never read {source.topic}, but {former[0]!r} has, and is "
            f"no longer declared. If it was renamed, it would {harm}: declare it with "
            f"{' or '.join(f'name={each!r}' for each in former)}. If it is another source, "
            f"run `tidegate sources` once with --new-source {shlex.quote(source.name)}"
        )


def _first_offsets(
    settings: Settings, group: str, shards: list[TopicPartition], from_end: bool
) -> dict[int, int]:
    offsets = {}
    with closing(clients.consumer(settings, group)) as consumer, asking(f"read as group {group}"):
        for each in shards:
            low, high = consumer.get_watermark_offsets(each, REQUEST_SECONDS)
            offsets[each.partition] = high if from_end else low
    return offsets


def _commit(settings: Settings, group: str, topic: str, offsets: dict[int, int]) -> None:
    with closing(clients.consumer(settings, group)) as consumer, asking(f"read as group {group}"):
        located = [TopicPartition(topic, *each) for each in offsets.items()]
        consumer.commit(offsets=located, asynchronous=False)
