"""Creates an app's topics, checks those that exist, and waits for those that do not."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from tidegate.schemas.errors import BrokerUnavailable, ConfigError, FormatError
from tidegate.schemas.limits import RECORD_BYTES
from tidegate.schemas.records import INPUTS, OUTPUTS
from tidegate.schemas.stored import FORMAT, Loader, NewerFormat, dump
from tidegate.topology.kafka import clients
from tidegate.topology.ports import Interrupted, Shard
from tidegate.topology.settings import Settings
from tidegate.topology.topics import (
    META_KEY,
    PER_EPOCH,
    Layout,
    TopicSpec,
    reader_group,
    topic_name,
    topic_specs,
)

REQUEST_SECONDS = 10

T = TypeVar("T")

log = logging.getLogger("tidegate.topics")


class NoAnswer(BrokerUnavailable, Interrupted):
    """Kafka failed a request that may succeed later."""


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


def describe(admin: AdminClient, names: Iterable[str]) -> dict[str, Any]:
    """The descriptions of those topics that exist."""
    found = {}
    futures: Any = admin.describe_topics(
        TopicCollection(list(names)),
        include_authorized_operations=True,
        request_timeout=REQUEST_SECONDS,
    )
    for name, future in futures.items():
        with asking(f"see the topic {name}"):
            if _code_of(future) != KafkaError.UNKNOWN_TOPIC_OR_PART:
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
        _check_allowed(description, needs[name])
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


def read_meta(app_name: str, settings: Settings) -> dict[bytes, bytes]:
    """Each key's latest value, in the order of the keys' first records."""
    name = topic_name(app_name, "meta")
    start = TopicPartition(name, 0, OFFSET_BEGINNING)
    messages = read_to_end(app_name, settings, [start], f"read {name}")
    return {each.key() or b"": each.value() or b"" for each in messages}


def read_layout(admin: AdminClient, app_name: str, settings: Settings) -> Layout | None:
    """None until a node has created all the topics."""
    name = topic_name(app_name, "meta")
    if require(admin, {name: ["READ"]}) is None:
        return None
    value = read_meta(app_name, settings).get(META_KEY)
    return parse_layout(value, name) if value else None


def parse_layout(value: bytes, topic: str) -> Layout:
    """Also one that an older release wrote. Its `format` says so."""
    try:
        version = value[0] if value and 0 < value[0] < FORMAT else FORMAT
        layout: Layout = Loader[Layout](Layout, version)(value)
        if layout.format > FORMAT:
            raise NewerFormat(layout.format)
    except FormatError as error:
        raise FormatError(f"topic {topic}: {error}") from None
    return layout


def write_layout(app_name: str, settings: Settings, layout: Layout, key: bytes = META_KEY) -> None:
    name = topic_name(app_name, "meta")
    errors: list[KafkaError | None] = []
    writer = clients.producer(settings, {"message.timeout.ms": REQUEST_SECONDS * 1000})
    clients.hurry(writer, name)
    with asking(f"write to {name}"):
        writer.produce(name, dump(layout), key, 0, on_delivery=lambda e, _: errors.append(e))
        writer.flush()
        if errors[0] is not None:
            raise KafkaException(errors[0])


def ensure_topics(admin: AdminClient, app_name: str, settings: Settings) -> Layout:
    """Create what is missing. The layout is written last, so whoever sees it has every topic."""
    layout = read_layout(admin, app_name, settings)
    is_new = layout is None
    if layout is None:
        layout = _first_layout(admin, app_name, settings)
    specs = topic_specs(app_name, settings, layout)
    found = describe(admin, [spec.name for spec in specs])
    missing = [spec for spec in specs if spec.name not in found]
    if not is_new:
        _refuse_lost_state(app_name, missing)
    create(admin, missing, settings)
    _apply_retention(admin, [spec for spec in specs if spec.short in settings.retention])
    if is_new:
        check_topics(admin, specs)
        write_layout(app_name, settings, layout)
    return layout


def _first_layout(admin: AdminClient, app_name: str, settings: Settings) -> Layout:
    """Nodes that start together agree, because only one of them can create `commands`."""
    specs = [spec for spec in topic_specs(app_name, settings) if spec.short == "commands"]
    name = specs[0].name
    if not describe(admin, [name]):
        create(admin, specs, settings)
    return Layout.first(len(_describe_all(admin, [name])[name].partitions))


def _refuse_lost_state(app_name: str, missing: list[TopicSpec]) -> None:
    if lost := [spec.name for spec in missing if spec.short in PER_EPOCH]:
        raise ConfigError(
            f"topic {lost[0]} was deleted, and it held the app's state; restore it from a backup, "
            f"or delete all the {app_name}.* topics to start afresh"
        )


def create(admin: AdminClient, specs: list[TopicSpec], settings: Settings) -> None:
    if not specs:
        return
    with asking("list the brokers"):
        brokers = len(admin.describe_cluster(request_timeout=REQUEST_SECONDS).result().nodes)
    copies = settings.replication_factor or min(3, brokers)
    # With acks from one replica only, a lost broker would lose what was acknowledged.
    durable = {"min.insync.replicas": "2"} if copies >= 3 else {}
    wanted = [
        NewTopic(spec.name, spec.partitions, copies, config={**spec.config, **durable})
        for spec in specs
    ]
    for name, future in admin.create_topics(wanted, request_timeout=60).items():
        code = _code_of(future)
        if code in _BAD_REQUESTS:
            raise ConfigError(
                f"Kafka will not create {name}: {_error_of(future).str()}; check --partitions "
                "and --replication-factor, or create the topics as `tidegate topics APP` prints"
            )
        if code != KafkaError.TOPIC_ALREADY_EXISTS:
            with asking(f"create the topic {name}"):
                future.result()


_BAD_REQUESTS = (
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.INVALID_CONFIG,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
)


def check_topics(admin: AdminClient, specs: list[TopicSpec]) -> dict[str, Any]:
    """Refuse topics on which a node could not keep its promises. Returns their descriptions."""
    found = _describe_all(admin, [spec.name for spec in specs])
    configs = read_configs(admin, found)
    for spec in specs:
        _check_allowed(found[spec.name], ["WRITE"] if spec.short in OUTPUTS else ["READ", "WRITE"])
        count = len(found[spec.name].partitions)
        if count != spec.partitions and spec.short not in (*INPUTS, *OUTPUTS, "members", "meta"):
            raise ConfigError(
                f"topic {spec.name} has {count} partitions, and the app was laid out for "
                f"{spec.partitions}; " + _way_back(spec, count)
            )
        _check_config(spec, configs[spec.name])
    return {spec.short: found[spec.name] for spec in specs}


def origin_of(changelog: Any) -> str:
    """A topic's id is random, so it differs in another cluster and after the topic is made anew."""
    return f"{changelog.name}/{changelog.topic_id}"


def _way_back(spec: TopicSpec, count: int) -> str:
    if spec.short in PER_EPOCH:
        return f"stop the nodes and run `tidegate repartition APP --partitions {count}`"
    return "let the app fall idle, stop it and delete this topic, which a node creates again"


def _check_config(spec: TopicSpec, actual: Mapping[str, str]) -> None:
    wrong = [
        name
        for name in ("cleanup.policy", "message.timestamp.type")
        if name in spec.config and actual.get(name, spec.config[name]) != spec.config[name]
    ]
    if spec.short in OUTPUTS:
        wrong = []  # how outputs are kept is up to their readers
    if int(actual.get("max.message.bytes", RECORD_BYTES)) < RECORD_BYTES:
        wrong.append("max.message.bytes")
    if wrong:
        raise ConfigError(
            f"topic {spec.name} has {', '.join(f'{name}={actual[name]}' for name in wrong)}, with "
            "which work could be lost, misjudged or stuck; run `kafka-configs.sh --alter --topic "
            f"{spec.name} --add-config {','.join(f'{name}={spec.config[name]}' for name in wrong)}`"
        )


def read_configs(admin: AdminClient, names: Iterable[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    futures = admin.describe_configs(resources, request_timeout=REQUEST_SECONDS)
    configs = {}
    for resource, future in futures.items():
        with asking(f"read the settings of {resource.name}"):
            configs[resource.name] = {name: each.value for name, each in future.result().items()}
    return configs


def _apply_retention(admin: AdminClient, specs: list[TopicSpec]) -> None:
    configs = read_configs(admin, [spec.name for spec in specs]) if specs else {}
    for spec in specs:
        if configs[spec.name].get("retention.ms") != spec.config["retention.ms"]:
            entries = [
                ConfigEntry(name, spec.config[name], incremental_operation=AlterConfigOpType.SET)
                for name in ("retention.ms", "segment.ms")
            ]
            change = ConfigResource(ResourceType.TOPIC, spec.name, incremental_configs=entries)
            with asking(f"change the retention of {spec.name}"):
                admin.incremental_alter_configs([change])[change].result()


def _describe_all(admin: AdminClient, names: list[str]) -> dict[str, Any]:
    """Brokers learn of a new topic a moment after it is created."""
    deadline = time.monotonic() + 3
    while len(found := describe(admin, names)) < len(names):
        if time.monotonic() > deadline:
            raise NoAnswer(f"topic {min(set(names) - set(found))} does not exist")
        time.sleep(0.05)
    return found


def _check_allowed(description: Any, operations: Iterable[str]) -> None:
    allowed = {operation.name for operation in description.authorized_operations or ()}
    if allowed and (denied := [each for each in operations if each not in allowed]):
        raise BrokerUnavailable(
            f"this user lacks the ACL {denied[0]} on the topic {description.name}; "
            + clients.ACL_HINT
        )


def _error_of(future: Any) -> KafkaError:
    error: KafkaError = future.exception().args[0]
    return error


def _code_of(future: Any) -> int | None:
    return _error_of(future).code() if isinstance(future.exception(), KafkaException) else None
