"""Records on their way to Kafka: by the client's own producer, or in the caller's transaction."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import count
from typing import Self

from confluent_kafka import KafkaError, KafkaException, Message, Producer, murmur2

from tidegate.client.attempts import fulfilled, promise
from tidegate.client.cluster import POLL_S, TOPICS_PATIENCE_S, Cluster, no_topic
from tidegate.interface.base import Keyed
from tidegate.schemas.errors import BrokerUnavailable, TidegateError
from tidegate.topology.kafka import clients, inquiries

DELIVERY_MS = 30_000
# One record leaves at once. Many would then leave in hundreds of requests, which cost the broker.
_BULK = {"linger.ms": 4}
# Each caller waits for its few records, which bounds the queue. So sending need never block.
_SINGLE = {
    "linger.ms": 0,
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
}


class NotAcknowledged(BrokerUnavailable):
    """Kafka may or may not have the record."""


class DeliveryTimedOut(NotAcknowledged):
    """Kafka did not refuse the record. It gave no answer for `DELIVERY_MS`."""


class _Delivery:
    """Done once Kafka has answered for every record."""

    def __init__(self, topic: str, size: int, brokers: str) -> None:
        self._brokers = brokers
        self.future: Future[None] = promise()
        self.error: KafkaError | None = None
        self._topic, self._size, self._answers = topic, size, count(1)

    def note(self, error: KafkaError | None, _message: Message | None = None) -> None:
        if error is not None:
            self.error = error
        if next(self._answers) < self._size:
            return
        if self.error is None:
            self.future.set_result(None)
        else:
            self.future.set_exception(self._failure(self.error))

    def _failure(self, error: KafkaError) -> TidegateError:
        what = "the record" if self._size == 1 else f"all {self._size:,} records"
        kind = DeliveryTimedOut if error.code() == KafkaError._MSG_TIMED_OUT else NotAcknowledged
        return clients.refusal(error, f"write to {self._topic}") or kind(
            f"Kafka at {self._brokers} did not acknowledge {what} for {self._topic} "
            f"({error.str()}); check that it is up, and send again: what has an id is taken only "
            "once"
        )


class Sender:
    """A thread takes Kafka's answers, so that any number of threads and tasks can wait for them."""

    def __init__(self, cluster: Cluster, first_topic: str, bulk: bool) -> None:
        self._cluster, self.may_block = cluster, bulk
        self._producer = clients.producer(
            cluster.settings, {"message.timeout.ms": DELIVERY_MS}, tuning=_BULK if bulk else _SINGLE
        )
        self.usable = True  # until a fatal error, after which librdkafka takes no record
        self._closed = threading.Event()
        self._thread = threading.Thread(
            target=self._serve, args=(first_topic,), name="tidegate-sender", daemon=True
        )
        self._thread.start()

    def send(self, topic: str, records: Sequence[Keyed]) -> Future[None]:
        """One that `may_block` does so while its producer's queue is full."""
        name, produce = self._cluster.name(topic), self._producer.produce
        delivery = _Delivery(name, len(records), self._cluster.settings.bootstrap)
        note = delivery.note
        for key, value in records:
            while delivery.error is None:
                try:
                    produce(name, value, key, on_delivery=note)
                    break
                except BufferError:
                    self._poll(0.01)
                except KafkaException as failure:
                    delivery.error = failure.args[0]
                    self.usable &= failure.args[0].code() != KafkaError._FATAL
            else:
                note(None)
        if self._closed.is_set():  # meanwhile, by another thread
            self._settle()
        return delivery.future

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _serve(self, first_topic: str) -> None:
        clients.hurry(self._producer, self._cluster.name(first_topic))
        while not self._closed.is_set():
            self._poll(POLL_S)
        self._settle()

    def _poll(self, seconds: float) -> None:
        try:
            self._producer.poll(seconds)
        except KafkaException:  # fatal, so what awaits a retry would never be sent
            self.usable = False
            self._producer.purge()

    def _settle(self) -> None:
        """Whoever still waits is told."""
        clients.close_producer(self._producer, 1)


class BorrowedProducer:
    """The caller's producer. Flushing, committing and aborting stay with the caller."""

    may_block = True  # while its queue is full

    def __init__(self, cluster: Cluster, producer: Producer) -> None:
        self._cluster, self._producer = cluster, producer
        self._partitions: dict[str, int] = {}

    def knows(self, topic: str) -> bool:
        return topic in self._partitions

    def look_up(self, topic: str) -> Self:
        """It comes before the first `send` to a topic, and blocks while Kafka is away."""
        self._partitions[topic] = self._count(self._cluster.name(topic))
        return self

    def send(self, topic: str, records: Sequence[Keyed]) -> Future[None]:
        name = self._cluster.name(topic)
        for key, value in records:
            # Its own partitioner is probably not murmur2, and one key must keep to one partition.
            self._produce(name, key, value, murmur2(key.encode(), self._partitions[topic]))
        return fulfilled(None)

    def _produce(self, name: str, key: str, value: bytes, partition: int) -> None:
        while True:
            try:
                return self._producer.produce(name, value, key, partition)
            except BufferError:
                self._producer.poll(0.01)
            except KafkaException as failure:
                error = failure.args[0]
                if error.code() != KafkaError._STATE:
                    raise  # the caller's own handling of transactions needs Kafka's error
                raise TidegateError(
                    f"the producer takes no record for {name} now; call its begin_transaction() "
                    "first, after aborting a transaction that has failed"
                ) from failure

    def _count(self, name: str) -> int:
        deadline = time.monotonic() + TOPICS_PATIENCE_S
        while True:
            # All topics, because asking a producer for one by name may create it, wrongly set up.
            with inquiries.asking("reach Kafka with the given producer"):
                found = self._producer.list_topics(timeout=inquiries.REQUEST_SECONDS).topics
            if name in found and found[name].partitions:
                return len(found[name].partitions)
            if time.monotonic() > deadline:
                raise no_topic(name, "the producer's cluster, or its user has no ACL on it")
            time.sleep(0.2)
