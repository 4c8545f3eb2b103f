"""A node's process around the production engine, and the machine that starts it again."""

from tests.cluster.disks import UNFLUSHED_WRITES, Disk
from tests.cluster.ports import SimulatedClock, SimulatedGroup, SimulatedLog, SimulatedStandbyReader
from tests.cluster.world import Alarm
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.stored import dump
from tidegate.topology.engine.cycle import IDLE_MS
from tidegate.topology.engine.loop import Engine, Ports
from tidegate.topology.ports import Interrupted, StoreDamaged
from tidegate.topology.roster import Goodbye

_IDLE_STEP_MS = 700  # an idle engine has only chores, so stepping it less often saves time


class Killed(BaseException):
    """Unwinds the call that a node was in when it died."""


class Node:
    def __init__(self, cluster, disk, app=None):
        self.cluster, self.world, self.disk = cluster, cluster.world, disk
        self.id, self.app = disk.identity.id, app or cluster.app
        self.alive, self.stopping, self.stepping = True, False, False
        self.traps = {}  # what happens when it next reaches a point
        self._alarm = Alarm(self.world, self._step)
        self._pace_ms = self.world.between(*cluster.pace_ms)
        self._damages = int(disk.damaged)
        self.clock = SimulatedClock(self.world)
        self.had_wrong_clock = False  # a heartbeat may show it after the clock has been set right
        self.log = SimulatedLog(cluster, self.id, self._reach, self.wake)
        self.group = SimulatedGroup(self.world, cluster.coordinator, self.id, self.wake)
        self._commits = 0
        disk.before_write = self._before_write
        reader = SimulatedStandbyReader(cluster, self._reach)
        ports = Ports(self.log, reader, self.group, disk, self.clock, disk.remember)
        self.engine = Engine(
            self.app.catalog,
            cluster.codec,
            cluster.layout,
            disk.identity,
            ports,
            standbys=cluster.standbys,
            strict=True,
        )
        self.world.note("start", self.id)
        self.wake()

    @property
    def is_owner(self):
        """No other node can have committed to the partitions that it works on."""
        last = self.group.last
        return last is not None and self.cluster.coordinator.accepts(last.membership)

    def wake(self):
        self._alarm.set(self._pace_ms)

    def stop(self):
        self.stopping = True
        self.wake()

    def kill(self):
        if self.alive:
            self._exit()
            self.disk.lose_writes(self.world.between(0, UNFLUSHED_WRITES))
            if self.group.member:
                self.group.member.fall_silent()

    def freeze(self, duration_ms):
        """From inside a call of its own, which returns when it thaws."""
        if member := self.group.member:
            member.fall_silent()
        self.log.hang()
        self.world.run_for(duration_ms)
        self.world.note("thaw", self.id)
        self.log.fetches_are_stale = self.world.chance(0.7)
        if member and self.alive:
            member.speak_again()

    def damage_store(self):
        self.disk.damaged = True
        self._damages += 1

    def _before_write(self):
        if self.log.commits == self._commits:
            self._reach("restore")

    def _reach(self, point):
        if self.traps and (trap := self.traps.pop(point, None)):
            trap(self, point)
            if not self.alive:
                raise Killed

    def has_timers_due(self):
        """Or a commit under way, which may hold the last of them."""
        due = [
            owned.due_ms for owned in self.engine.assigned.partitions if owned.due_ms is not None
        ]
        return bool(self.log.open) or any(at_ms <= self.clock.now_ms() for at_ms in due)

    def _step(self):
        if not self.alive or self.stepping:
            return
        self.stepping, self._commits = True, self.log.commits
        try:
            self._finish() if self.stopping else self._work()
        except Killed:
            pass
        except ConfigError:
            if not self.had_wrong_clock and self._damages < 2:
                raise
            self._leave()  # as it should; its operator mends the machine and starts it again
            self.cluster.start_node_after(self.world.between(100, 2000), self.disk)
        finally:
            self.stepping = False

    def _work(self):
        self.log.patience_ms, overlaps = 0, self.log.overlaps
        self.engine.step()
        if self.log.commits != self._commits or (self.log.open and self.log.overlaps != overlaps):
            self.cluster.checks.stores(self)
            self.wake()
        elif self.log.patience_ms >= IDLE_MS:
            timers = [owned.due_ms for owned in self.engine.assigned.partitions]
            timers += [owned.deadline_ms for owned in self.engine.assigned.partitions]
            now_ms = self.clock.now_ms()
            waits = [max(at - now_ms, IDLE_MS) for at in timers if at is not None]
            self._alarm.set(min([_IDLE_STEP_MS, *waits]))
        elif self.engine.ready:
            self._alarm.set(max(self.log.patience_ms, self._pace_ms))
        else:
            self._alarm.set(max(self.log.patience_ms * 4, self._pace_ms))

    def _finish(self):
        try:
            self.engine.finish()
        except (Interrupted, StoreDamaged):
            self.cluster.kafka.init_producer(self.id)
        self._leave()

    def _leave(self):
        self.group.leave()
        self.log.announce(dump(Goodbye(self.id)))
        self._exit()

    def _exit(self):
        self.world.note("exit", self.id)
        self.alive = False
        self.log.close()
        self.cluster.nodes.remove(self)


def new_disk(cluster):
    return Disk(f"node-{cluster.world.between(0, 99):02}-{next(cluster.numbers)}")
