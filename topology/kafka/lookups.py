"""Where partitions start and end, and where they were at some time.

When a leader gives no answer, librdkafka reports no error and an offset of -1001. That must not
pass for an empty topic, or for one with nothing later.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from confluent_kafka import OFFSET_END, IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, NoAnswer, asking
from tidegate.topology.ports import Shard

_Spec: Any = OffsetSpec  # it has no annotations


def starts(admin: AdminClient, shards: Collection[Shard]) -> dict[Shard, int]:
    return _ask(admin, shards, _Spec.earliest())


def ends(admin: AdminClient, shards: Collection[Shard], stable: bool = False) -> dict[Shard, int]:
    """Stable ends stop at the first open transaction, and the others pass it."""
    return _ask(admin, shards, _Spec.latest(), stable=stable)


def since(admin: AdminClient, shards: Collection[Shard], at_ms: int) -> dict[Shard, int]:
    """The first record of that time or later, or else the end."""
    ended = ends(admin, shards)  # first, so that a record which comes meanwhile is not passed
    found = _ask(admin, shards, _Spec.for_timestamp(at_ms), least=OFFSET_END)
    return {shard: ended[shard] if at == OFFSET_END else at for shard, at in found.items()}


def _ask(
    admin: AdminClient, shards: Collection[Shard], spec: Any, stable: bool = False, least: int = 0
) -> dict[Shard, int]:
    """librdkafka keeps asking a leader that has died, until something refreshes its metadata."""
    if not shards:
        return {}
    for seconds in (0.1 * REQUEST_SECONDS, 0.2 * REQUEST_SECONDS):
        with suppress(NoAnswer):
            return _ask_once(admin, shards, spec, stable, least, seconds)
        with suppress(KafkaException):
            for topic in {topic for topic, _ in shards}:
                admin.list_topics(topic, seconds / 2)
    return _ask_once(admin, shards, spec, stable, least, 0.6 * REQUEST_SECONDS)


def _ask_once(
    admin: AdminClient,
    shards: Collection[Shard],
    spec: Any,
    stable: bool,
    least: int,
    seconds: float,
) -> dict[Shard, int]:
    level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
    with asking(f"read {', '.join(sorted({topic for topic, _ in shards}))}"):
        futures = admin.list_offsets(
            {TopicPartition(*shard): spec for shard in shards},
            isolation_level=level,
            request_timeout=seconds,
        )
        offsets = {(at.topic, at.partition): each.result().offset for at, each in futures.items()}
    for (topic, partition), offset in offsets.items():
        if offset < least:
            raise NoAnswer(
                f"could not look up offsets: no answer for {topic} partition {partition}"
            )
    return offsets
