"""What goes wrong. A fault is counted when it strikes, which for a trap may be never."""

from tests.cluster.nodes import new_disk
from tests.cluster.ports import POINTS
from tidegate.topology.engine.presence import CLOCK_SKEW_MS
from tidegate.topology.ports import Interrupted

LEAST_FAULTS = 3


class Faults:
    def __init__(self, cluster):
        self._cluster, self._world = cluster, cluster.world
        self.count = 0
        self.calm = False
        self.clock_offsets_ms = [0]  # those that a node may have worked with
        self._on_nodes = (
            *(self._crash, self._crash, self._interrupt, self._interrupt, self._freeze),
            *(self._freeze, self._lose_disk, self._damage_store, self._step_clock),
            *(self._restart, self._slow_down, self._tear, self._tear),
        )
        self._on_workers = (self._kill_worker, self._stall_worker, self._drain_worker)
        self._on_cluster = (self._rebalance, self._scale, self._redeploy, self._compact)
        self._on_cluster += (self._visit,)
        self._on_cluster += (self._delay_partition, self._delay_partition, self._delay_markers)
        self._on_cluster += (self._skip_markers,)

    def plan(self, span_ms):
        for _ in range(self._world.between(LEAST_FAULTS + 1, 7)):
            self._world.after(self._world.between(0, span_ms), self.inject)

    def inject(self):
        world, cluster = self._world, self._cluster
        if self.calm:
            return
        fault = world.pick(*self._on_nodes, *self._on_workers, *self._on_cluster)
        if fault in self._on_cluster:
            fault()
        elif victims := cluster.nodes if fault in self._on_nodes else cluster.workers:
            fault(world.pick(*victims))

    def end(self):
        self.calm = True
        self._cluster.kafka.skips_markers = 0
        for node in self._cluster.nodes:
            node.traps.clear()
        for worker in self._cluster.workers:
            worker.trap = None

    def _struck(self, kind, whom=""):
        self.count += 1
        self._world.struck(kind, whom)

    def _trap(self, node, trap, points=POINTS):
        point = self._world.pick(*points)
        node.traps[point] = trap
        if point in ("restore", "lookup"):
            self._cluster.coordinator.rebalance()

    def _duration_ms(self):
        """Within a lease, past a session, or past a transaction's timeout too."""
        return self._world.pick(2000, 7500, 7500, 12_000) + self._world.between(-1000, 1000)

    # Nodes.

    def _crash(self, node):
        def crash(node, point):
            self._struck(f"crash at {point}", node.id)
            self._commit_may_land(node, point)
            node.kill()
            down_ms = self._world.pick(100, 100, 1500, self._duration_ms())
            self._cluster.start_node_after(down_ms, node.disk)

        self._trap(node, crash)

    def _interrupt(self, node):
        def interrupt(node, point):
            kinds = dict.fromkeys(("offsets", "committed"), "commit in doubt")
            kinds |= dict.fromkeys(("lookup", "poll"), "failed request")
            self._struck(kinds.get(point, "abort"), f"{node.id} at {point}")
            self._commit_may_land(node, point)
            raise Interrupted("no answer")

        self._trap(node, interrupt, [point for point in POINTS if point != "restore"])

    def _commit_may_land(self, node, point):
        if point == "offsets" and self._world.chance(0.5):
            delay_ms = self._world.pick(1, 100, 7000)
            self._world.after(delay_ms, self._cluster.kafka.end, node.log.open, True)

    def _tear(self, node):
        def tear(node, point):
            world, transaction = self._world, node.log.open
            if not transaction.rows and world.chance(0.8):
                node.traps[point] = tear
                return
            self._struck("torn transaction", node.id)
            share = world.pick(0.2, 0.5, 0.8)
            places = [place for place in transaction.places if world.chance(share)]
            self._cluster.kafka.tear(transaction, places)
            if world.chance(0.3):  # perhaps its repair too
                self._tear(node)
            if world.chance(0.5):
                raise Interrupted("no answer")
            node.kill()
            disk = node.disk if world.chance(0.7) else new_disk(self._cluster)
            self._cluster.start_node_after(world.pick(100, self._duration_ms()), disk)

        node.traps["offsets"] = tear

    def _freeze(self, node):
        def freeze(node, point):
            self._struck("frozen node", f"{node.id} at {point}")
            node.freeze(self._duration_ms())

        self._trap(node, freeze, (*POINTS, "poll", "poll"))

    def _lose_disk(self, node):
        self._struck("lost disk", node.id)
        self._cluster.kafka.compact()
        node.kill()
        self._cluster.start_node_after(self._world.between(1, 2000), new_disk(self._cluster))

    def _damage_store(self, node):
        self._struck("damaged store", node.id)
        node.damage_store()

    def _step_clock(self, node):
        offset_ms = self._world.pick(-1, 1) * self._world.pick(40, 300, 2000, 7000, 3_600_000)
        self._struck("clock step", f"{node.id} by {offset_ms}")
        node.clock.offset_ms = offset_ms
        node.had_wrong_clock |= abs(offset_ms) > CLOCK_SKEW_MS
        if abs(offset_ms) <= CLOCK_SKEW_MS:
            self.clock_offsets_ms.append(offset_ms)
            self._world.after(self._duration_ms(), setattr, node.clock, "offset_ms", 0)
        for worker in self._cluster.workers[:1]:
            worker.clock_offset_ms = self._world.pick(-2000, 2000)

    def _restart(self, node):
        self._struck("clean restart", node.id)
        self._cluster.restart_node(node)

    def _slow_down(self, node):
        self._struck("slow node", node.id)
        node.clock.slow_readings = 100

    # Workers.

    def _kill_worker(self, worker):
        def kill(worker):
            self._struck("killed worker", worker.id)
            some_land = self._world.chance(0.5)
            worker.transmit(only=lambda partition: some_land and partition % 2)
            worker.kill()
            self._cluster.start_worker_after(self._world.between(1, 3000))

        worker.trap = kill

    def _stall_worker(self, worker):
        def stall(worker):
            until_ms = self._world.now_ms + self._duration_ms()
            if self._world.chance(0.5):
                self._struck("frozen worker", worker.id)
                worker.frozen_until_ms = until_ms
            else:
                self._struck("worker cut off", worker.id)
                worker.cut_off_until_ms = until_ms

        worker.trap = stall

    def _drain_worker(self, worker):
        self._struck("drained worker", worker.id)
        worker.drain()

    # The cluster.

    def _rebalance(self):
        self._struck("rebalance")
        self._cluster.coordinator.rebalance()

    def _scale(self):
        staying = [
            node
            for node in self._cluster.nodes
            if not node.stopping and node.app is self._cluster.app
        ]
        if len(staying) > 1 and self._world.chance(0.5):
            self._struck("node removed")
            self._world.pick(*staying).stop()
        else:
            self._struck("node added")
            self._cluster.start_node_after(0, new_disk(self._cluster))

    def _redeploy(self):
        self._struck("redeploy")
        self._cluster.redeploy()

    def _visit(self):
        self._struck("visit of other code")
        self._cluster.let_other_code_visit()

    def _compact(self):
        self._struck("compaction")
        self._cluster.kafka.compact()

    def _delay_partition(self):
        shard, log = self._world.pick(*self._cluster.kafka.logs.items())
        delay_ms = self._duration_ms() // self._world.pick(1, 4)
        self._struck("delayed partition", f"{shard} by {delay_ms}")
        log.delayed_until_ms = self._world.now_ms + delay_ms
        self._world.after(delay_ms, log.wake_readers)

    def _skip_markers(self):
        """A broker's crash does that, and often costs a node its next transaction as well."""
        self._struck("skipped markers")
        self._cluster.kafka.skips_markers = self._world.pick(1, 1, 2)
        if self._cluster.nodes and self._world.chance(0.7):
            self._world.pick(self._interrupt, self._crash)(self._world.pick(*self._cluster.nodes))

    def _delay_markers(self):
        self._struck("delayed markers")
        self._cluster.kafka.slow_markers_until_ms = self._world.now_ms + 4000
