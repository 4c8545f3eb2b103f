"""An app's topics: their names, their settings, and who may touch them. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple
from zlib import crc32

from tidegate.schemas.errors import ConfigError
from tidegate.schemas.limits import MIB, RECORD_BYTES
from tidegate.schemas.records import INPUTS, OUTPUTS
from tidegate.schemas.stored import FORMAT, Stored
from tidegate.topology.settings import Settings

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS

INTAKE = (*INPUTS, "asks")
PER_EPOCH = ("commands", "changelog", "history")
OF_ROWS = ("changelog", "history")
ALL = (*INPUTS, *OUTPUTS, *PER_EPOCH, "asks", "tasks", "members", "meta", "transactions")
BOOKMARKS = "bookmarks"  # nodes create it, and only sources use it
RETRIES = "retries"  # nodes create it, and it says which dead letters were retried
CREATED = (*ALL, BOOKMARKS, RETRIES)
ROLES = ("node", "worker", "sources", "console", "client")
META_KEY = b"layout"
REPLICAS = 3

_DEFAULT_RETENTION_MS = {"members": HOUR_MS, "watches": HOUR_MS, "tasks": DAY_MS}
_KEPT_AS = {RETRIES: "dead-letters"}  # by topic, the one whose --retention it follows
_NOT_SHOWN = ("cancellations", "watches")  # by the console
_UNREAD = "so Kafka deletes work unread whenever the nodes are down or behind for that long"
# By topic: the setting that says how long it keeps what is still needed, and what too little costs.
_KEEPING = {
    **dict.fromkeys((*INTAKE, "commands"), ("retention.ms", _UNREAD)),
    "tasks": ("retention.ms", "so a worker that falls behind can miss its runs"),
    "members": ("retention.ms", "so a node can miss the others' heartbeats"),
    "transactions": ("retention.ms", "so a torn transaction can go unrepaired"),
    "changelog": ("delete.retention.ms", "so a restore that takes longer never ends"),
}
_LEAST_KEPT_MS = HOUR_MS
# Those that a cluster may refuse, from the one that matters most to the one that matters least.
_OPTIONAL = (
    "min.insync.replicas",
    "unclean.leader.election.enable",
    "retention.bytes",
    "max.compaction.lag.ms",
    "segment.bytes",
    "segment.ms",
)
_SEGMENT_BYTES = 50 * MIB  # the least that Confluent Cloud takes


class Layout(Stored):
    """The value of the `meta` topic: where the app's state is."""

    format: int
    epoch: int
    partitions: int
    task_partitions: int  # of `tasks` and `asks`; it never changes
    moving_to: int | None = None  # the epoch that an unfinished repartition writes

    @classmethod
    def first(cls, partitions: int) -> "Layout":
        return cls(FORMAT, 1, partitions, partitions)

    def task_partition_of(self, worker: str) -> int:
        return crc32(worker.encode()) % self.task_partitions


@dataclass(frozen=True)
class TopicSpec:
    short: str
    name: str
    partitions: int
    config: Mapping[str, str]  # to create it with
    needs: Mapping[str, str]  # what the guarantees rest on
    chosen: frozenset[str]  # the settings that the operator gave, or left to the broker

    @property
    def optional(self) -> tuple[str, ...]:
        return tuple(it for it in _OPTIONAL if it in self.config and it not in self.chosen)

    def replicated(self, replicas: int) -> "TopicSpec":
        """With the settings under which a lost broker loses nothing that was acknowledged."""
        durable = {"unclean.leader.election.enable": "false"} if replicas > 1 else {}
        if replicas >= 3:
            durable["min.insync.replicas"] = "2"
        added = {name: value for name, value in durable.items() if name not in self.chosen}
        return replace(self, config={**self.config, **added})


class BriefKeeping(NamedTuple):
    name: str  # of the setting
    problem: str
    usual: str  # the value that mends it


class Acl(NamedTuple):
    """In the words of `kafka-acls.sh`: TOPIC, "docs.", PREFIXED, (READ, WRITE)."""

    resource: str
    name: str
    pattern: str
    operations: tuple[str, ...]


def topic_name(app_name: str, short: str, epoch: int = 1) -> str:
    return f"{app_name}.{short}.{epoch}" if short in PER_EPOCH else f"{app_name}.{short}"


def node_group(app_name: str) -> str:
    return f"{app_name}.nodes"


def reader_group(app_name: str) -> str:
    """For consumers that choose their own offsets. They never join it, or commit to it."""
    return f"{app_name}.readers"


def topic_specs(app_name: str, settings: Settings, layout: Layout | None = None) -> list[TopicSpec]:
    layout = layout or Layout.first(settings.partitions)
    counts = {
        "members": 1,
        "meta": 1,
        "transactions": 1,
        BOOKMARKS: 1,
        RETRIES: 1,
        "tasks": layout.task_partitions,
        "asks": layout.task_partitions,
    }
    return [
        _spec(
            short,
            topic_name(app_name, short, layout.epoch),
            counts.get(short, layout.partitions),
            settings,
        )
        for short in CREATED
        if short != "history" or layout.format == FORMAT  # else the migration makes it
    ]


def check_topic_config(settings: Settings) -> None:
    """Refuses what would make topics on which a node does not run."""
    for key in settings.topic_config:
        topic, colon, _ = key.rpartition(":")
        if colon and topic not in CREATED:
            raise ConfigError(
                f"--topic-config names {topic!r}, which is not a topic; "
                f"choose from {', '.join(CREATED)}"
            )
    for spec in topic_specs("", settings):
        for name, needed in spec.needs.items():
            if contradicts(name, spec.config.get(name, needed), needed):
                raise ConfigError(
                    f"--topic-config gives the topic {spec.short} {name}={spec.config[name]}, and "
                    f"Tidegate needs {needed} there; leave it out, or name another topic before it"
                )
    for_all = {name: value for name, value in settings.topic_config.items() if value is not None}
    for short in CREATED:
        for brief in kept_too_briefly(short, for_all):
            raise ConfigError(
                f"--topic-config gives every topic, and so also {short}, {brief.problem}; give at "
                f"least {_LEAST_KEPT_MS}, or name the topic that you mean before it"
            )


def kept_too_briefly(short: str, config: Mapping[str, str]) -> Iterator[BriefKeeping]:
    name, cost = _KEEPING.get(short, ("", ""))
    if (value := config.get(name) or "").isdecimal() and int(value) < _LEAST_KEPT_MS:
        usual = _config(short, Settings()).get(name, str(DAY_MS))
        yield BriefKeeping(name, f"{name}={value}, {cost}", usual)


def contradicts(name: str, value: str, needed: str) -> bool:
    if name == "max.message.bytes":
        return not value.isdecimal() or int(value) < int(needed)
    return value != needed


def has_retention(short: str, settings: Settings) -> bool:
    """Whether `--retention` says how long the topic is kept."""
    return _KEPT_AS.get(short, short) in settings.retention


def _spec(short: str, name: str, partitions: int, settings: Settings) -> TopicSpec:
    own, given = _config(short, settings), settings.topic_config
    # How outputs are kept is up to their readers.
    needed = () if short in OUTPUTS else ("cleanup.policy", "message.timestamp.type")
    needs = {key: own[key] for key in (*needed, "max.message.bytes") if key in own}
    chosen = {key: value for key, value in given.items() if ":" not in key}
    chosen |= {key.partition(":")[2]: given[key] for key in given if key.startswith(f"{short}:")}
    if has_retention(short, settings):
        chosen["retention.ms"] = own["retention.ms"]
    config = {key: value for key, value in {**own, **chosen}.items() if value is not None}
    return TopicSpec(short, name, partitions, config, needs, frozenset(chosen))


def _config(short: str, settings: Settings) -> dict[str, str]:
    config: dict[str, object] = {"max.message.bytes": RECORD_BYTES}
    if short in (*OF_ROWS, "meta", BOOKMARKS):
        # Only closed segments are compacted, and a restore reads whatever is not.
        config |= {
            "cleanup.policy": "compact",
            "segment.bytes": _SEGMENT_BYTES,
            "segment.ms": DAY_MS,
        }
    elif short == "transactions":
        # The last manifests must outlast any downtime, so only newer ones push them out.
        config |= {"cleanup.policy": "delete", "retention.ms": -1}
        config |= {"retention.bytes": _SEGMENT_BYTES, "segment.bytes": _SEGMENT_BYTES}
    else:
        usual_ms = _DEFAULT_RETENTION_MS.get(short, 7 * DAY_MS)
        kept_ms = settings.retention.get(_KEPT_AS.get(short, short), usual_ms)
        config |= {
            "cleanup.policy": "delete",
            "retention.ms": -1 if kept_ms is None else kept_ms,
            "retention.bytes": -1,
            "segment.ms": min(DAY_MS, max(kept_ms or DAY_MS, 10_000)),
        }
    if short in OF_ROWS:  # so that an erased tenant's rows go, however little else changes
        config["max.compaction.lag.ms"] = DAY_MS
    if short in (*INTAKE, "commands", "members"):
        config["message.timestamp.type"] = "LogAppendTime"
    return {name: str(value) for name, value in config.items()}


def acls(app_name: str, role: str, source_topics: Iterable[str] = ()) -> list[Acl]:
    """The least that a role needs. READ and WRITE each imply DESCRIBE."""
    own = f"{app_name}."

    def topics(operation: str, *shorts: str) -> list[Acl]:
        return [Acl("TOPIC", own + short, "LITERAL", (operation,)) for short in shorts]

    groups = Acl("GROUP", own, "PREFIXED", ("READ",))
    retries = Acl("TOPIC", own + RETRIES, "LITERAL", ("READ", "WRITE"))
    client = [*topics("WRITE", *INPUTS), *topics("READ", *OUTPUTS, "members"), retries, groups]
    manage = ("CREATE", "DESCRIBE_CONFIGS")  # to change a retention later, also ALTER_CONFIGS
    return {
        "node": [
            Acl("TOPIC", own, "PREFIXED", ("READ", "WRITE", *manage)),
            groups,
            Acl("TRANSACTIONAL_ID", own, "PREFIXED", ("WRITE",)),
        ],
        "worker": [
            *topics("READ", "tasks", "meta"),
            *topics("WRITE", "members"),
            Acl("TOPIC", f"{own}commands.", "PREFIXED", ("WRITE",)),
            Acl("GROUP", reader_group(app_name), "LITERAL", ("READ",)),
        ],
        "sources": [
            *(Acl("TOPIC", topic, "LITERAL", ("READ",)) for topic in source_topics),
            *topics("WRITE", "starts", "events", "dead-letters"),
            Acl("TOPIC", own + BOOKMARKS, "LITERAL", ("READ", "WRITE")),
            groups,
        ],
        "console": [
            *topics("WRITE", *INPUTS),  # starts and events are for retrying dead letters
            *topics("READ", *(each for each in OUTPUTS if each not in _NOT_SHOWN), "members"),
            retries,
            # The retry of a source's dead letter reads the original record.
            *(Acl("TOPIC", topic, "LITERAL", ("READ",)) for topic in source_topics),
            Acl("GROUP", reader_group(app_name), "LITERAL", ("READ",)),
        ],
        "client": client,
    }[role]
