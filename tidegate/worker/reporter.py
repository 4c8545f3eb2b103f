"""Writes a session's reports to `commands`.

A home takes each report on trust that it has had the ones before. After a gap it could rest a run
that has no wait to end, or record a step without the step before it.

Invariant: in each partition, Kafka gets the reports in order, and none after one that was lost.
So librdkafka must never give up on one and go on with the next, as it does after a timeout or a
refusal. Here a report has no timeout of its own, and any failure stops all writing.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from tidegate.schemas.commands import Command, Record
from tidegate.schemas.errors import BrokerUnavailable
from tidegate.schemas.stored import envelopes
from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings

Acknowledged = list[tuple[list[Record], int]]  # steps' results, with their offset

_NO_GAPS = {"message.timeout.ms": 0, "enable.gapless.guarantee": True}
# A leader that loses power closes no connection. A producer turns to the next only after a timeout.
_TUNING = {"linger.ms": 0, "socket.timeout.ms": 10_000}


class Reporter:
    def __init__(
        self, settings: Settings, topic: str, patience_ms: int, give_up: Callable[[str], None]
    ) -> None:
        """`give_up` is told why when a report has failed, or has waited for `patience_ms`."""
        self.refusal: BrokerUnavailable | None = None  # what a new session would not mend
        self._producer = clients.producer(settings, _NO_GAPS, tuning=_TUNING)
        self._topic, self._patience_s, self._give_up = topic, patience_ms / 1000, give_up
        self._numbers = count()
        self._sent_at: dict[int, float] = {}  # of the envelopes that await an answer
        self._acknowledged: Acknowledged = []
        self._look_at = 0.0
        self._stopped = False

    def hurry(self, topic: str) -> None:
        clients.hurry(self._producer, topic)

    def write(self, partition: int, commands: list[Command]) -> None:
        *earlier, last = envelopes(commands)
        for envelope in earlier:
            self._produce(partition, envelope, [])
        self._produce(partition, last, [each for each in commands if type(each) is Record])

    def poll(self, seconds: float) -> Acknowledged:
        """Wait for answers. One thread may do so while another writes."""
        try:
            self._producer.poll(seconds)
        except KafkaException as fatal:
            self._fail(fatal.args[0])
        if (now := time.monotonic()) >= self._look_at:
            self._look_at = now + seconds
            if now - min(self._sent_at.copy().values(), default=now) > self._patience_s:
                self._stop(f"no answer in {self._patience_s:g} s")
        acknowledged, self._acknowledged = self._acknowledged, []
        return acknowledged

    def close(self, seconds: float) -> None:
        clients.close_producer(self._producer, seconds)

    def _produce(self, partition: int, envelope: bytes, records: list[Record]) -> None:
        if self._stopped:
            return
        self._sent_at[number := next(self._numbers)] = time.monotonic()
        then = partial(self._on_answer, number, records)
        try:
            self._producer.produce(self._topic, envelope, None, partition, then)
        except (KafkaException, BufferError) as error:
            self._stop(str(error))

    def _on_answer(
        self, number: int, records: list[Record], error: KafkaError | None, message: Any
    ) -> None:
        del self._sent_at[number]
        if error is not None:
            self._fail(error)
        elif records and (offset := message.offset()) is not None:  # a retry may come with none
            self._acknowledged.append((records, offset))

    def _fail(self, error: KafkaError) -> None:
        self.refusal = self.refusal or clients.refusal(error, f"write to {self._topic}")
        self._stop(error.str())

    def _stop(self, cause: str) -> None:
        """A run would wait for ever for a report that is lost, so the session must end."""
        self._stopped = True
        self._give_up(f"it could not write to {self._topic}: {cause}")
