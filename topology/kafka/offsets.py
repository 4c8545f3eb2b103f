"""The committed offsets of the nodes' group, without those that an open transaction holds.

An admin client has a call for just this, but in librdkafka it crashes the process when the group's
coordinator moves. A consumer that never joins the group can ask too. It answers for no partition
while one is in a transaction, so it gets little time, and then each is asked for by itself.
"""

import time
from collections.abc import Mapping
from functools import cached_property

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tidegate.topology.kafka import clients
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, asking
from tidegate.topology.ports import Shard
from tidegate.topology.settings import Settings
from tidegate.topology.topics import node_group, topic_name

_PATIENCE_SECONDS = 0.02  # beyond the round trips; a live node's commit ends within it
BY_A_SERIES = "tidegate"  # the metadata of the offsets that nodes commit
_ROUND_TRIPS = 4
_ALONE_EVERY_SECONDS = 1
_PROMPT = {"retry.backoff.ms": 2, "retry.backoff.max.ms": 5, "coordinator.query.interval.ms": 5000}


class GroupOffsets:
    def __init__(self, app_name: str, settings: Settings) -> None:
        self._group = node_group(app_name)
        self._settings = settings
        self._never_committed = TopicPartition(topic_name(app_name, "meta"), 0)
        self._doubted: dict[Shard, float] = {}  # since when

    def close(self) -> None:
        if (consumer := vars(self).pop("_consumer", None)) is not None:
            consumer.close()

    @cached_property
    def _consumer(self) -> Consumer:
        """Made when first needed, which in a worker is never."""
        return clients.consumer(self._settings, self._group, _PROMPT)

    def stable(self, wanted: Mapping[Shard, TopicPartition]) -> dict[Shard, int]:
        self._consumer.poll(0)  # else its error events would pile up
        with asking(f"read the offsets of the group {self._group}"):
            patience = self._patience()
            if (found := self._ask(wanted, patience)) is not None:
                return found
            found, long_ago = {}, time.monotonic() - _ALONE_EVERY_SECONDS
            for shard, located in wanted.items():
                if self._doubted.get(shard, long_ago) <= long_ago:
                    if answer := self._ask({shard: located}, patience):
                        found |= answer
                    else:
                        self._doubted[shard] = time.monotonic()
            return found

    def set_by_others(self, wanted: Mapping[Shard, TopicPartition]) -> dict[Shard, int]:
        with asking(f"read the offsets of the group {self._group}"):
            answers = self._consumer.committed(list(wanted.values()), REQUEST_SECONDS)
            if error := next((each.error for each in answers if each.error), None):
                raise KafkaException(error)
        shards = {(it.topic, it.partition): shard for shard, it in wanted.items()}
        others = [it for it in answers if it.offset >= 0 and it.metadata != BY_A_SERIES]
        return {shards[it.topic, it.partition]: it.offset for it in others}

    def _patience(self) -> float:
        """Also waits until there is a coordinator, in which case it measures again."""
        for _ in range(2):
            began = time.monotonic()
            self._consumer.committed([self._never_committed], REQUEST_SECONDS)
            if (seconds := time.monotonic() - began) < _PATIENCE_SECONDS:
                break
        return _PATIENCE_SECONDS + min(_ROUND_TRIPS * seconds, REQUEST_SECONDS)

    def _ask(
        self, wanted: Mapping[Shard, TopicPartition], seconds: float
    ) -> dict[Shard, int] | None:
        try:
            answers = self._consumer.committed(list(wanted.values()), seconds)
        except KafkaException as failure:
            if failure.args[0].code() in (KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE):
                return None
            raise
        for each in answers:
            if each.error and each.error.code() != KafkaError.UNSTABLE_OFFSET_COMMIT:
                raise KafkaException(each.error)
        offsets = {(it.topic, it.partition): max(0, it.offset) for it in answers if not it.error}
        places = {shard: (it.topic, it.partition) for shard, it in wanted.items()}
        return {shard: offsets[place] for shard, place in places.items() if place in offsets}
