"""Steps that leave a trace, and a link between workers and homes that a test can disturb."""

import asyncio
from collections import deque

import pytest

from tidegate import RunFailed
from tidegate.schemas.tasks import Appended


class Trace:
    """`sim` must be set before the first step runs."""

    def __init__(self):
        self.sim, self.names, self.times = None, [], []

    async def do(self, name, seconds=0):
        self.names.append(name)
        self.times.append(self.sim.now)
        await asyncio.sleep(seconds)
        return name

    async def undo(self, result):
        await self.do(f"undo {result}")

    def raising(self, *errors):
        """A step that raises each of these in turn, and then succeeds."""
        left = deque(errors)

        async def step():
            await self.do("try")
            if left:
                raise left.popleft()
            return "ok"

        return step


def failure(handle):
    with pytest.raises(RunFailed) as caught:
        handle.result()
    return caught.value


def ledger(sim, kind):
    return [each for each in sim.records("ledger") if each.type == kind]


def state(sim, handle):
    return sim.describe(handle).result["state"]


def in_memory(sim):
    return sum(worker.in_memory for worker in sim._engine.workers.values())


def replace_worker(sim):
    sim.kill_worker()
    return sim.start_worker()


class Link:
    """Carries reports and notices in order, each after `delay()` seconds.

    It replaces the simulation's workers. Subclasses see each message in `report` and `notify`.
    """

    def __init__(self, sim, delay=None):
        self.sim, self._delay, self._engine = sim, delay, sim._engine
        self._up, self._down = deque(), deque()
        self._tell = self._engine.node._on_notices
        sim.stop_worker()
        self._engine._report = self._from_worker
        self._engine.node._on_notices = self.notify
        sim.start_worker()

    def _from_worker(self, worker, command):
        if worker in self._engine.workers:
            self.report(worker, command)

    def report(self, worker, command):
        self._carry(self._up, lambda it: self._engine.node.effects.send(it), command)

    def notify(self, worker, notices):
        self._carry(self._down, self._tell, worker, notices)

    def _carry(self, queue, deliver, *message):
        if self._delay is None:
            deliver(*message)
            return
        queue.append(message)
        later = self._engine._loop.call_later
        self._engine._soon(later, self._delay(), lambda: deliver(*queue.popleft()))


class Killer(Link):
    """Kills the worker at the nth report, or at the nth entry that it is told of."""

    def __init__(self, sim, moment, position):
        self.moment, self.left = moment, position
        super().__init__(sim)

    def _strikes(self, moment):
        self.left -= moment == self.moment
        return moment == self.moment and self.left == -1

    def _kill(self):
        self.sim.kill_worker()
        self.sim.start_worker()

    def report(self, worker, command):
        if self._strikes("before the commit"):
            self._kill()
        else:
            super().report(worker, command)

    def notify(self, worker, notices):
        if not isinstance(notices[0], Appended) or not self._strikes("after the commit"):
            super().notify(worker, notices)
        else:
            self._kill()


def parked_error(sim, handle):
    found = sim.describe(handle).result
    assert found["state"] == "parked"
    return f"{found['error']['type']}: {found['error']['message']}"
