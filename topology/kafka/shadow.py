"""Tells aborted records from markers, which leave the same gap for a reader of committed ones."""

from collections import deque
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tidegate.topology.kafka import clients
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, NoAnswer, asking
from tidegate.topology.ports import RecordBatch, Shard
from tidegate.topology.settings import Settings
from tidegate.topology.topics import reader_group

_AT_ONCE = 5000


class Shadow:
    """Reads partitions a second time, with their aborted records, and keeps only the offsets.

    It needs no marker to read a record, so it is usually ahead. Shards have full topic names.
    """

    def __init__(self, app_name: str, settings: Settings) -> None:
        self._group, self._settings = reader_group(app_name), settings
        self._offsets: dict[Shard, deque[int]] = {}  # of records that were not yet compared
        self._positions: dict[Shard, int] = {}
        self._looked_up: set[str] = set()

    @cached_property
    def _consumer(self) -> Consumer:
        fixed = {
            "isolation.level": "read_uncommitted",
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
        }
        return clients.consumer(self._settings, self._group, fixed)

    def close(self) -> None:
        if (consumer := vars(self).pop("_consumer", None)) is not None:
            consumer.close()
        self._positions.clear()
        self._offsets.clear()
        self._looked_up.clear()

    def follow(self, positions: Mapping[Shard, int]) -> None:
        if positions:
            self._consumer.incremental_assign(
                [TopicPartition(*s, at) for s, at in positions.items()]
            )
            self._positions.update(positions)
            self._offsets.update({shard: deque() for shard in positions})
        for topic in {topic for topic, _ in positions} - self._looked_up:
            with asking(f"read {topic}"):
                self._consumer.list_topics(topic, REQUEST_SECONDS)
            self._looked_up.add(topic)

    def leave(self, shards: Collection[Shard]) -> None:
        if known := [shard for shard in shards if shard in self._positions]:
            self._consumer.incremental_unassign([TopicPartition(*shard) for shard in known])
            for shard in known:
                del self._positions[shard], self._offsets[shard]

    def aborted(self, shard: Shard, batch: RecordBatch) -> list[int]:
        """The offsets of the aborted records that the next batch of a shard has passed over."""
        if shard not in self._positions:
            return []
        with asking(f"read {shard[0]}"):
            while self._positions[shard] < batch.position:
                if (first := self._consumer.poll(REQUEST_SECONDS)) is None:
                    raise NoAnswer(f"could not read {shard[0]}: no answer")
                for message in [first, *self._consumer.consume(_AT_ONCE, 0)]:
                    self._note(message)
        offsets, committed = self._offsets[shard], {record.offset for record in batch.records}
        passed = []
        while offsets and offsets[0] < batch.position:
            passed.append(offsets.popleft())
        return [offset for offset in passed if offset not in committed]

    def _note(self, message: Any) -> None:
        shard, error = (message.topic(), message.partition()), message.error()
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            if message.topic() is not None or error.fatal():  # else it is about a connection
                raise KafkaException(error)
        elif shard in self._positions:
            self._positions[shard] = message.offset() + (error is None)
            if error is None:
                self._offsets[shard].append(message.offset())
