"""The topic `retries`, where whoever retries a dead letter says so.

A retry is written there after its inputs. So one that is cut off between the two is not
remembered, and is safe to make again.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from msgspec import Struct

from tidegate.client.cluster import Cluster
from tidegate.interface.base import Keyed
from tidegate.schemas.records import DeadLetter
from tidegate.topology.kafka import inquiries
from tidegate.topology.topics import RETRIES


class Affected(Struct, frozen=True, omit_defaults=True):
    """A start that a retry made, or the target of the request that it sent."""

    workflow: str | None = None
    start_id: str | None = None
    tenant: str | None = None
    run_id: str | None = None


class Retried(Struct):
    letter: str  # as `name_of` gives it
    at: int
    by: str
    affected: list[Affected]

    def keyed(self) -> Keyed:
        return self.letter, msgspec.json.encode(self)


def is_from_source(letter: DeadLetter) -> bool:
    """Decided by the id, since a source may read a topic that is itself called `starts`."""
    return letter.id.rpartition(":")[0] == f"{letter.topic}:{letter.partition}:{letter.offset}"


def name_of(letter: DeadLetter) -> str:
    """Two letters may have one id, and are then told apart by time. A source's are one letter."""
    return letter.id if is_from_source(letter) else f"{letter.id} {letter.at}"


def end_of_retries(cluster: Cluster) -> int:
    """0 until a node has made the topic."""
    if inquiries.require(cluster.admin, {cluster.name(RETRIES): ["READ"]}) is None:
        return 0
    return cluster.positions(RETRIES, "now")[0].offset


def read_retries(cluster: Cluster, offsets: range) -> Iterator[Retried]:
    if not offsets:
        return
    name = cluster.name(RETRIES)
    first = [TopicPartition(name, 0, offsets.start or OFFSET_BEGINNING)]
    for message in inquiries.read_to_end(
        cluster.app_name, cluster.settings, first, f"read {name}", {(name, 0): offsets.stop}
    ):
        with suppress(msgspec.DecodeError):  # not a record of Tidegate's
            yield msgspec.json.decode(message.value() or b"", type=Retried)
