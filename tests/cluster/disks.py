"""A node's state directory. Like RocksDB without a log, a crash loses its latest writes."""

from collections import defaultdict, deque

from tidegate.topology.engine.governance import Identity
from tidegate.topology.memory import MemoryBacking
from tidegate.topology.ports import StoreDamaged

UNFLUSHED_WRITES = 8


class Disk:
    def __init__(self, node_id=""):
        self.identity = Identity(node_id)
        self.before_write = lambda: None
        self.destroy()

    def remember(self, identity):
        self.identity = identity

    def backing(self, partition):
        return self._backings[partition]

    def checkpoint(self, partition):
        return self._checkpoints.get(partition)

    def write(self, rows, checkpoints):
        self.before_write()
        if not rows and not checkpoints:
            return
        if self.damaged:
            raise StoreDamaged("a checksum is wrong")
        was = {}
        for partition, changes in rows.items():
            backing = self._backings[partition]
            was[partition] = [(key, backing.get(key)) for key, _ in changes]
            backing.write(changes)
        self._unflushed.append((was, dict(self._checkpoints)))
        self._checkpoints.update(checkpoints)

    def wipe(self, partition):
        self.write({partition: [(key, None) for key in self._backings[partition].rows]}, {})
        self._checkpoints.pop(partition, None)

    def destroy(self):
        self.damaged = False
        self._backings = defaultdict(MemoryBacking)
        self._checkpoints = {}
        self._unflushed = deque(maxlen=UNFLUSHED_WRITES)

    def lose_writes(self, count):
        for _ in range(min(count, len(self._unflushed))):
            was, self._checkpoints = self._unflushed.pop()
            for partition, changes in was.items():
                self._backings[partition].write(changes)
