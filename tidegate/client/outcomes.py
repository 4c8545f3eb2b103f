"""Reading `outcomes`, alone or as a group that goes on where it left off."""

import asyncio
import logging
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from tidegate.client.cluster import POLL_S, Cluster, check_message
from tidegate.interface.handles import opened_outcome
from tidegate.interface.outcomes import Since
from tidegate.schemas import limits
from tidegate.schemas.errors import BrokerUnavailable, InvalidInput
from tidegate.schemas.records import Outcome
from tidegate.schemas.sealing import Sealer
from tidegate.topology.kafka import clients, inquiries
from tidegate.topology.topics import reader_group

_JOIN_PATIENCE_S = 60
_FIRST_FETCH_S = 2
_COMMITTING = {"enable.auto.commit": True, "enable.auto.offset.store": False}
_QUICK_TAKEOVER = {
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 1000,
    "auto.commit.interval.ms": 200,
    "max.poll.interval.ms": 300_000,
}

log = logging.getLogger("tidegate.client")


def outcomes_group(app_name: str, group: str) -> str:
    """Under the app's prefix, which the client's ACLs cover."""
    return f"{app_name}.outcomes.{limits.check_name('group', group)}"


class Feed:
    """`fetch` blocks and hands out nothing, so giving up on it loses nothing."""

    def __init__(
        self,
        cluster: Cluster,
        sealer: Sealer,
        group: str | None,
        since: Since,
        timeout_s: float | None,
    ) -> None:
        self._cluster, self._sealer, self._timeout_s = cluster, sealer, timeout_s
        self._grouped = group is not None
        self._fetched: deque[Message] = deque()
        self._ready: deque[tuple[Message, Outcome]] = deque()
        self._last: Message | None = None
        self._asked_at = self._polled_at = time.monotonic()
        self._paused: list[TopicPartition] = []
        self._joined_at: list[float] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._closed = False
        positions = cluster.positions("outcomes", since)
        if group is None:
            self._consumer = clients.consumer(cluster.settings, reader_group(cluster.app_name))
            self._consumer.assign(positions)
            self._joined_at.append(time.monotonic())
        else:
            name = outcomes_group(cluster.app_name, group)
            self._consumer = clients.subscriber(
                cluster.settings, name, _COMMITTING, tuning=_QUICK_TAKEOVER
            )
            on_assign = partial(_take_up, positions, self._joined_at)
            self._consumer.subscribe(
                [cluster.name("outcomes")], on_assign=on_assign, on_revoke=self._give_up
            )
            limit_ms = (_QUICK_TAKEOVER | clients.users_properties(cluster.settings))[
                "max.poll.interval.ms"
            ]
            threading.Thread(
                target=self._stay,
                args=(name, int(limit_ms) / 2000),
                name="tidegate-outcomes",
                daemon=True,
            ).start()

    def ask(self) -> None:
        """The caller is done with the last outcome."""
        self._asked_at = time.monotonic()
        last, self._last = self._last, None
        if last is not None and self._grouped and not self._closing.is_set():
            with suppress(KafkaException):  # its partition has gone to another member
                self._consumer.store_offsets(last)

    def take(self) -> Outcome | None:
        try:
            self._last, outcome = self._ready.popleft()
        except IndexError:
            return None
        return outcome

    def fetch(self, most: int) -> bool:
        """Wait briefly for outcomes. False once the feed is closed, or its timeout has passed."""
        with self._lock:
            if self._closing.is_set():
                return False
            self._polled_at = time.monotonic()
            self._resume()
            if not self._fetched and (first := self._consumer.poll(POLL_S)) is not None:
                self._fetched.append(first)
                self._fetched.extend(self._consumer.consume(most - 1, 0) if most > 1 else ())
            while self._fetched:
                self._read(self._fetched[0])
                self._fetched.popleft()
            return bool(self._ready) or not self._timed_out()

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            self._ready.clear()
            if not self._closed:
                self._closed = True
                self._consumer.close()  # commits what was stored, and leaves the group

    def _stay(self, group: str, patience_s: float) -> None:
        """Polls for a slow caller, with fetching paused.

        A reader that does not poll is put out of its group. It can then commit nothing, and would
        get the same outcome for ever.
        """
        while not self._closing.wait(min(1, patience_s / 4)):
            if time.monotonic() < self._polled_at + patience_s:
                continue
            with self._lock, suppress(KafkaException):
                if self._closing.is_set():
                    return
                if fetching := [it for it in self._consumer.assignment() if it not in self._paused]:
                    log.warning(
                        "a reader of %s has not asked for outcomes for %g s; it keeps its "
                        "partitions until it does, or is closed",
                        *(group, patience_s),
                    )
                    self._consumer.pause(fetching)
                    self._paused += fetching
                if (message := self._consumer.poll(0)) is not None:
                    self._fetched.append(message)

    def _resume(self) -> None:
        if self._paused:
            self._consumer.resume(self._paused)
            self._paused = []

    def _give_up(self, *_: object) -> None:
        """What was fetched ahead comes again, to whichever reader gets its partition."""
        self._resume()
        self._fetched.clear()
        self._ready.clear()

    def _read(self, message: Message) -> None:
        name = self._cluster.name("outcomes")
        if not check_message(message, f"read {name}"):
            return
        try:
            outcome = self._cluster.decode(message)
        except InvalidInput as error:
            where = f"{name} [{message.partition()}] at offset {message.offset()}"
            raise InvalidInput(f"the record of {where} is not an outcome: {error}") from None
        assert isinstance(outcome, Outcome)
        self._ready.append((message, opened_outcome(self._sealer, outcome)))

    def _timed_out(self) -> bool:
        """The wait for a killed member's partitions is not silence."""
        if self._timeout_s is None:
            return False
        now = time.monotonic()
        if self._joined_at:
            settled_at = self._joined_at[0] + max(self._timeout_s, _FIRST_FETCH_S)
            return now > max(self._asked_at + self._timeout_s, settled_at)
        if now > self._asked_at + max(self._timeout_s, _JOIN_PATIENCE_S):
            raise BrokerUnavailable(
                "Kafka gave this reader no share of the outcomes; check that it is up, "
                "and that no other reader of the group is stuck"
            )
        return False


def _take_up(
    positions: list[TopicPartition],
    joined_at: list[float],
    consumer: Consumer,
    partitions: list[TopicPartition],
) -> None:
    """A new group commits its beginning at once, or after a kill `since` would mean a later one."""
    first = {each.partition: each.offset for each in positions if each.offset >= 0}
    if first and partitions:
        with inquiries.asking("keep the group's position"):
            partitions = consumer.committed(partitions, inquiries.REQUEST_SECONDS)
            new = [each for each in partitions if each.offset < 0 and each.partition in first]
            for each in new:
                each.offset = first[each.partition]
            consumer.assign(partitions)
            if new:
                consumer.commit(offsets=new, asynchronous=False)
    joined_at[:] = [time.monotonic()]


class ThreadedFeed:
    """A `Feed` for an event loop: what blocks runs in a thread of its own."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._thread = ThreadPoolExecutor(1, "tidegate-outcomes")

    def ask(self) -> None:
        self._feed.ask()

    def take(self) -> Outcome | None:
        return self._feed.take()

    async def fetch(self) -> bool:
        return await asyncio.wrap_future(self._thread.submit(self._feed.fetch, 32))

    def close(self) -> None:
        self._feed.close()

    async def aclose(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._feed.close))
