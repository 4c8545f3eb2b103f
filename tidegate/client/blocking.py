"""`Client`."""

import builtins
import time
from collections.abc import Iterable
from typing import Any, Self, TypeVar, Unpack, overload

from tidegate.client.base import BaseClient, ResultWait, SharedOptions, StartOptions, no_reply
from tidegate.client.cluster import Since
from tidegate.client.outcomes import Outcomes
from tidegate.client.sending import NotAcknowledged
from tidegate.handles import Handle, opened_reply, seconds
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.sources import Start
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.durations import Duration
from tidegate.schemas.records import ControlRecord, Reply

P = TypeVar("P")
R = TypeVar("R")


class Client(BaseClient[Reply]):
    """Publishes to an app and reads from it. Threads may share one. It connects on first use.

    What is not given comes from TIDEGATE_BROKERS, TIDEGATE_KAFKA_CONFIG and
    TIDEGATE_SCHEMA_REGISTRY. With `producer=`, starts and events go into that producer's open
    transaction, and count once it commits; ops are sent at once, outside it.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    @overload
    def start(self, workflow: Workflow[None, R], **options: Unpack[StartOptions]) -> Handle[R]: ...
    @overload
    def start(
        self, workflow: Workflow[P, R], payload: P, **options: Unpack[StartOptions]
    ) -> Handle[R]: ...
    @overload
    def start(
        self, workflow: str, payload: object = None, **options: Unpack[StartOptions]
    ) -> Handle[Any]: ...
    def start(
        self, workflow: Any, payload: object = None, **options: Unpack[StartOptions]
    ) -> Handle[Any]:
        """Returns once Kafka has the record. A start sent again with the same `id` is ignored."""
        name, record = self._one_start(workflow, payload, options)
        self._session.publish("starts", [record]).result()
        return Handle(*name, self._catalog, self._ending)

    @overload
    def start_many(
        self,
        workflow: Workflow[P, R],
        payloads: Iterable[P | Start],
        **options: Unpack[SharedOptions],
    ) -> builtins.list[Handle[R]]: ...
    @overload
    def start_many(
        self, workflow: str, payloads: Iterable[object], **options: Unpack[SharedOptions]
    ) -> builtins.list[Handle[Any]]: ...
    @overload
    def start_many(
        self, workflow: Iterable[Start], **options: Unpack[SharedOptions]
    ) -> builtins.list[Handle[Any]]: ...
    def start_many(
        self, workflow: Any, payloads: Iterable[Any] | None = None, **options: Unpack[SharedOptions]
    ) -> builtins.list[Handle[Any]]:
        """Checks them all, then publishes them in order, and returns once Kafka has them all."""
        names, records = self._many_starts(workflow, payloads, options)
        self._session.publish("starts", records).result()
        ending = self._ending
        return [Handle(*name, self._catalog, ending) for name in names]

    @overload
    def emit(self, event: EventType[P], payload: P, *, id: str | None = None) -> None: ...
    @overload
    def emit(self, event: str, payload: object = None, *, id: str | None = None) -> None: ...
    def emit(self, event: Any, payload: object = None, *, id: str | None = None) -> None:
        """Returns once Kafka has the record."""
        self._session.publish("events", [self._one_event(event, payload, id)]).result()

    @overload
    def handle(self, workflow: Workflow[Any, R], start_id: str) -> Handle[R]: ...
    @overload
    def handle(self, workflow: str, start_id: str) -> Handle[Any]: ...
    def handle(self, workflow: Any, start_id: str) -> Handle[Any]:
        """The handle of a start, whoever sent it."""
        return Handle(*self._named(workflow, start_id), self._catalog, self._ending)

    def outcomes(
        self, group: str | None = None, since: Since = "beginning", timeout: Duration | None = None
    ) -> Outcomes:
        """Committed outcomes, until none has come for `timeout`.

        A `group` goes on where it left off, and its readers share the partitions. `since` is
        "beginning", "now" or a time; for a group it counts only the first time.
        """
        return Outcomes(self._session.feed(group, since, seconds(timeout)))

    def _request(self, key: str, record: ControlRecord, timeout_s: float | None) -> Reply:
        reply = self._session.request(key, record)
        try:
            return opened_reply(self._catalog.sealer, reply.result(timeout_s))
        except TimeoutError:
            raise no_reply(record, timeout_s) from None
        finally:
            reply.cancel()

    def _ending(self, workflow: str, start_id: str, timeout_s: float | None) -> dict[str, Any]:
        wait = ResultWait(self._composer, workflow, start_id, timeout_s)
        for record, patience_s in wait:
            try:
                reply = self._request(start_id, record, patience_s)
            except (TimeoutError, NotAcknowledged) as error:
                time.sleep(wait.pause_after(error))
                continue
            if reply.status == "confirmed":
                return dict(reply.result)
            time.sleep(wait.pause_after(reply))
        raise wait.timed_out()
