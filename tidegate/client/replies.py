"""One reader of `replies`, or of `watches`, for all of a client's requests."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress

from confluent_kafka import Message

from tidegate.client.attempts import own_copy
from tidegate.client.cluster import POLL_S, Cluster, check_message
from tidegate.schemas.errors import InvalidInput, RegistryUnavailable, TidegateError
from tidegate.schemas.records import Reply
from tidegate.topology.kafka import clients
from tidegate.topology.topics import reader_group


class PendingReply(Future[Reply]):
    """A request's reply to come. Cancel it to stop waiting: if it is not `sent`, it never is."""

    sent = False
    trouble: BaseException | None = None  # what last kept it from being sent
    tenant: str | None = None  # another tenant's request may have the same id


def fail(future: Future[Reply], error: BaseException) -> None:
    with suppress(InvalidStateError):  # it was answered or given up first
        future.set_exception(error)


class Listener:
    """It reads from where the topic ended when it was made, so it misses no later reply."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._topic = cluster, topic
        ends = cluster.positions(topic, "now")
        self._consumer = clients.consumer(cluster.settings, reader_group(cluster.app_name))
        self._consumer.assign(ends)
        self._waiting: dict[bytes, set[PendingReply]] = {}
        self._lock = threading.Lock()
        self._ended: Exception | None = None
        self._thread = threading.Thread(target=self._serve, name="tidegate-replies", daemon=True)
        self._thread.start()

    @property
    def listening(self) -> bool:
        return self._ended is None

    def expect(self, request_id: str, future: PendingReply) -> None:
        """Call it before sending the request."""
        key = request_id.encode()
        with self._lock:
            if self._ended is not None:
                raise own_copy(self._ended)
            self._waiting.setdefault(key, set()).add(future)
        future.add_done_callback(lambda _: self._forget(key, future))

    def close(self) -> None:
        self._end(TidegateError("the client was closed while it waited for a reply"))
        self._thread.join()

    def _forget(self, key: bytes, future: PendingReply) -> None:
        with self._lock:
            self._waiting[key].discard(future)
            if not self._waiting[key]:
                del self._waiting[key]

    def _serve(self) -> None:
        what = f"read {self._cluster.name(self._topic)}"
        with closing(self._consumer):
            try:
                while self._ended is None:
                    message = self._consumer.poll(POLL_S)
                    if message is None or not check_message(message, what):
                        continue
                    if message.key() in self._waiting:
                        self._deliver(message)
            except Exception as error:
                self._end(error)

    def _deliver(self, message: Message) -> None:
        with self._lock:
            futures = list(self._waiting.get(message.key() or b"", ()))
        try:
            reply = self._cluster.decode(message)
        except (InvalidInput, RegistryUnavailable) as error:
            for future in futures:
                fail(future, type(error)(f"a node replied, but the reply cannot be read: {error}"))
            return
        assert isinstance(reply, Reply)
        for future in futures:
            with suppress(InvalidStateError):
                if future.tenant == reply.tenant:
                    future.set_result(reply)

    def _end(self, error: Exception) -> None:
        with self._lock:
            self._ended = self._ended or error
            futures = [future for each in self._waiting.values() for future in each]
        for future in futures:
            fail(future, error)
