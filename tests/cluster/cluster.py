"""Nodes, workers and Kafka, and whoever keeps them running."""

from copy import copy
from functools import cache
from itertools import count

from tests.cluster.apps import Blueprint
from tests.cluster.bodies import Bodies
from tests.cluster.checks import Checks
from tests.cluster.group import Coordinator
from tests.cluster.kafka import Kafka
from tests.cluster.nodes import Node, new_disk
from tests.cluster.workers import Worker
from tidegate.schemas.codecs import Codec
from tidegate.topology.topics import INTAKE, Layout


@cache
def _codec(encoding):
    return Codec("sim", encoding)


class Cluster:
    def __init__(self, world):
        self.world = world
        self.numbers = count(1)
        self.layout = Layout.first(world.pick(1, 2, 3, 3, 4))
        self.pace_ms = world.pick((1, 20), (20, 120), (80, 250), (80, 250))  # of a process's hops
        self.standbys = world.pick(0, 1, 1, 1, 2)
        self.codec = _codec("avro" if world.chance(0.1) else "json")
        self.kafka = Kafka(world, self.layout, world.between(1, 2))
        self.coordinator = Coordinator(world, self.kafka.counts)
        self.checks = Checks(world, self.kafka)
        self.blueprint = Blueprint(world, Bodies(world, self.checks))
        self.app = self.blueprint.build()
        self.checks.audit(self.app)
        self.nodes, self.workers = [], []
        self.closed = False
        self.changes = 0  # starts and stops that are still to come
        for _ in range(world.pick(1, 2, 2, 2, 3)):
            self.start_node_after(world.between(0, 300), new_disk(self))
        for _ in range(world.between(1, 2)):
            self.start_worker_after(world.between(0, 300))

    def end_named_hangs(self):
        """Do as the nodes' remedies say."""
        for hang in [it for node in self.nodes for it in node.engine.recovery.watch.hangs]:
            self.world.struck("hang ended by hand", hang.problem)
            self.kafka.abort_hanging((hang.topic.split(".")[1], hang.partition), hang.offset)

    def start_node_after(self, delay_ms, disk):
        def start():
            holder = next((node for node in self.nodes if node.disk is disk), None)
            if holder is None:
                self.nodes.append(Node(self, disk))
            elif holder.stopping:  # the state directory is locked until it has gone
                self.start_node_after(200, disk)

        self._change_after(delay_ms, start)

    def start_worker_after(self, delay_ms):
        self._change_after(delay_ms, lambda: self.workers.append(Worker(self, self.app)))

    def restart_node(self, node):
        if node.alive and not node.stopping:
            node.stop()
            self.start_node_after(self.world.between(100, 1000), node.disk)

    def redeploy(self):
        """One process at a time, so that old and new code run side by side."""
        self.blueprint.change()
        self.app = self.blueprint.build()
        self.checks.auditor.deployed(self.app, self.world.now_ms - 30_000)  # by any node's clock
        for node in self.nodes:
            self._change_after(self.world.between(0, 4000), lambda it=node: self.restart_node(it))
        for worker in self.workers:
            self._change_after(self.world.between(0, 4000), worker.drain)

    def let_other_code_visit(self):
        """A node with other declarations joins for some seconds, and then stops or dies."""
        world, other = self.world, copy(self.blueprint)
        other._controls = dict(other._controls)
        other.change()
        self.checks.auditor.deployed(app := other.build(), world.now_ms - 30_000)
        self.checks.auditor.deployed(self.app, world.now_ms - 30_000)
        self.nodes.append(visitor := Node(self, new_disk(self), app))
        self._change_after(world.between(300, 6000), world.pick(visitor.stop, visitor.kill))

    def is_idle(self):
        """Every input and command is worked off, nothing waits or runs, and live code governs."""
        kafka, metas = self.kafka, self.checks.metas()
        if self.changes or not kafka.is_settled or len(metas) < self.layout.partitions:
            return False
        if any(name.startswith(("waiting", "runs")) for meta in metas for name in meta.counts):
            return False
        if not self.nodes or not all(it.engine.ready and not it.stopping for it in self.nodes):
            return False
        owned = [it for node in self.nodes for it in node.engine.assigned.partitions]
        declared = {node.engine.presence.governance.fingerprint for node in self.nodes}
        if {it.partition.plan.fingerprint for it in owned} != declared:
            return False
        if any(node.has_timers_due() for node in self.nodes):
            return False
        positions = {
            shard: buffer.position
            for node in self.nodes
            if node.is_owner
            for shard, buffer in node.engine.assigned.buffers.items()
        }
        read = [(shard, log) for shard, log in kafka.logs.items() if shard[0] in _READ]
        caught_up = all(positions.get(shard) == len(log.slots) for shard, log in read)
        return caught_up and not self.checks.will_resend()

    def has_current_standbys(self):
        """Each partition has as many as it should, which are warm and have read all its rows."""
        wanted = min(self.standbys, len(self.nodes) - 1)
        for number in range(self.layout.partitions):
            log = self.kafka.logs["changelog", number]
            keepers = [node for node in self.nodes if number in node.engine.standbys.lag]
            if len(keepers) != wanted or not all(
                number in node.engine.standbys.warm
                and not log.fetch((node.disk.checkpoint(number) or [0])[0]).records
                for node in keepers
            ):
                return False
        return True

    def close(self):
        self.closed = True
        for worker in list(self.workers):
            worker.kill()

    def _change_after(self, delay_ms, change):
        def act():
            self.changes -= 1
            if not self.closed:
                change()

        self.changes += 1
        self.world.after(delay_ms, act)


_READ = (*INTAKE, "commands")
