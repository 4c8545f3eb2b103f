"""An app's topics: their names, their settings, and who may touch them. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

from tidegate.schemas.limits import MIB, RECORD_BYTES
from tidegate.schemas.records import INPUTS, OUTPUTS
from tidegate.schemas.stored import FORMAT, Stored
from tidegate.topology.settings import Settings

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS

INTAKE = (*INPUTS, "asks")
PER_EPOCH = ("commands", "changelog")
ALL = (*INPUTS, *OUTPUTS, *PER_EPOCH, "asks", "tasks", "members", "meta")
ROLES = ("node", "worker", "sources", "console", "client")
META_KEY = b"layout"

_DEFAULT_RETENTION_MS = {"members": HOUR_MS, "tasks": DAY_MS}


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
    config: Mapping[str, str]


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
        "tasks": layout.task_partitions,
        "asks": layout.task_partitions,
    }
    return [
        TopicSpec(
            short,
            topic_name(app_name, short, layout.epoch),
            counts.get(short, layout.partitions),
            _config(short, settings),
        )
        for short in ALL
    ]


def _config(short: str, settings: Settings) -> dict[str, str]:
    config: dict[str, object] = {"max.message.bytes": RECORD_BYTES}
    if short in ("changelog", "meta"):
        # Only closed segments are compacted, and a restore reads whatever is not.
        config |= {"cleanup.policy": "compact", "segment.bytes": 32 * MIB, "segment.ms": DAY_MS}
    else:
        kept_ms = settings.retention.get(short, _DEFAULT_RETENTION_MS.get(short, 7 * DAY_MS))
        config |= {
            "cleanup.policy": "delete",
            "retention.ms": -1 if kept_ms is None else kept_ms,
            "retention.bytes": -1,
            "segment.ms": min(DAY_MS, max(kept_ms or DAY_MS, 10_000)),
        }
    if short in (*INTAKE, "commands", "members"):
        config["message.timestamp.type"] = "LogAppendTime"
    return {name: str(value) for name, value in config.items()}


def acls(app_name: str, role: str, source_topics: Iterable[str] = ()) -> list[Acl]:
    """The least that a role needs. READ and WRITE each imply DESCRIBE."""
    own = f"{app_name}."

    def topics(operation: str, *shorts: str) -> list[Acl]:
        return [Acl("TOPIC", own + short, "LITERAL", (operation,)) for short in shorts]

    groups = Acl("GROUP", own, "PREFIXED", ("READ",))
    client = [*topics("WRITE", *INPUTS), *topics("READ", *OUTPUTS, "members"), groups]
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
            groups,
        ],
        "console": [
            *topics("WRITE", *INPUTS),  # starts and events are for retrying dead letters
            *topics("READ", *(each for each in OUTPUTS if each != "cancellations"), "members"),
            # The retry of a source's dead letter reads the original record.
            *(Acl("TOPIC", topic, "LITERAL", ("READ",)) for topic in source_topics),
            Acl("GROUP", reader_group(app_name), "LITERAL", ("READ",)),
        ],
        "client": client,
    }[role]
