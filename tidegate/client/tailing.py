"""Reading whole topics, in the order of their records' times."""

import heapq
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from tidegate.client.cluster import POLL_S, Cluster, check_message
from tidegate.interface.outcomes import Since
from tidegate.schemas.errors import BrokerUnavailable
from tidegate.topology.kafka import clients
from tidegate.topology.ports import Shard
from tidegate.topology.topics import reader_group

_MOST_HELD = 4000  # of one partition, while the merge waits for another
_MOST_SILENT_POLLS = int(30 / POLL_S)


def tail(
    cluster: Cluster, topics: Iterable[str], since: Since = "beginning", *, follow: bool = False
) -> Generator[list[Message], None, None]:
    """Committed records, in batches, which are empty while it waits.

    What the topics already hold is merged by time. What comes later is passed on as it comes.
    """
    topics = list(topics)
    positions = [each for topic in topics for each in cluster.positions(topic, since)]
    ends = [] if follow else [each for topic in topics for each in cluster.positions(topic, "now")]
    group, what = reader_group(cluster.app_name), f"read the topics of {cluster.app_name}"
    with closing(
        clients.consumer(cluster.settings, group, {"enable.partition.eof": True})
    ) as kafka:
        kafka.assign(positions)
        merge, silent = _Merge(kafka, positions, ends), 0
        while follow or merge.behind:
            first = kafka.poll(POLL_S)
            silent = silent + 1 if first is None else 0
            if silent > _MOST_SILENT_POLLS and not follow:
                raise BrokerUnavailable(f"could not {what}: Kafka stopped answering")
            for message in [] if first is None else [first, *kafka.consume(1000, 0)]:
                merge.add(message, what)
            yield list(merge.ready())


def _shard(message: Message) -> Shard:
    return message.topic() or "", message.partition() or 0


class _Merge:
    def __init__(
        self, kafka: Consumer, positions: list[TopicPartition], ends: list[TopicPartition]
    ) -> None:
        self.behind = {(each.topic, each.partition) for each in positions}
        self._kafka = kafka
        self._ends = {(each.topic, each.partition): each.offset for each in ends}
        self._rank = {
            shard: rank for rank, shard in enumerate((p.topic, p.partition) for p in positions)
        }
        self._held: defaultdict[Shard, deque[Message]] = defaultdict(deque)
        self._paused: set[Shard] = set()

    def add(self, message: Message, what: str) -> None:
        shard, error = _shard(message), message.error()
        if error is not None and error.code() == KafkaError._PARTITION_EOF:
            self.behind.discard(shard)
        elif not check_message(message, what):
            return
        elif shard in self._ends and (message.offset() or 0) >= self._ends[shard]:
            self.behind.discard(shard)
        else:
            self._held[shard].append(message)

    def ready(self) -> Iterator[Message]:
        """As far as no partition that is still behind could have an earlier record."""
        held = self._held
        if all(held[shard] for shard in self.behind):
            heads = [self._head(shard) for shard in held if held[shard]]
            heapq.heapify(heads)
            while heads:
                shard = heapq.heappop(heads)[2]
                yield held[shard].popleft()
                if held[shard]:
                    heapq.heappush(heads, self._head(shard))
                elif shard in self.behind:
                    break
        self._bound()

    def _head(self, shard: Shard) -> tuple[int, int, Shard]:
        return self._held[shard][0].timestamp()[1], self._rank[shard], shard

    def _bound(self) -> None:
        for shard, held in self._held.items():
            if len(held) > _MOST_HELD and shard not in self._paused:
                self._paused.add(shard)
                self._kafka.pause([TopicPartition(*shard)])
            elif len(held) < _MOST_HELD // 2 and shard in self._paused:
                self._paused.remove(shard)
                self._kafka.resume([TopicPartition(*shard)])
