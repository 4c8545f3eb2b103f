"""Reading topics with faust-streaming. Only this package uses its private names, or aiokafka's.

Both are pinned for that reason. Faust only reads: it creates no topic, file or web route, sets up
no logging, handles no signal, and commits only the offsets that it is given.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import faust
import faust.app
from aiokafka.errors import IllegalStateError, KafkaError
from mode.threads import WorkerThread

from tidegate.edge import batches
from tidegate.edge.credentials import credentials
from tidegate.edge.progress import Gap, Progress, Where
from tidegate.schemas.errors import TidegateError
from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings

_STOP_SECONDS = 3.0
_COMMIT_SECONDS = 5.0
_REWIND_SECONDS = 18.0  # Faust gives up after its request timeout, which is at least 20 s

log = logging.getLogger("tidegate.faust")


class Message(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    timestamp_ms: int


Handler = Callable[[Message], Awaitable[None]]
TakeUp = Callable[[Mapping[Where, int | None]], Awaitable[Mapping[Where, int]]]


async def _from_zero(committed: Mapping[Where, int | None]) -> dict[Where, int]:
    return {where: offset or 0 for where, offset in committed.items()}


class FaustReader:
    """Hands committed records to `handle`, one at a time and in each partition's order.

    With a `group`, it shares the partitions and goes on from the group's offsets. After each
    rebalance `take_up` is given those, with None where the group has none, and says where to go
    on. Whatever was not committed may come again, and a partition waits at a gap until it is told
    to `skip`. Without a group, it follows all the ends.
    """

    def __init__(
        self,
        settings: Settings,
        topics: Sequence[str],
        handle: Handler,
        group: str | None = None,
        take_up: TakeUp = _from_zero,
    ) -> None:
        self._settings = settings
        self._properties = clients.users_properties(settings)
        self._credentials = credentials(self._properties)
        self._topics = topics
        self._handle = handle
        self._group = group
        self._take_up = take_up
        self._app: Any = None
        self._failure: Exception | None = None
        self._progress = Progress()
        batches.install()
        for name in ("faust", "mode", "aiokafka"):
            # They report each rebalance and reconnection with a traceback; `run` has one line.
            if not log.isEnabledFor(logging.DEBUG):
                logging.getLogger(name).setLevel(logging.CRITICAL + 1)

    async def run(self) -> None:
        """Reads until it is cancelled, through outages too. Raises what its callbacks raise."""
        said = None
        while True:
            cause = await self._session()
            if self._failure is not None:
                raise self._failure
            if (text := clients.redacted(repr(cause), self._settings)) != said:
                log.warning(
                    "reading %s failed with %s; trying again", ", ".join(self._topics), text
                )
                said = text
            await asyncio.sleep(1)

    @property
    def reading(self) -> bool:
        """Whether it is connected, and not in a rebalance."""
        return self._app is not None and bool(self._app.flow_control.is_active())

    async def commit(self, offsets: Mapping[Where, int]) -> dict[Where, int] | None:
        """Sets where the group goes on in its own partitions, and returns those. None: try again.

        Faust's own commit follows acknowledgements, which it also gives when an agent raises; it
        sticks at transaction markers, and ends the app if Kafka is away.
        """
        kept: dict[Where, int] = {}

        async def commit(consumer: Any) -> None:
            kept.update({it: offsets[it] for it in consumer.assignment() if it in offsets})
            if kept:
                await consumer.commit(kept)

        return kept if await self._with_consumer(commit) else None

    async def standing(self) -> tuple[dict[Where, int], list[Gap]]:
        """The next offsets, and any gaps, of the partitions that have no record left to handle.

        Such an offset is past transaction markers and aborted records, which `handle` never sees.
        """
        positions: dict[Where, int] = {}
        gaps: list[Gap] = []
        progress = self._progress

        async def ask(consumer: Any) -> None:
            positions.update(progress.positions(consumer))
            gaps.extend(await progress.gaps(consumer))

        return (positions, gaps) if await self._with_consumer(ask) else ({}, [])

    async def skip(self, gap: Gap) -> bool:
        """Goes on from the first offset that the partition holds."""
        progress = self._progress

        async def skip(consumer: Any) -> None:
            progress.skip(consumer, gap)

        if self._app is not None:  # Faust drops the records below the last that it has seen
            self._app.consumer._read_offset.pop((gap.topic, gap.partition), None)
        return await self._with_consumer(skip)

    async def skip_to_end(self) -> bool:
        """For a follower that lags. Records that were already fetched may still come."""

        async def skip(consumer: Any) -> None:
            # `seek_to_end` leaves no position for a while, which crashes a fetch that is under way.
            for where, end in (await consumer.end_offsets(list(consumer.assignment()))).items():
                consumer.seek(where, end)

        return await self._with_consumer(skip)

    async def _with_consumer(self, action: Callable[[Any], Awaitable[None]]) -> bool:
        if not self.reading:
            return False
        thread = self._app.consumer._thread

        async def bounded() -> None:
            await asyncio.wait_for(action(thread._ensure_consumer()), _COMMIT_SECONDS)

        try:
            await asyncio.wait_for(thread.call_thread(bounded), _COMMIT_SECONDS + 1)
        except (KafkaError, TimeoutError, RuntimeError) as error:  # the last: the thread has ended
            log.debug("a request for %s failed: %r", self._topics, error)
            return False
        return True

    async def _session(self) -> BaseException | None:
        """Runs one Faust app until it crashes, and returns the cause."""
        self._progress = Progress()
        app = self._app = self._new_app()
        stuck: asyncio.Future[None] = asyncio.Future()
        app.consumer._thread.seek_to_committed = partial(self._rewind, app.consumer._thread, stuck)
        topic = app.topic(*self._topics, acks=False, key_serializer="raw", value_serializer="raw")
        reading = asyncio.create_task(self._read(app.stream(topic).noack()))
        serving = asyncio.create_task(self._serve(app))
        try:
            done, _ = await asyncio.wait(
                (reading, serving, stuck), return_when=asyncio.FIRST_COMPLETED
            )
            ended = done.pop()
            cause: BaseException | None = app.crash_reason
            return cause or (None if ended.cancelled() else ended.exception())
        finally:
            self._app = None
            reading.cancel()
            serving.cancel()
            stuck.cancel()
            with suppress(Exception):
                await asyncio.wait_for(app.stop(), 2 * _STOP_SECONDS)

    async def _serve(self, app: Any) -> None:
        await (app.start() if self._group else app.start_client())
        while not (app.should_stop or app.consumer._thread.should_stop):
            await asyncio.sleep(0.2)

    async def _read(self, stream: Any) -> None:
        # Not an agent, whose supervisor would go on behind a record that failed.
        async for event in stream.events():
            found = event.message
            message = Message(
                found.topic,
                found.partition,
                found.offset,
                found.key,
                found.value,
                list(found.headers or ()),
                round((found.timestamp or 0) * 1000),
            )
            try:
                await self._handle(message)
            except Exception as error:
                self._failure = error
                return
            self._progress.handled[found.topic, found.partition] = found.offset

    def _new_app(self) -> Any:
        addresses = [
            each.strip().rpartition("://")[2] for each in self._settings.bootstrap.split(",")
        ]
        # For so long, a killed process keeps its partitions.
        session_s = int(self._properties.get("session.timeout.ms", 6000)) / 1000
        app: Any = _App(
            self._group or "tidegate",
            loop=asyncio.get_running_loop(),
            env={},  # or variables such as BROKER_URL would override these settings
            broker=[f"kafka://{address}" for address in addresses if address],
            broker_credentials=self._credentials,
            broker_client_id=self._properties.get("client.id", "tidegate"),
            broker_session_timeout=session_s,
            broker_heartbeat_interval=1,
            broker_request_timeout=max(20, session_s),
            broker_max_poll_records=500,
            consumer_auto_offset_reset="earliest" if self._group else "latest",
            consumer_metadata_max_age_ms=10_000,
            stream_recovery_delay=0,
            stream_wait_empty=False,  # records are never acknowledged, so it would wait for ever
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        app.client_only = self._group is None
        _adapt(app.consumer._thread, self._progress if self._group else None)
        return app

    async def _rewind(self, thread: Any, stuck: asyncio.Future[None]) -> Mapping[Where, int]:
        """Where the rewind fails or outlasts Faust's patience, Faust would never read again."""
        try:
            return await asyncio.wait_for(self._seek(thread), _REWIND_SECONDS)
        except (IllegalStateError, AssertionError):  # a rebalance has taken the partitions
            raise
        except Exception as error:
            if isinstance(error, TidegateError) and not isinstance(error, clients.NoAnswer):
                self._failure = error
            if not stuck.done():
                stuck.set_exception(error)
            raise

    async def _seek(self, thread: Any) -> Mapping[Where, int]:
        """Faust drops what it fetches in a rebalance, and then goes back to the group's offsets.

        aiokafka does not move where that offset is 0 or missing, which would lose those records.
        """
        consumer = thread._ensure_consumer()
        committed = await thread.call_thread(consumer.seek_to_committed)
        chosen = await self._take_up(committed)
        offsets = {where: chosen[where] for where in committed}

        async def seek() -> None:
            for where in consumer.assignment():
                if where in offsets:
                    consumer.seek(where, offsets[where])

        await thread.call_thread(seek)
        return offsets


class _App(faust.App):
    logger = logging.getLogger("faust.app")

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka_producer = False

    def _create_directories(self) -> None:
        """There are no tables to keep."""


class _Thread(WorkerThread):
    """Faust waits for its consumer's thread without end, and that for a broker which is away."""

    def __init__(self, service: Any) -> None:
        super().__init__(service)
        self.daemon = True

    def run(self) -> None:
        loop = self.service.thread_loop
        loop.set_exception_handler(lambda _, context: log.debug("%s", context["message"]))
        # A crash has been handed to the app, and aiokafka may fail to close during an outage.
        with suppress(Exception, asyncio.CancelledError):
            super().run()
        with suppress(RuntimeError):  # the main loop is closed
            self.service.set_shutdown()

    def stop(self) -> None:
        self.join(_STOP_SECONDS)


def _adapt(thread: Any, progress: Progress | None) -> None:
    create = thread._create_consumer

    def create_consumer(loop: asyncio.AbstractEventLoop) -> Any:
        consumer = create(loop)
        consumer._isolation_level = "read_committed"  # Faust has no setting for it
        start = consumer.start

        async def start_and_watch() -> None:
            await start()
            if progress is not None:
                progress.watch(consumer)

        consumer.start = start_and_watch
        return consumer

    thread.Worker = _Thread
    thread.on_crash = lambda *_, **__: None  # prints a traceback
    thread._create_consumer = create_consumer
