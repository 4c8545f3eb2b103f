"""The one place that makes Kafka clients, and that words their failures.

A client's properties are Tidegate's tuning, then the user's, then what the guarantees rest on.
Users give the properties that their other programs have, so those that set a client's pace count
only with the prefix `tidegate.`.
"""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tidegate.schemas.codecs import Codec, SchemaSource
from tidegate.schemas.errors import BrokerUnavailable, ConfigError
from tidegate.schemas.limits import RECORD_BYTES
from tidegate.topology.kafka.secret_settings import is_secret
from tidegate.topology.ports import Interrupted
from tidegate.topology.settings import Settings

CONNECT_SECONDS = 10.0
_HURRY_SECONDS = 0.25
_FLUSH_SECONDS = 0.1  # confluent-kafka makes one call to librdkafka for a wait under 0.2 s

Properties = Mapping[str, Any]
Made = TypeVar("Made")

log = logging.getLogger("tidegate.kafka")

_FOR_REGISTRY = ("schema.registry.", "basic.auth.", "bearer.auth.")
# A file written for other programs may hold these. Here they would break a promise.
_NOT_THE_USERS = frozenset(
    """acks request.required.acks enable.idempotence enable.gapless.guarantee retries
    message.send.max.retries max.in.flight max.in.flight.requests.per.connection transactional.id
    partitioner message.timeout.ms delivery.timeout.ms delivery.report.only.error message.max.bytes
    group.id group.instance.id group.protocol group.remote.assignor partition.assignment.strategy
    isolation.level enable.auto.commit auto.commit.enable enable.auto.offset.store
    auto.offset.reset enable.partition.eof allow.auto.create.topics bootstrap.servers
    metadata.broker.list on_delivery on_commit default.topic.config""".split()  # noqa: SIM905
)
# Tuned for another program, these would delay heartbeats, commits and takeovers, lift a bound on
# memory, or contradict a value of ours, so that librdkafka makes no client at all.
_PACE = re.compile(
    r"""(fetch|queued|queue\.buffering|batch|retry\.backoff|reconnect\.backoff)\..*
    | (socket|session|transaction|request)\.timeout\.ms | linger\.ms
    | (heartbeat|max\.poll|auto\.commit|coordinator\.query|topic\.metadata\.refresh)\.interval\.ms
    | (max\.partition\.fetch|receive\.message\.max)\.bytes | max\.poll\.records""",
    re.VERBOSE,
)
_MEANT = "tidegate."
_SPELLINGS = {"queue.buffering.max.ms": "linger.ms", "compression.codec": "compression.type"}
_COMMON = {
    "client.id": "tidegate",
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "reconnect.backoff.ms": 20,  # a new client waits for half of this before its first request
    "reconnect.backoff.max.ms": 1000,
    "enable.metrics.push": False,
}
# With the default back-off, a transaction that follows another at once waits 100 ms.
_PRODUCER = {"linger.ms": 1, "retry.backoff.ms": 1}
_CONSUMER = {
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 5,
    "fetch.error.backoff.ms": 100,
    # Together these bound what is fetched ahead, however long the backlog.
    "queued.min.messages": 20_000,
    "queued.max.messages.kbytes": 8 * 1024,
    "fetch.max.bytes": RECORD_BYTES,
    # Under a backlog, partitions take turns in slices of this size. Kafka sends a larger batch only
    # to the first partition of a request, so with smaller slices `commands` would fall behind.
    "max.partition.fetch.bytes": 128 * 1024,
}
# One that connects while all brokers are fenced asks the bootstrap connection for its topics, and
# then drops it unanswered. It joins only after its next refresh, by default five minutes later.
_SUBSCRIBER = {"topic.metadata.refresh.interval.ms": 5000}
_NEEDS_ACL = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "a topic",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "a consumer group",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "a transactional id",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "the cluster",
}
FENCED_MEMBER = "Static consumer fenced"  # librdkafka gives it no code of its own, once it is fatal
ACL_HINT = "`tidegate topics APP` prints the ACLs that each role needs"


class NoAnswer(BrokerUnavailable, Interrupted):
    """Kafka failed a request that may succeed later."""


class Unreachable(BrokerUnavailable):
    """No broker answered. Kafka is away, or the address is wrong."""


class _Producer(Producer):
    def flush(self, timeout: float = -1) -> int:
        """In slices, so that a fatal error ends it at once, with a KafkaException.

        confluent-kafka's own long flush leaves that exception pending and goes on. It then breaks
        the next callback, and comes out as any other error.
        """
        until = math.inf if timeout < 0 else time.monotonic() + timeout
        while (seconds := until - time.monotonic()) > _FLUSH_SECONDS:
            if not super().flush(_FLUSH_SECONDS):
                return 0
        return super().flush(max(0, seconds))


def producer(
    settings: Settings, fixed: Properties | None = None, *, tuning: Properties | None = None
) -> Producer:
    """Idempotent, and partitioning as Java clients do. Users can override `tuning` only."""
    needed = {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        "message.max.bytes": RECORD_BYTES,
    }
    return _make(_Producer, settings, {**_PRODUCER, **(tuning or {})}, {**needed, **(fixed or {})})


def hurry(new: Producer, topic: str) -> None:
    """Spare a new producer's first record half a second. The topic must exist.

    librdkafka asks for its producer id on a timer, or when metadata comes from a broker that it
    keeps. The first answer is from the bootstrap connection, which it drops.
    """
    with suppress(KafkaException):  # the timer remains
        for _ in range(2):
            new.list_topics(topic, _HURRY_SECONDS)


def close_producer(old: Producer, seconds: float) -> None:
    """What Kafka has not taken in that time is dropped."""
    with suppress(KafkaException):
        old.flush(seconds)
    with suppress(KafkaException):
        old.purge()
        old.poll(0)


def consumer(
    settings: Settings,
    group: str,
    fixed: Properties | None = None,
    *,
    tuning: Properties | None = None,
) -> Consumer:
    """Reads committed records only, and commits no offset by itself."""
    needed = {
        "group.id": group,
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "partition.assignment.strategy": "range",
    }
    return _make(Consumer, settings, {**_CONSUMER, **(tuning or {})}, {**needed, **(fixed or {})})


def subscriber(
    settings: Settings, group: str, fixed: Properties, *, tuning: Properties
) -> Consumer:
    """A `consumer` that will join its group."""
    return consumer(settings, group, fixed, tuning={**_SUBSCRIBER, **tuning})


def admin(settings: Settings, fixed: Properties | None = None) -> AdminClient:
    return _make(AdminClient, settings, {}, {"allow.auto.create.topics": False, **(fixed or {})})


def connect(
    settings: Settings, seconds: float = CONNECT_SECONDS, *, stop: threading.Event | None = None
) -> AdminClient:
    """An admin client that has reached the cluster, or one error that says why it has not."""
    errors: list[KafkaError] = []

    def note(error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            errors[:] = [error]

    client = admin(settings, {"error_cb": note, "log_level": 0})
    deadline = time.monotonic() + seconds
    patience = 0.5
    while (left := deadline - time.monotonic()) > 0 and not (stop and stop.is_set()):
        try:
            client.list_topics(timeout=min(patience, left))
        except KafkaException:
            client.poll(0)  # a wrong password shows only in the callback
            patience *= 1.5
        else:
            return client
        if errors and errors[0].code() == KafkaError._AUTHENTICATION:
            break
    raise _unreachable(settings, errors[0] if errors else None)


def refusal(error: KafkaError, what: str) -> BrokerUnavailable | None:
    """The error to stop with, if Kafka denies `what` (such as "read docs.starts") for good."""
    if resource := _NEEDS_ACL.get(error.code()):
        return BrokerUnavailable(
            f"Kafka does not let this user {what}: an ACL on {resource} is missing; {ACL_HINT}"
        )
    return None


def session_refused(whose: str) -> ConfigError:
    return ConfigError(
        f"the broker does not allow {whose} session timeout; set tidegate.session.timeout.ms "
        "in --kafka-config to at least the broker's group.min.session.timeout.ms"
    )


def codec(app_name: str, settings: Settings) -> Codec:
    return Codec(app_name, settings.encoding, registry(settings))


def registry(settings: Settings) -> SchemaSource | None:
    properties: dict[str, Any] = {
        name: str(value) if isinstance(value, int | float | PurePath) else value
        for name, value in settings.kafka_config.items()
        if name.startswith(_FOR_REGISTRY)
    }
    url = settings.schema_registry or properties.get("schema.registry.url")
    if not url:
        return None
    from tidegate.topology.kafka.registry import Registry  # its HTTP client is slow to import

    return Registry(url, properties)


def users_properties(settings: Settings) -> dict[str, Any]:
    """Those of the user's properties that govern Kafka clients, with the brokers' address."""
    given = settings.kafka_config
    shared = {name: given[name] for name in given if not _PACE.fullmatch(name)}
    meant = {name.removeprefix(_MEANT): given[name] for name in given if name.startswith(_MEANT)}
    properties = {
        _SPELLINGS.get(name, name): value
        for name, value in (shared | meant).items()
        if name not in _NOT_THE_USERS and not name.startswith((_MEANT, *_FOR_REGISTRY))
    }
    return {**properties, "bootstrap.servers": settings.bootstrap}


def redacted(text: str, settings: Settings) -> str:
    for name, value in settings.kafka_config.items():
        if value and isinstance(value, str) and is_secret(name):
            text = text.replace(value, "[hidden]")
    return text


class _KafkaLog(logging.LoggerAdapter[logging.Logger]):
    """librdkafka's lines without secrets, and without its repeats during an outage."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(log)
        self._settings = settings
        self._quiet_until = 0.0

    def log(self, level: int, msg: object, *args: object, **_: Any) -> None:
        text = redacted(str(msg) % args, self._settings)
        if text.startswith("FAIL") and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 30
            level = min(level, logging.WARNING)
        elif text.startswith(("FAIL", "CONFWARN", "GETPID")) or level < logging.WARNING:
            level = logging.DEBUG
        elif text.startswith("FATAL"):  # to one client, which its owner replaces or reports
            level = logging.DEBUG if FENCED_MEMBER in text else logging.WARNING
        log.log(level, "%s", text)


def _make(
    kind: Callable[[dict[str, Any]], Made],
    settings: Settings,
    tuning: Properties,
    fixed: Properties,
) -> Made:
    # Without a callback, librdkafka logs each error a second time.
    hooks = {"logger": _KafkaLog(settings), "error_cb": lambda _: None}
    properties = {**_COMMON, **hooks, **tuning, **users_properties(settings), **fixed}
    if callable(callback := properties.get("oauth_cb")):
        properties["oauth_cb"] = partial(_get_token, callback)
    try:
        return kind(properties)
    except (KafkaException, TypeError, ValueError) as error:
        cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
        if "oauth_cb" in properties and cause.startswith("OAuth token not set"):
            # Roles make clients all their lives, and must outlast an issuer's outage.
            raise NoAnswer(
                "oauth_cb gave no token in time; check its issuer, and that it returns the token "
                "and its expiry in epoch seconds"
            ) from None
        raise _unusable(redacted(cause, settings), properties) from None


def _get_token(callback: Callable[[str | None], object], config: str | None) -> object:
    try:
        return callback(config)
    except Exception as error:  # confluent-kafka drops it without a word
        log.warning("oauth_cb raised %s: %s", type(error).__name__, error)
        raise


def _unusable(cause: str, properties: Properties) -> ConfigError:
    if (named := re.search(r"(ssl\.\w+\.location) failed", cause)) and named[1] in properties:
        path = str(properties[named[1]])
        return ConfigError(
            f"the Kafka properties cannot be used: {named[1]} is {path!r}, which "
            f"{f'cannot be loaded ({cause})' if os.path.exists(path) else 'does not exist'}; "
            "correct it in --kafka-config or App(kafka_config=)"
        )
    if "No provider for SASL mechanism GSSAPI" in cause:
        return ConfigError(
            "this build of confluent-kafka has no GSSAPI, which is also the default of "
            "sasl.mechanism; name another mechanism in --kafka-config or, for Kerberos, install "
            "a librdkafka that has it and run `pip install --force-reinstall --no-binary "
            "confluent-kafka confluent-kafka`"
        )
    return ConfigError(
        f"the Kafka properties cannot be used: {cause}; "
        "correct them in --kafka-config or App(kafka_config=)"
    )


def _unreachable(settings: Settings, error: KafkaError | None) -> BrokerUnavailable:
    where = f"Kafka at {settings.bootstrap}"
    cause = redacted(error.str(), settings) if error else "no answer"
    cause = re.sub(r"^\S+/(bootstrap|-?\d+): | \(after \d+ms in state .*", "", cause)
    code = error.code() if error else None
    if code == KafkaError._AUTHENTICATION and "not valid in current SASL state" in cause:
        return BrokerUnavailable(
            f"{where} takes no SASL login on that port; set security.protocol in --kafka-config "
            "to PLAINTEXT or SSL, or give the address of a listener that has SASL"
        )
    if code == KafkaError._AUTHENTICATION:
        return BrokerUnavailable(
            f"{where} refused the user name or password ({cause}); "
            "check sasl.username, sasl.password and sasl.mechanism in --kafka-config"
        )
    if code == KafkaError._SSL:
        return BrokerUnavailable(
            f"TLS with {where} failed ({cause}); "
            "check security.protocol and ssl.ca.location in --kafka-config"
        )
    return Unreachable(
        f"cannot reach {where} ({cause}); check --brokers and, for a secured cluster, "
        "--kafka-config, or start a local one with `tidegate broker`"
    )
