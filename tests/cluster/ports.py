"""The engine's log, group and clock, on the simulated Kafka. Faults strike at named points."""

from tests.cluster.group import Member
from tests.cluster.kafka import DELETE_RETENTION_MS, TRANSACTION_TIMEOUT_MS
from tidegate.topology.ports import TAG_HEADER, Interrupted

# In the order that a node passes them. "lookup" is any request for offsets.
POINTS = ("lookup", "restore", "poll", "begun", "writing", "written", "offsets", "committed")


class SimulatedClock:
    def __init__(self, world):
        self._world = world
        self.offset_ms = 0
        self.slow_readings = 0  # each takes time, so that a transaction's budget runs out

    def now_ms(self):
        return self._world.now_ms + self.offset_ms

    def ticks_ms(self):
        if self.slow_readings:
            self.slow_readings -= 1
            self._world.now_ms += self._world.between(0, 60)
        return self._world.now_ms


class SimulatedGroup:
    def __init__(self, world, coordinator, node_id, wake):
        self._world, self._coordinator = world, coordinator
        self._node_id, self._wake = node_id, wake
        self.member = None
        self.last = None  # the assignment that the engine works by

    def join(self, topics):
        self.leave()
        if not topics:
            return
        static_id = f"{self._node_id}-{len(topics)}"
        self.member = Member(self._world, self._coordinator, static_id, topics, self._wake)

    def assignment(self):
        self.last = self.member and self.member.poll()
        return self.last

    def leave(self):
        if self.member:
            self._coordinator.remove(self.member)
        self.member = None


class SimulatedLog:
    """`poll` never waits. It notes how long it was asked to, and the node sleeps afterwards."""

    delete_retention_ms = DELETE_RETENTION_MS
    hang_ms = TRANSACTION_TIMEOUT_MS + 20_000

    def __init__(self, cluster, node_id, reach, wake):
        self._world, self._kafka = cluster.world, cluster.kafka
        self._coordinator = cluster.coordinator
        self._id, self._reach, self._wake = node_id, reach, wake
        self._epoch = None
        self._positions, self._watched = {}, set()
        self._began_ms = 0
        self._label = []
        self.origins = dict.fromkeys(self._kafka.counts, "")
        self.open = None
        self.patience_ms = 0
        self.commits = self.overlaps = 0
        self.fetches_are_stale = False

    def reset(self):
        self._reach("lookup")
        if self.open or self._epoch is None:
            self._epoch, self.open = self._kafka.init_producer(self._id), None

    def fence(self, node_id):
        self._reach("lookup")
        if self._world.chance(0.8):
            self._world.struck("fenced by an heir", node_id)
            self._kafka.init_producer(node_id)

    def close(self):
        self.stop_reading(list(self._positions))
        self.hang()

    def hang(self):
        if self.open:
            self._kafka.left_open(self.open, self._began_ms)

    def refresh(self):
        self._reach("lookup")

    def shards(self, topics):
        return [(topic, n) for topic in topics for n in range(self._kafka.counts.get(topic, 0))]

    def scan(self, ranges, committed):
        self._reach("lookup")
        for shard, (low, high) in ranges.items():
            for record in self._kafka.logs[shard].scan(low, high, committed):
                yield shard, record

    def set_by_others(self, shards):
        return {}

    def committed(self, shards):
        self._reach("lookup")
        return self._kafka.stable_offsets(shards)

    def starts(self, shards):
        return dict.fromkeys(shards, 0)

    def ends(self, shards, stable):
        self._reach("lookup")
        logs = self._kafka.logs
        return {s: logs[s].stable if stable else len(logs[s].slots) for s in shards}

    def offset_at(self, shard, at_ms):
        slots = self._kafka.logs[shard].slots
        return next((it.offset for it in slots if it and it.at_ms >= at_ms), len(slots))

    def read(self, positions):
        for shard, position in positions.items():
            assert shard not in self._positions, f"{shard} is being read already"
            self._positions[shard] = position
            if shard[0] != "members":  # heartbeats can wait for the next step
                self._kafka.logs[shard].readers[self] = self._wake

    def watch(self, shards):
        self._watched = set(shards)

    def stop_reading(self, shards):
        for shard in shards:
            self._positions.pop(shard, None)
            self._kafka.logs[shard].readers.pop(self, None)

    def poll(self, timeout_ms):
        self._reach("poll")
        self.patience_ms = timeout_ms
        if self.fetches_are_stale:
            self.fetches_are_stale, self.patience_ms = False, 0
            return {}
        world, logs, batches = self._world, self._kafka.logs, {}
        for shard, position in self._positions.items():
            log = logs[shard]
            if position < log.stable and log.delayed_until_ms <= world.now_ms:
                most = None
                if world.chance(0.3 if shard[0] == "changelog" else 0.03):
                    most, self.patience_ms = world.between(1, log.stable - position), 0
                batches[shard] = batch = log.fetch(position, most)
                if shard in self._watched:
                    batch.aborted = sorted(
                        at for at in log.aborted if position <= at < batch.position
                    )
                self._positions[shard] = batch.position
        return batches

    def last_seen_end(self, shard):
        return len(self._kafka.logs[shard].slots)

    def announce(self, value):
        self._kafka.append("members", 0, None, value)

    def begin(self):
        self.open, self._began_ms = self._kafka.begin(self._id), self._world.now_ms
        self._ends, self._ended = {}, False
        self._pass("begun")

    def label(self, tag):
        self._label = [(TAG_HEADER, tag)]

    def write(self, records):
        """A transaction that was begun ahead may have timed out before its records come."""
        self._kafka.require_epoch(self._id, self._epoch)
        for topic, partition, key, value, headers in records:
            self._kafka.append(
                topic, partition, key, value, self.open, [*(headers or ()), *self._label]
            )

    def write_envelopes(self, envelopes):
        self._kafka.require_epoch(self._id, self._epoch)
        for shard, values in envelopes.items():
            for value in values:
                self._append(shard, None, value)

    def _append(self, shard, key, value):
        self._ends[shard] = self._kafka.append(*shard, key, value, self.open, self._label)[1] + 1

    def write_rows(self, topic, rows):
        for partition, changes in rows.items():
            self._pass("writing")
            for key, value in changes:
                self._append((topic, partition), key, value)
            if topic == "changelog":
                self.open.rows[partition] = changes
        self._pass("written")

    def send_offsets(self, offsets, membership):
        if offsets and not self._coordinator.accepts(membership):
            self._world.struck("fenced by the group", self._id)
            raise Interrupted("the group has moved on")
        self._kafka.send_offsets(self.open, offsets)

    def commit_meanwhile(self):
        """Kafka may have it at once, or only by the time that the node waits for it."""
        self.overlaps += 1
        if self._world.chance(0.5):
            self._end()

    def _end(self):
        self._pass("offsets")
        self._kafka.end(self.open, True)
        self._ended = True

    def commit(self):
        if not self._ended:
            self._end()
        self.commits += 1
        self._reach("committed")
        self.open = None
        # A retried batch can be acknowledged without an offset.
        return {} if self._world.chance(0.02) else self._ends

    def abort(self):
        self._pass("written")
        self._kafka.end(self.open, False)
        self.open = None

    def _pass(self, point):
        self._reach(point)
        self._kafka.require_epoch(self._id, self._epoch)


class SimulatedStandbyReader:
    """Its fetches wake nobody, and are often still on their way."""

    def __init__(self, cluster, reach):
        self._world, self._logs, self._reach = cluster.world, cluster.kafka.logs, reach
        self._positions = {}

    def read(self, positions):
        assert not positions.keys() & self._positions.keys(), "a shard is being read already"
        self._positions.update(positions)

    def stop_reading(self, shards):
        for shard in shards:
            del self._positions[shard]

    def close(self):
        self._positions.clear()

    def poll(self, timeout_ms):
        self._reach("poll")
        world, batches = self._world, {}
        for shard, position in self._positions.items():
            log = self._logs[shard]
            if position < log.stable and log.delayed_until_ms <= world.now_ms and world.chance(0.8):
                most = world.between(1, log.stable - position) if world.chance(0.3) else None
                batches[shard] = log.fetch(position, most)
                self._positions[shard] = batches[shard].position
        return batches
