"""The engine's log, on Kafka."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tidegate.processors.tables import Change
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.limits import LATEST_MS
from tidegate.schemas.stored import FORMAT
from tidegate.topology.kafka import clients, layouts, provision
from tidegate.topology.kafka.commit import WHAT, Commit, Transactor
from tidegate.topology.kafka.hanging import (
    TRANSACTION_TIMEOUT_MS,
    patience_ms,
    transaction_timeout_ms,
)
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, NoAnswer, asking
from tidegate.topology.kafka.offsets import BY_A_SERIES
from tidegate.topology.kafka.reader import KafkaReader
from tidegate.topology.ports import TAG_HEADER, Interrupted, Outgoing, RecordBatch, Shard
from tidegate.topology.roster import OUTAGE_MS
from tidegate.topology.settings import Settings
from tidegate.topology.topics import META_KEY, Layout, topic_specs

META = ("meta", 0)
_CHECK_SECONDS = 30
_FENCE_SECONDS = 2
_QUEUE_KBYTES = 64 * 1024
_TRANSACTION = {
    "transaction.timeout.ms": TRANSACTION_TIMEOUT_MS,
    # A commit does not linger. So this delays nothing, and each partition gets one request.
    "linger.ms": 200,
}


class KafkaLog(KafkaReader):
    def __init__(
        self, admin: AdminClient, app_name: str, layout: Layout, node_id: str, settings: Settings
    ) -> None:
        super().__init__(admin, app_name, layout.epoch, settings)
        self._layout, self._settings = layout, settings
        self._specs = topic_specs(app_name, settings, layout)
        self._app_name = app_name
        self._transactional_id = f"{app_name}.{node_id}"
        self._transactor: Transactor | None = None
        self._open: Commit | None = None  # of the transaction that has begun, until it succeeds
        lossy = {"enable.idempotence": False, "message.timeout.ms": OUTAGE_MS}
        self._announcer = clients.producer(settings, lossy)
        self._label: list[tuple[str, Any]] = []
        self._timeout_seconds = transaction_timeout_ms(settings) / 1000
        self.hang_ms = patience_ms(settings)
        self.origin = ""
        self.refresh()

    def close(self) -> None:
        clients.close_producer(self._announcer, 1)
        if self._transactor is not None and self._open is not None and not self._open.running:
            with suppress(KafkaException):
                self._transactor.producer.abort_transaction(1)
        self._drop_producer()
        super().close()

    def reset(self) -> None:
        """A new producer's first act ends the old one's transaction, whatever state it is in.

        So a fatal error, which a broker's death causes as well as a rival does, is no special case.
        """
        if self._open is not None:
            self._drop_producer()
        # One that has been through a broker's restart may never reach the group's coordinator.
        self._admin = clients.admin(self._settings)
        # A cluster whose brokers are all fenced names none, and librdkafka drops those that it
        # knew. A consumer that still holds what they sent it then never connects again.
        super().close()
        self.refresh()
        if self._transactor is None:
            self._transactor = Transactor(self._new_producer)
        self.read({META: max(0, self.ends([META], stable=False)[META] - 1)})

    def fence(self, node_id: str) -> None:
        with suppress(KafkaException):  # then the transaction's timeout ends it
            rival = clients.producer(
                self._settings,
                {"transactional.id": f"{self._app_name}.{node_id}"},
                tuning=_TRANSACTION,
            )
            clients.hurry(rival, self.names["members"])
            rival.init_transactions(_FENCE_SECONDS)

    def poll(self, timeout_ms: int) -> dict[Shard, RecordBatch]:
        if time.monotonic() > self._check_at:
            self.refresh()
        batches = super().poll(timeout_ms)
        for record in batches.pop(META, RecordBatch()).records:
            if record.key == META_KEY and record.value:
                refuse_moved(layouts.parse_layout(record.value, self.names["meta"]), self._layout)
        return batches

    def announce(self, value: bytes) -> None:
        with suppress(KafkaException, BufferError):
            self._announcer.produce(self.names["members"], value, None, 0)
        self._announcer.poll(0)

    def begin(self) -> None:
        if self._transactional().needs_new_epoch:
            self._drop_producer()
            self._transactor = Transactor(self._new_producer)
        self._open = Commit(self._transactional())
        with asking(WHAT):
            self._transactional().producer.begin_transaction()

    def label(self, tag: bytes) -> None:
        self._label = [(TAG_HEADER, tag)]

    def write(self, records: Iterable[Outgoing]) -> None:
        """Headers are given by position, since a keyword makes `produce` half again as slow."""
        produce, names, label = self._transactional().producer.produce, self.names, self._label
        self._commit().note_writing()
        with asking(WHAT):
            for topic, partition, key, value, own in records:
                headers = [*own, *label] if own else label
                try:
                    produce(names[topic], value, key, partition, None, None, 0, headers)
                except BufferError:
                    self._drain()
                    produce(names[topic], value, key, partition, None, None, 0, headers)

    def write_envelopes(self, envelopes: Mapping[Shard, Sequence[bytes]]) -> None:
        if envelopes:
            self._commit().note_writing()
        for shard, values in envelopes.items():
            self._write_noting_end(shard, [(None, value) for value in values])

    def write_rows(self, topic: str, rows: Mapping[int, Sequence[Change]]) -> None:
        for partition, changes in rows.items():
            self._write_noting_end((topic, partition), changes)

    def send_offsets(self, offsets: Mapping[Shard, int], membership: object) -> None:
        """They go with the commit, because sending them waits for the last one's markers."""
        commit = self._commit()
        commit.offsets = [
            TopicPartition(self.names[topic], number, offset, BY_A_SERIES)
            for (topic, number), offset in offsets.items()
        ]
        commit.membership = membership

    def commit_meanwhile(self) -> None:
        self._commit().start()

    def commit(self) -> dict[Shard, int]:
        ends = self._commit().result()
        if self._commit().took_seconds >= self._timeout_seconds:
            # A coordinator that has since been deposed may have begun to abort it.
            raise Interrupted("a transaction outlasted its timeout, so Kafka may have torn it")
        self._open = None
        return {(self._shorts[name], number): end for (name, number), end in ends.items()}

    def abort(self) -> None:
        self._commit().aborts = True
        self.commit()

    def _write_noting_end(
        self, shard: Shard, pairs: Sequence[tuple[bytes | None, bytes | None]]
    ) -> None:
        produce, name = self._transactional().producer.produce, self.names[shard[0]]
        partition, label, note = shard[1], self._label, self._commit().note_end
        with asking(WHAT):
            for left, (key, value) in enumerate(pairs, 1 - len(pairs)):
                noting = None if left else note
                try:
                    produce(name, value, key, partition, noting, None, 0, label)
                except BufferError:
                    self._drain()
                    produce(name, value, key, partition, noting, None, 0, label)

    def _drain(self) -> None:
        """Empty the producer's queue, which a large transaction has filled."""
        if self._transactional().producer.flush(REQUEST_SECONDS):
            raise NoAnswer(f"could not {WHAT}: Kafka did not take its records in time")

    def _new_producer(self, on_error: Callable[[KafkaError], None]) -> Producer:
        fixed = {
            "transactional.id": self._transactional_id,
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": _QUEUE_KBYTES,
            "error_cb": on_error,
        }
        producer = clients.producer(self._settings, fixed, tuning=_TRANSACTION)
        with asking(f"use the transactional id {self._transactional_id}"):
            producer.init_transactions(REQUEST_SECONDS)
            producer.poll(0)
        return producer

    def _commit(self) -> Commit:
        assert self._open is not None, "begin() comes first"
        return self._open

    def _transactional(self) -> Transactor:
        assert self._transactor is not None, "reset() comes first"
        return self._transactor

    def _drop_producer(self) -> None:
        if self._transactor is not None:
            self._transactor.close()
        self._transactor = self._open = None

    def refresh(self) -> None:
        self._check_at = time.monotonic() + _CHECK_SECONDS
        found = provision.check_topics(self._admin, self._specs, self._settings)
        self.learn(found)
        changelog = self.names["changelog"]
        config = provision.read_configs(self._admin, [changelog])[changelog]
        self.delete_retention_ms = delete_retention_ms(config)
        origin = provision.origin_of(found["changelog"])
        if self.origin not in ("", origin):
            raise ConfigError(f"topic {changelog} was made anew; start the node again")
        self.origin = origin


def delete_retention_ms(config: Mapping[str, str]) -> int:
    """For how long a compacted topic keeps a delete. Redpanda says -1 for "always"."""
    kept_ms = int(config["delete.retention.ms"])
    return LATEST_MS if kept_ms < 0 else kept_ms


def refuse_moved(current: Layout, expected: Layout) -> None:
    if current.format != FORMAT:
        raise ConfigError(
            f"the app has format {current.format}; start the node again to migrate it"
        )
    if current.moving_to is not None:
        raise ConfigError(
            "the app is being repartitioned; start the node when that has ended, "
            "or run `tidegate repartition` again if it was interrupted"
        )
    if current != expected:
        raise ConfigError("the app was repartitioned; start the node again")
