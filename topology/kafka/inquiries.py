"""Asks Kafka about topics and reads short ones, with its errors in our words."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from tidegate.schemas.errors import BrokerUnavailable
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.clients import NoAnswer as NoAnswer
from tidegate.topology.ports import Shard
from tidegate.topology.settings import Settings
from tidegate.topology.topics import reader_group

REQUEST_SECONDS = 10
_NUDGE_SECONDS = 0.5

T = TypeVar("T")

log = logging.getLogger("tidegate.topics")


@contextmanager
def asking(what: str) -> Iterator[None]:
    """Turns Kafka's errors into ours. `what` reads like "create docs.starts"."""
    try:
        yield
    except KafkaException as failure:
        error = failure.args[0]
        raise clients.refusal(error, what) or NoAnswer(f"could not {what}: {error.str()}") from None


def persist(attempt: Callable[[], T | None], stop: threading.Event, waiting_for: str) -> T | None:
    """Try until there is a result, through outages too. None if `stop` comes first."""
    say_at = time.monotonic() + 1
    while not stop.is_set():
        cause = ""
        try:
            if (result := attempt()) is not None:
                return result
        except NoAnswer as error:
            cause = f" ({error})"
        if time.monotonic() >= say_at:
            log.info("waiting for %s%s", waiting_for, cause)
            say_at = time.monotonic() + 60
        stop.wait(0.2)
    return None


def answered(admin: AdminClient, futures: Any, topic: str) -> Any:
    """The futures of an admin client's request about `topic`, once all are done.

    librdkafka sends such a request to the broker that its last metadata named, and if that one
    has died, waits for it until its next refresh, minutes later. Asking for metadata moves it on.
    """
    while wait(futures.values(), _NUDGE_SECONDS).not_done:
        with suppress(KafkaException):
            admin.list_topics(topic, _NUDGE_SECONDS)
    return futures


def describe(admin: AdminClient, names: Iterable[str]) -> dict[str, Any]:
    """The descriptions of those topics that exist."""
    found, names = {}, list(names)
    futures: Any = admin.describe_topics(
        TopicCollection(names),
        include_authorized_operations=True,
        request_timeout=REQUEST_SECONDS,
    )
    for name, future in answered(admin, futures, names[0]).items():
        with asking(f"see the topic {name}"):
            if code_of(future) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                found[name] = future.result()
    admin.poll(0)
    return found


def require(admin: AdminClient, needs: Mapping[str, Iterable[str]]) -> dict[str, int] | None:
    """The partition counts of topics, or None while one is missing.

    `needs` has each topic's operations, READ or WRITE. A missing ACL is named here, because later
    it would show only as a failed commit or as silence.
    """
    found = describe(admin, needs)
    for name, description in found.items():
        check_allowed(description, needs[name])
    if len(found) < len(needs):
        return None
    return {name: len(description.partitions) for name, description in found.items()}


def read_to_end(
    app_name: str,
    settings: Settings,
    starts: list[TopicPartition],
    what: str,
    ends: Mapping[Shard, int] | None = None,
) -> Generator[Message, None, None]:
    """The committed records of these partitions, from those offsets to `ends`, or to the last."""
    at_once = {"enable.partition.eof": True, "fetch.wait.max.ms": 1}
    left = {(each.topic, each.partition) for each in starts}
    with closing(clients.consumer(settings, reader_group(app_name), at_once)) as reader:
        reader.assign(starts)
        while left:
            if (message := reader.poll(REQUEST_SECONDS)) is None:
                raise NoAnswer(f"could not {what}: no answer")
            shard, error = (message.topic() or "", message.partition() or 0), message.error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                with asking(what):
                    raise KafkaException(error)
            if error is not None or (ends and (message.offset() or 0) >= ends[shard]):
                left.discard(shard)
            elif shard in left:
                yield message


def check_allowed(description: Any, operations: Iterable[str]) -> None:
    allowed = {operation.name for operation in description.authorized_operations or ()}
    if allowed and (denied := [each for each in operations if each not in allowed]):
        raise BrokerUnavailable(
            f"this user lacks the ACL {denied[0]} on the topic {description.name}; "
            + clients.ACL_HINT
        )


def error_of(future: Any) -> KafkaError:
    error: KafkaError = future.exception().args[0]
    return error


def code_of(future: Any) -> int | None:
    return error_of(future).code() if isinstance(future.exception(), KafkaException) else None
