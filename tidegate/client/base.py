"""What the two clients do alike: their construction, and the wait for an answer."""

import time
from collections.abc import Iterator
from typing import Self

from confluent_kafka import Producer

from tidegate.app import App
from tidegate.client.cluster import KafkaConfig, settings_for
from tidegate.client.replies import PendingReply
from tidegate.client.session import Session
from tidegate.interface.publishing import Composer
from tidegate.interface.questions import Question
from tidegate.schemas.errors import BrokerUnavailable
from tidegate.schemas.records import ControlRecord, Reply
from tidegate.topology.settings import Settings

ASK_AGAIN_S = 600.0  # a node keeps the question; this is for one that Kafka's retention lost
_LONGEST_PAUSE_S = 5.0
_LEAST_TO_CONNECT_S = 3.0


class NotSent(TimeoutError, BrokerUnavailable):
    """A request's time was up before the client had connected."""

    why = ""  # with the address and the way out


class BaseClient:
    def __init__(
        self,
        app: App,
        brokers: str | None = None,
        kafka_config: KafkaConfig = None,
        *,
        schema_registry: str | None = None,
        producer: Producer | None = None,
    ) -> None:
        if not isinstance(app, App):
            raise TypeError(f"a client needs the App itself, not {app!r}")
        self._catalog = app.catalog
        self._composer = Composer(app.catalog)
        settings = settings_for(app, brokers, kafka_config, schema_registry)
        self._session = Session(app.catalog, settings, producer)

    @classmethod
    def from_settings(cls, app: App, settings: Settings) -> Self:
        return cls(
            app, settings.bootstrap, settings.kafka_config, schema_registry=settings.schema_registry
        )

    def _no_reply(
        self, request: PendingReply, record: ControlRecord, timeout_s: float | None
    ) -> TimeoutError:
        request.cancel()
        cluster = self._session.cluster
        if not request.sent:
            why = cluster.not_reached(request.trouble)
            error = NotSent(f"{record.op} was not sent within {timeout_s:g} s: {why}")
            error.why = why
            return error
        acts = record.op not in ("describe", "list")
        return TimeoutError(
            f"no reply to {record.op} within {timeout_s:g} s; check with `tidegate status APP` "
            f"that Kafka at {cluster.settings.bootstrap} and a node run"
            + (f". The request, with id {record.id}, may still act" if acts else "")
        )


def time_to_connect(silence_s: float | None) -> float | None:
    """How long a reader of outcomes waits for Kafka. A short silence must not fail a slow login."""
    return None if silence_s is None else max(silence_s, _LEAST_TO_CONNECT_S)


class AnswerWait:
    """The requests to send until a question is answered, each with how long to wait for it."""

    def __init__(self, composer: Composer, question: Question, timeout_s: float | None) -> None:
        self._composer, self._question = composer, question
        self._timeout_s = timeout_s
        self._deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        self._pause_s = 0.025
        self._last_word = ""
        self._unsent: NotSent | None = None

    def __iter__(self) -> Iterator[tuple[ControlRecord, float]]:
        while (left_s := self._deadline - time.monotonic()) > 0:
            request_id = f"rq-{self._composer.new_id()}"
            yield self._question.record(request_id), min(left_s, ASK_AGAIN_S)

    def pause_after(self, answer: Reply | Exception) -> float:
        """The start may be in a transaction that is still open, or Kafka may be away."""
        self._unsent = answer if isinstance(answer, NotSent) else None
        if not isinstance(answer, TimeoutError):
            self._last_word = f" ({answer.reason if isinstance(answer, Reply) else answer})"
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return max(0, min(self._pause_s, self._deadline - time.monotonic()))

    def timed_out(self, brokers: str) -> TimeoutError:
        start, awaited = self._question.start, self._question.awaited
        what = (
            f"start {start.start_id!r} of {start.workflow!r} has no {awaited} after "
            f"{self._timeout_s:g} s{self._last_word}"
        )
        if self._unsent is not None:
            return NotSent(f"{what}: {self._unsent.why}")
        return TimeoutError(
            f"{what}; `tidegate why` says what it waits for, and `tidegate status` whether Kafka "
            f"at {brokers} and a node run"
        )
