"""One session of a worker: one id, one lease and one executor, with their Kafka clients.

Notices are read, and heartbeats sent, on threads of their own, so that a body which blocks the
event loop does not make the worker look dead.
"""

import asyncio
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from tidegate.schemas.commands import Command
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.keys import partition_of
from tidegate.schemas.stored import dump, envelopes
from tidegate.schemas.tasks import AnyNotice, load_notices
from tidegate.topology.engine.transaction import open_envelope
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.layouts import parse_layout
from tidegate.topology.kafka.reader import KafkaReader
from tidegate.topology.ports import Fetched, Interrupted
from tidegate.topology.roster import BEAT_MS, LEASE_MS, Goodbye, WorkerBeat
from tidegate.topology.settings import Settings
from tidegate.topology.topics import META_KEY, Layout
from tidegate.worker.executor import Executor
from tidegate.worker.lease import Lease

_WATCH_SECONDS = 0.2


class WorkerSession:
    def __init__(
        self,
        worker_id: str,
        catalog: Catalog,
        capacity: int,
        layout: Layout,
        reader: KafkaReader,
        settings: Settings,
        resources: object,
    ) -> None:
        """`reader` is already at the end of this worker's tasks, so that none can be missed."""
        self.id, self.lease = worker_id, Lease()
        self.heard = asyncio.Event()  # Kafka has acknowledged a heartbeat
        self.failure: BaseException | None = None  # what a new session would not mend
        self._layout, self._reader = layout, reader
        self._loop = asyncio.get_running_loop()
        self._producer = clients.producer(
            settings, {"message.timeout.ms": 2 * LEASE_MS}, tuning={"linger.ms": 0}
        )
        self._outbox: defaultdict[int, list[Command]] = defaultdict(list)
        self._executor = Executor(
            catalog, worker_id, capacity, self._send, self.lease.alive, resources=resources
        )
        self._beat = WorkerBeat(self._executor.info(), socket.gethostname())
        self._ended = threading.Event()
        self._threads = [
            threading.Thread(target=self._guard, args=(job,), name=job.__name__, daemon=True)
            for job in (self._read_notices, self._send_heartbeats)
        ]

    @property
    def runs(self) -> int:
        return self._executor.in_memory

    async def serve(
        self, stop: asyncio.Event, predecessor: str | None, drain_s: float | None
    ) -> None:
        """Until the lease is lost, or `stop` is set and the bodies drain, within `drain_s`."""
        if predecessor is not None:
            self._announce(Goodbye(predecessor))
        for thread in self._threads:
            thread.start()
        try:
            await self._while_alive(asyncio.create_task(stop.wait()))
            if self.lease.alive():
                with suppress(TimeoutError):
                    async with asyncio.timeout(drain_s):
                        await self._while_alive(asyncio.create_task(self._executor.drain()))
        finally:
            self._flush()
            self._executor.abandon()
            self._ended.set()
            await asyncio.to_thread(self._close)

    async def _while_alive(self, task: "asyncio.Task[Any]") -> None:
        try:
            await asyncio.sleep(0)
            while self.lease.alive() and not task.done():
                if (info := self._executor.info()) != self._beat.info:
                    self._beat = WorkerBeat(info, self._beat.host)
                await asyncio.wait([task], timeout=_WATCH_SECONDS)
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
            for envelope in envelopes(commands):
                self._produce("commands", partition, envelope, self._delivered)

    def _announce(self, beat: WorkerBeat | Goodbye) -> None:
        self._produce("members", 0, dump(beat), partial(self._acknowledged, time.monotonic()))

    def _produce(self, topic: str, partition: int, value: bytes, then: Callable[..., None]) -> None:
        try:
            self._producer.produce(self._reader.names[topic], value, None, partition, then)
        except (KafkaException, BufferError) as error:
            self.lease.lose(f"it could not write to {topic}: {error}")

    def _delivered(self, error: KafkaError | None, message: Any) -> None:
        if error is not None:
            self.failure = self.failure or clients.refusal(error, f"write to {message.topic()}")
            self.lease.lose(f"it could not write to {message.topic()}: {error.str()}")

    def _acknowledged(self, sent_at: float, error: KafkaError | None, message: Any) -> None:
        self._delivered(error, message)
        if error is None:
            self.lease.renew(sent_at)
            if not self.heard.is_set():
                self._loop.call_soon_threadsafe(self.heard.set)

    def _send_heartbeats(self) -> None:
        clients.hurry(self._producer, self._reader.names["members"])
        sent, due_at = None, 0.0
        while self.lease.alive() and not self._ended.is_set():
            if self._beat is not sent or time.monotonic() >= due_at:
                sent, due_at = self._beat, time.monotonic() + BEAT_MS / 1000
                self._announce(sent)
            # Waiting in `poll` instead would take the interpreter from the loop for each report.
            self._ended.wait(_WATCH_SECONDS / 2)
            self._producer.poll(0)

    def _read_notices(self) -> None:
        key = self.id.encode()
        while not self._ended.is_set():
            for (topic, _), batch in self._reader.poll(int(_WATCH_SECONDS * 1000)).items():
                if topic == "meta":
                    self._check_layout(batch.records)
                elif mine := [record.value for record in batch.records if record.key == key]:
                    self._loop.call_soon_threadsafe(self._deliver, _notices(mine))

    def _check_layout(self, records: list[Fetched]) -> None:
        values = [record.value for record in records if record.key == META_KEY and record.value]
        if values and parse_layout(values[-1], self._reader.names["meta"]) != self._layout:
            raise Interrupted("the app is being repartitioned")

    def _deliver(self, notices: list[AnyNotice]) -> None:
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
        self._threads[1].join()
        with suppress(KafkaException):
            self._producer.flush(LEASE_MS / 1000 if self.lease.alive() else 1)
            self._announce(Goodbye(self.id))
            self._producer.flush(1)
            self._producer.purge()
            self._producer.poll(0)
        self._threads[0].join()
        self._reader.close()


def _notices(values: list[bytes | None]) -> list[AnyNotice]:
    notices = []
    for value in values:
        if (opened := open_envelope(load_notices, value)) is None:
            raise Interrupted("a record addressed to it is damaged")
        notices += opened
    return notices
