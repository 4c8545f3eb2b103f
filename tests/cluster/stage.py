"""A simulated cluster in which a test starts and ends each process itself."""

import msgspec

from tests.cluster import histories
from tests.cluster.nodes import Node, new_disk
from tidegate.schemas import records as r
from tidegate.topology.ports import BY_KEY


class Stage:
    def __init__(self, cluster):
        self.cluster, self.world, self.records = cluster, cluster.world, []
        cluster.closed = True  # it starts no process of its own
        cluster.kafka.on_commit.append(self._read)

    def _read(self, transaction):
        read = self.cluster.codec.read_output
        self.records += [read(*each) for each in transaction.outputs]

    def node(self, app, disk=None):
        self.cluster.nodes.append(node := Node(self.cluster, disk or new_disk(self.cluster), app))
        self.world.run_for(5000)
        return node

    def end(self, node, how="stop"):
        getattr(node, how)()
        self.world.run_for(3000 if how == "stop" else 15_000)

    def settle(self):
        """Until nothing waits, and nothing has been published for a while."""
        for _ in range(100):
            before = len(self.records)
            self.world.run_for(5000)
            counts = [name for meta in self.cluster.checks.metas() for name in meta.counts]
            if len(self.records) == before and not any("waiting" in it for it in counts):
                return
        raise AssertionError(f"work is stuck: {counts}")

    def send(self, topic, *values):
        for value in values:
            self.cluster.kafka.append(topic, BY_KEY, b"key", msgspec.json.encode(value))
        self.world.run_for(3000)

    def start(self, workflow, *payloads):
        self.send("starts", *({"workflow": workflow, "payload": it} for it in payloads))

    def statuses(self, workflow):
        receipts = [it for it in self.records if type(it) is r.Receipt]
        return [it.status for it in receipts if it.workflow == workflow]

    def fates(self):
        return [(it.start_id, it.status) for it in self.records if type(it) is r.Receipt]

    def reply(self, request_id):
        (found,) = [it for it in self.records if getattr(it, "request_id", "") == request_id]
        return found

    def governing(self):
        owned = [it for node in self.cluster.nodes for it in node.engine.assigned.partitions]
        return {it.partition.plan.fingerprint for it in owned}


def staged(request):
    """For a fixture whose parameter is a seed."""
    with histories.started(seed=request.param) as cluster:
        yield Stage(cluster)
