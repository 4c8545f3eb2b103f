"""The live nodes and workers of an app, for people and tools that ask."""

import time
from contextlib import closing
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from tidegate.topology.kafka import clients
from tidegate.topology.kafka.provision import REQUEST_SECONDS, NoAnswer, asking
from tidegate.topology.roster import MEMORY_MS, NodeBeat, Roster, WorkerBeat
from tidegate.topology.settings import Settings
from tidegate.topology.topics import reader_group, topic_name

_NO_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


@dataclass(frozen=True)
class Members:
    nodes: list[NodeBeat]
    workers: list[WorkerBeat]


def live_members(app_name: str, settings: Settings) -> Members:
    """Those heard in the last seconds. A node's heartbeat holds its partitions and its lag."""
    deadline = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            return _read_members(app_name, settings)
        except NoAnswer:  # a new topic, or one whose leader is changing
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _read_members(app_name: str, settings: Settings) -> Members:
    name = topic_name(app_name, "members")
    at_once = {"enable.partition.eof": True, "fetch.wait.max.ms": 1}
    roster = Roster()
    with (
        closing(clients.consumer(settings, reader_group(app_name), at_once)) as reader,
        asking(f"read {name}"),
    ):
        if error := reader.list_topics(name, REQUEST_SECONDS).topics[name].error:
            if error.code() in _NO_TOPIC:
                return Members([], [])
            raise KafkaException(error)
        since = TopicPartition(name, 0, int(time.time() * 1000) - MEMORY_MS)
        reader.assign(reader.offsets_for_times([since], REQUEST_SECONDS))
        while True:
            if (message := reader.poll(REQUEST_SECONDS)) is None:
                raise NoAnswer(f"could not read {name}: no answer")
            if (error := message.error()) is None:
                roster.read(message.value(), message.timestamp()[1])
            elif error.code() == KafkaError._PARTITION_EOF:
                break
            else:
                raise KafkaException(error)
    roster.advance(int(time.time() * 1000))
    return Members(
        [beat for _, beat in sorted(roster.nodes.items())],
        [beat for _, beat in sorted(roster.workers.items())],
    )
