"""Decides, from the nodes' heartbeats, which copies a node keeps and when it may join the group.

Theory of operation. Only the group gives out partitions, and its rule is fixed: it sorts its
members by id, and gives each an equal range. So any node can work out who would own a partition
after others have gone or come. Whichever N members go, it falls to one of N + 1 neighbours in that
order, and its owner is one of them. The other N are its *standbys*.

A node starts outside the group, and says that it is *warming*. Every node then copies what it would
hold with the newcomer, which joins once that takes no partition from a warm store to a cold one.
A member that finds its own stores far behind, as after a long freeze, leaves and warms up again.

Invariants:
- No guarantee depends on anything here. A wrong forecast costs a longer restore.
- A node that has heard of no warm store elsewhere joins at once, since it can delay nobody.
- One that has heard of some goes on warming although they fall silent. They may only be cut off,
  and if they are gone it has the same rows to restore either way.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache

from tidegate.topology.roster import BEAT_MS, SILENCE_MS, NodeBeat, Roster

_RETURN_MS = 600_000  # for how long a node that has gone is expected back
# From about a session of the group, to when Kafka has aborted the node's transaction by itself.
_FALLEN_MS = range(5000, 30_000)


def holders(nodes: Iterable[str], partitions: int, standbys: int = 0) -> list[list[str]]:
    """By partition, its owner and its standbys in a group of these nodes, in the order of ids."""
    ordered = sorted(nodes, key=lambda node: f"{node}-")  # as each one's name in the group begins
    firsts = _ranges(max(1, len(ordered) - standbys), partitions)
    return [ordered[first : first + standbys + 1] for first in firsts]


@lru_cache(64)
def _ranges(members: int, partitions: int) -> tuple[int, ...]:
    """By partition, the place of the member that Kafka's range assignor gives it to."""
    each, extra = divmod(partitions, members)
    return tuple(place for place in range(members) for _ in range(each + (place < extra)))


class Succession:
    def __init__(self, node_id: str, partitions: int, standbys: int, roster: Roster) -> None:
        self.warming = True
        self.wanted: set[int] = set()  # the partitions whose stores it should keep current
        self._kept: set[int] = set()  # and those that it will want if gone nodes return
        self._id, self._partitions, self._standbys = node_id, partitions, standbys
        self._roster = roster
        self._warm_elsewhere: set[int] = set()  # at any time since it began to warm up
        self._last_heard: dict[str, tuple[NodeBeat, int]] = {}
        self._fenced: dict[str, int] = {}  # when each was last heard before that
        self._shape: object = None  # of the cluster, when `wanted` was worked out

    @property
    def someone_warms(self) -> bool:
        return self.warming or any(beat.warming for beat in self._others())

    @property
    def spare(self) -> set[int]:
        """The partitions that it need not keep, and of which another node has a warm store."""
        return {number for beat in self._others() for number in beat.warm} - self._kept

    def review(self) -> None:
        """Act on what the roster has heard."""
        roster, others = self._roster, self._others()
        self._last_heard = {
            node: last
            for node, last in self._last_heard.items()
            if roster.now_ms - last[1] < _RETURN_MS
        } | {beat.id: (beat, roster.heard_ms[beat.id]) for beat in others}
        if self.warming:
            self._warm_elsewhere.update(*(beat.warm for beat in others if not beat.warming))
        members, newcomers = self._members(), self._newcomers()
        shape = (members, newcomers, set(self._last_heard))
        # Just after an outage, those who are missing have most likely not been heard yet.
        unsure = roster.now_ms - roster.outage_ms <= SILENCE_MS
        if shape != self._shape and not (unsure and self.wanted and shape[2] - members - newcomers):
            self._shape = shape
            groups = [members, members | newcomers, *(members | {each} for each in newcomers)]
            self.wanted = set().union(*map(self._held_in, groups))
            self._kept = self.wanted | self._held_in({self._id, *self._last_heard})

    def join_if_warm(self, warm: Collection[int]) -> None:
        """End the warm-up if it may join now, by itself or together with all other newcomers."""
        members = self._members()
        groups = (members | {self._id}, members | self._newcomers())
        if any(self._is_ready(group, members, warm) for group in groups):
            self.warming = False
            self.review()

    def give_way(self) -> bool:
        """Warm up again, if every partition that would move then has a warm store to go to."""
        roster, members = self._roster, self._members()
        warm = {
            beat.id: beat.warm
            for beat in self._others()
            if roster.now_ms - roster.heard_ms[beat.id] <= 2 * BEAT_MS
        }
        before, after = (holders(it, self._partitions) for it in (members, members - {self._id}))
        if self.warming or not all(
            new == old or (new and number in warm.get(new[0], ()))
            for number, (old, new) in enumerate(zip(before, after, strict=True))
        ):
            return False
        self.warming, self._warm_elsewhere = True, set()
        self.review()
        return True

    def is_alone_with(self, fingerprint: str) -> bool:
        """Whether no member of the group has these declarations."""
        return all(beat.warming or beat.fingerprint != fingerprint for beat in self._others())

    def take_fallen(self, owned: Collection[int]) -> list[str]:
        """The silent nodes that these partitions were taken from. Each is given once."""
        self._fenced = {node: at for node, at in self._fenced.items() if node in self._last_heard}
        fallen = {
            node: heard_ms
            for node, (beat, heard_ms) in self._last_heard.items()
            if self._roster.now_ms - heard_ms in _FALLEN_MS
            and self._fenced.get(node) != heard_ms
            and any(number in owned for number in (*beat.partitions, *beat.restoring))
        }
        self._fenced |= fallen
        return list(fallen)

    def _is_ready(self, group: set[str], members: set[str], own_warm: Collection[int]) -> bool:
        others = {beat.id: beat for beat in self._others()}
        warm = {node: set(beat.warm) for node, beat in others.items()} | {self._id: set(own_warm)}
        before, after = holders(members, self._partitions), holders(group, self._partitions)
        for number in self._warm_elsewhere:
            if after[number] != before[number] and number not in warm[after[number][0]]:
                return False
        working = {number for beat in others.values() for number in beat.partitions}
        if len(working) < self._partitions:
            return True  # work waits, perhaps for this very node after a restart
        # Else there is time for the standbys too. Another node may have been told to keep fewer.
        held = holders(group, self._partitions, self._standbys)
        return all(
            number in warm[node] or (node != self._id and number not in others[node].standbys)
            for number in self._warm_elsewhere
            for node in held[number]
        )

    def _held_in(self, group: set[str]) -> set[int]:
        held = holders(group, self._partitions, self._standbys)
        return {number for number, nodes in enumerate(held) if self._id in nodes}

    def _others(self) -> list[NodeBeat]:
        beats = self._roster.nodes.values()
        return [it for it in beats if it.id != self._id and it.awaits_migration_since_ms is None]

    def _members(self) -> set[str]:
        others = {beat.id for beat in self._others() if not beat.warming}
        return others if self.warming else others | {self._id}

    def _newcomers(self) -> set[str]:
        others = {beat.id for beat in self._others() if beat.warming}
        return others | {self._id} if self.warming else others
