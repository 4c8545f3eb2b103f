"""Decides, from the nodes' heartbeats, whose declarations govern the app.

Theory of operation. A node takes a *stamp* when it first starts with some declarations, above all
that it has heard, and keeps it on its disk. The live node with the highest stamp governs, and so do
those with the same declarations. The others are *outdated*, and leave intake to them.

Partitions do not know who is live. They keep the plan with the highest stamp that they were sent.
So a governing node that hears of different declarations with a higher stamp, which happens when
their last node has gone, sends its own again under a higher one still. That *plan stamp* does not
change its place among the nodes, so a newer node that was away governs again on its return.

Invariants:
- A node that restarts with unchanged declarations keeps its stamp. So the order of restarts never
  changes the order of deploys.
- A node sends a plan only after it has read that plan's stamp back in its own heartbeat. So no
  partition has a stamp that the other nodes cannot hear of.
- An outdated node returns to intake only with a plan that will govern.
"""

from collections.abc import Callable

from msgspec import Struct

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.topology.roster import SILENCE_MS, Deploy, NodeBeat, Roster


class Identity(Struct, frozen=True):
    """What a node keeps across restarts: its id, and which declarations it last started with."""

    id: str
    fingerprint: str = ""
    stamp_ms: int = 0


class Governance:
    def __init__(
        self,
        catalog: Catalog,
        identity: Identity,
        remember: Callable[[Identity], None],
        roster: Roster,
    ) -> None:
        self.fingerprint = catalog.fingerprint
        self.workflows, self.events = tuple(catalog.workflows), tuple(catalog.events)
        self.stamp_ms = 0  # 0 until it has read its own heartbeat, and so all earlier ones
        self.next_plan_stamp_ms = 0  # what its heartbeats say
        self.plan_stamp_ms = 0  # what it sends its plan with; 0 until it may
        self.outdated = False
        self._identity, self._remember, self._roster = identity, remember, roster
        self._read_back_ms = 0

    def hear_own(self, beat: NodeBeat) -> None:
        self._read_back_ms = beat.plan_stamp_ms
        if self.stamp_ms:
            return
        before = self._identity
        highest_ms = max(self._highest_stamp(beat.sent_ms), before.stamp_ms + 1)
        if before.fingerprint == self.fingerprint:
            self.stamp_ms = before.stamp_ms
        else:
            self.stamp_ms = highest_ms
            self._remember(Identity(before.id, self.fingerprint, self.stamp_ms))
        # The partitions may have a plan whose nodes left too long ago to be heard of.
        self.next_plan_stamp_ms = self.stamp_ms if self._newer_is_live() else highest_ms

    def review(self) -> None:
        """Act on what the roster has heard."""
        if not self.stamp_ms:
            return
        if self._newer_is_live() or (self.outdated and self._newer_may_be_live()):
            self.outdated = True
            self.plan_stamp_ms = self.plan_stamp_ms or self._read_back_ms
        elif any(each.plan_stamp_ms >= self.next_plan_stamp_ms for each in self._others()):
            self.next_plan_stamp_ms = self._highest_stamp(self._roster.now_ms)
        elif self._read_back_ms == self.next_plan_stamp_ms:
            self.outdated, self.plan_stamp_ms = False, self._read_back_ms

    def last_declared_ms(self, name: str, is_event: bool) -> int | None:
        """When a node was last heard whose code has this name, and may be the app's next.

        That is any live node, and a newer one that has gone. None if there is no such node.
        """
        live = {each.fingerprint for each in self._roster.nodes.values()}
        heard = [
            each.heard_ms
            for each in self._others()
            if (each.fingerprint in live or each.stamp_ms > self.stamp_ms)
            and name in (each.events if is_event else each.workflows)
        ]
        return max(heard, default=None)

    def _others(self) -> list[Deploy]:
        return [it for it in self._roster.deploys.values() if it.fingerprint != self.fingerprint]

    def _highest_stamp(self, now_ms: int) -> int:
        return max([now_ms, *(each.plan_stamp_ms + 1 for each in self._roster.deploys.values())])

    def _newer_is_live(self) -> bool:
        newest = self._roster.newest_node()
        return (
            newest is not None
            and (newest.stamp_ms, newest.id) > (self.stamp_ms, self._identity.id)
            and newest.fingerprint != self.fingerprint
        )

    def _newer_may_be_live(self) -> bool:
        """Nobody could be heard a moment ago, or a node with other code has yet to take a stamp."""
        roster = self._roster
        return roster.now_ms - roster.outage_ms <= SILENCE_MS or any(
            not each.stamp_ms and each.fingerprint not in ("", self.fingerprint)
            for each in roster.nodes.values()
        )
