"""One session of a worker: one id, one lease and one executor, with their Kafka clients.

Notices and acknowledgements are read, and heartbeats sent, on threads of their own, so that a body
which blocks the event loop does not make the worker look dead. Heartbeats also have their own
producer, so that they never wait behind reports. `lease` says what holds when a session ends
unannounced.
"""

import asyncio
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from tidegate.schemas.commands import Command
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.keys import partition_of
from tidegate.schemas.stored import dump
from tidegate.schemas.tasks import LEASE_MS, AnyNotice, WorkerInfo, load_notices
from tidegate.topology.engine.transaction import open_envelope
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.layouts import parse_layout
from tidegate.topology.kafka.reader import KafkaReader
from tidegate.topology.ports import Fetched, Interrupted
from tidegate.topology.roster import Goodbye, WorkerBeat
from tidegate.topology.settings import Settings
from tidegate.topology.topics import META_KEY, Layout
from tidegate.worker.draining import drain
from tidegate.worker.executor import Executor
from tidegate.worker.lease import Lease
from tidegate.worker.reporter import Acknowledged, Reporter
from tidegate.worker.threads import StepThreads

_WATCH_SECONDS = 0.2
_POLLS_AHEAD = 2  # of the event loop, so that tasks do not pile up while it is blocked
_REPORT_MS = 120_000  # a report that cannot be written for this long ends the session
_HEARTBEATS = {
    "enable.idempotence": False,
    "linger.ms": 0,
    "retry.backoff.ms": 50,
    "retry.backoff.max.ms": 250,
    "socket.timeout.ms": 3000,
    "socket.connection.setup.timeout.ms": 3000,
}


@dataclass(frozen=True)
class WorkerSetup:
    """What all sessions of a worker have in common."""

    catalog: Catalog
    settings: Settings
    capacity: int
    lease_ms: int
    threads: StepThreads
    resources: object


class WorkerSession:
    def __init__(
        self, worker_id: str, setup: WorkerSetup, layout: Layout, reader: KafkaReader
    ) -> None:
        """`reader` is already at the end of this worker's tasks, so that none can be missed."""
        self.id = worker_id
        self.heard = asyncio.Event()  # Kafka has acknowledged a heartbeat
        self.failure: BaseException | None = None  # what a new session would not mend
        self._layout, self._reader = layout, reader
        self._loop = asyncio.get_running_loop()
        patience = {"message.timeout.ms": min(LEASE_MS, setup.lease_ms)}
        self._heartbeats = clients.producer(setup.settings, _HEARTBEATS | patience)
        self.lease = Lease(setup.lease_ms, partial(self._heartbeats.poll, 0))
        self._reporter = Reporter(
            setup.settings,
            reader.names["commands"],
            max(_REPORT_MS, setup.lease_ms),
            self.lease.lose,
        )
        self._outbox: defaultdict[int, list[Command]] = defaultdict(list)
        self._executor = Executor(
            setup.catalog,
            worker_id,
            setup.capacity,
            self._send,
            self.lease.alive,
            resources=setup.resources,
            lease_ms=setup.lease_ms,
            threads=setup.threads,
            announce=self._on_new_info,
        )
        self._beat = WorkerBeat(self._executor.info(), socket.gethostname())
        self._ended = threading.Event()
        self._polls_ahead = threading.Semaphore(_POLLS_AHEAD)
        self._threads = [
            threading.Thread(target=self._guard, args=(job,), name=job.__name__, daemon=True)
            for job in (self._read_notices, self._send_heartbeats, self._read_acknowledgements)
        ]

    @property
    def runs(self) -> int:
        return self._executor.in_memory

    async def serve(
        self,
        stop: asyncio.Event,
        hurry: threading.Event,
        predecessor: str | None,
        drain_s: float | None,
    ) -> None:
        """Until the lease is lost, or `stop` is set and the bodies drain, within `drain_s`."""
        if predecessor is not None:
            self._announce(Goodbye(predecessor))
        for thread in self._threads:
            thread.start()
        try:
            await self._while_alive(asyncio.create_task(stop.wait()))
            if self.lease.alive():
                await self._while_alive(asyncio.create_task(drain(self._executor, drain_s, hurry)))
        finally:
            self._flush()
            self._executor.abandon()
            self._ended.set()
            await asyncio.to_thread(self._close)

    async def _while_alive(self, task: "asyncio.Task[Any]") -> None:
        try:
            while self.lease.alive() and not task.done():
                await asyncio.wait([task], timeout=_WATCH_SECONDS)
                self.lease.catch_up()
            if task.done():
                task.result()
        finally:
            task.cancel()

    def _send(self, command: Command) -> None:
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox[partition_of(command.to, self._layout.partitions)].append(command)

    def _flush(self) -> None:
        """Also after the lease is lost: a home takes a report for as long as its token holds."""
        outbox, self._outbox = self._outbox, defaultdict(list)
        for partition, commands in outbox.items():
            self._reporter.write(partition, commands)

    def _read_acknowledgements(self) -> None:
        while not self._ended.is_set():
            if acknowledged := self._reporter.poll(_WATCH_SECONDS):
                self._loop.call_soon_threadsafe(self._go_ahead, acknowledged)

    def _go_ahead(self, acknowledged: Acknowledged) -> None:
        if self.lease.alive() and not self._ended.is_set():
            for records, offset in acknowledged:
                self._executor.acknowledged(records, offset)

    def _on_new_info(self, info: WorkerInfo) -> None:
        self._beat = WorkerBeat(info, self._beat.host)
        self._announce(self._beat)

    def _announce(self, beat: WorkerBeat | Goodbye) -> None:
        """One that is lost costs nothing while the lease lasts."""
        then = partial(self._on_announced, beat, time.monotonic())
        with suppress(KafkaException, BufferError):
            self._heartbeats.produce(self._reader.names["members"], dump(beat), None, 0, then)

    def _on_announced(
        self, beat: WorkerBeat | Goodbye, sent_at: float, error: KafkaError | None, message: Any
    ) -> None:
        if error is not None:
            if refusal := clients.refusal(error, f"write to {message.topic()}"):
                self.failure = self.failure or refusal
                self.lease.lose(str(refusal))
        elif isinstance(beat, WorkerBeat):
            self.lease.renew(sent_at, message.timestamp()[1])
            if not self.heard.is_set():
                self._loop.call_soon_threadsafe(self.heard.set)

    def _send_heartbeats(self) -> None:
        """It waits once for each heartbeat, since a step may hold the interpreter at each wait."""
        self._reporter.hurry(self._reader.names["members"])
        while self.lease.alive():
            self._announce(self._beat)
            if self._ended.wait(self.lease.beat_ms / 1000):
                return

    def _read_notices(self) -> None:
        while not self._ended.is_set():
            if self._polls_ahead.acquire(timeout=_WATCH_SECONDS):
                if notices := self._poll():
                    self._loop.call_soon_threadsafe(self._deliver, notices)
                else:
                    self._polls_ahead.release()

    def _poll(self) -> list[AnyNotice]:
        key, notices = self.id.encode(), []
        for (topic, _), batch in self._reader.poll(int(_WATCH_SECONDS * 1000)).items():
            if topic == "meta":
                self._check_layout(batch.records)
            else:
                notices += _notices([record.value for record in batch.records if record.key == key])
        return notices

    def _check_layout(self, records: list[Fetched]) -> None:
        values = [record.value for record in records if record.key == META_KEY and record.value]
        if values and parse_layout(values[-1], self._reader.names["meta"]) != self._layout:
            raise Interrupted("the app is being repartitioned")

    def _deliver(self, notices: list[AnyNotice]) -> None:
        self._polls_ahead.release()
        if self.lease.alive() and not self._ended.is_set():
            for notice in notices:
                self._executor.deliver(notice)

    def _guard(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Interrupted as error:
            self.lease.lose(str(error))
        except Exception as error:
            self.failure = error
            self.lease.lose(str(error))

    def _close(self) -> None:
        """The goodbye follows the last report, so that no finished run is given out again."""
        for thread in self._threads[1:]:
            thread.join()
        self._reporter.close(LEASE_MS / 1000 if self.lease.alive() else 1)
        self.failure = self.failure or self._reporter.refusal
        self._announce(Goodbye(self.id))
        clients.close_producer(self._heartbeats, 1)
        self._threads[0].join()
        self._reader.close()


def _notices(values: list[bytes | None]) -> list[AnyNotice]:
    notices = []
    for value in values:
        if (opened := open_envelope(load_notices, value)) is None:
            raise Interrupted("a record addressed to it is damaged")
        notices += opened
    return notices
