"""Creates an app's topics, and checks those that exist."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from confluent_kafka import (
    KafkaError,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from tidegate.schemas.errors import ConfigError
from tidegate.schemas.limits import RECORD_BYTES
from tidegate.schemas.records import INPUTS, OUTPUTS
from tidegate.topology.kafka.inquiries import (
    REQUEST_SECONDS,
    NoAnswer,
    asking,
    check_allowed,
    code_of,
    describe,
    error_of,
)
from tidegate.topology.kafka.layouts import read_layout, write_layout
from tidegate.topology.settings import Settings
from tidegate.topology.topics import (
    PER_EPOCH,
    Layout,
    TopicSpec,
    topic_specs,
)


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
        code = code_of(future)
        if code in _BAD_REQUESTS:
            raise ConfigError(
                f"Kafka will not create {name}: {error_of(future).str()}; check --partitions "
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
        check_allowed(found[spec.name], ["WRITE"] if spec.short in OUTPUTS else ["READ", "WRITE"])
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
