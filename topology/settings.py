"""What the operator chooses. Importing it loads neither Kafka nor RocksDB."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tidegate.schemas.errors import ConfigError
from tidegate.schemas.records import INPUTS, OUTPUTS

DEFAULT_BROKERS = "127.0.0.1:9092"
RETAINED_TOPICS = (*INPUTS, *OUTPUTS, "commands", "asks", "tasks")


@dataclass(frozen=True)
class Settings:
    """`partitions`, `replication_factor` and `topic_config` count only when topics are created."""

    brokers: str | None = None  # else `bootstrap.servers` of `kafka_config`, else the local broker
    state_dir: Path = Path(".tidegate")
    partitions: int = 12
    replication_factor: int | None = None  # else 3, or as many brokers as there are
    retention: Mapping[str, int | None] = field(default_factory=dict)  # in ms; None is for ever
    encoding: Literal["avro", "json"] = "avro"
    kafka_config: Mapping[str, object] = field(default_factory=dict, repr=False)
    schema_registry: str | None = field(default=None, repr=False)  # a URL may hold a password
    accept_lost_input: bool = False
    # By NAME or TOPIC:NAME. None leaves a setting to the broker.
    topic_config: Mapping[str, str | None] = field(default_factory=dict)
    standbys: int = 1  # how many other nodes keep a warm copy of each partition

    def __post_init__(self) -> None:
        if self.standbys < 0:
            raise ConfigError(f"standbys is {self.standbys}; it must be at least 0")
        if self.partitions < 1:
            raise ConfigError(f"partitions is {self.partitions}; it must be at least 1")
        if self.replication_factor is not None and self.replication_factor < 1:
            raise ConfigError(
                f"the replication factor is {self.replication_factor}; it must be at least 1"
            )
        if self.encoding not in ("avro", "json"):
            raise ConfigError(f"encoding {self.encoding!r} is not known; use avro or json")
        for topic, retention_ms in self.retention.items():
            if topic not in RETAINED_TOPICS:
                why = (
                    "it is compacted and kept"
                    if topic in ("changelog", "history")
                    else "no such topic"
                )
                raise ConfigError(
                    f"retention of {topic!r} cannot be set: {why}; "
                    f"choose from {', '.join(RETAINED_TOPICS)}"
                )
            if retention_ms is not None and retention_ms < 1:
                raise ConfigError(f"retention of {topic!r} must be more than 0, or forever")

    @property
    def bootstrap(self) -> str:
        config = self.kafka_config
        named = config.get("bootstrap.servers") or config.get("metadata.broker.list")
        return self.brokers or str(named or DEFAULT_BROKERS)
