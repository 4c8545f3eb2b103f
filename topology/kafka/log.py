"""The engine's log, on Kafka."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tidegate.processors.tables import Change
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.stored import FORMAT
from tidegate.topology.kafka import clients, layouts, provision
from tidegate.topology.kafka.commit import WHAT, Commit, Transactor
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, asking
from tidegate.topology.kafka.reader import KafkaReader
from tidegate.topology.ports import Outgoing, RecordBatch, Shard
from tidegate.topology.roster import OUTAGE_MS
from tidegate.topology.settings import Settings
from tidegate.topology.topics import META_KEY, Layout, topic_specs

META = ("meta", 0)
_CHECK_SECONDS = 30
_TRANSACTION = {
    # A dead node's open transaction stalls every reader of what it wrote, for this long.
    "transaction.timeout.ms": 10_000,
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
        self._transactional_id = f"{app_name}.{node_id}"
        self._transactor: Transactor | None = None
        self._open: Commit | None = None  # of the transaction that has begun, until it succeeds
        lossy = {"enable.idempotence": False, "message.timeout.ms": OUTAGE_MS}
        self._announcer = clients.producer(settings, lossy)
        self.origin = ""
        self._check()

    def close(self) -> None:
        self._announcer.flush(1)
        self._announcer.purge()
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
        self._check()
        if self._transactor is None:
            fixed = {"transactional.id": self._transactional_id, "queue.buffering.max.messages": 0}
            producer = clients.producer(self._settings, fixed, tuning=_TRANSACTION)
            with asking(f"use the transactional id {self._transactional_id}"):
                producer.init_transactions(REQUEST_SECONDS)
            self._transactor = Transactor(producer)
        self.stop_reading([META])
        self.read({META: max(0, self.ends([META], stable=False)[META] - 1)})

    def shards(self, topics: Iterable[str]) -> list[Shard]:
        return [(topic, number) for topic in topics for number in range(self._counts[topic])]

    def poll(self, timeout_ms: int) -> dict[Shard, RecordBatch]:
        if time.monotonic() > self._check_at:
            self._check()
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
        self._open = Commit(self._transactional())
        with asking(WHAT):
            self._transactional().producer.begin_transaction()

    def write(self, records: Iterable[Outgoing]) -> None:
        produce, names = self._transactional().producer.produce, self.names
        self._commit().note_writing()
        with asking(WHAT):
            for topic, partition, key, value, headers in records:
                produce(names[topic], value, key, partition, headers=headers)

    def write_rows(self, rows: Mapping[int, Sequence[Change]]) -> None:
        produce, changelog = self._transactional().producer.produce, self.names["changelog"]
        with asking(WHAT):
            for partition, changes in rows.items():
                for key, value in changes[:-1]:
                    produce(changelog, value, key, partition)
                for key, value in changes[-1:]:
                    produce(
                        changelog, value, key, partition, on_delivery=self._commit().note_row_end
                    )

    def send_offsets(self, offsets: Mapping[Shard, int], membership: object) -> None:
        """They go with the commit, because sending them waits for the last one's markers."""
        commit = self._commit()
        commit.offsets = [self.locate(shard, offset) for shard, offset in offsets.items()]
        commit.membership = membership

    def commit_meanwhile(self) -> None:
        self._commit().start()

    def commit(self) -> dict[int, int]:
        row_ends = self._commit().result()
        self._open = None
        return row_ends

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

    def _check(self) -> None:
        self._check_at = time.monotonic() + _CHECK_SECONDS
        found = provision.check_topics(self._admin, self._specs)
        self._counts = {short: len(each.partitions) for short, each in found.items()}
        changelog = self.names["changelog"]
        config = provision.read_configs(self._admin, [changelog])[changelog]
        self.delete_retention_ms = int(config["delete.retention.ms"])
        origin = provision.origin_of(found["changelog"])
        if self.origin not in ("", origin):
            raise ConfigError(f"topic {changelog} was made anew; start the node again")
        self.origin = origin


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
