"""A worker's session around the production executor and lease, without Kafka's clients."""

from collections import defaultdict

from tests.cluster.world import Alarm
from tidegate.schemas.commands import Record
from tidegate.schemas.keys import partition_of
from tidegate.schemas.stored import dump, envelopes
from tidegate.schemas.tasks import LEASE_MS, load_notices
from tidegate.simulation.loop import VirtualLoop
from tidegate.topology.roster import Goodbye, WorkerBeat
from tidegate.worker.executor import Executor
from tidegate.worker.lease import Lease


class Worker:
    def __init__(self, cluster, app, lease_ms=None):
        self.cluster, self.app = cluster, app
        self.world = world = cluster.world
        self.id = f"worker-{next(cluster.numbers)}"
        self.alive, self.lease = True, Lease(lease_ms or world.pick(5000, 5000, LEASE_MS))
        self.frozen_until_ms = self.cut_off_until_ms = self.clock_offset_ms = 0
        self.trap = None  # what happens when it next has reports on their way
        self.pace_ms = world.between(*cluster.pace_ms)
        self._alarm = Alarm(world, self._step)
        self._loop = VirtualLoop(lambda: world.now_ms)
        self._loop.set_exception_handler(self._on_exception)
        self._outbox = defaultdict(list)
        self._unsent = []
        self._cut = set()  # where a report was lost, which `Reporter` lets no later one overtake
        self._results = {}  # by the identity of their last envelope
        self._beat_ms = 0
        self._draining = None
        self._has_work = False
        capacity = world.pick(2, 5, 50, 50)
        self._executor = Executor(
            *(app.catalog, self.id, capacity, self._send, self.lease.alive, self._now_ms),
            lease_ms=self.lease.length_ms,
            announce=self._announce,
        )
        self._tasks = cluster.kafka.logs["tasks", cluster.layout.task_partition_of(self.id)]
        self._position = self._tasks.stable
        self._tasks.readers[self] = self.wake
        world.note("start", self.id)
        self.wake()

    def wake(self):
        self._alarm.set(self.pace_ms)

    def drain(self):
        if self.alive and self._draining is None:
            self._draining = self._loop.create_task(self._executor.drain())
            self._has_work = True
            self.wake()

    def kill(self):
        if self.alive:
            self.world.note("exit", self.id)
            self.alive = False
            self.lease.lose("it has ended")
            self._loop.call_soon(self._executor.abandon)
            self._loop.run_until_idle()
            self._loop.close()
            del self._tasks.readers[self]
            self.cluster.workers.remove(self)

    def _now_ms(self):
        return self.world.now_ms + self.clock_offset_ms

    def _send(self, command):
        self._outbox[partition_of(command.to, self.cluster.layout.partitions)].append(command)

    def _on_exception(self, _loop, context):
        self.world.broken.append(f"{self.id}: {context['message']}: {context.get('exception')!r}")

    def _step(self):
        world = self.world
        if not self.alive:
            return
        if world.now_ms < self.frozen_until_ms:
            self._alarm.set(self.frozen_until_ms - world.now_ms)
            return
        connected = world.now_ms >= self.cut_off_until_ms
        if connected and self.lease.alive():
            self._read_notices()
        if self._has_work or (self._loop.due_ms or world.now_ms + 1) <= world.now_ms:
            self._has_work = False
            self._loop.run_until_idle()
        self._produce()
        if self.trap and any(topic == "commands" for topic, *_ in self._unsent):
            trap, self.trap = self.trap, None
            trap(self)
            self.wake()
            return
        if connected:
            self.transmit()
        if not self.lease.alive() or (self._draining and self._draining.done()):
            self._end_session()
            return
        wakes_ms = (self._beat_ms + self.lease.beat_ms, self._loop.due_ms, self.cut_off_until_ms)
        soonest_ms = min((at for at in wakes_ms if at and at > world.now_ms), default=world.now_ms)
        self._alarm.set(max(soonest_ms - world.now_ms, self.pace_ms))

    def _read_notices(self):
        if (
            self._position < self._tasks.stable
            and self._tasks.delayed_until_ms <= self.world.now_ms
        ):
            batch, key = self._tasks.fetch(self._position), self.id.encode()
            self._position = batch.position
            mine = [record.value for record in batch.records if record.key == key]
            if notices := [notice for value in mine for notice in load_notices(value)]:
                self._loop.call_soon(self._deliver, notices)
                self._has_work = True

    def _deliver(self, notices):
        for notice in notices:
            self.world.note(self.id, "gets", notice)
            self._executor.deliver(notice)

    def _produce(self):
        now_ms = self.world.now_ms
        for partition, commands in self._outbox.items():
            self.world.note(self.id, "reports", commands)
            self._unsent += [("commands", partition, it, now_ms) for it in envelopes(commands)]
            self._results[id(self._unsent[-1][2])] = [it for it in commands if type(it) is Record]
        self._outbox.clear()
        if self.lease.alive() and now_ms >= self._beat_ms + self.lease.beat_ms:
            self._announce(self._executor.info())

    def _announce(self, info):
        self._beat_ms = now_ms = self.world.now_ms
        self._unsent.append(("members", 0, dump(WorkerBeat(info, "")), now_ms))
        if info.refusing:
            self.world.struck(f"worker {info.refusing}", self.id)

    def transmit(self, only=lambda partition: True):
        unsent, self._unsent = self._unsent, []
        for topic, partition, value, sent_ms in unsent:
            records = self._results.pop(id(value), None)
            # Sooner than on Kafka, so that a history is long enough to meet a timeout.
            if self.world.now_ms - sent_ms > self.lease.length_ms and self.world.chance(0.5):
                if topic == "commands":
                    self.lease.lose("a report timed out")
                    self._cut.add((topic, partition))
            elif only(partition) and (topic, partition) not in self._cut:
                _, offset = self.cluster.kafka.append(topic, partition, None, value)
                if topic == "members":
                    self.lease.renew(sent_ms / 1000, self.world.now_ms)
                elif records and self.alive:
                    self._loop.call_soon(self._go_ahead, records, offset)
                    self._has_work = True
                    self.wake()

    def _go_ahead(self, records, offset):
        self.world.note(self.id, "is acknowledged at", offset)
        if self.lease.alive():
            self._executor.acknowledged(records, offset)

    def _end_session(self):
        """What it could not send is lost. Its successor says goodbye for it, once connected."""
        self.kill()
        offline_ms = max(0, self.cut_off_until_ms - self.world.now_ms)
        goodbye = dump(Goodbye(self.id))
        self.world.after(offline_ms, self.cluster.kafka.append, "members", 0, None, goodbye)
        self.cluster.start_worker_after(offline_ms + self.world.between(1, 500))
