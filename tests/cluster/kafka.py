"""Kafka's logs and transactions, as far as the promises rest on them."""

from collections import Counter
from zlib import crc32

from tidegate.schemas.records import INPUTS, OUTPUTS
from tidegate.topology.engine.manifests import COPY, NO_TAG, tag_of
from tidegate.topology.ports import BY_KEY, Fetched, Interrupted, RecordBatch

TRANSACTION_TIMEOUT_MS = 10_000
DELETE_RETENTION_MS = 20_000
OFFSETS = "the group's offsets"  # a place that gets markers, as each log does


class Log:
    """One partition. A marker, an aborted record or a compacted one is an offset with None."""

    def __init__(self):
        self.slots = []
        self.aborted = {}  # by offset, with their transactions
        self.stable = 0  # the last stable offset
        self.readers = {}  # how to wake each
        self.delayed_until_ms = 0
        self.unmarked = {}  # each producer's offsets and their transactions, oldest producer first
        self._horizons_ms = {}  # of the deletes, by offset

    def append(self, key, value, at_ms, transaction=None, headers=None):
        offset = len(self.slots)
        self.slots.append(Fetched(offset, key, value, at_ms, headers))
        if transaction is not None:
            self.unmarked.setdefault(transaction.producer_id, {})[offset] = transaction
        elif not self.unmarked:
            self._stabilise(offset + 1)
        return offset

    def mark(self, producer_id, committed):
        """A marker ends all that its producer has open here. Returns those records."""
        ended = self.unmarked.pop(producer_id, {})
        records = [(self.slots[offset], transaction) for offset, transaction in ended.items()]
        for record, transaction in () if committed else records:
            self.slots[record.offset], self.aborted[record.offset] = None, (record, transaction)
        self.slots.append(None)
        self._stabilise(next(iter(next(iter(self.unmarked.values()), [len(self.slots)]))))
        return records

    def scan(self, low, high, committed):
        assert not committed or high <= self.stable, "a scan would wait for an open transaction"
        for offset in range(low, high):
            if record := self.slots[offset]:
                yield record
            elif not committed and offset in self.aborted:
                yield self.aborted[offset][0]

    def fetch(self, position, most=None):
        """Read-committed. Only a fetch that reaches the end tells of the markers there."""
        records = [each for each in self.slots[position : self.stable] if each is not None]
        if most is not None and most < len(records):
            return RecordBatch(records[:most], records[most - 1].offset + 1)
        return RecordBatch(records, self.stable)

    def compact(self, now_ms):
        """A delete is kept for a time after the cleaning that first meets it.

        Rows that were torn off lie in the last segment, which the cleaner leaves alone.
        """
        self.aborted = {at: each for at, each in self.aborted.items() if each[1].counts}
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
        self.committed = None  # until the coordinator has decided
        self.counts = False  # some reader can see it, or the next transaction builds on it
        self.tag = NO_TAG
        self.places = {}  # those that are still to get its marker
        self.rows = {}
        self.outputs = []


class Kafka:
    def __init__(self, world, layout, input_partitions):
        self._world = world
        self.counts = dict.fromkeys(INPUTS, input_partitions) | {"members": 1, "transactions": 1}
        self.counts |= dict.fromkeys(("commands", "changelog", "history"), layout.partitions)
        self.counts |= dict.fromkeys(("asks", "tasks"), layout.task_partitions)
        self.counts |= dict.fromkeys(OUTPUTS, input_partitions)
        self.logs = {(t, n): Log() for t, count in self.counts.items() for n in range(count)}
        self.offsets = {}  # the group's
        self.pending_offsets = {}  # by producer, until its next marker
        self.on_commit = []  # each is called with every transaction, when it comes to count
        self.slow_markers_until_ms = 0
        self.skips_markers = 0  # for so many of the next transactions
        self.unseen = {}  # by producer, a committed transaction that hangs everywhere
        self._epochs = Counter()
        self._last = {}  # each producer's last transaction, until all its markers are written

    def append(self, topic, partition, key, value, transaction=None, headers=None):
        if partition == BY_KEY:
            partition = crc32(key) % self.counts[topic]
        log = self.logs[topic, partition]
        offset = log.append(key, value, self._world.now_ms, transaction, headers)
        if transaction is not None:
            transaction.places[log] = None
            if _is_original(record := log.slots[offset]):
                transaction.tag = tag_of(record)
                if topic in OUTPUTS:
                    transaction.outputs.append((topic, value, headers))
                elif topic == "transactions":
                    self._build_on_unseen(transaction)
        return partition, offset

    def send_offsets(self, transaction, offsets):
        if offsets:
            transaction.places[OFFSETS] = None
            self.pending_offsets.setdefault(transaction.producer_id, {}).update(offsets)

    def stable_offsets(self, shards):
        pending = {shard for each in self.pending_offsets.values() for shard in each}
        return {shard: self.offsets.get(shard, 0) for shard in shards if shard not in pending}

    @property
    def is_settled(self):
        return not self.pending_offsets and not any(log.unmarked for log in self.logs.values())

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
        if self.skips_markers and transaction.places:
            self.skips_markers -= 1
            self._hang(transaction)
            return
        if commit:
            self._count(transaction)
        if world.now_ms >= self.slow_markers_until_ms:
            self._mark_all(transaction)
            return
        for place in transaction.places:
            world.after(world.between(0, 600), self._mark, transaction, place, commit)
        world.after(601, self._mark_all, transaction)

    def tear(self, transaction, places):
        """A deposed coordinator commits it in these places. For the new one it is still open."""
        for place in places:
            self._mark(transaction, place, True)

    def abort_hanging(self, shard, offset):
        """What `kafka-transactions.sh abort` does. With no offset, it is for the group's."""
        if offset is None:
            place = OFFSETS
            holders = [it for it, offsets in self.pending_offsets.items() if shard in offsets]
        else:
            place = self.logs[shard]
            holders = [it for it, offsets in place.unmarked.items() if min(offsets) == offset]
        for producer_id in holders:
            self._write_marker(producer_id, place, False)

    def compact(self):
        for number in range(self.counts["changelog"]):
            self.logs["changelog", number].compact(self._world.now_ms)
            self.logs["history", number].compact(self._world.now_ms)

    def _hang(self, transaction):
        self._world.struck("hanging commit" if transaction.committed else "hanging abort")
        share = self._world.pick(0.3, 0.6, 1)
        for place in [it for it in transaction.places if self._world.chance(share)]:
            del transaction.places[place]
        if transaction.committed:
            self.unseen[transaction.producer_id] = transaction
        self._mark_all(transaction)

    def _build_on_unseen(self, transaction):
        unseen = self.unseen.pop(transaction.producer_id, None)
        if unseen and unseen.tag.partition(b".")[0] == transaction.tag.partition(b".")[0]:
            self._count(unseen)

    def _count(self, transaction):
        if not transaction.counts:
            transaction.counts = True
            if self.unseen.get(transaction.producer_id) is transaction:
                del self.unseen[transaction.producer_id]
            for observe in self.on_commit:
                observe(transaction)

    def _time_out(self, transaction):
        if transaction.committed is None:
            self._world.struck("transaction timeout", transaction.producer_id)
            self._epochs[transaction.producer_id] += 1
            self.end(transaction, False)

    def _mark(self, transaction, place, commit):
        if place in transaction.places:
            del transaction.places[place]
            self._write_marker(transaction.producer_id, place, commit)

    def _write_marker(self, producer_id, place, commit):
        if place is OFFSETS:
            offsets = self.pending_offsets.pop(producer_id, {})
            self.offsets.update(offsets if commit else {})
            return
        for record, transaction in place.mark(producer_id, commit):
            if commit and _is_original(record):
                self._count(transaction)

    def _mark_all(self, transaction):
        for place in list(transaction.places):
            self._mark(transaction, place, transaction.committed)
        if self._last.get(transaction.producer_id) is transaction:
            del self._last[transaction.producer_id]


def _is_original(record):
    return tag_of(record) != NO_TAG and not tag_of(record).endswith(COPY)
