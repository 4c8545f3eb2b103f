"""Checks a cluster against what Tidegate assumes. It creates no topic and writes no record."""

import shlex
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaError
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    ResourceType,
)
from msgspec.structs import replace

from tidegate.schemas.errors import (
    BrokerUnavailable,
    InvalidInput,
    RegistryUnavailable,
    TidegateError,
)
from tidegate.schemas.records import OUTPUTS
from tidegate.schemas.stored import FORMAT
from tidegate.topology.kafka import clients, creation, group, hanging, layouts, provision
from tidegate.topology.kafka.findings import Finding, judge_planned, judge_topics, unapplied
from tidegate.topology.kafka.inquiries import (
    REQUEST_SECONDS,
    NoAnswer,
    asking,
    check_allowed,
    code_of,
    describe,
)
from tidegate.topology.settings import Settings
from tidegate.topology.topics import (
    PER_EPOCH,
    REPLICAS,
    Layout,
    node_group,
    topic_name,
    topic_specs,
)

_PATIENCE_SECONDS = 20


@dataclass
class Diagnosis:
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # each with the reason
    findings: list[Finding] = field(default_factory=list)
    unapplied: list[str] = field(default_factory=list)  # the flags that come too late to count
    partitions: int | None = None  # if the app's topics exist


class _CannotTell(Exception):
    pass


def check_up(app_name: str, settings: Settings, source_topics: Iterable[str] = ()) -> Diagnosis:
    """A check that Kafka refuses or fails is a finding too, and the others go on."""
    report = Diagnosis()
    try:
        doctor = _Doctor(clients.connect(settings), app_name, settings, sorted(source_topics))
    except TidegateError as error:
        return Diagnosis(findings=[_as_finding(error)])
    for subject, check in doctor.checks():
        try:
            found = _patiently(check)
        except _CannotTell as reason:
            report.unchecked.append(f"{subject}: {reason}")
        else:
            report.checked.append(subject)
            report.findings += [each for each in found if each not in report.findings]
    report.unapplied, report.partitions = doctor.unapplied, doctor.partitions
    return report


def _patiently(check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """An election, or a coordinator's first use, is no finding."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        found: list[Finding] = []
        try:
            for each in check():
                found.append(each)
        except TidegateError as error:
            if isinstance(error, NoAnswer | RegistryUnavailable) and time.monotonic() < deadline:
                time.sleep(0.2)
                continue
            found.append(_as_finding(error))
        return found


def _as_finding(error: TidegateError) -> Finding:
    """Our errors end with the way out, after a semicolon."""
    problem, _, remedy = str(error).partition("; ")
    return Finding(problem, remedy or "check that the service is up, and run this again")


class _Doctor:
    def __init__(
        self, admin: AdminClient, app_name: str, settings: Settings, sources: list[str]
    ) -> None:
        self._admin, self._app_name, self._settings = admin, app_name, settings
        self._sources, self._schemas = sources, clients.registry(settings)
        self._layout: Layout | None = None
        self._refused: set[str] = set()  # settings that the missing topics would be made without
        self.unapplied: list[str] = []
        self.partitions: int | None = None

    def checks(self) -> Iterator[tuple[str, Callable[[], Iterable[Finding]]]]:
        yield "the app's topics", self._topics
        yield "the brokers' settings", self._brokers
        yield "transactions", self._transactions
        yield "the nodes' group", self._group
        if self._sources:
            yield "the sources' topics", self._source_topics
        if self._schemas is not None:
            yield "the Schema Registry", self._registry
        yield "hanging transactions", self._hanging

    def _topics(self) -> Iterator[Finding]:
        admin, settings = self._admin, self._settings
        self._layout = layouts.read_layout(admin, self._app_name, settings)
        layout = self._layout or self._first_layout()
        self.partitions = None if layout is None else layout.partitions
        specs = topic_specs(self._app_name, settings, layout)
        found = describe(admin, [spec.name for spec in specs])
        present = [spec for spec in specs if spec.name in found]
        if present:
            configs = provision.read_configs(admin, found)
            self.unapplied = unapplied(present, configs, settings)
            yield from judge_topics(
                present, found, configs, settings.bootstrap, provision.replicas_due(admin, settings)
            )
            yield from _failing_replicas(found)
        for spec in present:
            check_allowed(
                found[spec.name], ["WRITE"] if spec.short in OUTPUTS else ["READ", "WRITE"]
            )
        if missing := [spec for spec in specs if spec.name not in found]:
            if self._layout is not None:
                provision.refuse_lost_state(self._app_name, missing)
            yield from judge_planned(missing)
            self._refused = creation.create_topics(admin, missing, settings, only_ask=True)
        elif self._layout is not None and self._layout.format < FORMAT:
            # The migration that is due will create the next epoch's topics.
            later = replace(self._layout, format=FORMAT, epoch=self._layout.epoch + 1)
            new = [
                it for it in topic_specs(self._app_name, settings, later) if it.short in PER_EPOCH
            ]
            self._refused = creation.create_topics(admin, new, settings, only_ask=True)

    def _first_layout(self) -> Layout | None:
        """Where an administrator has made the topics, a node takes their partition count."""
        name = topic_name(self._app_name, "commands")
        found = describe(self._admin, [name])
        return Layout.first(len(found[name].partitions)) if found else None

    def _brokers(self) -> Iterator[Finding]:
        with asking("list the brokers"):
            brokers = self._admin.list_topics(timeout=REQUEST_SECONDS).brokers
        found: list[Finding] = []
        for number in brokers:
            broker = ConfigResource(ResourceType.BROKER, str(number))
            future = self._admin.describe_configs([broker], request_timeout=REQUEST_SECONDS)[broker]
            if code_of(future) == KafkaError.CLUSTER_AUTHORIZATION_FAILED:
                raise _CannotTell("this user lacks the ACL DESCRIBE_CONFIGS on the cluster")
            if future.exception() is not None:
                raise _CannotTell(f"broker {number} does not give them")
            config = {name: each.value for name, each in future.result().items() if each.value}
            found += self._judge_broker(config, min(REPLICAS, len(brokers)))
        yield from dict.fromkeys(found)

    def _judge_broker(self, config: dict[str, str], replicas: int) -> Iterator[Finding]:
        tuning = {**group.SESSION, **clients.users_properties(self._settings)}
        session_ms = int(tuning["session.timeout.ms"])
        least_ms = int(config.get("group.min.session.timeout.ms", 0))
        if least_ms > session_ms:
            yield Finding(
                f"the brokers have group.min.session.timeout.ms={least_ms}, and a node's session "
                f"timeout is {session_ms} ms",
                f"set tidegate.session.timeout.ms={least_ms} in --kafka-config",
            )
        if "min.insync.replicas" in self._refused and config.get("min.insync.replicas") == "1":
            yield Finding(
                "the brokers refuse min.insync.replicas for a topic and have 1 themselves, so one "
                "lost broker can lose what it acknowledged",
                "set theirs to 2",
            )
        if config.get("log.cleaner.enable") == "false":
            yield Finding(
                "the brokers have log.cleaner.enable=false, so the changelog grows for ever",
                "set it to true",
            )
        for topic, name in (
            ("__transaction_state", "transaction.state.log.replication.factor"),
            ("__consumer_offsets", "offsets.topic.replication.factor"),
        ):
            if int(config.get(name, replicas)) < replicas:
                yield Finding(
                    f"the brokers have {name}={config[name]}, so one lost broker can lose commits",
                    f"set it to {replicas}, and add replicas to {topic} with "
                    "`kafka-reassign-partitions.sh`",
                )
        if replicas >= 3 and config.get("transaction.state.log.min.isr") == "1":
            yield Finding(
                "the brokers have transaction.state.log.min.isr=1, so one lost broker can lose "
                "commits",
                "set it to 2, and min.insync.replicas=2 on the topic __transaction_state",
            )

    def _transactions(self) -> Iterable[Finding]:
        """Under an id of its own, so that no node is fenced."""
        name = f"{self._app_name}.doctor"
        tuning = {"transaction.timeout.ms": hanging.TRANSACTION_TIMEOUT_MS}
        producer = clients.producer(self._settings, {"transactional.id": name}, tuning=tuning)
        try:
            with asking(f"use the transactional id {name}"):
                producer.init_transactions(2 * REQUEST_SECONDS)
        except NoAnswer as error:
            remedy = (
                "the brokers must offer transactions, have as many alive as their "
                "transaction.state.log.replication.factor, and allow a node's timeout in "
                "transaction.max.timeout.ms"
            )
            return [Finding(str(error), remedy)]
        return []

    def _group(self) -> Iterable[Finding]:
        name = node_group(self._app_name)
        with asking(f"read as group {name}"):
            self._admin.describe_consumer_groups([name], request_timeout=REQUEST_SECONDS)[
                name
            ].result()
        return []

    def _source_topics(self) -> Iterator[Finding]:
        try:
            found = describe(self._admin, self._sources)
        except NoAnswer:
            raise
        except BrokerUnavailable:
            raise _CannotTell("this user may not see them, and a node need not") from None
        for name in sorted(set(self._sources) - found.keys()):
            yield Finding(
                f"topic {name} does not exist, so its source waits",
                "create it, or correct the name in @app.source",
            )

    def _registry(self) -> Iterable[Finding]:
        assert self._schemas is not None
        with suppress(InvalidInput):  # an answer too
            self._schemas.schemas(1)
        return []

    def _hanging(self) -> Iterable[Finding]:
        if self._layout is None:
            raise _CannotTell("the app's layout was not found, as before a node's first start")
        hangs = hanging.find_hanging(self._admin, self._app_name, self._settings, self._layout)
        address = f"--bootstrap-server {shlex.quote(self._settings.bootstrap)}"
        return [
            Finding(each.problem, each.remedy.replace("--bootstrap-server BROKER", address))
            for each in hangs
        ]


def _failing_replicas(descriptions: dict[str, Any]) -> Iterator[Finding]:
    behind = tuple(
        name
        for name, topic in descriptions.items()
        if any(it.leader is None or len(it.isr) < len(it.replicas) for it in topic.partitions)
    )
    if behind:
        remedy = "start the brokers that are down, and let them catch up before you stop another"
        yield Finding("replicas that are down or behind", remedy, "weakness", behind)
