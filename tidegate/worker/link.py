"""A worker: the executor of bodies, linked to Kafka."""

import asyncio
import gc
import logging
import secrets
import threading

from confluent_kafka.admin import AdminClient

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.stored import FORMAT
from tidegate.schemas.tasks import LEASE_MS
from tidegate.topology.kafka import clients, inquiries, layouts
from tidegate.topology.kafka.reader import KafkaReader
from tidegate.topology.settings import Settings
from tidegate.topology.topics import Layout, topic_name
from tidegate.worker.lease import check_lease
from tidegate.worker.lifespan import Lifespan
from tidegate.worker.session import WorkerSession, WorkerSetup
from tidegate.worker.threads import StepThreads

log = logging.getLogger("tidegate.worker")

_NEEDS = {"tasks": ["READ"], "members": ["WRITE"], "commands": ["WRITE"]}


class Worker:
    """After `stop`, steps in flight get `drain_s` seconds to finish, or with None all they need."""

    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        capacity: int = 1000,
        drain_s: float | None = None,
        lease_ms: int = LEASE_MS,
    ) -> None:
        self._catalog, self._settings, self.capacity = catalog, settings, capacity
        self._drain_s, self._lease_ms = drain_s, check_lease(lease_ms)
        self.threads = StepThreads(capacity)
        self._lifespan: Lifespan | None = None
        self.leases_lost = 0
        self._session: WorkerSession | None = None
        self._awaits_migration = False  # until a node has migrated the state
        self.ready = threading.Event()  # set once Kafka has its first heartbeat

    @property
    def problem(self) -> str | None:
        """None while it is healthy. It may be read from any thread."""
        if self._lifespan is not None and not self._lifespan.entered.done():
            return "the app's lifespan has not yielded yet"
        if self._awaits_migration:  # or a rolling deploy would stall
            return None
        if (session := self._session) is None:
            return "not connected to Kafka, or the app's topics do not exist yet"
        return self.threads.problem if session.lease.alive() else session.lease.why_lost

    @property
    def runs(self) -> int:
        return 0 if (session := self._session) is None else session.runs

    async def run(self, stop: asyncio.Event, hurry: threading.Event | None = None) -> None:
        """Work until `stop`, then drain until `hurry`. After a lost lease it takes a new id."""
        hurry = hurry or threading.Event()
        self._catalog.check()
        await asyncio.to_thread(clients.connect, self._settings)
        self._lifespan = lifespan = Lifespan(self._catalog, asyncio.get_running_loop())
        lifespan.task.add_done_callback(lambda _: stop.set())  # no run may outlast it
        stopping: asyncio.Future[object] = asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([lifespan.entered, stopping], return_when=asyncio.FIRST_COMPLETED)
            if lifespan.entered.done():
                await self._serve_sessions(stop, hurry, lifespan.entered.result())
        finally:
            stopping.cancel()
            self.threads.close()
            lifespan.leave()
            await asyncio.wait([lifespan.task])
            if lifespan.failure is not None and (cause := lifespan.failure.__cause__):
                log.error("the app's lifespan raised", exc_info=cause)
        if lifespan.failure is not None:
            raise lifespan.failure

    async def _serve_sessions(
        self, stop: asyncio.Event, hurry: threading.Event, resources: object
    ) -> None:
        setup = WorkerSetup(
            self._catalog, self._settings, self.capacity, self._lease_ms, self.threads, resources
        )
        # A thousand bodies at once outlive the default's nursery, and those that wait leave cycles.
        gc.freeze()
        gc.set_threshold(100_000, 3, 3)
        predecessor = None
        while session := await self._begin_session(stop, setup):
            self._session = session
            greeting = asyncio.create_task(self._greet(session))
            try:
                await session.serve(stop, hurry, predecessor, self._drain_s)
            finally:
                greeting.cancel()
            if session.failure is not None:
                raise session.failure
            if not stop.is_set():
                self.leases_lost += 1
                log.warning("%s stopped its bodies: %s", session.id, session.lease.why_lost)
            predecessor = session.id

    async def _greet(self, session: WorkerSession) -> None:
        await session.heard.wait()
        log.info("%s of app %r takes up to %d runs", session.id, self._catalog.name, self.capacity)
        self.ready.set()

    async def _begin_session(self, stop: asyncio.Event, setup: WorkerSetup) -> WorkerSession | None:
        if stop.is_set():
            return None
        worker_id, give_up = f"worker-{secrets.token_hex(6)}", threading.Event()
        admin = clients.admin(self._settings)

        def attempt() -> tuple[Layout, KafkaReader] | None:
            nonlocal admin
            try:
                return self._open(admin, worker_id)
            except inquiries.NoAnswer:
                admin = clients.admin(self._settings)  # the old one may keep asking a dead broker
                raise

        stopping = asyncio.create_task(stop.wait())
        stopping.add_done_callback(lambda _: give_up.set())
        try:
            opened = await asyncio.to_thread(
                inquiries.persist,
                attempt,
                give_up,
                f"a node to lay out the topics of {self._catalog.name!r}",
            )
        finally:
            stopping.cancel()
        if opened is None:
            return None
        return WorkerSession(worker_id, setup, *opened)

    def _open(self, admin: AdminClient, worker_id: str) -> tuple[Layout, KafkaReader] | None:
        name = self._catalog.name
        layout = None
        try:
            layout = layouts.read_layout(admin, name, self._settings)
        finally:
            self._awaits_migration = layout is not None and layout.format < FORMAT
        if layout is None or layout.moving_to is not None:
            return None
        if layout.format < FORMAT:
            raise inquiries.NoAnswer(
                f"awaiting the migration from format {layout.format}, which a new node makes"
            )
        needs = {topic_name(name, short, layout.epoch): each for short, each in _NEEDS.items()}
        if inquiries.require(admin, needs) is None:
            return None
        reader = KafkaReader(admin, name, layout.epoch, self._settings)
        try:
            tasks, meta = ("tasks", layout.task_partition_of(worker_id)), ("meta", 0)
            ends = reader.ends([tasks, meta], stable=True)
            reader.read({tasks: ends[tasks], meta: ends[meta] - 1})
        except BaseException:
            reader.close()
            raise
        return layout, reader
