"""How a node reports to monitoring. An observer is called on the node's own thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tidegate.schemas.effects import Effects


@dataclass(frozen=True)
class Vitals:
    partitions: list[int] = field(default_factory=list)
    restoring: list[int] = field(default_factory=list)
    lag: dict[str, int] = field(default_factory=dict)  # unread offsets, by topic
    tallies: dict[str, int] = field(default_factory=dict)  # summed over its partitions
    workers: int = 0
    warming: bool = False
    standbys: dict[int, int] = field(default_factory=dict)  # offsets behind, by partition
    warm: tuple[int, ...] = ()  # the partitions, owned or not, whose stores are current


class Observer(Protocol):
    def committed(self, effects: Effects, seconds: float, late_ms: Sequence[int]) -> None:
        """Called after each commit. `late_ms` says how late each of its timers fired."""

    def aborted(self, reason: str) -> None: ...

    def measured(self, vitals: Vitals) -> None:
        """Called with every heartbeat."""
