"""A source's bookmarks: copies of its group's offsets, in a topic that never expires them.

Kafka forgets a group that stays empty. The group's offset counts wherever there is one, so that an
operator can move it, and a bookmark counts only where there is none. A bookmark is written after
its offset was committed, so it is never past a record whose work Kafka does not have.
"""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from confluent_kafka.admin import AdminClient

from tidegate.schemas.declarations.sources import SourceDeclaration
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.keys import digest
from tidegate.schemas.source_marks import SourceMark, position_of
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.inquiries import NoAnswer, describe, read_to_end, require
from tidegate.topology.settings import Settings
from tidegate.topology.topics import BOOKMARKS, topic_name

log = logging.getLogger("tidegate.sources")

Shelf = dict[str, dict[int, bytes]]  # one topic's bookmarks, by source name and partition


class Bookmark(msgspec.Struct):
    """Its record's key is `<topic>:<partition>:<source name>`."""

    offset: int
    topic_id: str  # tells a topic from its deleted namesake, whose offsets mean nothing
    rewinds: int = 0  # how often the offset has gone back, after which work is meant to come again


class Bookmarks:
    """Only `identify_topic` and `read` wait for Kafka."""

    def __init__(self, app_name: str, source: SourceDeclaration, settings: Settings) -> None:
        self.topic = topic_name(app_name, BOOKMARKS)
        self._app_name, self._source, self._settings = app_name, source, settings
        self._topic_id = ""
        self._stored: dict[int, Bookmark] = {}  # those that Kafka is known to have, by partition

    @cached_property
    def admin(self) -> AdminClient:
        return clients.admin(self._settings)

    def identify_topic(self) -> None:
        """Call it whenever the source takes up offsets, since its topic may have been made anew."""
        name = self._source.topic
        if not (found := describe(self.admin, [name])):
            raise NoAnswer(f"topic {name} does not exist")
        self._topic_id = str(found[name].topic_id)

    def read(self) -> Shelf:
        """Those of every source that has read this one's topic."""
        if require(self.admin, {self.topic: ["READ"]}) is None:
            return {}
        start = TopicPartition(self.topic, 0, OFFSET_BEGINNING)
        messages = read_to_end(self._app_name, self._settings, [start], f"read {self.topic}")
        latest = {each.key() or b"": each.value() for each in messages}
        shelf: Shelf = {}
        for key, value in latest.items():
            match key.decode(errors="replace").split(":", 2):
                case [self._source.topic, partition, name] if value and partition.isdecimal():
                    shelf.setdefault(name, {})[int(partition)] = value
        for number, value in shelf.get(self._source.name, {}).items():
            with suppress(ConfigError):  # it matters only where the group has no offset
                self._stored[number] = self._parse(value)
        return shelf

    def offsets(self, shelf: Shelf, partitions: Collection[int]) -> dict[int, int]:
        """Where to go on without the group. It is 0 in a partition or topic that was made since."""
        offsets = dict.fromkeys(partitions, 0)
        for partition, value in shelf.get(self._source.name, {}).items():
            if partition in offsets and (found := self._parse(value)).topic_id == self._topic_id:
                offsets[partition] = found.offset
        if marked := [f"[{each}] at {offset}" for each, offset in offsets.items() if offset]:
            log.info(
                "source %r has no offset in its group, and goes on from its bookmarks: %s %s",
                *(self._source.name, self._source.topic, ", ".join(marked)),
            )
        return offsets

    @contextmanager
    def writing(self, offsets: Mapping[int, int]) -> Iterator[dict[str, bytes]]:
        """Gives the keys and values that keep these offsets. Kafka must have them at the end."""
        new = {}
        for partition, offset in offsets.items():
            old = self._stored.get(partition)
            rewinds = old.rewinds + (offset < old.offset) if old else 0
            new[partition] = Bookmark(offset, self._topic_id, rewinds)
        yield {self._key(each): msgspec.json.encode(it) for each, it in new.items()}
        self._stored.update(new)

    def mark(self, partition: int, offset: int) -> SourceMark:
        """What goes with the starts and events of the record at this offset."""
        stored = self._stored.get(partition) or Bookmark(0, "")
        return SourceMark(
            digest(self._key(partition)),
            position_of(stored.rewinds, offset),
            position_of(stored.rewinds, stored.offset),
        )

    def _key(self, partition: int) -> str:
        return f"{self._source.topic}:{partition}:{self._source.name}"

    def _parse(self, value: bytes) -> Bookmark:
        try:
            return msgspec.json.decode(value, type=Bookmark)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ConfigError(
                f"source {self._source.name!r}: its bookmark in {self.topic} cannot be read "
                f"({error}); say where it goes on with `kafka-consumer-groups.sh --reset-offsets`"
            ) from None
