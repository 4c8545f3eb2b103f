"""Kafka's logs and transactions, as far as the promises rest on them."""

from collections import Counter
from zlib import crc32

from tidegate.schemas.records import INPUTS, OUTPUTS
from tidegate.topology.ports import BY_KEY, Fetched, Interrupted, RecordBatch

TRANSACTION_TIMEOUT_MS = 10_000
DELETE_RETENTION_MS = 20_000


class Log:
    """One partition. A marker, an aborted record or a compacted one is an offset with None."""

    def __init__(self):
        self.slots = []
        self.stable = 0  # the last stable offset
        self.readers = {}  # how to wake each
        self.delayed_until_ms = 0
        self._unmarked = {}  # each transaction's offsets, oldest transaction first
        self._horizons_ms = {}  # of the deletes, by offset

    def append(self, key, value, at_ms, transaction=None):
        offset = len(self.slots)
        self.slots.append(Fetched(offset, key, value, at_ms))
        if transaction is not None:
            self._unmarked.setdefault(transaction, []).append(offset)
        elif not self._unmarked:
            self._stabilise(offset + 1)
        return offset

    def mark(self, transaction, committed):
        if (offsets := self._unmarked.pop(transaction, None)) is None:
            return
        for offset in () if committed else offsets:
            self.slots[offset] = None
        self.slots.append(None)
        self._stabilise(next(iter(self._unmarked.values()), [len(self.slots)])[0])

    def fetch(self, position, most=None):
        """Read-committed. Only a fetch that reaches the end tells of the markers there."""
        records = [each for each in self.slots[position : self.stable] if each is not None]
        if most is not None and most < len(records):
            return RecordBatch(records[:most], records[most - 1].offset + 1)
        return RecordBatch(records, self.stable)

    def compact(self, now_ms):
        """A delete is kept for a time after the cleaning that first meets it."""
        later = set()
        for record in reversed(self.fetch(0).records):
            if record.value is None:
                self._horizons_ms.setdefault(record.offset, now_ms + DELETE_RETENTION_MS)
            if record.key in later or self._horizons_ms.get(record.offset, now_ms) < now_ms:
                self.slots[record.offset] = None
            later.add(record.key)

    def wake_readers(self):
        for wake in self.readers.values():
            wake()

    def _stabilise(self, offset):
        self.stable = offset
        self.wake_readers()


class Transaction:
    def __init__(self, producer_id):
        self.producer_id = producer_id
        self.committed = None  # until it is decided
        self.logs = {}
        self.offsets = {}
        self.rows = {}
        self.outputs = []  # nothing in the cluster reads the public topics, so they need no log


class Kafka:
    def __init__(self, world, layout, input_partitions):
        self._world = world
        self.counts = dict.fromkeys(INPUTS, input_partitions) | {"members": 1}
        self.counts |= dict.fromkeys(("commands", "changelog"), layout.partitions)
        self.counts |= dict.fromkeys(("asks", "tasks"), layout.task_partitions)
        self.logs = {(t, n): Log() for t, count in self.counts.items() for n in range(count)}
        self.offsets = {}  # the group's
        self.on_commit = []  # each is called with every committed transaction
        self.slow_markers_until_ms = 0
        self._epochs = Counter()
        self._last = {}  # each producer's last transaction, until all its markers are written

    def append(self, topic, partition, key, value, transaction=None, headers=None):
        if topic in OUTPUTS:
            transaction.outputs.append((topic, value, headers))
            return None
        if partition == BY_KEY:
            partition = crc32(key) % self.counts[topic]
        log = self.logs[topic, partition]
        if transaction is not None:
            transaction.logs[log] = None
        return partition, log.append(key, value, self._world.now_ms, transaction)

    def stable_offsets(self, shards):
        pending = {shard for each in self._last.values() for shard in each.offsets}
        return {shard: self.offsets.get(shard, 0) for shard in shards if shard not in pending}

    def init_producer(self, producer_id):
        """Fences every earlier epoch, and ends its transaction."""
        if last := self._last.get(producer_id):
            self.end(last, False)
            self._mark_all(last)
        self._epochs[producer_id] += 1
        return self._epochs[producer_id]

    def require_epoch(self, producer_id, epoch):
        if self._epochs[producer_id] != epoch:
            raise Interrupted("the producer is fenced")

    def begin(self, producer_id):
        if last := self._last.get(producer_id):
            assert last.committed is not None, "a transaction began inside another"
            self._mark_all(last)
        self._last[producer_id] = transaction = Transaction(producer_id)
        return transaction

    def left_open(self, transaction, began_ms):
        """The broker looks for expired transactions only now and then."""
        due_ms = began_ms + TRANSACTION_TIMEOUT_MS + self._world.between(0, 1000)
        self._world.after(max(0, due_ms - self._world.now_ms), self._time_out, transaction)

    def end(self, transaction, commit):
        """The decision comes first. Its markers reach the partitions one by one."""
        if transaction.committed is not None:
            return
        transaction.committed, world = commit, self._world
        for observe in self.on_commit if commit else ():
            observe(transaction)
        if world.now_ms >= self.slow_markers_until_ms:
            self._mark_all(transaction)
            return
        for log in transaction.logs:
            world.after(world.between(0, 600), log.mark, transaction, commit)
        world.after(world.between(0, 600), self._mark_offsets, transaction)
        world.after(601, self._mark_all, transaction)

    def compact(self):
        for number in range(self.counts["changelog"]):
            self.logs["changelog", number].compact(self._world.now_ms)

    def _time_out(self, transaction):
        if transaction.committed is None:
            self._world.struck("transaction timeout", transaction.producer_id)
            self._epochs[transaction.producer_id] += 1
            self.end(transaction, False)

    def _mark_offsets(self, transaction):
        if transaction.committed:
            self.offsets.update(transaction.offsets)
        transaction.offsets = {}

    def _mark_all(self, transaction):
        for log in transaction.logs:
            log.mark(transaction, transaction.committed)
        self._mark_offsets(transaction)
        if self._last.get(transaction.producer_id) is transaction:
            del self._last[transaction.producer_id]
