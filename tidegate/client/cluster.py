"""An app's public topics as a client finds them: whether they exist, and where they end."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from tidegate.app import App
from tidegate.client.attempts import SharedAttempts, result_of
from tidegate.files.properties import read_properties
from tidegate.files.text import FilePath
from tidegate.interface.outcomes import Since
from tidegate.schemas.codecs import Codec
from tidegate.schemas.durations import instant_ms
from tidegate.schemas.errors import (
    BrokerUnavailable,
    ConfigError,
    RegistryUnavailable,
    TidegateError,
)
from tidegate.schemas.records import INPUTS, Input, Output
from tidegate.topology.kafka import clients, inquiries, lookups
from tidegate.topology.kafka.headers import headers_of
from tidegate.topology.ports import Shard
from tidegate.topology.settings import Settings
from tidegate.topology.topics import topic_name

T = TypeVar("T")
KafkaConfig = Mapping[str, Any] | FilePath | None

TOPICS_PATIENCE_S = 10.0  # for a node that was started at the same moment
REGISTRY_PATIENCE_S = 30.0
_QUICK_ANSWER_S = 1.0
WAY_OUT = "check that Kafka is up at that address, and try again"
POLL_S = 0.03  # how soon a reader notices that it is closed; records wake it at once


def settings_for(
    app: App, brokers: str | None, config: KafkaConfig, registry: str | None
) -> Settings:
    """What is not given comes from the variables that the commands read."""
    if config is None:
        config = os.environ.get("TIDEGATE_KAFKA_CONFIG") or {}
        brokers = brokers or os.environ.get("TIDEGATE_BROKERS")
    properties = config if isinstance(config, Mapping) else read_properties(config)
    if not brokers and not properties.keys() & {"bootstrap.servers", "metadata.broker.list"}:
        brokers = os.environ.get("TIDEGATE_BROKERS")
    registry = registry or os.environ.get("TIDEGATE_SCHEMA_REGISTRY")
    properties = {**app.kafka_config, **properties}
    return Settings(brokers or None, kafka_config=properties, schema_registry=registry or None)


def patiently(read: Callable[[], T]) -> T:
    """Waits a while for a Schema Registry that gives no answer."""
    deadline = time.monotonic() + REGISTRY_PATIENCE_S
    while True:
        try:
            return read()
        except RegistryUnavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def no_topic(name: str, where: str) -> ConfigError:
    return ConfigError(
        f"topic {name} does not exist in {where}; a node creates it, "
        "so start one with `tidegate node APP` or `tidegate dev APP`"
    )


def closed() -> TidegateError:
    return TidegateError("the client is closed; make a new one")


class Cluster:
    """It connects when first asked. Topics go by their short names."""

    def __init__(self, app_name: str, settings: Settings) -> None:
        self.app_name, self.settings = app_name, settings
        self._admin: AdminClient | None = None
        self._partitions: dict[tuple[str, str], int] = {}
        self.attempts = SharedAttempts()
        self.closed = threading.Event()

    @property
    def admin(self) -> AdminClient:
        if (admin := self._admin) is not None:
            return admin
        return result_of(self.reach())

    def reach(self) -> Future[AdminClient]:
        """Done once Kafka has answered anew, or has not for `CONNECT_SECONDS`."""
        return self.attempts.join("reach", self._reach)

    def is_worth_waiting(self, error: BaseException, timed: bool) -> bool:
        """Whether a call should try again after this error. A `timed` call has a timeout.

        Without one, it would wait for ever at a wrong address, so Kafka must have answered once.
        """
        away = isinstance(error, clients.NoAnswer | clients.Unreachable)
        return away and (timed or self._admin is not None)

    def not_reached(self, trouble: BaseException | None) -> str:
        """Why a call's time ran out before it could begin. `trouble` is its last failure."""
        where = f"the app's topics on Kafka at {self.settings.bootstrap}"
        return str(trouble or f"the client could not reach {where}; {WAY_OUT}")

    @cached_property
    def codec(self) -> Codec:
        return clients.codec(self.app_name, self.settings)

    def name(self, topic: str) -> str:
        return topic_name(self.app_name, topic)

    def short(self, message: Message) -> str:
        return (message.topic() or "")[len(self.app_name) + 1 :]

    def knows(self, topic: str, operation: str) -> bool:
        return (topic, operation) in self._partitions

    def require(self, topic: str, operation: str) -> int:
        """Its partition count, once it exists and this user may READ or WRITE it."""
        if not self.knows(topic, operation):
            admin, name = self.admin, self.name(topic)
            deadline = time.monotonic() + TOPICS_PATIENCE_S
            ask = partial(inquiries.require, admin, {name: [operation]})
            while (found := self._through_elections(ask)) is None:
                if time.monotonic() > deadline:
                    raise no_topic(name, f"Kafka at {self.settings.bootstrap}")
                self._pause()
            self._partitions[topic, operation] = found[name]
        return self._partitions[topic, operation]

    def positions(self, topic: str, since: Since) -> list[TopicPartition]:
        """Where to begin in each partition."""
        at_ms = None if since in ("beginning", "now") else instant_ms(since)
        shards = [(self.name(topic), number) for number in range(self.require(topic, "READ"))]
        if since == "beginning":
            return [TopicPartition(*shard, OFFSET_BEGINNING) for shard in shards]
        return [TopicPartition(*shard, at) for shard, at in self._offsets(shards, at_ms).items()]

    def decode(self, message: Message) -> Input | Output:
        """Raises `InvalidInput`."""
        topic = self.short(message)
        read = self.codec.read_input if topic in INPUTS else self.codec.read_output
        return patiently(lambda: read(topic, message.value(), headers_of(message)))

    def close(self) -> None:
        self.closed.set()
        self._admin = None

    def _reach(self) -> AdminClient:
        if (admin := self._admin) is not None:
            with suppress(KafkaException):  # a new client can say what is wrong
                admin.list_topics(self.name("outcomes"), _QUICK_ANSWER_S)
                return admin
        try:
            self._admin = admin = clients.connect(self.settings, stop=self.closed)
        except BrokerUnavailable:
            if self.closed.is_set():
                raise closed() from None
            raise
        return admin

    def _pause(self) -> None:
        if self.closed.wait(0.1):
            raise closed()

    def _offsets(self, shards: list[Shard], at_ms: int | None) -> dict[Shard, int]:
        if at_ms is None:
            return self._through_elections(lambda: lookups.ends(self.admin, shards))
        return self._through_elections(lambda: lookups.since(self.admin, shards, at_ms))

    def _through_elections(self, ask: Callable[[], T]) -> T:
        deadline = time.monotonic() + TOPICS_PATIENCE_S
        while True:
            try:
                return ask()
            except inquiries.NoAnswer as error:  # a new topic, or a broker that has just been lost
                if time.monotonic() > deadline:
                    raise inquiries.NoAnswer(
                        f"Kafka at {self.settings.bootstrap} gave no answer ({error}); {WAY_OUT}"
                    ) from None
                self._pause()


def check_message(message: Message, what: str) -> bool:
    """Whether it is a record. Of errors, only those that will not pass are raised."""
    if (error := message.error()) is None:
        return True
    if refused := clients.refusal(error, what):
        raise refused
    if error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
        raise clients.session_refused("this reader's")
    if error.fatal():
        raise BrokerUnavailable(f"could not {what}: {error.str()}")
    return False
