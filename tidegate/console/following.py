"""Follows the ledger and the dead letters with Faust, which reads slower than nodes can write."""

import asyncio
import time
from contextlib import suppress

from tidegate.console.activity import Activity
from tidegate.edge.reader import FaustReader, Message
from tidegate.schemas.codecs import Codec
from tidegate.schemas.errors import InvalidInput, RegistryUnavailable
from tidegate.topology.settings import Settings
from tidegate.topology.topics import topic_name

FOLLOWED = ("ledger", "dead-letters")
LATE_MS = 3000
LATE_RECORDS = 2000  # fewer are a transaction that took long, not a reader that is too slow


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Follower:
    def __init__(self, app_name: str, settings: Settings, codec: Codec, activity: Activity) -> None:
        self._shorts = {topic_name(app_name, short): short for short in FOLLOWED}
        self._codec, self._activity = codec, activity
        self.reader = FaustReader(settings, list(self._shorts), self.take)
        self._skew_ms: int | None = None  # the least delay seen: how the nodes' clocks differ
        self._late = 0
        self._skipped_ms = 0

    async def take(self, message: Message) -> None:
        now = now_ms()
        delay_ms = now - message.timestamp_ms
        self._skew_ms = delay_ms if self._skew_ms is None else min(self._skew_ms, delay_ms)
        at_ms = message.timestamp_ms + self._skew_ms
        with suppress(InvalidInput, RegistryUnavailable):  # not a node's record, or unreadable now
            await self._note(message)
        # What was fetched before a skip is late too, and must not cause the next one.
        if now - at_ms > LATE_MS and now - self._skipped_ms > LATE_MS:
            self._late += 1
        if self._late >= LATE_RECORDS and await self.reader.skip_to_end():
            self._late, self._skipped_ms = 0, now_ms()
        elif now - at_ms <= LATE_MS // 10:
            self._late = 0

    async def _note(self, message: Message) -> None:
        try:
            short = self._shorts[message.topic]
            record = self._codec.read_output(short, message.value, message.headers)
        except RegistryUnavailable:
            await asyncio.sleep(0.2)  # it may be fetching the schema
            record = self._codec.read_output(short, message.value, message.headers)
        self._activity.add(record)
