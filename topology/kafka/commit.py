"""One transaction's commit, on its producer's own thread.

The node can work meanwhile, and can give up: after the death of the group's coordinator,
librdkafka's `send_offsets_to_transaction` may never return, whatever its timeout.
"""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from confluent_kafka import KafkaError, Producer, TopicPartition

from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, asking
from tidegate.topology.ports import Interrupted, Shard

WHAT = "commit a transaction"
PATIENCE_SECONDS = REQUEST_SECONDS + 2
# librdkafka registers a transaction's partitions 1 ms after its first record, and sends nothing
# before that. Each call meanwhile rounds the rest of that wait up to 1 ms again.
_REGISTERING_SECONDS = 0.00101
_SLOW_SECONDS = 2


class Transactor:
    """A producer and its thread. Unlike an executor's, that cannot keep the process from ending."""

    def __init__(self, make: Callable[[Callable[[KafkaError], None]], Producer]) -> None:
        """`make` is given the producer's `error_cb`."""
        self._errors: list[KafkaError] = []
        self.producer = make(self._errors.append)
        self._errors.clear()
        # A request to commit may still be on its way, and would end the next transaction.
        self.needs_new_epoch = False
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="tidegate-commit", daemon=True).start()

    def note_commit(self, seconds: float) -> None:
        """One that was slow, or lost a connection, may have sent its request twice."""
        self.producer.poll(0)
        self.needs_new_epoch |= seconds > _SLOW_SECONDS or bool(self._errors)

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def close(self) -> None:
        self.producer.purge(blocking=False)
        self._jobs.put(None)

    def _serve(self) -> None:
        for job in iter(self._jobs.get, None):
            job()


class Commit:
    def __init__(self, transactor: Transactor) -> None:
        self.offsets: list[TopicPartition] = []
        self.membership: object = None
        self.aborts = False
        self._began, self.took_seconds = time.monotonic(), 0.0
        self._transactor, self._producer = transactor, transactor.producer
        self._ends: dict[Shard, int] = {}
        self._started, self._ended = False, threading.Event()
        self._error: Exception | None = None
        self._registering_at = 0.0

    def note_writing(self) -> None:
        """Records follow at once."""
        if (now := time.monotonic()) > self._registering_at:
            self._registering_at = now + _REGISTERING_SECONDS

    def note_end(self, error: KafkaError | None, message: Any) -> None:
        # A retried batch can be acknowledged without an offset. The older checkpoint then stays,
        # which is safe: a restore writes the same rows again.
        if error is None and message.offset() is not None and message.offset() >= 0:
            self._ends[message.topic(), message.partition()] = message.offset() + 1

    @property
    def running(self) -> bool:
        return self._started and not self._ended.is_set()

    def start(self) -> None:
        if not self._started:
            self._started = True
            self._transactor.submit(self._run)

    def result(self) -> dict[Shard, int]:
        """Giving up leaves the result in doubt, until the next producer has fenced this one."""
        self.start()
        if not self._ended.wait(PATIENCE_SECONDS):
            raise Interrupted(f"could not {WHAT}: no answer in {PATIENCE_SECONDS:g} s")
        if self._error is not None:
            raise self._error
        return self._ends

    def _run(self) -> None:
        try:
            with asking(WHAT):
                if self.offsets:
                    self._producer.send_offsets_to_transaction(
                        self.offsets, self.membership, REQUEST_SECONDS
                    )
                if (early := self._registering_at - time.monotonic()) > 0:
                    time.sleep(early)
                self._abort() if self.aborts else self._commit()
        except Exception as error:
            self._error = error
        self.took_seconds = time.monotonic() - self._began
        self._ended.set()

    def _commit(self) -> None:
        began = time.monotonic()
        self._producer.commit_transaction(REQUEST_SECONDS)
        self._transactor.note_commit(time.monotonic() - began)

    def _abort(self) -> None:
        self._producer.flush(REQUEST_SECONDS)
        self._producer.abort_transaction(REQUEST_SECONDS)
        self._transactor.needs_new_epoch = True
