"""Tells intake which workflows and events have deferred input, which later input must not pass.

A node's heartbeats list the names that its partitions keep such input of, and those that it has
just deferred. A name is *held* while a live node lists it, and then until the name's partition has
an owner again, since nobody speaks for a partition that is being restored.
"""

from collections.abc import Mapping

from tidegate.processors import tally
from tidegate.schemas.keys import partition_of, workflow_address
from tidegate.topology.roster import BEAT_MS, Roster

_ON_ITS_WAY_MS = 3 * BEAT_MS  # until a `Defer` is in its partition's heartbeats


class DeferredNames:
    def __init__(self, roster: Roster, partitions: int) -> None:
        self.held: set[str] = set()
        self.has_news = False  # that should not wait for the next heartbeat
        self._roster, self._partitions = roster, partitions
        self._deferred_ms: dict[str, int] = {}  # by this node

    def note(self, name: str) -> None:
        """This node has deferred input of that name."""
        self.has_news |= name not in self._deferred_ms
        self._deferred_ms[name] = self._roster.now_ms

    def to_list(self, tallies: Mapping[str, int]) -> tuple[str, ...]:
        """For a heartbeat, given the counts of this node's partitions."""
        since_ms, self.has_news = self._roster.now_ms - _ON_ITS_WAY_MS, False
        self._deferred_ms = {name: at for name, at in self._deferred_ms.items() if at > since_ms}
        counted = map(tally.parts, tallies)
        kept = {name for kind, name, at in counted if (kind, at) == ("waiting", "deploy")}
        return tuple(sorted(kept | self._deferred_ms.keys()))

    def review(self) -> None:
        """Act on what the roster has heard."""
        beats = self._roster.nodes.values()
        owned = {number for beat in beats for number in beat.partitions} if self.held else set()
        self.held = {
            name
            for name in self.held
            if partition_of(workflow_address(name), self._partitions) not in owned
        }.union(*(beat.deferred for beat in beats))
