"""A node, workers and external executors on one virtual clock."""

import asyncio
import heapq
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import TypeVar

import msgspec

from tidegate.schemas.commands import Command, WorkerGone, WorkerUp
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import EVERYWHERE
from tidegate.schemas.plan import Plan
from tidegate.schemas.records import Admission, Cancellation, ControlRecord, Outcome, Output
from tidegate.schemas.tasks import AnyNotice, WorkerInfo
from tidegate.simulation.lifespans import Lifespans
from tidegate.simulation.loop import VirtualLoop
from tidegate.simulation.real_waits import PATIENCE_S
from tidegate.simulation.waiting import SENT, ClockWait, Waiting
from tidegate.topology.simulator import Simulator
from tidegate.worker.executor import Executor

T = TypeVar("T")
_CLEANUP_S = 1.0  # of real time, for each thing that a cancelled task awaits on its way out


class SimulationEngine:
    """With `run_for`, runs that no body executes succeed after the time that it gives."""

    def __init__(
        self,
        catalog: Catalog,
        partitions: int,
        now_ms: int,
        on_record: Callable[[Output], None],
        *,
        execute: bool,
        run_for: Callable[[Admission], int] | None,
        make_loop: Callable[[Callable[[], int]], VirtualLoop] = VirtualLoop,
    ) -> None:
        self.node = Simulator(partitions, now_ms, self._on_record, self._on_notices)
        self.workers: dict[str, Executor] = {}
        self.execute = execute
        self._observe, self._run_for = on_record, run_for
        self._loop: VirtualLoop | None = None
        self._make_loop = make_loop
        self._apps: dict[str, Catalog] = {}  # of each worker
        self._lifespans = Lifespans()
        self.working = False  # if so, whoever calls is a step
        self.closed = False
        self._numbers = count(1)
        self._pretending: set[tuple[str, int]] = set()
        self._endings: list[tuple[int, int, str, int, str]] = []
        self.deploy(catalog)
        self.settle()

    @property
    def now_ms(self) -> int:
        return self.node.now_ms

    def deploy(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.node.deploy(catalog, self._pretend if self._run_for else None)
        self._leave_unused_lifespans()

    def _pretend(self, plan: Plan) -> None:
        for rules in plan.workflows.values():
            rules.external |= not self.execute
            rules.heartbeat_timeout_ms = None  # an executor that is pretended is never silent

    def feed(self, topic: str, key: bytes | None, value: bytes | None) -> None:
        self.node.feed(topic, key, value)

    # Workers.

    @property
    def loop(self) -> VirtualLoop:
        """The loop of all workers, made when it is first needed."""
        if self._loop is None:
            node = self.node
            self._loop = self._make_loop(lambda: node.now_ms)
        return self._loop

    def enter_lifespan(self, catalog: Catalog) -> Waiting[None]:
        """Must come before `start_worker`, for an app that has a lifespan."""
        if catalog.lifespan is not None:
            yield from self._lifespans.enter(catalog, self.loop)

    def start_worker(self, catalog: Catalog, capacity: int) -> str:
        name = f"worker-{next(self._numbers)}"
        node, _ = self.node, self.loop
        send = partial(self._report, name)
        alive = partial(self.workers.__contains__, name)
        resources = self._lifespans.resources(catalog)
        self.workers[name] = Executor(
            *(catalog, name, capacity, send, alive, lambda: node.now_ms, resources),
            announce=self._announce,
        )
        self._apps[name] = catalog
        node.effects.broadcast(WorkerUp(EVERYWHERE, self.workers[name].info()))
        return name

    def as_worker(self, catalog: Catalog, call: Callable[[object], T]) -> Waiting[T]:
        """Call it on the workers' loop, with what the app's lifespan yields."""
        if self.working:
            raise InvalidInput("a step can start and emit, but not check")
        yield from self.enter_lifespan(catalog)

        async def on_loop() -> T:
            try:
                return call(self._lifespans.resources(catalog))
            finally:
                self._leave_unused_lifespans()

        task = self.loop.create_task(on_loop())
        yield SENT
        return task.result()

    @property
    def in_step(self) -> bool:
        return any(executor.in_step for executor in self.workers.values())

    def _leave_unused_lifespans(self) -> None:
        """The deployed app's stays open without workers, so that a simulation enters it once."""
        self._lifespans.leave_all_but([self.catalog, *map(self._apps.__getitem__, self.workers)])

    def _report(self, worker: str, command: Command) -> None:
        if worker in self.workers:
            self.node.effects.send(command)

    def _announce(self, info: WorkerInfo) -> None:
        if info.id in self.workers:
            self.node.effects.broadcast(WorkerUp(EVERYWHERE, info))

    def kill_worker(self, name: str, *, crashed: bool = True) -> None:
        """It reports nothing more from this instant, even when a step of its own calls this."""
        self._soon(self.workers.pop(name).abandon)
        del self._apps[name]
        self._leave_unused_lifespans()
        self.node.effects.broadcast(WorkerGone(EVERYWHERE, name, crashed))

    def drain_worker(self, name: str) -> None:
        async def drain() -> None:
            await executor.drain()
            if name in self.workers:
                self.kill_worker(name, crashed=False)

        executor = self.workers[name]
        leaving = msgspec.structs.replace(executor.info(), capacity=0)
        self.node.effects.broadcast(WorkerUp(EVERYWHERE, leaving))
        self._soon(self.loop.create_task, drain())

    def _soon(self, callback: Callable[..., object], *args: object) -> None:
        self.loop.call_soon(callback, *args)

    def _on_notices(self, worker: str, notices: list[AnyNotice]) -> None:
        def deliver() -> None:
            for notice in notices if worker in self.workers else ():
                self.workers[worker].deliver(notice)

        self._soon(deliver)

    # Pretended executors.

    def _on_record(self, record: Output) -> None:
        self._observe(record)
        if self._run_for is None:
            return
        if type(record) is Admission:
            if self.node.partitions[0].plan.workflows[record.workflow].external:
                self._pretending.add((record.run_id, record.generation))
                self._end_at(self.now_ms + self._run_for(record), record, "succeeded")
        elif type(record) is Cancellation:
            self._end_at(self.now_ms, record, "cancelled")
        elif type(record) is Outcome:
            self._pretending.discard((record.run_id, record.generation))

    def _end_at(self, at_ms: int, run: Admission | Cancellation, status: str) -> None:
        ending = (at_ms, next(self._numbers), run.run_id, run.generation, status)
        heapq.heappush(self._endings, ending)

    def _end_one(self) -> bool:
        if not self._endings or self._endings[0][0] > self.node.now_ms:
            return False
        _, _, run_id, generation, status = heapq.heappop(self._endings)
        if (run_id, generation) in self._pretending:
            report = ControlRecord("finish", run_id=run_id, generation=generation, status=status)
            self.feed("controls", None, msgspec.json.encode(report))
        return True

    # Time.

    def work_off(self) -> bool:
        """Do all that is due at this instant: hops, bodies, timers, and then reports.

        True if the clock must not move yet, because a thread, process or socket is awaited.
        """
        if self.working:  # a step has sent something; the call that runs that step takes it up
            return False
        self.working = True
        try:
            self._work_off()
        finally:
            self.working = False
        if not self.closed:
            self._lifespans.raise_failure()
        return self._holds()

    def _work_off(self) -> None:
        while True:
            self.node.settle()
            if self._loop is not None and self._loop.has_work:
                self._loop.run_until_idle()
            elif not (self.node.fire_one() or self._end_one()):
                return

    def _holds(self) -> bool:
        if (loop := self._loop) is None or loop.is_closed():
            return False
        if self._lifespans.changing:
            return loop.holds(PATIENCE_S, background=True)
        if self.closed:
            return loop.holds(_CLEANUP_S)
        return loop.holds(PATIENCE_S, wanted=lambda: self.in_step)

    def settle(self) -> None:
        """As `work_off`, and block for as long as the clock must not move."""
        while self.work_off():
            self.loop.wait_for_io()

    def due_ms(self) -> int | None:
        first = self.node.due_ms()
        if self._loop is not None:
            first = _earlier(first, self._loop.due_ms)
        return _earlier(first, self._endings[0][0]) if self._endings else first

    def move(self, until_ms: int | None) -> bool:
        """Set the clock to what is due next. If nothing is by `until_ms`: to that, and False."""
        if self.working:
            raise InvalidInput("a step can start and emit, but not wait for time or a reply")
        node, due_ms = self.node, self.due_ms()
        if due_ms is None or (until_ms is not None and due_ms > until_ms):
            node.now_ms = max(node.now_ms, until_ms or 0)
            return False
        node.now_ms = max(node.now_ms, due_ms)
        return True

    def advance(self, until_ms: int | None, done: Callable[[], object] = bool) -> None:
        """Move the clock to `until_ms`, or as long as anything is due; stop early when `done`."""
        self.settle()
        while not done() and self.move(until_ms):
            self.settle()

    def block_until(self, wait: ClockWait) -> None:
        self.advance(wait.until_ms, lambda: wait.done() or wait.futile())

    def block_on(self, waiting: Waiting[T]) -> T:
        """Take a call to its end, in this thread."""
        try:
            while True:
                self.block_until(next(waiting))
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            waiting.close()

    def closing(self) -> Waiting[None]:
        """Stop the workers, then leave the lifespans, then cancel the tasks that are left."""
        was_closed, self.closed = self.closed, True
        if was_closed or (loop := self._loop) is None:
            return
        try:
            while self.workers:
                self._soon(self.workers.popitem()[1].abandon)
            yield ClockWait(self.now_ms)
            yield from self._lifespans.leave_all(self.now_ms)
            for task in asyncio.all_tasks(loop):
                task.cancel()
            yield ClockWait(self.now_ms)
        finally:
            loop.close()
        self._lifespans.raise_failure()

    def close(self) -> None:
        self.block_on(self.closing())


def _earlier(one: int | None, other: int | None) -> int | None:
    return other if one is None or (other is not None and other < one) else one
