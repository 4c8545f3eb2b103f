"""Reads an app's topics from explicit offsets, outside any group, so no rebalance disturbs it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient

from tidegate.schemas.records import INPUTS
from tidegate.topology.kafka import clients, lookups
from tidegate.topology.kafka.headers import headers_of
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, asking
from tidegate.topology.kafka.offsets import GroupOffsets
from tidegate.topology.kafka.scanning import Scanner
from tidegate.topology.kafka.shadow import Shadow
from tidegate.topology.ports import Fetched, Interrupted, RecordBatch, Shard
from tidegate.topology.settings import Settings
from tidegate.topology.topics import ALL, reader_group, topic_name

POLL_RECORDS = 5000


class KafkaReader:
    _tuning: clients.Properties | None = None

    def __init__(self, admin: AdminClient, app_name: str, epoch: int, settings: Settings) -> None:
        self.names = {short: topic_name(app_name, short, epoch) for short in ALL}
        self._shorts = {name: short for short, name in self.names.items()}
        self._admin, self._group_offsets = admin, GroupOffsets(app_name, settings)
        self._group, self._settings = reader_group(app_name), settings
        self._reading: set[Shard] = set()
        self._looked_up: set[str] = set()
        self._scanner = Scanner(app_name, settings)
        self._shadow = Shadow(app_name, settings)
        self._watched: set[Shard] = set()
        self._counts: dict[str, int] = {}
        self.origins: dict[str, str] = {}

    @cached_property
    def _consumer(self) -> Consumer:
        # The end-of-partition event is what carries a position past markers and gaps.
        strict = {"enable.partition.eof": True, "auto.offset.reset": "error"}
        return clients.consumer(self._settings, self._group, strict, tuning=self._tuning)

    def close(self) -> None:
        """Read nothing more. Whatever is asked afterwards is asked by new consumers."""
        if (consumer := vars(self).pop("_consumer", None)) is not None:
            consumer.close()
        self._reading.clear()
        self._looked_up.clear()
        self._group_offsets.close()
        self._scanner.close()
        self._shadow.close()

    def learn(self, described: Mapping[str, Any]) -> None:
        """Take the topics' descriptions, by their short names, for `shards` and `origins`."""
        self._counts = {short: len(each.partitions) for short, each in described.items()}
        self.origins = {short: str(each.topic_id) for short, each in described.items()}

    def shards(self, topics: Iterable[str]) -> list[Shard]:
        return [(topic, n) for topic in topics for n in range(self._counts.get(topic, 0))]

    def scan(
        self, ranges: Mapping[Shard, tuple[int, int]], committed: bool
    ) -> Iterator[tuple[Shard, Fetched]]:
        named = {self._named(shard): each for shard, each in ranges.items()}
        for (name, number), record in self._scanner.scan(named, committed):
            yield (self._shorts[name], number), record

    def set_by_others(self, shards: Collection[Shard]) -> dict[Shard, int]:
        if not shards:
            return {}
        return self._group_offsets.set_by_others({shard: self.locate(shard) for shard in shards})

    def committed(self, shards: Collection[Shard]) -> dict[Shard, int]:
        if not shards:
            return {}
        return self._group_offsets.stable({shard: self.locate(shard) for shard in shards})

    def starts(self, shards: Collection[Shard]) -> dict[Shard, int]:
        return self._look_up(lookups.starts, shards)

    def ends(self, shards: Collection[Shard], stable: bool) -> dict[Shard, int]:
        return self._look_up(lookups.ends, shards, stable)

    def offset_at(self, shard: Shard, at_ms: int) -> int:
        return self._look_up(lookups.since, [shard], at_ms)[shard]

    def read(self, positions: Mapping[Shard, int]) -> None:
        if positions:
            self._consumer.incremental_assign([self.locate(*each) for each in positions.items()])
            self._reading.update(positions)
            self._shadow.follow(
                {self._named(s): positions[s] for s in self._watched & {*positions}}
            )
        # Left to itself, the consumer looks up a new topic's leaders up to a second later.
        for topic in {topic for topic, _ in positions} - self._looked_up:
            with asking(f"read {self.names[topic]}"):
                self._consumer.list_topics(self.names[topic], REQUEST_SECONDS)
            self._looked_up.add(topic)

    def watch(self, shards: Collection[Shard]) -> None:
        self._shadow.leave([self._named(shard) for shard in self._watched.difference(shards)])
        self._watched = set(shards)

    def stop_reading(self, shards: Collection[Shard]) -> None:
        if known := self._reading.intersection(shards):
            self._consumer.incremental_unassign([self.locate(shard) for shard in known])
            self._reading -= known
            self._shadow.leave([self._named(shard) for shard in known])

    def last_seen_end(self, shard: Shard) -> int:
        return self._consumer.get_watermark_offsets(self.locate(shard), cached=True)[1]

    def poll(self, timeout_ms: int) -> dict[Shard, RecordBatch]:
        # `consume` would wait out its timeout for a full batch.
        first = self._consumer.poll(timeout_ms / 1000)
        if first is None:
            return {}
        messages: list[Any] = [first, *self._consumer.consume(POLL_RECORDS, 0)]
        batches: dict[Shard, RecordBatch] = {}
        topic = partition = None
        for message in messages:
            error = message.error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                self._fail(error, message.topic())
                continue
            if message.partition() != partition or message.topic() != topic:
                topic, partition = message.topic(), message.partition()
                batch = batches.setdefault((self._shorts[topic], partition), RecordBatch())
                is_input = self._shorts[topic] in INPUTS
            batch.position = offset = message.offset()
            if error is None:
                at_ms, headers = message.timestamp()[1], headers_of(message) if is_input else None
                batch.records.append(
                    Fetched(offset, message.key(), message.value(), at_ms, headers)
                )
                batch.position += 1
        for shard in self._watched & batches.keys():
            batches[shard].aborted = self._shadow.aborted(self._named(shard), batches[shard])
        return batches

    def locate(self, shard: Shard, offset: int = 0) -> TopicPartition:
        return TopicPartition(self.names[shard[0]], shard[1], offset)

    def _named(self, shard: Shard) -> Shard:
        return self.names[shard[0]], shard[1]

    def _fail(self, error: KafkaError, topic: str | None) -> None:
        if topic is None and not error.fatal():
            return  # about the group, which this consumer never uses, or a connection
        what = f"read {topic}"
        raise clients.refusal(error, what) or Interrupted(f"could not {what}: {error.str()}")

    def _look_up(
        self, lookup: Callable[..., dict[Shard, int]], shards: Collection[Shard], *how: int
    ) -> dict[Shard, int]:
        found = lookup(self._admin, [(self.names[topic], number) for topic, number in shards], *how)
        return {(self._shorts[name], number): offset for (name, number), offset in found.items()}


class KafkaStandbyReader(KafkaReader):
    """For standbys. Nothing waits for their rows, so it fetches many transactions' at once."""

    _tuning = MappingProxyType({"fetch.min.bytes": 64 * 1024})
