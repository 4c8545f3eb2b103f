"""The iterators that `outcomes` returns.

An outcome counts as handled when the next is asked for, or when its iterator is closed with no
exception in flight. An iterator that is only dropped cannot tell `break` from an exception, so the
group gets its last outcome again.
"""

import sys
from collections.abc import Awaitable, Callable
from typing import Literal, Protocol, Self

from tidegate.schemas.durations import Instant
from tidegate.schemas.records import Outcome

Since = Literal["beginning", "now"] | Instant


class _Reader(Protocol):
    def ask(self) -> None:
        """The caller is done with the last outcome."""

    def take(self) -> Outcome | None:
        """The next outcome, if one has been fetched."""

    def close(self) -> None: ...


class BlockingFeed(_Reader, Protocol):
    def fetch(self, most: int) -> bool:
        """Wait for outcomes. False once the feed is closed, or its timeout has passed."""


class AsyncFeed(_Reader, Protocol):
    async def fetch(self) -> bool:
        """Wait for outcomes. False once the feed is closed, or its timeout has passed."""

    async def aclose(self) -> None: ...


class Outcomes:
    """An iterator of `Outcome`, and a context manager. One thread at a time may iterate."""

    def __init__(self, feed: BlockingFeed) -> None:
        self._feed = feed

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Outcome:
        self._feed.ask()
        while (outcome := self._feed.take()) is None:
            if not self._feed.fetch(1):
                self._feed.close()
                raise StopIteration
        return outcome

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._feed.close()

    def close(self) -> None:
        """Count the last outcome as handled, unless an exception is in flight, and end."""
        if sys.exception() is None:
            self._feed.ask()
        self._feed.close()


class AsyncOutcomes:
    """As `Outcomes`. It connects, and fixes what "now" is, when it is entered or first asked."""

    def __init__(self, open_feed: Callable[[], Awaitable[AsyncFeed]]) -> None:
        self._open_feed = open_feed
        self._feed: AsyncFeed | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Outcome:
        feed = await self._opened()
        feed.ask()
        while (outcome := feed.take()) is None:
            if not await feed.fetch():
                await feed.aclose()
                raise StopAsyncIteration
        return outcome

    async def __aenter__(self) -> Self:
        await self._opened()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        if self._feed is not None:
            self._feed.close()

    async def aclose(self) -> None:
        if self._feed is not None:
            if sys.exception() is None:
                self._feed.ask()
            await self._feed.aclose()

    async def _opened(self) -> AsyncFeed:
        if self._feed is None:
            self._feed = await self._open_feed()
        return self._feed
