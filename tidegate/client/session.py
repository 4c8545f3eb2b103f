"""What `Client` and `AsyncClient` share: the Kafka clients, and answers as futures."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from confluent_kafka import Producer

from tidegate.client.attempts import fulfilled, result_of
from tidegate.client.cluster import Cluster, closed
from tidegate.client.outcomes import Feed
from tidegate.client.replies import Listener, PendingReply, fail
from tidegate.client.sending import BorrowedProducer, DeliveryTimedOut, Sender
from tidegate.interface.base import Keyed
from tidegate.interface.outcomes import Since
from tidegate.schemas import json_records, limits
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import BrokerUnavailable, TidegateError
from tidegate.schemas.records import ControlRecord
from tidegate.topology.settings import Settings

Part = TypeVar("Part", bound=Sender | Listener | Feed)

_BULK_RECORDS = 100
_EXIT_PATIENCE_S = 2.0


class Session:
    """Each Kafka client is made when first needed, in an attempt that all its callers share.

    Only `publish` and `close` block, so an event loop may call the rest.
    """

    def __init__(self, catalog: Catalog, settings: Settings, producer: Producer | None) -> None:
        self.catalog = catalog
        self.cluster = Cluster(catalog.name, settings)
        self._attempts = self.cluster.attempts
        self._borrowed = None if producer is None else BorrowedProducer(self.cluster, producer)
        self._senders: dict[bool, Sender] = {}  # by whether it is for many records at once
        self._listeners: dict[str, Listener] = {}  # by topic
        self._parts: WeakSet[Sender | Listener | Feed] = WeakSet()  # what `close` closes
        self._lock = threading.Lock()
        self._pid: int | None = None  # of the process that its threads are in
        _sessions.add(self)

    def sender(self, topic: str, count: int) -> Future[Sender] | Future[BorrowedProducer]:
        """What to give so many starts or events to."""
        self.check_open()
        if (borrowed := self._borrowed) is not None:
            if borrowed.knows(topic):
                return fulfilled(borrowed)
            return self._attempts.join(("borrow", topic), partial(borrowed.look_up, topic))
        bulk = count >= _BULK_RECORDS
        if sender := self._usable_sender(topic, bulk):
            return fulfilled(sender)
        return self._attempts.join(("send", topic, bulk), partial(self._prepare, topic, bulk))

    def publish(self, topic: str, records: list[Keyed]) -> Future[None]:
        self.check_open()
        if not records:
            return fulfilled(None)
        ready: Future[Any] = self.sender(topic, len(records))
        sent: Future[None] = result_of(ready).send(topic, records)
        return sent

    def request(self, key: str, record: ControlRecord, timed: bool = False) -> PendingReply:
        """It is tried through outages until it is cancelled, which a `timed` caller will do.

        It is never in the caller's transaction, where no node could see it before the commit.
        """
        self.check_open()
        request_id = limits.check_name("id", record.id)
        value = json_records.write(record)
        limits.check_json(f"the {record.op} request", value, limits.INPUT_BYTES // 2)
        request = PendingReply()
        request.tenant = limits.check_name("tenant", record.tenant) if record.tenant else None

        topic = "watches" if record.op == "watch" else "replies"

        def prepare() -> None:
            connect = partial(self._prepare_requests, topic)
            self._attempts.join(("request", topic), connect).add_done_callback(begin)

        def begin(ready: Future[tuple[Sender, Listener]]) -> None:
            try:
                sender, listener = result_of(ready)
                listener.expect(request_id, request)
                request.sent = True  # before the check, or a caller could be told wrongly
                send(sender)
            except Exception as error:
                if request.done() or not self.cluster.is_worth_waiting(error, timed):
                    return fail(request, error)
                request.trouble = error
                prepare()

        def send(sender: Sender) -> None:
            if not request.done():
                sent = sender.send("controls", [(key, value)])
                sent.add_done_callback(partial(pass_on, sender))

        def pass_on(sender: Sender, sent: Future[None]) -> None:
            if isinstance(error := sent.exception(), DeliveryTimedOut):
                send(sender)  # it has an id, so it acts once
            elif error is not None:
                fail(request, error)

        sender, listener = self._usable_sender("controls", False), self._listeners.get(topic)
        if sender is not None and listener is not None and listener.listening:
            begin(fulfilled((sender, listener)))
        else:
            prepare()
        return request

    def feed(
        self, group: str | None, since: Since, timeout_s: float | None, patience_s: float | None
    ) -> Future[Feed]:
        """It waits `patience_s` for Kafka. The feed then ends after `timeout_s` of silence."""
        self.check_open()
        make = partial(Feed, self.cluster, self.catalog.sealer, group, since, timeout_s)
        return self._attempts.join(make, partial(self._open_feed, make, patience_s))

    def close(self) -> None:
        """It does not wait for attempts. Each closes what it makes afterwards."""
        if self._pid not in (None, os.getpid()):
            return
        with self._lock:
            self.cluster.close()
            parts, self._parts = list(self._parts), WeakSet()
            self._listeners, self._senders = {}, {}
        for part in parts:
            part.close()

    def check_open(self) -> None:
        if self.cluster.closed.is_set():
            raise closed()
        self._pid = self._pid or os.getpid()
        if self._pid != os.getpid():
            raise TidegateError("the client was used before this process forked; make a new one")

    def _open_feed(self, make: Callable[[], Feed], patience_s: float | None) -> Feed:
        began, trouble = time.monotonic(), None
        while True:
            left_s = None if patience_s is None else began + patience_s - time.monotonic()
            if left_s is not None and left_s <= 0:
                raise BrokerUnavailable(
                    f"outcomes could not be read within {patience_s:g} s: "
                    + self.cluster.not_reached(trouble)
                )
            try:
                with suppress(TimeoutError):
                    result_of(self.cluster.reach(), left_s)
                    return self._keep(make())
            except BrokerUnavailable as error:
                if not self.cluster.is_worth_waiting(error, patience_s is not None):
                    raise
                trouble = error

    def _usable_sender(self, topic: str, bulk: bool) -> Sender | None:
        sender = self._senders.get(bulk)
        return sender if sender and sender.usable and self.cluster.knows(topic, "WRITE") else None

    def _prepare(self, topic: str, bulk: bool) -> Sender:
        def make() -> Sender:
            if (sender := self._senders.get(bulk)) is not None:
                if sender.usable:
                    return sender
                sender.close()
            self._senders[bulk] = sender = self._keep(Sender(self.cluster, topic, bulk))
            return sender

        self.cluster.require(topic, "WRITE")
        return result_of(self._attempts.join(("sender", bulk), make))  # one for all topics

    def _prepare_requests(self, topic: str) -> tuple[Sender, Listener]:
        sender, listener = self._prepare("controls", False), self._listeners.get(topic)
        if listener is None or not listener.listening:
            self._listeners[topic] = listener = self._keep(Listener(self.cluster, topic))
        return sender, listener

    def _keep(self, part: Part) -> Part:
        with self._lock:
            if not self.cluster.closed.is_set():
                self._parts.add(part)
                return part
        part.close()
        raise closed()


_sessions: WeakSet[Session] = WeakSet()


@atexit.register
def _close_all() -> None:
    """A thread that is inside librdkafka while the interpreter ends can crash it."""
    for session in list(_sessions):
        session.close()
        session.cluster.attempts.wait(_EXIT_PATIENCE_S)
