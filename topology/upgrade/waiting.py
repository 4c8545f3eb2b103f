"""What a node does while its app's state has an older format.

It takes no partition, and sends heartbeats, which older nodes cannot read and so ignore. When the
last older node has gone, the one that has waited longest migrates the state, and the others wait
for it. That choice only saves work: several migrations at once are safe.
"""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.stored import FORMAT, dump
from tidegate.topology.kafka import clients, layouts
from tidegate.topology.kafka.members import live_members
from tidegate.topology.offline import LoggedProgress
from tidegate.topology.ports import Interrupted
from tidegate.topology.roster import BEAT_MS, OUTAGE_MS, SILENCE_MS, Goodbye, NodeBeat
from tidegate.topology.settings import Settings
from tidegate.topology.state_dir import StateDir
from tidegate.topology.topics import topic_name
from tidegate.topology.upgrade.migration import migrate

_LOOK_SECONDS = 0.5
_RETRY_SECONDS = 10  # a failed attempt leaves topics behind
_REPEAT_SECONDS = 60

log = logging.getLogger("tidegate.node")


class _Stopped(Exception):
    pass


class MigrationWait:
    def __init__(
        self, catalog: Catalog, settings: Settings, folder: StateDir, stop: threading.Event
    ) -> None:
        self._catalog, self._app_name = catalog, catalog.name
        self._settings, self._folder, self._stop = settings, folder, stop
        self._id = folder.identity().id
        self._looked_at = self._trusted_from = time.monotonic()
        self._said, self._said_at = "", 0.0
        self._log_progress = LoggedProgress(log)
        self.problem: str | None = None  # waiting is none, or a rolling deploy would stall

    def until_migrated(self) -> None:
        """Or until `stop`."""
        with self._heartbeats(), suppress(_Stopped):
            admin = clients.admin(self._settings)
            while not self._stop.is_set():
                try:
                    if self._attempt(admin):
                        return
                    self.problem = None
                    self._stop.wait(_LOOK_SECONDS)
                except Interrupted as error:
                    self.problem = f"the state is not migrated yet: {error}"
                    self._say(self.problem)
                    self._stop.wait(_RETRY_SECONDS)
                    admin = clients.admin(self._settings)  # an old one may never reconnect

    def _attempt(self, admin: AdminClient) -> bool:
        layout = layouts.read_layout(admin, self._app_name, self._settings)
        if layout is None or layout.format == FORMAT:
            return True
        if reason := self._reason_to_wait(layout.format):
            self._say(f"awaiting the migration: {reason}")
            return False
        self.problem = None
        migrate(admin, self._catalog, self._settings, self._folder, self._progress)
        return True

    def _reason_to_wait(self, stored: int) -> str | None:
        older = live_members(self._app_name, self._settings, stored).nodes
        now = time.monotonic()
        if now - self._looked_at > OUTAGE_MS / 1000:  # Kafka was away, so nobody could be heard
            self._trusted_from = now + SILENCE_MS / 1000
        self._looked_at = now
        if older:
            names = ", ".join(f"{each.id} on {each.host}" for each in older)
            return (
                f"this release stores format {FORMAT}, and the app has format {stored}; it is "
                f"migrated once the older nodes have stopped ({names})"
            )
        peers = live_members(self._app_name, self._settings).nodes
        waiting = {
            it.id: it.awaits_migration_since_ms
            for it in peers
            if it.awaits_migration_since_ms is not None
        }
        if now < self._trusted_from or self._id not in waiting:
            return "listening for older nodes"
        first = min(waiting, key=lambda each: (waiting[each], each))
        return None if first == self._id else f"{first} is migrating the state to format {FORMAT}"

    def _progress(self, doing: str, done: int, total: int) -> None:
        if self._stop.is_set():
            raise _Stopped
        self._log_progress(doing, done, total)

    def _say(self, text: str) -> None:
        if text != self._said or time.monotonic() - self._said_at > _REPEAT_SECONDS:
            self._said, self._said_at = text, time.monotonic()
            log.info("%s", text)

    @contextmanager
    def _heartbeats(self) -> Iterator[None]:
        lossy = {"enable.idempotence": False, "message.timeout.ms": OUTAGE_MS}
        producer, ended = clients.producer(self._settings, lossy), threading.Event()
        since_ms, host = time.time_ns() // 1_000_000, socket.gethostname()

        def announce(beat: NodeBeat | Goodbye) -> None:
            with suppress(KafkaException, BufferError):
                producer.produce(topic_name(self._app_name, "members"), dump(beat), None, 0)
            producer.flush(1)

        def beat() -> None:
            while not ended.is_set():
                now_ms = time.time_ns() // 1_000_000
                announce(NodeBeat(self._id, host, now_ms, "", 0, [], [], {}, since_ms))
                ended.wait(BEAT_MS / 1000)
            announce(Goodbye(self._id))

        thread = threading.Thread(target=beat, name="tidegate-heartbeats", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
