"""Reads short ranges of partitions, with or without their aborted records."""

from collections.abc import Iterator, Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tidegate.topology.kafka import clients
from tidegate.topology.kafka.headers import headers_of
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, NoAnswer, asking
from tidegate.topology.ports import Fetched, Shard
from tidegate.topology.settings import Settings
from tidegate.topology.topics import reader_group

_AT_ONCE = 1000


class Scanner:
    """It makes its two consumers when they are needed, and again after `close`."""

    def __init__(self, app_name: str, settings: Settings) -> None:
        self._group, self._settings = reader_group(app_name), settings
        self._consumers: dict[bool, Consumer] = {}
        self._looked_up: set[tuple[bool, str]] = set()

    def close(self) -> None:
        while self._consumers:
            self._consumers.popitem()[1].close()
        self._looked_up.clear()

    def scan(
        self, ranges: Mapping[Shard, tuple[int, int]], committed: bool
    ) -> Iterator[tuple[Shard, Fetched]]:
        """Shards have their topics' full names. What retention has deleted is passed over."""
        left = {shard: high for shard, (low, high) in ranges.items() if low < high}
        if not left:
            return
        consumer, topics = self._consumer(committed), sorted({topic for topic, _ in left})
        what = f"read {', '.join(topics)}"
        with asking(what):
            consumer.assign([TopicPartition(*shard, ranges[shard][0]) for shard in left])
            # Left to itself, the consumer looks up a new topic's leaders up to a second later.
            for topic in topics:
                if (committed, topic) not in self._looked_up:
                    consumer.list_topics(topic, REQUEST_SECONDS)
                    self._looked_up.add((committed, topic))
            while left:
                if (first := consumer.poll(REQUEST_SECONDS)) is None:
                    raise NoAnswer(f"could not {what}: no answer")
                for message in [first, *consumer.consume(_AT_ONCE, 0)]:
                    yield from _take(consumer, message, left)
            consumer.unassign()

    def _consumer(self, committed: bool) -> Consumer:
        if committed not in self._consumers:
            fixed = {
                "isolation.level": "read_committed" if committed else "read_uncommitted",
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 1,
            }
            self._consumers[committed] = clients.consumer(self._settings, self._group, fixed)
        return self._consumers[committed]


def _take(
    consumer: Consumer, message: Any, left: dict[Shard, int]
) -> Iterator[tuple[Shard, Fetched]]:
    """The message's record if it is in range. A shard that is read far enough leaves `left`."""
    shard, offset, error = (message.topic(), message.partition()), message.offset(), message.error()
    if error is not None and error.code() != KafkaError._PARTITION_EOF:
        if message.topic() is not None or error.fatal():  # else it is about a connection
            raise KafkaException(error)
    elif shard in left:
        if error is None and offset < left[shard]:
            at_ms = message.timestamp()[1]
            yield shard, Fetched(offset, message.key(), message.value(), at_ms, headers_of(message))
        if offset + (error is None) >= left[shard]:
            del left[shard]
            consumer.incremental_unassign([TopicPartition(*shard)])
