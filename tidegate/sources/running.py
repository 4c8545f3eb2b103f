"""The `sources` process: a reader for each source, whose offsets follow what Kafka acknowledged.

A record may be read twice, after a kill or a rebalance. What it yields then has the same ids,
which nodes remember until its header says that the bookmark has passed them.
"""

import asyncio
import logging
import signal
import threading
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress

from tidegate.edge.progress import Gap, Where
from tidegate.edge.reader import FaustReader, Message
from tidegate.schemas.codecs import Codec
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.sources import SourceDeclaration
from tidegate.schemas.errors import ConfigError, TidegateError
from tidegate.sources.bookmarks import Bookmarks
from tidegate.sources.converting import Converter
from tidegate.sources.outbox import Outbox
from tidegate.sources.positions import describe_gap, group_of, in_thread, prepare
from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings

CHECKPOINT_SECONDS = 0.5
LAST_CHECKPOINT_SECONDS = 5.0
_COUNTED = ("records", "starts", "events", "dead-letters")

log = logging.getLogger("tidegate.sources")

Tally = Counter[tuple[str, str]]


def run_sources(
    catalog: Catalog,
    settings: Settings,
    stop: threading.Event | None = None,
    tally: Tally | None = None,
    new: Collection[str] = (),
) -> None:
    """Blocks until `stop` is set or, without one, until SIGTERM or SIGINT.

    `tally` counts by source name and by "records", "starts", "events" or "dead-letters". `new`
    names the sources that may begin although they look like renamed ones.
    """
    catalog.check()
    if not catalog.sources:
        raise ConfigError(
            f"app {catalog.name!r} has no source; declare one with @app.source(TOPIC)"
        )
    names = {each.name for each in catalog.sources}
    if unknown := set(new) - names:
        raise ConfigError(
            f"--new-source {min(unknown)!r} is not a source; use {', '.join(sorted(names))}"
        )
    asyncio.run(_serve(catalog, settings, stop, Counter() if tally is None else tally, new))


async def _serve(
    catalog: Catalog,
    settings: Settings,
    stop: threading.Event | None,
    tally: Tally,
    new: Collection[str],
) -> None:
    if stop is None:
        stop = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    codec = clients.codec(catalog.name, settings)
    pipes = [_Pipe(catalog, source, settings, codec, tally) for source in catalog.sources]
    await asyncio.to_thread(clients.connect, settings)
    running = [asyncio.create_task(pipe.run(stop, new)) for pipe in pipes]
    await asyncio.wait(running, return_when=asyncio.FIRST_EXCEPTION)
    stop.set()
    await asyncio.wait(running)
    for error in [task.exception() for task in running]:
        if error is not None:
            raise error


class _Pipe:
    def __init__(
        self,
        catalog: Catalog,
        source: SourceDeclaration,
        settings: Settings,
        codec: Codec,
        tally: Tally,
    ) -> None:
        self._catalog = catalog
        self._source = source
        self._settings = settings
        self._tally = tally
        self._converter = Converter(catalog, source)
        self._outbox = Outbox(catalog.name, settings, codec)
        self._bookmarks = Bookmarks(catalog.name, source, settings)
        self._reader = FaustReader(
            settings, [source.topic], self._take, group_of(catalog.name, source), self._take_up
        )
        self._offsets: dict[Where, int] = {}  # not yet committed
        self._positions: dict[Where, int] = {}  # as the reader last gave them
        self._sending = asyncio.Lock()

    async def run(self, stop: threading.Event, new: Collection[str]) -> None:
        preparing = asyncio.create_task(self._prepare(stop, self._source.name in new))
        while not preparing.done() and not stop.is_set():
            await asyncio.wait([preparing], timeout=0.1)
        if preparing.cancel() or not preparing.result():
            return
        log.info("source %r reads %s", self._source.name, self._source.topic)
        tasks = [asyncio.create_task(each) for each in (self._reader.run(), self._checkpoints())]
        try:
            while not stop.is_set():
                done, _ = await asyncio.wait(
                    tasks, timeout=0.1, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    task.result()
            with suppress(TimeoutError):  # what is not committed is read again
                await asyncio.wait_for(self._last_checkpoint(), LAST_CHECKPOINT_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._outbox.discard()
            name = self._source.name
            counts = ", ".join(f"{self._tally[name, each]:,} {each}" for each in _COUNTED)
            log.info("source %r stops after %s", name, counts)

    async def _prepare(self, stop: threading.Event, is_new: bool) -> bool:
        given = await in_thread(
            lambda: prepare(
                self._catalog, self._source, self._settings, self._bookmarks, stop, is_new
            )
        )
        await self._mark({(self._source.topic, each): at for each, at in (given or {}).items()})
        return given is not None

    async def _take_up(self, committed: Mapping[Where, int | None]) -> dict[Where, int]:
        """Bookmarks the group's offsets, which an operator may have moved, and gives the rest."""
        await in_thread(self._bookmarks.identify_topic)
        shelf = await in_thread(self._bookmarks.read)
        offsets = {where: offset for where, offset in committed.items() if offset is not None}
        if lacking := [partition for _, partition in committed.keys() - offsets.keys()]:
            marked = self._bookmarks.offsets(shelf, sorted(lacking))
            offsets |= {(self._source.topic, each): offset for each, offset in marked.items()}
        await self._mark(offsets)
        return offsets

    async def _mark(self, offsets: Mapping[Where, int]) -> None:
        by_partition = {partition: offset for (_, partition), offset in offsets.items()}
        with self._bookmarks.writing(by_partition) as records:
            await self._outbox.write(self._bookmarks.topic, records)

    async def _take(self, message: Message) -> None:
        outgoing = await self._converter.convert(message)
        async with self._sending:
            mark = self._bookmarks.mark(message.partition, message.offset)
            for each in outgoing:
                await self._outbox.send(each, mark)
                self._tally[self._source.name, each.topic] += 1
            self._tally[self._source.name, "records"] += 1
            self._offsets[message.topic, message.partition] = message.offset + 1
            if self._outbox.full:
                await self._checkpoint()

    async def _checkpoints(self) -> None:
        while True:
            await asyncio.sleep(CHECKPOINT_SECONDS)
            async with self._sending:
                await self._checkpoint()

    async def _last_checkpoint(self) -> None:
        await self._sending.acquire()  # for good: nothing is sent behind the last commit
        self._positions.clear()  # so all are bookmarked again, after any former owner's late write
        await self._checkpoint()

    async def _checkpoint(self) -> None:
        """It commits past transaction markers too, since their expiry would look like a loss."""
        positions, gaps = await self._reader.standing()
        for where, offset in positions.items() - self._positions.items():
            self._offsets[where] = max(offset, self._offsets.get(where, 0))
        self._positions |= positions
        await self._outbox.flush()
        if self._offsets and (committed := await self._reader.commit(self._offsets)) is not None:
            self._offsets.clear()
            await self._mark(committed)
        await self._meet(gaps)

    async def _meet(self, gaps: list[Gap]) -> None:
        if gaps and not self._settings.accept_lost_input:
            raise TidegateError(
                f"source {self._source.name!r}: {'; '.join(map(describe_gap, gaps))}. Send what is "
                "missing again if you can, and run `tidegate sources` with --accept-lost-input "
                "to go on from the first record that is left"
            )
        for gap in gaps:
            try:
                await in_thread(self._bookmarks.identify_topic)
            except clients.NoAnswer:
                return  # the next checkpoint meets the gap again
            if await self._reader.skip(gap):
                self._offsets.pop((gap.topic, gap.partition), None)
                log.error("source %r goes on, though %s", self._source.name, describe_gap(gap))
