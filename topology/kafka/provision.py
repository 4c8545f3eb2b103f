"""Creates an app's topics, and checks those that exist."""

import logging
import time
from collections.abc import Iterable
from typing import Any

from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)

from tidegate.schemas.errors import ConfigError
from tidegate.schemas.records import OUTPUTS
from tidegate.topology.kafka.creation import REFUSED_SETTINGS, create_topics
from tidegate.topology.kafka.findings import judge_topics
from tidegate.topology.kafka.inquiries import (
    REQUEST_SECONDS,
    NoAnswer,
    answered,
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
    REPLICAS,
    Layout,
    TopicSpec,
    has_retention,
    topic_specs,
)

log = logging.getLogger("tidegate.topics")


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
        refuse_lost_state(app_name, missing)
    create(admin, missing, settings)
    _apply_retention(admin, [spec for spec in specs if has_retention(spec.short, settings)])
    if is_new:
        check_topics(admin, specs, settings)
    _weigh_risks(admin, specs, settings, is_new)
    if is_new:
        write_layout(app_name, settings, layout)
    return layout


def _weigh_risks(
    admin: AdminClient, specs: list[TopicSpec], settings: Settings, is_new: bool
) -> None:
    """An app that has run is only warned, since stopping it would mend nothing."""
    found = _describe_all(admin, [spec.name for spec in specs])
    for each in judge_topics(
        specs, found, read_configs(admin, found), settings.bootstrap, replicas_due(admin, settings)
    ):
        if each.weight == "risk" and is_new:
            raise ConfigError(
                f"{each}. To accept the risk, pass that setting to --topic-config with no value"
            )
        if each.weight != "fault":
            log.warning("%s", each)


def replicas_due(admin: AdminClient, settings: Settings) -> int:
    """How many each topic should have by now, as after the cluster has grown."""
    if settings.replication_factor:
        return settings.replication_factor
    with asking("list the brokers"):
        return min(REPLICAS, len(admin.list_topics(timeout=REQUEST_SECONDS).brokers))


def _first_layout(admin: AdminClient, app_name: str, settings: Settings) -> Layout:
    """Nodes that start together agree, because only one of them can create `commands`."""
    specs = [spec for spec in topic_specs(app_name, settings) if spec.short == "commands"]
    name = specs[0].name
    if not describe(admin, [name]):
        create(admin, specs, settings)
    return Layout.first(len(_describe_all(admin, [name])[name].partitions))


def refuse_lost_state(app_name: str, missing: list[TopicSpec]) -> None:
    if lost := [spec.name for spec in missing if spec.short in PER_EPOCH]:
        raise ConfigError(
            f"topic {lost[0]} was deleted, and it held the app's state; restore it from a backup, "
            f"or delete all the {app_name}.* topics to start afresh"
        )


def create(admin: AdminClient, specs: list[TopicSpec], settings: Settings) -> None:
    if specs and (refused := create_topics(admin, specs, settings)):
        log.info("Kafka refuses our %s, so some topics have its own", ", ".join(sorted(refused)))


def check_topics(admin: AdminClient, specs: list[TopicSpec], settings: Settings) -> dict[str, Any]:
    """Refuse topics on which a node could not keep its promises. Returns their descriptions."""
    found = _describe_all(admin, [spec.name for spec in specs])
    configs = read_configs(admin, found)
    for spec in specs:
        check_allowed(found[spec.name], ["WRITE"] if spec.short in OUTPUTS else ["READ", "WRITE"])
    for each in judge_topics(specs, found, configs, settings.bootstrap):
        if each.weight == "fault":
            raise ConfigError(str(each))
    return {spec.short: found[spec.name] for spec in specs}


def origin_of(changelog: Any) -> str:
    """A topic's id is random, so it differs in another cluster and after the topic is made anew."""
    return f"{changelog.name}/{changelog.topic_id}"


def read_configs(admin: AdminClient, names: Iterable[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    futures = admin.describe_configs(resources, request_timeout=REQUEST_SECONDS)
    configs = {}
    for resource, future in answered(admin, futures, resources[0].name).items():
        with asking(f"read the settings of {resource.name}"):
            configs[resource.name] = {name: each.value for name, each in future.result().items()}
    return configs


def _apply_retention(admin: AdminClient, specs: list[TopicSpec]) -> None:
    configs = read_configs(admin, [spec.name for spec in specs]) if specs else {}
    for spec in specs:
        if configs[spec.name].get("retention.ms") != spec.config["retention.ms"]:
            _change_retention(admin, spec)


def _change_retention(admin: AdminClient, spec: TopicSpec) -> None:
    """With the length of its segments, unless the cluster refuses that."""
    for names in (("retention.ms", "segment.ms"), ("retention.ms",)):
        entries = [
            ConfigEntry(name, spec.config[name], incremental_operation=AlterConfigOpType.SET)
            for name in names
            if name in spec.config
        ]
        change = ConfigResource(ResourceType.TOPIC, spec.name, incremental_configs=entries)
        future = answered(admin, admin.incremental_alter_configs([change]), spec.name)[change]
        if code_of(future) not in REFUSED_SETTINGS:
            with asking(f"change the retention of {spec.name}"):
                future.result()
            return
    raise ConfigError(
        f"Kafka will not change the retention of {spec.name}: {error_of(future).str()}; "
        "choose another --retention"
    )


def _describe_all(admin: AdminClient, names: list[str]) -> dict[str, Any]:
    """Brokers learn of a new topic a moment after it is created."""
    deadline = time.monotonic() + 3
    while len(found := describe(admin, names)) < len(names):
        if time.monotonic() > deadline:
            raise NoAnswer(f"topic {min(set(names) - set(found))} does not exist")
        time.sleep(0.05)
    return found
