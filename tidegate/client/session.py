"""What `Client` and `AsyncClient` share: the Kafka clients, and answers as futures."""

import atexit
import os
import threading
from concurrent.futures import Future
from weakref import WeakSet

from confluent_kafka import Producer

from tidegate.client.cluster import Cluster
from tidegate.client.outcomes import Feed
from tidegate.client.replies import Listener, fail
from tidegate.client.sending import BorrowedProducer, Sender, promise
from tidegate.interface.base import Keyed
from tidegate.interface.outcomes import Since
from tidegate.schemas import json_records, limits
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import TidegateError
from tidegate.schemas.records import ControlRecord, Reply
from tidegate.topology.settings import Settings

# One record leaves at once. Many would then leave in hundreds of requests, which cost the broker.
_BULK, _BULK_LINGER_MS = 100, 4


class Session:
    """Each Kafka client is made when first needed. Whatever `is_ready` denies may block."""

    def __init__(self, catalog: Catalog, settings: Settings, producer: Producer | None) -> None:
        self.catalog = catalog
        self.cluster = Cluster(catalog.name, settings)
        self._borrowed = None if producer is None else BorrowedProducer(self.cluster, producer)
        self._senders: dict[bool, Sender] = {}  # by whether it is for many records at once
        self._listener: Listener | None = None
        self._feeds: WeakSet[Feed] = WeakSet()
        self._lock = threading.Lock()
        self._pid: int | None = None  # of the process that its threads are in
        self._closed = False
        _sessions.add(self)

    def is_ready(self, topic: str) -> bool:
        sender = self._senders.get(False)
        if sender is None or not (sender.usable and sender.has_room()):
            return False
        if topic == "controls":
            return self._listener is not None and self._listener.listening
        return self._borrowed is None and self.cluster.knows(topic, "WRITE")

    def publish(self, topic: str, records: list[Keyed]) -> Future[None]:
        self._check_open()
        if records and self._borrowed is None:
            return self._sender_to(topic, len(records) >= _BULK).send(topic, records)
        if records and self._borrowed is not None:
            self._borrowed.send(topic, records)
        done = promise()
        done.set_result(None)
        return done

    def request(self, key: str, record: ControlRecord) -> Future[Reply]:
        """Never in the caller's transaction, where no node could see it before the commit."""
        self._check_open()
        request_id = limits.check_name("id", record.id)
        value = json_records.write(record)
        limits.check_json(f"the {record.op} request", value, limits.INPUT_BYTES // 2)
        sender = self._sender_to("controls")
        reply = self._listening().expect(request_id)

        def pass_on(sent: Future[None]) -> None:
            if (error := sent.exception()) is not None:
                fail(reply, error)

        sender.send("controls", [(key, value)]).add_done_callback(pass_on)
        return reply

    def feed(self, group: str | None, since: Since, timeout_s: float | None) -> Feed:
        self._check_open()
        feed = Feed(self.cluster, self.catalog.sealer, group, since, timeout_s)
        with self._lock:
            self._feeds.add(feed)
        return feed

    def close(self) -> None:
        if self._pid not in (None, os.getpid()):
            return
        with self._lock:
            self._closed = True
            parts = [*self._feeds, self._listener, *self._senders.values()]
            self._listener, self._senders = None, {}
        for part in parts:
            if part is not None:
                part.close()
        self.cluster.close()

    def _check_open(self) -> None:
        if self._closed:
            raise TidegateError("the client is closed; make a new one")
        self._pid = self._pid or os.getpid()
        if self._pid != os.getpid():
            raise TidegateError("the client was used before this process forked; make a new one")

    def _sender_to(self, topic: str, bulk: bool = False) -> Sender:
        self.cluster.require(topic, "WRITE")
        if (sender := self._senders.get(bulk)) is not None and sender.usable:
            return sender  # without the lock, for which an event loop must not wait
        with self._lock:
            self._check_open()
            if bulk in self._senders and not self._senders[bulk].usable:
                self._senders.pop(bulk).close()
            if bulk not in self._senders:
                self._senders[bulk] = Sender(self.cluster, topic, _BULK_LINGER_MS if bulk else 0)
            return self._senders[bulk]

    def _listening(self) -> Listener:
        if (listener := self._listener) is not None and listener.listening:
            return listener
        self.cluster.require("replies", "READ")
        with self._lock:
            self._check_open()
            if self._listener is None or not self._listener.listening:
                self._listener = Listener(self.cluster)
            return self._listener


_sessions: WeakSet[Session] = WeakSet()


@atexit.register
def _close_all() -> None:
    """A thread that is inside librdkafka while the interpreter ends can crash it."""
    for session in list(_sessions):
        session.close()
