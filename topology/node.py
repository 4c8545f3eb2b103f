"""A node: the engine on Kafka, RocksDB and the machine's clock."""

import gc
import logging
import socket
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

from confluent_kafka.admin import AdminClient

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import RegistryUnavailable
from tidegate.schemas.stored import FORMAT, dump
from tidegate.topology.engine.loop import Engine, Ports
from tidegate.topology.engine.observer import Observer, Vitals
from tidegate.topology.hangs import summary
from tidegate.topology.intake.watchdog import watchdog
from tidegate.topology.kafka import clients, inquiries, layouts, provision
from tidegate.topology.kafka.group import KafkaGroup
from tidegate.topology.kafka.log import KafkaLog, refuse_moved
from tidegate.topology.kafka.reader import KafkaStandbyReader
from tidegate.topology.ports import Interrupted, StoreDamaged
from tidegate.topology.roster import SILENCE_MS, Goodbye
from tidegate.topology.settings import Settings
from tidegate.topology.state_dir import StateDir
from tidegate.topology.store import RocksStore
from tidegate.topology.topics import Layout
from tidegate.topology.upgrade.waiting import MigrationWait

log = logging.getLogger("tidegate.node")


class SystemClock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def ticks_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000


class Node:
    """`ready`, `vitals`, `warming` and `problem` may be read from any thread."""

    def __init__(
        self, catalog: Catalog, settings: Settings, observer: Observer | None = None
    ) -> None:
        self._catalog, self._settings, self._observer = catalog, settings, observer
        self._clock = SystemClock()
        self._engine: Engine | None = None
        self._migration_wait: MigrationWait | None = None
        self.ready = threading.Event()  # set once it has first restored its whole share

    @property
    def vitals(self) -> Vitals:
        return self._engine.vitals if self._engine else Vitals()

    @property
    def problem(self) -> str | None:
        """None while it is healthy, which it also is during a restore or an upgrade."""
        if (engine := self._engine) is None:
            return (
                self._migration_wait.problem if self._migration_wait else "not connected to Kafka"
            )
        if hangs := engine.recovery.watch.hangs:
            return summary(hangs)
        if self._clock.ticks_ms() - engine.presence.heard_ticks_ms > 2 * SILENCE_MS:
            return engine.trouble or "its heartbeats do not come back from Kafka"
        return None

    @property
    def warming(self) -> bool:
        """Whether it is still copying the partitions that it will take from other nodes."""
        return (engine := self._engine) is not None and engine.succession.warming

    def run(self, stop: threading.Event) -> None:
        """Work until `stop`. Outlasts Kafka's outages; raises what only an operator can mend."""
        self._catalog.check()
        with StateDir(self._settings.state_dir) as folder, ExitStack() as cleanup:
            admin = clients.connect(self._settings)
            self._upgrade(admin, folder, stop)
            engine = inquiries.persist(lambda: self._boot(admin, folder, cleanup), stop, "Kafka")
            if engine is None:
                return
            _tune_interpreter()
            cleanup.enter_context(watchdog.installed())
            self._engine = engine
            cleanup.callback(setattr, self, "_engine", None)
            while not stop.is_set():
                engine.step()
                if engine.ready and not self.ready.is_set():
                    self.ready.set()
            with suppress(Interrupted, RegistryUnavailable, StoreDamaged):  # the next start copes
                engine.finish()

    def _upgrade(self, admin: AdminClient, folder: StateDir, stop: threading.Event) -> None:
        name, settings = self._catalog.name, self._settings
        found = inquiries.persist(
            lambda: [layouts.read_layout(admin, name, settings)], stop, "Kafka"
        )
        if found and found[0] and found[0].format < FORMAT:
            self._migration_wait = MigrationWait(self._catalog, settings, folder, stop)
            self._migration_wait.until_migrated()
            self._migration_wait = None

    def _boot(self, admin: AdminClient, folder: StateDir, cleanup: ExitStack) -> Engine:
        name, settings, identity = self._catalog.name, self._settings, folder.identity()
        codec = clients.codec(name, settings)
        with suppress(RegistryUnavailable):  # then each schema is registered when it is needed
            codec.prepare()
        layout = self._lay_out(admin)
        kafka = cleanup.enter_context(closing(KafkaLog(admin, name, layout, identity.id, settings)))
        cleanup.callback(kafka.announce, dump(Goodbye(identity.id)))
        reader = cleanup.enter_context(
            closing(KafkaStandbyReader(admin, name, layout.epoch, settings))
        )
        store = cleanup.enter_context(closing(RocksStore(folder.store_path, kafka.origin)))
        group = KafkaGroup(name, layout.epoch, identity.id, settings)
        cleanup.callback(group.leave)
        log.info("%s of app %r, with its state in %s", identity.id, name, folder.path)
        return Engine(
            self._catalog,
            codec,
            layout,
            identity,
            Ports(kafka, reader, group, store, self._clock, folder.remember),
            host=socket.gethostname(),
            standbys=settings.standbys,
            accept_lost_input=settings.accept_lost_input,
            observer=self._observer,
        )

    def _lay_out(self, admin: AdminClient) -> Layout:
        layout = provision.ensure_topics(admin, self._catalog.name, self._settings)
        refuse_moved(layout, layout)
        if self._settings.partitions not in (layout.partitions, Settings.partitions):
            log.warning(
                "the app keeps its %d partitions; `tidegate repartition` changes that",
                layout.partitions,
            )
        return layout


def _tune_interpreter() -> None:
    # A commit in the background needs the interpreter for a moment at each acknowledgement.
    sys.setswitchinterval(0.0005)
    # A transaction makes many objects and next to no cycles, so looking for them is waste.
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)
