"""A consumer group: the classic protocol, static members and the range assignor.

It fences nothing by itself. Only a transaction that sends offsets is checked against it.
"""

from tidegate.topology.ports import Assignment

SESSION_MS = 6000
HEARTBEAT_MS = 500


class Coordinator:
    def __init__(self, world, counts):
        self._world, self._counts = world, counts
        self.generation = 0
        self.members = {}  # by static id
        self._joined = None  # the ids that have joined again, during a rebalance

    def accepts(self, membership):
        member, generation = membership
        return generation == self.generation and self.members.get(member.id) is member

    def join(self, member):
        before, self.members[member.id] = self.members.get(member.id), member
        if before not in (None, member) and self._joined is None:
            member.give(before.shards, self.generation)  # a static member is back
            return
        self.rebalance()
        self._joined.add(member.id)
        self._complete()

    def remove(self, member):
        if self.members.get(member.id) is member:
            del self.members[member.id]
            self.rebalance()
            self._complete()

    def rebalance(self):
        if self._joined is None:
            self._joined = set()
            for member in self.members.values():
                member.tell_to_rejoin()

    def _complete(self):
        if not self._joined.issuperset(self.members):
            return
        self._joined = None
        self.generation += 1
        members = [member for _, member in sorted(self.members.items())]
        shares = {member: [] for member in members}
        for topic, count in self._counts.items():
            takers = [member for member in members if topic in member.topics]
            # The first ones get a partition more, and each gets a range.
            dealt = sorted(number % len(takers) for number in range(count if takers else 0))
            for number, place in enumerate(dealt):
                shares[takers[place]].append((topic, number))
        for member, shards in shares.items():
            member.give(frozenset(shards), self.generation)


class Member:
    """It learns of a rebalance by its next heartbeat, and works on its old share until then."""

    def __init__(self, world, coordinator, static_id, topics, wake):
        self._world, self._coordinator, self._wake = world, coordinator, wake
        self.id, self.topics = static_id, topics
        self.shards = frozenset()
        self.assignment = None
        self._rejoin_ms = None
        self._silences = 0
        coordinator.join(self)

    def poll(self):
        if self._rejoin_ms is not None and self._rejoin_ms <= self._world.now_ms:
            self._rejoin_ms = self.assignment = None
            self._coordinator.join(self)
            return None
        return self.assignment

    def give(self, shards, generation):
        self.shards, self._rejoin_ms = shards, None
        self.assignment = Assignment(shards, (self, generation))
        self._wake()

    def tell_to_rejoin(self):
        delay_ms = self._world.between(1, HEARTBEAT_MS)
        self._rejoin_ms = self._world.now_ms + delay_ms
        self._world.after(delay_ms, self._wake)

    def fall_silent(self):
        self._world.after(SESSION_MS, self._expire, self._silences)

    def speak_again(self):
        self._silences += 1
        if self._coordinator.members.get(self.id) is not self:
            self.tell_to_rejoin()

    def _expire(self, silences):
        if silences == self._silences:
            self._coordinator.remove(self)
