"""What only a simulation can see. The auditor judges the rest, from the public records."""

from collections import Counter, defaultdict
from itertools import zip_longest

from tests.cluster.disks import Disk
from tests.cluster.messages import Messages
from tests.cluster.world import Broken
from tests.support.auditor import Auditor
from tidegate.processors.partition import Partition
from tidegate.processors.store import ONLY, Tables
from tidegate.schemas import records as r
from tidegate.schemas.commands import FindStalls, Nudge, Resend, SlotDue
from tidegate.schemas.keys import partition_of
from tidegate.schemas.stored import Loader
from tidegate.schemas.tasks import Entry
from tidegate.topology.engine.history import is_current, is_history, unplaced
from tidegate.topology.memory import MemoryBacking
from tidegate.topology.replay import Rerun

_load_entry = Loader(Entry)
_SCHEMA = Tables(MemoryBacking(), 0)
_JOURNAL = _SCHEMA.journal.table.code
_LASTING = [_SCHEMA.metas, _SCHEMA.plans, _SCHEMA.rosters, _SCHEMA.calendars]
_LASTING.append(_SCHEMA.live_limit_sets)  # the names of steps' limits
_LASTING.append(_SCHEMA.minute_counts)


class CommitOrderAuditor(Auditor):
    def _span(self, run):
        """Records are seen as they commit, which tells what overlaps whatever the clocks say."""
        return run.began, run.ended


class Checks:
    def __init__(self, world, kafka):
        self._world, self._kafka = world, kafka
        self.partitions = kafka.counts["changelog"]
        self.state = [MemoryBacking() for _ in range(self.partitions)]  # what the changelog says
        self.auditor = None
        self.garbage = []  # where unusable records were put
        self._turns = defaultdict(list)  # the rows of each committed turn, by partition
        self._generations = {}
        self._laps = {}
        self._results = {}
        self._step_ids = {}
        self.messages = Messages()
        self._published = Counter()
        kafka.on_commit.append(self._follow)

    def audit(self, app):
        # A start may hold a permit of an old limit for long, so any deployed limit may govern it.
        self.auditor = CommitOrderAuditor(app, children=("child",), deploy_lag_ms=10**12)

    def saw(self, record):
        self.auditor.saw(record)
        if type(record) is r.Admission:
            self._generations[record.run_id] = record.generation
        elif type(record) is r.LedgerEntry and record.type == "continued":
            if record.detail["lap"] != self._laps.get(record.subject, 1) + 1:
                self._world.broken.append(f"run {record.subject} repeats or skips a lap")
            self._laps[record.subject] = record.detail["lap"]

    def metas(self):
        key = (_SCHEMA.metas.code + ONLY).encode()
        return [_SCHEMA.metas.load(data) for it in self.state if (data := it.get(key))]

    def will_resend(self):
        """Whether a failure report that its handler dropped has yet to be sent again."""
        timers = _SCHEMA.timers.table
        code = timers.code.encode()
        rows = [value for it in self.state for key, value in it.rows.items() if key[:1] == code]
        return any(type(timers.load(value)) is Resend for value in rows)

    def _follow(self, transaction):
        self._published.update(each[:2] for each in transaction.outputs)
        for number, changes in transaction.rows.items():
            self.state[number].write(changes)
            self._turns[number].append(changes)

    # While a history runs.

    def stores(self, node):
        if node.id in self._kafka.unseen:
            return  # its store is ahead until a marker or a recovery decides
        under_way = node.log.open.rows if node.log.open else ()
        for owned in node.engine.assigned.partitions if node.is_owner else ():
            if owned.number not in under_way:
                self.store(node, owned.number)

    def store(self, node, number):
        stored, logged = node.disk.backing(number).rows, self.state[number].rows
        if stored != logged:
            what = f"the store of {node.id} differs from the changelog"
            raise Broken(f"{what} of partition {number}: {_difference(stored, logged)}")

    def step_begins(self, ctx, name):
        if self._step_ids.setdefault(ctx.step_id, ctx.lap) != ctx.lap:
            self._world.broken.append(f"run {ctx.run_id}: two laps have the id {ctx.step_id}")
        if ctx.generation < self._generations[ctx.run_id]:
            return  # it was terminated, and has not heard yet
        if ctx.lap < self._laps.get(ctx.run_id, 1):
            return  # another worker has gone on with it
        backing = self.state[partition_of(ctx.run_id, self.partitions)]
        group = (_JOURNAL + ctx.run_id).encode()
        rows = backing.scan(group + b"\x00", group + b"\x01", 1000)
        if name in [_load_entry(value).name for _, value in rows]:
            self._world.broken.append(f"run {ctx.run_id}: the recorded step {name!r} ran again")

    def step_gave(self, ctx, name, result):
        first = self._results.setdefault((ctx.run_id, ctx.generation, ctx.lap, name), result)
        if first != result:
            problem = f"run {ctx.run_id}: step {name!r} gave {first}, and then {result}"
            self._world.broken.append(problem)

    # At its end.

    def judge(self, skew_ms, finish_timeouts_ms):
        self.auditor.skew_ms = skew_ms
        found = [
            *self.auditor.violations(),
            *self.messages.violations(self.auditor),
            *self._outputs(),
            *self._dead_letters(),
            *self._deadlines(skew_ms, finish_timeouts_ms),
            *self._leftovers(),
            *self._history(),
            *self._replay(),
        ]
        if found:
            raise Broken("\n".join(found[:10]))

    def _outputs(self):
        """The auditor is told of a transaction whole. A reader must get it so, in the end."""
        logs = [(topic, log) for (topic, _), log in self._kafka.logs.items() if topic in r.OUTPUTS]
        read = Counter((topic, it.value) for topic, log in logs for it in log.fetch(0).records)
        for topic, value in self._published - read:
            yield f"a reader of {topic} misses {value}"
        for topic, value in read - self._published:
            yield f"a reader of {topic} gets too many of {value}"

    def _dead_letters(self):
        letters = self.auditor.seen(r.DeadLetter)
        counts = Counter((it.topic, it.partition, it.offset) for it in letters)
        for where in self.garbage:
            if counts[where] != 1:
                yield f"the unusable record at {where} has {counts[where]} dead letters"

    def _deadlines(self, skew_ms, finish_timeouts_ms):
        reported = {}
        for sent in self.auditor.inputs["controls"]:
            if sent.fields["op"] == "finish":
                reported.setdefault((sent.fields["run_id"], sent.fields["generation"]), sent.at)
        for it in self.auditor.seen(r.Outcome):
            if it.error and it.error.type == "FinishTimeout":
                due_ms = it.admitted_at + finish_timeouts_ms[it.workflow] - skew_ms
                if reported.get((it.run_id, it.generation), due_ms) < due_ms:
                    yield f"run {it.run_id} timed out, although its report was sent in time"

    def _leftovers(self):
        lasting, tables = {table.code for table in _LASTING}, _SCHEMA.tables()
        for number, backing in enumerate(self.state):
            for key, value in backing.rows.items():
                if (code := chr(key[0])) not in lasting:
                    row = tables[code].load(value)
                    if not isinstance(row, SlotDue | FindStalls | Nudge):
                        yield f"partition {number} keeps {key!r} after all retention: {row}"
        for meta in self.metas():
            if meta.counts or meta.held or meta.loads or meta.spilled:
                yield f"an empty partition still counts something: {meta}"

    def _history(self):
        """What compaction would leave of the topic is exactly what the rows point to."""
        for number, backing in enumerate(self.state):
            last = {it.key: it for it in self._kafka.logs["history", number].fetch(0).records}
            kept = {key for key, record in last.items() if record.value is not None}
            current = {key for key, record in last.items() if is_current(backing, record)}
            if not kept == current == set(filter(is_history, backing.rows)):
                yield f"partition {number} of history does not match its pointers: {kept}"

    def _replay(self):
        """Turn by turn, because the last state is next to empty."""
        for number in range(self.partitions):
            yield from self._replay_of(number, self._turns[number])
        # As if a node had gone on while the replay read.
        yield from self._replay_of(0, self._turns[0][: len(self._turns[0]) // 3])

    def _replay_of(self, number, turns):
        reached, disk = MemoryBacking(), _NotingDisk()
        for changes in turns:
            reached.write(changes)
        rerun = Rerun(number, self.partitions, disk, Partition(number, self.partitions, reached))
        for record in self._kafka.logs["commands", number].fetch(0).records:
            rerun.take(record)
        rerun.finish()
        replayed, logged = MemoryBacking(), MemoryBacking()
        for count, (again, committed) in enumerate(zip_longest(disk.writes, turns, fillvalue=())):
            replayed.write(unplaced(again, pointers=False))
            logged.write(unplaced(committed, pointers=True))
            if replayed.rows != logged.rows:
                where = f"partition {number} at turn {count}"
                yield f"a replay of {where} differs: {_difference(replayed.rows, logged.rows)}"
                break


class _NotingDisk(Disk):
    def __init__(self):
        super().__init__()
        self.writes = []

    def write(self, rows, checkpoints):
        super().write(rows, checkpoints)
        self.writes += rows.values()


def _difference(these, those):
    keys = sorted(key for key in {*these, *those} if these.get(key) != those.get(key))
    return [(key, these.get(key), those.get(key)) for key in keys[:3]]
