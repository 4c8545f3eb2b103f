"""`AsyncClient`. What waits for Kafka does so in the client's own threads, never in the loop's."""

import asyncio
import builtins
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar

from tidegate.client.attempts import awaited
from tidegate.client.base import AnswerWait, BaseClient, time_to_connect
from tidegate.client.outcomes import Feed, ThreadedFeed
from tidegate.client.sending import NotAcknowledged
from tidegate.interface.asynchronous import AsyncCalls
from tidegate.interface.base import Keyed
from tidegate.interface.handles import opened_reply, seconds
from tidegate.interface.outcomes import AsyncOutcomes, Since
from tidegate.interface.questions import Question
from tidegate.schemas.durations import Duration
from tidegate.schemas.records import ControlRecord, Reply

T = TypeVar("T")


class AsyncClient(BaseClient, AsyncCalls):
    """`Client` for asyncio: all but `handle` and `outcomes` are awaited."""

    async def close(self) -> None:
        await awaited(self._session.cluster.attempts.join("close", self._session.close))

    def outcomes(
        self, group: str | None = None, since: Since = "beginning", timeout: Duration | None = None
    ) -> AsyncOutcomes:
        """As `Client.outcomes`, for `async for`."""
        timeout_s = seconds(timeout)

        async def open_feed() -> ThreadedFeed:
            opening = self._session.feed(group, since, timeout_s, time_to_connect(timeout_s))
            try:
                return ThreadedFeed(await awaited(opening))
            except asyncio.CancelledError:
                opening.add_done_callback(_close_unused)
                raise

        return AsyncOutcomes(open_feed)

    async def _compute(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def _publish(self, topic: str, records: builtins.list[Keyed]) -> None:
        if not records:
            return self._session.check_open()
        ready: Future[Any] = self._session.sender(topic, len(records))
        sender = await awaited(ready)
        if sender.may_block:
            sent = await asyncio.wrap_future(self._writer.submit(sender.send, topic, records))
        else:
            sent = sender.send(topic, records)
        await asyncio.wrap_future(sent)

    @cached_property
    def _writer(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "tidegate-writer")

    async def _request(self, key: str, record: ControlRecord, timeout_s: float | None) -> Reply:
        reply = await self._reply(key, record, timeout_s, timed=timeout_s is not None)
        return opened_reply(self._catalog.sealer, reply)

    async def _reply(
        self, key: str, record: ControlRecord, timeout_s: float | None, timed: bool
    ) -> Reply:
        reply = self._session.request(key, record, timed)
        try:
            async with asyncio.timeout(timeout_s):
                return await asyncio.wrap_future(reply)
        except TimeoutError:
            raise self._no_reply(reply, record, timeout_s) from None

    async def _answer(self, question: Question, timeout_s: float | None) -> dict[str, Any]:
        wait, key = AnswerWait(self._composer, question, timeout_s), question.start.start_id
        for record, patience_s in wait:
            try:
                reply = await self._reply(key, record, patience_s, timeout_s is not None)
            except (TimeoutError, NotAcknowledged) as error:
                await asyncio.sleep(wait.pause_after(error))
                continue
            if (answer := question.answer_in(reply)) is not None:
                return answer
            await asyncio.sleep(wait.pause_after(reply))
        raise wait.timed_out(self._session.cluster.settings.bootstrap)


def _close_unused(opening: Future[Feed]) -> None:
    if opening.exception() is None:
        opening.result().close()
