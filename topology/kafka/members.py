"""The live nodes and workers of an app, for people and tools that ask."""

import time
from contextlib import closing
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from tidegate.schemas.stored import FORMAT
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, NoAnswer, asking, read_to_end
from tidegate.topology.roster import MEMORY_MS, NodeBeat, Roster, WorkerBeat
from tidegate.topology.settings import Settings
from tidegate.topology.topics import reader_group, topic_name

_NO_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


@dataclass(frozen=True)
class Members:
    nodes: list[NodeBeat]
    workers: list[WorkerBeat]


def live_members(app_name: str, settings: Settings, version: int = FORMAT) -> Members:
    """Those of this stored format that were heard in the last seconds."""
    deadline = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            return _read_members(app_name, settings, Roster(version))
        except NoAnswer:  # a new topic, or one whose leader is changing
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _read_members(app_name: str, settings: Settings, roster: Roster) -> Members:
    name = topic_name(app_name, "members")
    with (
        closing(clients.consumer(settings, reader_group(app_name))) as reader,
        asking(f"read {name}"),
    ):
        if error := reader.list_topics(name, REQUEST_SECONDS).topics[name].error:
            if error.code() in _NO_TOPIC:
                return Members([], [])
            raise KafkaException(error)
        since = TopicPartition(name, 0, int(time.time() * 1000) - MEMORY_MS)
        starts = reader.offsets_for_times([since], REQUEST_SECONDS)
    for message in read_to_end(app_name, settings, starts, f"read {name}"):
        roster.read(message.value(), message.timestamp()[1])
    roster.advance(int(time.time() * 1000))
    return Members(
        [beat for _, beat in sorted(roster.nodes.items())],
        [beat for _, beat in sorted(roster.workers.items())],
    )
