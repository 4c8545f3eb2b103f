"""`AsyncClient`. Whatever could block runs in a thread."""

import asyncio
import builtins
from collections.abc import Callable
from typing import Any, TypeVar

from tidegate.client.base import BaseClient, ResultWait, no_reply
from tidegate.client.outcomes import ThreadedFeed
from tidegate.client.sending import NotAcknowledged
from tidegate.interface.asynchronous import AsyncCalls
from tidegate.interface.base import Keyed
from tidegate.interface.handles import opened_reply, seconds
from tidegate.interface.outcomes import AsyncOutcomes, Since
from tidegate.schemas.durations import Duration
from tidegate.schemas.records import ControlRecord, Reply

T = TypeVar("T")


class AsyncClient(BaseClient, AsyncCalls):
    """`Client` for asyncio: all but `handle` and `outcomes` are awaited."""

    async def close(self) -> None:
        await asyncio.to_thread(self._session.close)

    def outcomes(
        self, group: str | None = None, since: Since = "beginning", timeout: Duration | None = None
    ) -> AsyncOutcomes:
        """As `Client.outcomes`, for `async for`."""
        timeout_s = seconds(timeout)

        async def open_feed() -> ThreadedFeed:
            feed = await asyncio.to_thread(self._session.feed, group, since, timeout_s)
            return ThreadedFeed(feed)

        return AsyncOutcomes(open_feed)

    async def _compute(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def _publish(self, topic: str, records: builtins.list[Keyed]) -> None:
        if len(records) == 1 and self._session.is_ready(topic):
            sent = self._session.publish(topic, records)
        else:
            sent = await asyncio.to_thread(self._session.publish, topic, records)
        await asyncio.wrap_future(sent)

    async def _request(self, key: str, record: ControlRecord, timeout_s: float | None) -> Reply:
        if self._session.is_ready("controls"):
            reply = self._session.request(key, record)
        else:
            reply = await asyncio.to_thread(self._session.request, key, record)
        try:
            async with asyncio.timeout(timeout_s):
                return opened_reply(self._catalog.sealer, await asyncio.wrap_future(reply))
        except TimeoutError:
            raise no_reply(record, timeout_s) from None

    async def _ending(
        self, workflow: str, start_id: str, timeout_s: float | None
    ) -> dict[str, Any]:
        wait = ResultWait(self._composer, workflow, start_id, timeout_s)
        for record, patience_s in wait:
            try:
                reply = await self._request(start_id, record, patience_s)
            except (TimeoutError, NotAcknowledged) as error:
                await asyncio.sleep(wait.pause_after(error))
                continue
            if reply.status == "confirmed":
                return dict(reply.result)
            await asyncio.sleep(wait.pause_after(reply))
        raise wait.timed_out()
