"""Keeps the node subscribed to the topics that it should share with the others.

It leaves intake to nodes with newer declarations, and takes no partitions while it warms up.
"""

import logging
from collections.abc import Collection

from tidegate.topology.engine.governance import Governance
from tidegate.topology.engine.succession import Succession
from tidegate.topology.ports import Clock, Group
from tidegate.topology.roster import BEAT_MS
from tidegate.topology.topics import INTAKE

log = logging.getLogger("tidegate.node")


class Subscription:
    def __init__(
        self, group: Group, governance: Governance, succession: Succession, clock: Clock
    ) -> None:
        self._group, self._clock = group, clock
        self._governance, self._succession = governance, succession
        self._topics: tuple[str, ...] = ()
        self._was_outdated = False
        self._warming_ticks_ms: int | None = None  # since when it has had to wait

    @property
    def is_held_back(self) -> bool:
        """Whether it has found that it must warm up before it joins."""
        return self._warming_ticks_ms is not None

    def review(self, warm: Collection[int]) -> None:
        """Subscribe anew if need be. `warm` has the partitions whose stores are current."""
        if not self._governance.plan_stamp_ms:
            return
        if self._succession.warming:
            self._succession.join_if_warm(warm)
        if (topics := self._choose_topics(self._choose_intake())) != self._topics:
            self._group.join(topics)
            self._topics = topics

    def _choose_intake(self) -> tuple[str, ...]:
        outdated = self._governance.outdated
        if outdated and not self._was_outdated:
            log.info("a node with newer declarations is live, and takes over intake")
        elif self._was_outdated and not outdated:
            log.warning("the nodes with newer declarations have gone, so these govern again")
        self._was_outdated = outdated
        return () if outdated else INTAKE

    def _choose_topics(self, intake: tuple[str, ...]) -> tuple[str, ...]:
        if not self._succession.warming:
            self._warming_ticks_ms = None
            return (*intake, "commands")
        if self._warming_ticks_ms is None:
            self._warming_ticks_ms = self._clock.ticks_ms()
            log.info("warming up, while other nodes do the work")
        # Intake needs no state, and outdated nodes leave it. A short warm-up is worth no rebalance.
        is_long = self._clock.ticks_ms() - self._warming_ticks_ms > BEAT_MS
        is_needed = is_long and self._succession.is_alone_with(self._governance.fingerprint)
        return intake if is_needed or self._topics == INTAKE else ()
