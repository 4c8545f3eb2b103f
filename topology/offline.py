"""Reads an app's logs to their ends outside a node, for replay, repartition and migration."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from confluent_kafka.admin import AdminClient

from tidegate.processors.tables import Backing, rows_of
from tidegate.schemas.errors import BrokerUnavailable, ConfigError
from tidegate.schemas.records import INPUTS
from tidegate.schemas.stored import FORMAT
from tidegate.topology.engine.history import is_current, is_history
from tidegate.topology.engine.manifests import MANIFESTS, History
from tidegate.topology.engine.restore import Restore
from tidegate.topology.engine.tears import find_tears
from tidegate.topology.hangs import describe_hangs, held_short_of, summary
from tidegate.topology.kafka import clients, inquiries, layouts, provision
from tidegate.topology.kafka.log import delete_retention_ms
from tidegate.topology.kafka.reader import KafkaReader
from tidegate.topology.ports import Interrupted, RecordBatch, Shard
from tidegate.topology.settings import Settings
from tidegate.topology.state_dir import StateDir
from tidegate.topology.store import RocksStore
from tidegate.topology.topics import ALL, INTAKE, Layout

# Is told of a topic or a task, how far it has come, and how far it goes.
Progress = Callable[[str, int, int], None]

PATIENCE_SECONDS = 90  # longer than a dead producer's transaction stays open by default

log = logging.getLogger("tidegate.replay")


class LoggedProgress:
    def __init__(self, logger: logging.Logger = log) -> None:
        self._log, self._next_at = logger, time.monotonic() + 2

    def __call__(self, doing: str, done: int, total: int) -> None:
        if time.monotonic() >= self._next_at:
            self._next_at = time.monotonic() + 2
            self._log.info(
                "%s: %s", doing, f"{100 * done // total}% of {total:,}" if total else done
            )


@dataclass
class Offline:
    app_name: str
    admin: AdminClient
    layout: Layout
    reader: KafkaReader
    folder: StateDir
    store: RocksStore
    progress: Progress
    sent: Mapping[Shard, int] = field(default_factory=dict)  # see `History.sent`

    def shards(self, topic: str) -> list[Shard]:
        count = self.layout.task_partitions if topic == "asks" else self.layout.partitions
        return [(topic, number) for number in range(count)]

    def settled_ends(self, topic: str) -> dict[Shard, int]:
        """Ends that lie between transactions, and after all that has been committed by now."""
        return self._settled(self.shards(topic))

    def require_whole(self) -> None:
        """Refuse to read on while a torn transaction waits for a node to repair it."""
        reader = self.reader
        found = inquiries.describe(self.admin, reader.names.values())
        reader.learn({short: found[name] for short, name in reader.names.items() if name in found})
        if not reader.shards([MANIFESTS[0]]):
            return  # no node has run since a migration
        end = self._settled([MANIFESTS])[MANIFESTS]
        ends = reader.ends(reader.shards(INPUTS), stable=True)
        ends |= self._settled(reader.shards(topic for topic in ALL if topic not in INPUTS))
        history = History(reader, reader.shards((*INTAKE, "commands")), end)
        if find_tears(reader, history, ends):
            raise ConfigError(
                "Kafka tore one of the app's last transactions; start a node, which repairs it, "
                "and then run the command again"
            )
        self.sent = history.sent(ends)

    def _settled(self, shards: list[Shard]) -> dict[Shard, int]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        highest = self.reader.ends(shards, stable=False)
        while True:
            ends = self.reader.ends(shards, stable=True)
            if not (held := held_short_of(highest, ends)):
                return ends
            if time.monotonic() > deadline:
                hangs = describe_hangs(self.app_name, self.layout.epoch, held)
                raise BrokerUnavailable(summary(hangs))
            time.sleep(0.1)

    def read(
        self, topic: str, starts: Mapping[Shard, int], ends: Mapping[Shard, int]
    ) -> Iterator[tuple[int, RecordBatch]]:
        positions = {shard: start for shard, start in starts.items() if start < ends[shard]}
        total = sum(ends[shard] - start for shard, start in positions.items())
        self.reader.read(positions)
        while positions:
            for shard, batch in self._poll(topic).items():
                end = ends[shard]
                if batch.position >= end:
                    batch = RecordBatch([each for each in batch.records if each.offset < end], end)
                    self.reader.stop_reading([shard])
                    del positions[shard]
                else:
                    positions[shard] = batch.position
                yield shard[1], batch
            left = sum(ends[shard] - position for shard, position in positions.items())
            self.progress(topic, total - left, total)

    def restore(self) -> None:
        """Bring the store up to the changelog's end, as a node would."""
        name = self.reader.names["changelog"]
        kept_ms = delete_retention_ms(provision.read_configs(self.admin, [name])[name])
        ends = self.settled_ends("changelog")
        starts, now_ms = self.reader.starts(ends), int(time.time() * 1000)
        restores = {
            shard: Restore(
                self.store, shard[1], starts[shard], end, now_ms, kept_ms, self.layout.format
            )
            for shard, end in ends.items()
        }
        positions = {shard: restore.position for shard, restore in restores.items()}
        for number, batch in self.read("changelog", positions, ends):
            restores["changelog", number].take(batch, int(time.time() * 1000))

    def whole_rows(self, stored: Backing, number: int) -> Iterator[tuple[bytes, bytes]]:
        """A restored partition's rows, with the values of `history` in place of their pointers."""
        missing = 0
        for key, value in rows_of(stored):
            missing += is_history(key)
            if not is_history(key):
                yield key, value
        ends = self._settled([("history", number)])
        for _, batch in self.read("history", self.reader.starts(ends), ends):
            for record in batch.records:
                if record.key and record.value and is_current(stored, record):
                    missing -= 1
                    yield record.key, record.value
        if missing > 0:
            raise ConfigError(
                f"partition {number} of {self.reader.names['history']} lacks {missing:,} ended "
                "runs; restore it from a backup, or run this again when they have expired"
            )

    def _poll(self, topic: str) -> dict[Shard, RecordBatch]:
        if batches := self.reader.poll(PATIENCE_SECONDS * 1000):
            return batches
        raise Interrupted(f"could not read {self.reader.names[topic]}: no answer")


@contextmanager
def open_offline(app_name: str, settings: Settings, progress: Progress | None) -> Iterator[Offline]:
    """For a command."""
    try:
        with StateDir(settings.state_dir) as folder:
            admin = clients.connect(settings)
            layout = layouts.read_layout(admin, app_name, settings)
            if layout is None:
                raise ConfigError(
                    f"app {app_name!r} has no topics at {settings.bootstrap}; "
                    "check --brokers, or start a node first"
                )
            if layout.format < FORMAT:
                raise ConfigError(
                    f"app {app_name!r} has the older format {layout.format}; start a node of "
                    "this release first, which migrates it"
                )
            progress = progress or LoggedProgress()
            with attach(admin, app_name, settings, layout, folder, progress) as app:
                app.require_whole()
                yield app
    except Interrupted as error:
        raise BrokerUnavailable(f"{error}; nothing is lost, so run the command again") from None


@contextmanager
def attach(
    admin: AdminClient,
    app_name: str,
    settings: Settings,
    layout: Layout,
    folder: StateDir,
    progress: Progress,
) -> Iterator[Offline]:
    with closing(KafkaReader(admin, app_name, layout.epoch, settings)) as reader:
        name = reader.names["changelog"]
        if not (found := inquiries.describe(admin, [name])):
            raise ConfigError(f"topic {name} was deleted; restore it from a backup")
        with closing(RocksStore(folder.store_path, provision.origin_of(found[name]))) as store:
            yield Offline(app_name, admin, layout, reader, folder, store, progress)
