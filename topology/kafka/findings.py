"""Judges an app's topics, as Kafka describes them, against what Tidegate assumes. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from shlex import quote
from typing import Any, Literal

from tidegate.schemas.limits import MIB
from tidegate.schemas.records import INPUTS, OUTPUTS
from tidegate.topology.settings import Settings
from tidegate.topology.topics import (
    INTAKE,
    PER_EPOCH,
    TopicSpec,
    contradicts,
    has_retention,
    kept_too_briefly,
)

_LEAST_BACKLOG_BYTES = 1024 * MIB
_NAMED_TOPICS = 3


@dataclass(frozen=True)
class Finding:
    """`weight` says what a node does about it.

    It stops for a `fault`. A `risk` could lose work, so it keeps a new app from starting, and is a
    warning for one that has run. A `weakness` is a warning.
    """

    problem: str
    remedy: str
    weight: Literal["fault", "risk", "weakness"] = "fault"
    topics: tuple[str, ...] = ()
    changes: str = ""  # the topic settings that mend it, from which `judge_topics` words the remedy

    @property
    def text(self) -> str:
        """The problem, after the topics that have it."""
        named, more = ", ".join(self.topics[:_NAMED_TOPICS]), len(self.topics) - _NAMED_TOPICS
        if more > 0:
            named += f" and {more} more"
        subject = f"topic {named} has " if len(self.topics) == 1 else f"topics {named} have "
        return subject + self.problem if self.topics else self.problem

    def __str__(self) -> str:
        return f"{self.text}; {self.remedy}"


def judge_topics(
    specs: list[TopicSpec],
    descriptions: Mapping[str, Any],
    configs: Mapping[str, Mapping[str, str]],
    brokers: str,
    replicas: int = 1,
) -> list[Finding]:
    """`replicas` is how many each should have. Topics with the same problem share a finding."""
    topics: defaultdict[Finding, list[str]] = defaultdict(list)
    for spec in specs:
        partitions, config = descriptions[spec.name].partitions, configs[spec.name]
        fewest = min(len(each.replicas) for each in partitions)
        for finding in (
            *_faults(spec, len(partitions), config),
            *_durability(spec, fewest, replicas, config),
            *_retention(spec, config),
        ):
            topics[finding].append(spec.name)
    return [
        replace(it, remedy=it.remedy or _alter(brokers, names, it.changes), topics=tuple(names))
        for it, names in topics.items()
    ]


def judge_planned(specs: list[TopicSpec]) -> list[Finding]:
    """The risks that the flags would bring to topics that do not exist yet."""
    return [
        Finding(
            f"topic {spec.name} would be created with {each.problem}",
            f"ask for {each.changes} or leave the setting out of --topic-config and --retention",
            each.weight,
        )
        for spec in specs
        for each in _retention(spec, spec.config)
    ]


def unapplied(
    specs: list[TopicSpec], configs: Mapping[str, Mapping[str, str]], settings: Settings
) -> list[str]:
    """A sentence for each value of `--topic-config` that these existing topics do not have."""
    topics: defaultdict[str, list[str]] = defaultdict(list)
    for spec in specs:
        applied = {"retention.ms"} if has_retention(spec.short, settings) else set()
        for name in sorted(spec.chosen - applied):
            if name in spec.config and spec.config[name] != configs[spec.name].get(name):
                topics[_assignment(name, spec.config[name])].append(spec.name)
    return [
        f"--topic-config {change} has no effect on topics that exist. To apply it, "
        + _alter(settings.bootstrap, names, change)
        for change, names in topics.items()
    ]


def _faults(spec: TopicSpec, count: int, config: Mapping[str, str]) -> Iterator[Finding]:
    if count != spec.partitions and spec.short not in (*INPUTS, *OUTPUTS, "members", "meta"):
        way_back = (
            "let the app fall idle, stop it and delete this topic, which a node creates again"
        )
        if spec.short in PER_EPOCH:
            way_back = f"stop the nodes and run `tidegate repartition APP --partitions {count}`"
        yield Finding(
            f"{count} partitions, and the app was laid out for {spec.partitions}", way_back
        )
    needs = spec.needs
    if wrong := [it for it in needs if contradicts(it, config.get(it) or needs[it], needs[it])]:
        yield Finding(
            f"{', '.join(f'{name}={config[name]}' for name in wrong)}, with which work could be "
            "lost, misjudged or stuck",
            "",
            changes=",".join(_assignment(name, needs[name]) for name in wrong),
        )


def _durability(
    spec: TopicSpec, replicas: int, wanted: int, config: Mapping[str, str]
) -> Iterator[Finding]:
    if replicas < wanted:
        yield Finding(
            f"a replication factor of {replicas} where there could be {wanted}, so one lost broker "
            "can lose work",
            "add replicas with `kafka-reassign-partitions.sh`",
            "weakness",
        )
    in_sync = int(config.get("min.insync.replicas") or 0)  # a service may not tell
    if replicas >= 3 and in_sync == 1:
        problem = "min.insync.replicas=1, so one lost broker can lose what it acknowledged"
        yield _risk(spec, problem, "min.insync.replicas", "2")
    if replicas > 1 and in_sync >= replicas:
        yield Finding(
            f"min.insync.replicas={in_sync} and {replicas} replicas, so work stops while any one "
            "broker is down",
            "add replicas with `kafka-reassign-partitions.sh`" if replicas < 3 else "",
            "weakness",
            changes="min.insync.replicas=2",
        )
    if replicas > 1 and config.get("unclean.leader.election.enable") == "true":
        problem = "unclean.leader.election.enable=true, so a failover can lose committed work"
        yield _risk(spec, problem, "unclean.leader.election.enable", "false")


def _retention(spec: TopicSpec, config: Mapping[str, str]) -> Iterator[Finding]:
    kept = int(config.get("retention.bytes") or -1)
    if spec.short in (*INTAKE, "commands") and 0 <= kept < _LEAST_BACKLOG_BYTES:
        problem = f"retention.bytes={kept}, so Kafka deletes a larger backlog unread"
        yield _risk(spec, problem, "retention.bytes", str(_LEAST_BACKLOG_BYTES))
    for brief in kept_too_briefly(spec.short, config):
        yield _risk(spec, brief.problem, brief.name, brief.usual)


def _risk(spec: TopicSpec, problem: str, name: str, value: str) -> Finding:
    """What the operator has chosen is only warned of."""
    return Finding(
        problem, "", "weakness" if name in spec.chosen else "risk", changes=f"{name}={value}"
    )


def _assignment(name: str, value: str) -> str:
    return f"{name}=[{value}]" if "," in value else f"{name}={value}"


def _alter(brokers: str, topics: list[str], changes: str) -> str:
    """A remedy that can be pasted into a shell. Kafka's tool takes one topic at a time."""
    tool = f"kafka-configs.sh --bootstrap-server {quote(brokers)} --alter --topic"
    if len(topics) == 1:
        return f"run `{tool} {topics[0]} --add-config {quote(changes)}`"
    return f"run `for t in {' '.join(topics)}; do {tool} $t --add-config {quote(changes)}; done`"
