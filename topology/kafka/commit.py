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
from tidegate.topology.ports import Interrupted

WHAT = "commit a transaction"
PATIENCE_SECONDS = REQUEST_SECONDS + 2
# librdkafka registers a transaction's partitions 1 ms after its first record, and sends nothing
# before that. Each call meanwhile rounds the rest of that wait up to 1 ms again.
_REGISTERING_SECONDS = 0.00101


class Transactor:
    """A producer and its thread. Unlike an executor's, that cannot keep the process from ending."""

    def __init__(self, producer: Producer) -> None:
        self.producer = producer
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="tidegate-commit", daemon=True).start()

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
        self._producer, self._submit = transactor.producer, transactor.submit
        self._row_ends: dict[int, int] = {}
        self._started, self._ended = False, threading.Event()
        self._error: Exception | None = None
        self._registering_at = 0.0

    def note_writing(self) -> None:
        """Records follow at once."""
        if (now := time.monotonic()) > self._registering_at:
            self._registering_at = now + _REGISTERING_SECONDS

    def note_row_end(self, error: KafkaError | None, message: Any) -> None:
        # A retried batch can be acknowledged without an offset. The older checkpoint then stays,
        # which is safe: a restore writes the same rows again.
        if error is None and message.offset() is not None and message.offset() >= 0:
            self._row_ends[message.partition()] = message.offset() + 1

    @property
    def running(self) -> bool:
        return self._started and not self._ended.is_set()

    def start(self) -> None:
        if not self._started:
            self._started = True
            self._submit(self._run)

    def result(self) -> dict[int, int]:
        """Giving up leaves the result in doubt, until the next producer has fenced this one."""
        self.start()
        if not self._ended.wait(PATIENCE_SECONDS):
            raise Interrupted(f"could not {WHAT}: no answer in {PATIENCE_SECONDS:g} s")
        if self._error is not None:
            raise self._error
        return self._row_ends

    def _run(self) -> None:
        try:
            with asking(WHAT):
                if self.offsets:
                    self._producer.send_offsets_to_transaction(
                        self.offsets, self.membership, REQUEST_SECONDS
                    )
                if (early := self._registering_at - time.monotonic()) > 0:
                    time.sleep(early)
                self._producer.commit_transaction(REQUEST_SECONDS)
        except Exception as error:
            self._error = error
        self._ended.set()
