"""What the two clients do alike: their construction, and the records that they publish."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypedDict, TypeVar

from confluent_kafka import Producer

from tidegate.app import App
from tidegate.client.cluster import KafkaConfig, settings_for
from tidegate.client.sending import Keyed
from tidegate.client.session import Session
from tidegate.handles import result_request
from tidegate.operations import AnyWorkflow, Operations
from tidegate.publishing import Composer
from tidegate.schemas import json_records, limits
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.sources import Start
from tidegate.schemas.declarations.workflows import Workflow, workflow_name
from tidegate.schemas.durations import Duration, Instant
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.records import ControlRecord, Reply, StartRecord
from tidegate.topology.settings import Settings

T = TypeVar("T")

ASK_AGAIN_S = 600.0  # a node keeps the question; this is for one that Kafka's retention lost
_LONGEST_PAUSE_S = 5.0


class SharedOptions(TypedDict, total=False):
    at: Instant | None
    delay: Duration | None
    tenant: str | None
    context: object


class StartOptions(SharedOptions, total=False):
    id: str | None


class BaseClient(Operations[T]):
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
        settings = settings_for(brokers, kafka_config, schema_registry)
        self._session = Session(app.catalog, settings, producer)

    @classmethod
    def from_settings(cls, app: App, settings: Settings) -> Self:
        return cls(
            app, settings.bootstrap, settings.kafka_config, schema_registry=settings.schema_registry
        )

    def _one_start(
        self, workflow: AnyWorkflow, payload: object, options: StartOptions
    ) -> tuple[tuple[str, str], Keyed]:
        """The start's workflow and id, and what to publish."""
        return _ready(*self._composer.start(workflow, payload, **options))

    def _many_starts(
        self, workflow: Any, payloads: Iterable[Any] | None, options: SharedOptions
    ) -> tuple[list[tuple[str, str]], list[Keyed]]:
        if payloads is None and not isinstance(workflow, Workflow | str):
            workflow, payloads = None, workflow
        if payloads is None or isinstance(payloads, str | bytes | dict):
            raise TypeError("start_many takes a workflow and its payloads, or Start objects")
        names, records, compose = [], [], self._composer.start
        for number, each in enumerate(payloads):
            try:
                if isinstance(each, Start):
                    composed = compose(each.workflow, each.payload, **_own(each, options))
                elif workflow is None:
                    raise TypeError(f"start_many: item {number} is not a Start")
                else:
                    composed = compose(workflow, each, **options)
            except InvalidInput as error:
                raise InvalidInput(f"item {number}: {error}; nothing was published") from None
            name, record = _ready(*composed)
            names.append(name)
            records.append(record)
        return names, records

    def _one_event(self, event: EventType[Any] | str, payload: object, id: str | None) -> Keyed:
        key, record = self._composer.event(event, payload, id=id)
        return key, json_records.write(record)

    def _named(self, workflow: AnyWorkflow, start_id: str) -> tuple[str, str]:
        name = limits.check_name("workflow", workflow_name(workflow))
        return name, limits.check_name("start_id", start_id)


def _ready(key: str, record: StartRecord) -> tuple[tuple[str, str], Keyed]:
    return (record.workflow, record.id or ""), (key, json_records.write(record))


def _own(start: Start, shared: SharedOptions) -> Any:
    own = {name: getattr(start, name) for name in SharedOptions.__optional_keys__}
    return {**shared, **{name: value for name, value in own.items() if value is not None}}


def no_reply(record: ControlRecord, timeout_s: float | None) -> TimeoutError:
    acts = record.op not in ("describe", "list")
    return TimeoutError(
        f"no reply to {record.op} within {timeout_s:g} s; check with `tidegate status APP` that a "
        "node runs" + (f". The request, with id {record.id}, may still act" if acts else "")
    )


class ResultWait:
    """The questions to put until a start has ended, each with how long to wait for its answer."""

    def __init__(
        self, composer: Composer, workflow: str, start_id: str, timeout_s: float | None
    ) -> None:
        self._composer, self._workflow, self._start_id = composer, workflow, start_id
        self._timeout_s = timeout_s
        self._deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        self._pause_s = 0.025
        self._last_word = ""

    def __iter__(self) -> Iterator[tuple[ControlRecord, float]]:
        while (left_s := self._deadline - time.monotonic()) > 0:
            request_id = f"rq-{self._composer.new_id()}"
            yield (
                result_request(self._workflow, self._start_id, request_id),
                min(left_s, ASK_AGAIN_S),
            )

    def pause_after(self, answer: Reply | Exception) -> float:
        """The start may be in a transaction that is still open, or Kafka may be away."""
        if not isinstance(answer, TimeoutError):
            self._last_word = f" ({answer.reason if isinstance(answer, Reply) else answer})"
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return max(0, min(self._pause_s, self._deadline - time.monotonic()))

    def timed_out(self) -> TimeoutError:
        return TimeoutError(
            f"start {self._start_id!r} of {self._workflow!r} has no result after "
            f"{self._timeout_s:g} s{self._last_word}; `tidegate why` says what it waits for"
        )
