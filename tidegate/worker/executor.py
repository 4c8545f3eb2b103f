"""Runs many bodies on one event loop, up to a capacity. It knows nothing of Kafka.

Theory of operation. A task becomes an `Execution` when its journal has come. Those that come
together start together if there is room for all, and otherwise wait in `run_queue` until fewer than
`capacity` bodies run. Homes cannot see each other, so together they may send too much. The executor
gives back what it cannot start soon, and a body that only waits gives way.

A home that was given runs back keeps to its even share. So that the queue can still choose among
all homes' runs, the executor asks such a home for more whenever the queue has none of its runs.

It takes no runs at all while it is draining, full (see `memory`) or out of threads (see `threads`).
`info` says so, and the tasks that are already on their way are handed back unread. When it is
draining or out of threads it also gives back the runs that it has, as their steps end.

Invariants:
- No more than `capacity` bodies run, whichever homes they came from.
- A run is never given back while one of its steps executes, or a result is not yet sure.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from tidegate.schemas import commands as c
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.tasks import (
    LEASE_MS,
    AnyNotice,
    Appended,
    Entry,
    NoneReady,
    Proceed,
    Stop,
    Task,
    WorkerInfo,
)
from tidegate.worker import branch_order, logs
from tidegate.worker.execution import Execution
from tidegate.worker.host import Host
from tidegate.worker.memory import RunMemory
from tidegate.worker.run_queue import RunQueue
from tidegate.worker.threads import StepThreads

LINGER_SECONDS = 2.0  # a body stays in memory across waits that are shorter
HAND_BACK_SECONDS = 2.0  # a run that is queued for longer is offered to other workers
SPARE_ROOM_SECONDS = 1.0  # room that lasts this long is offered to the homes that were declined
# A suspect's trial waits this long, so that a dead worker's other runs, which come at the same
# time, have had their chance to crash this one.
TRIAL_DELAY_SECONDS = 2.0
HOLD_SECONDS = 0.5  # how long a slot is held for a run that its home does not send
MOST_ASKED = 64  # runs of one home, beyond its share
UNANSWERED_SECONDS = 5.0  # how long a drain waits for homes that say nothing

log = logging.getLogger("tidegate.worker")


def wall_ms() -> int:
    return time.time_ns() // 1_000_000


class Executor:
    def __init__(
        self,
        catalog: Catalog,
        worker_id: str,
        capacity: int,
        send: Callable[[c.Command], None],
        alive: Callable[[], bool],
        now_ms: Callable[[], int] = wall_ms,
        resources: object = None,
        *,
        lease_ms: int = LEASE_MS,
        threads: StepThreads | None = None,
        announce: Callable[[WorkerInfo], object],
    ) -> None:
        """`announce` tells the homes that `info` has changed."""
        catalog.check()
        if capacity < 1:
            raise ConfigError(f"capacity is {capacity}; it must be at least 1")
        branch_order.install()
        logs.install()
        threads = threads or StepThreads(capacity)
        threads.on_exhaustion = self._on_exhaustion
        self._host = Host(catalog, worker_id, send, alive, now_ms, threads, resources)
        self._capacity, self._lease_ms, self._announce = capacity, lease_ms, announce
        self._memory = RunMemory(capacity, now_ms)
        self._runs: dict[str, Execution] = {}
        self._running = 0
        self._arrived: list[Execution] = []  # since the last `_start_more`
        self._queue = RunQueue(now_ms, self._ask_for_one)
        self._suspects: deque[tuple[int, Execution]] = deque()
        self._alone: Execution | None = None
        self._idle: dict[Execution, tuple[int, int]] = {}  # since when, and with how much news
        self._declined: dict[int, str] = {}  # an address on each home that was told we are busy
        self._to_ask: dict[int, int] = {}  # of those homes: runs started since each was last asked
        self._room_since_ms: int | None = None
        self._tidy: asyncio.TimerHandle | None = None
        self._was_full = False  # since the homes were last offered room
        self._making_room = False
        self._emptied = asyncio.Event()
        self._notices = 0

    def info(self) -> WorkerInfo:
        host = self._host
        bodies = [each for each in host.catalog.workflows.values() if each.body is not None]
        return WorkerInfo(
            host.worker_id,
            0 if host.draining else self._capacity,
            {each.name: each.versions for each in bodies},
            {each.name: each.patches for each in bodies if each.patches},
            self._lease_ms,
            self._refusing,
        )

    @property
    def _refusing(self) -> Literal["full", "out of threads"] | None:
        if self._host.threads.exhausted:
            return "out of threads"
        return "full" if self._memory.full else None

    @property
    def in_memory(self) -> int:
        return len(self._runs)

    @property
    def in_step(self) -> bool:
        return any(run.in_step for run in self._runs.values())

    @property
    def steps_in_flight(self) -> list[str]:
        """Those that a drain waits for, in words."""
        steps = [
            f"step {name!r} of {run.task.workflow} (run {run.task.run_id})"
            for run in self._runs.values()
            for name in run.steps_in_flight
        ]
        return steps + ["a step's abandoned thread that holds permits"] * len(self._host.lingering)

    def deliver(self, notice: AnyNotice) -> None:
        self._notices += 1
        run = self._runs.get(notice.run_id)
        if type(notice) is Task:
            if run is not None:
                run.drop()
            self._on_task(notice)
        elif type(notice) is NoneReady:
            self._queue.none_ready(notice.workflow, notice.tag, notice.run_id)
            self._start_more()
        elif run is None or run.task.token != notice.token:
            return
        elif type(notice) is Appended:
            self._on_committed(run, notice)
        elif type(notice) is Proceed:
            run.on_granted(notice.name, notice.note)
        elif type(notice) is Stop:
            run.stop(notice.stopping)
            if not run.started:
                self._hand_back(run)
        else:
            run.drop()

    def acknowledged(self, records: Iterable[c.Record], offset: int) -> None:
        """Kafka has these reports, at or before this offset of their partition."""
        for record in records:
            run = self._runs.get(record.to)
            if run is not None and (entry := run.home.assured(record.entry, offset)):
                self._on_appended(run, entry)

    def _on_task(self, task: Task) -> None:
        host, full = self._host, self._memory.full
        if full or host.handing_back:
            if full:
                self._declined[task.home] = task.run_id
            host.send(c.Release(task.run_id, host.worker_id, task.token, full))
            return
        run = self._runs[task.run_id] = Execution(host, task, self._on_idle, self._on_gone)
        self._memory.add(run, len(task.payload) + (len(task.context) if task.context else 0))
        if not task.entries:
            self._enqueue(run)

    def _on_committed(self, run: Execution, notice: Appended) -> None:
        entry, ahead = notice.entry, run.home.ahead
        if not run.unloaded:
            ahead.safe_below = notice.safe_below
        if (sure := ahead.take()) is None:
            self._on_appended(run, entry)
        elif (sure.name, sure.seq, sure.error) != (entry.name, entry.seq, entry.error):
            log.error("run %s: its home has lost the result of %r", notice.run_id, sure.name)
            self._hand_back(run)

    def _on_appended(self, run: Execution, entry: Entry) -> None:
        journal, loading = run.home.journal, run.unloaded
        before = journal.size
        (run.load if loading else run.on_appended)(entry)
        self._memory.add(run, journal.size - before)
        if not loading:
            if self._memory.stirred:
                self._review_memory()
            if run is self._alone and entry.kind == "step":  # it has shown that it gets on
                self._alone = None
                self._start_more()
        elif not run.unloaded:
            self._enqueue(run)

    def _enqueue(self, run: Execution) -> None:
        if self._host.handing_back:
            self._hand_back(run)
        elif run.task.suspect:
            self._suspects.append((self._host.now_ms(), run))
            self._start_more()
        else:
            if not self._arrived:
                self._host.soon(self._start_more)
            self._arrived.append(run)
            if self._queue.waiting or self._running + len(self._arrived) > self._capacity:
                self._memory.enqueue(run)
            if self._memory.stirred:
                self._review_memory()

    def _review_memory(self) -> None:
        if self._memory.review():
            self._announce(self.info())
        if self._memory.full:
            self._was_full = True
            self._tidy_soon()

    def _start_more(self) -> None:
        queue = self._queue
        while self._suspects and self._running < self._capacity and self._trial_is_due():
            _, run = self._suspects.popleft()
            if not run.home.closed:
                self._alone = run
                self._start(run)
        if self._arrived:
            self._take_arrived()
        if queue.counting:
            while queue.waiting and self._running + queue.held < self._capacity:
                if run_id := queue.fill_slot():
                    self._start(self._runs[run_id])
            queue.filled()
        if self._memory.stirred:
            self._review_memory()
        if queue.held or (self._suspects and self._alone is None):
            self._tidy_soon()
        if queue.waiting:
            self._tidy_soon()
            self._make_room()
        if self._declined:
            self._offer_room()
            self._ask_for_more()

    def _take_arrived(self) -> None:
        arrived, self._arrived = [run for run in self._arrived if not run.home.closed], []
        queue = self._queue
        if not (queue.waiting or queue.held) and self._running + len(arrived) <= self._capacity:
            if queue.counting:
                queue.rest()
            for run in arrived:
                self._start(run)
            return
        if not queue.counting:
            queue.begin_counting(run.task for run in self._runs.values() if run.started)
        for run in arrived:
            queue.add(run.task)
            self._memory.enqueue(run)

    def _start(self, run: Execution) -> None:
        self._running += 1
        if self._memory.queued:
            self._memory.dequeue(run)
        if self._queue.counting:
            self._queue.started(run.task)
        if (home := run.task.home) in self._declined:
            self._to_ask[home] = self._to_ask.get(home, 0) + 1
        run.start()

    def _ask_for_one(self, address: str, workflow: str, tag: str) -> None:
        self._host.send(c.HasRoom(address, self._host.worker_id, 1, workflow, tag))

    def _ask_for_more(self) -> None:
        """Ask for twice as many as have started, so that a home whose runs are due soon has room.

        Not for large tasks, which cost too much to send twice.
        """
        if self._was_full or self._host.handing_back:
            return
        for home in sorted(self._to_ask.keys() - self._queue.homes.keys()):
            runs = min(max(1, 2 * self._to_ask.pop(home)), MOST_ASKED)
            self._host.send(c.HasRoom(self._declined[home], self._host.worker_id, runs))

    def _offer_room(self) -> None:
        """Homes that keep to their share leave room unused when few of them have work."""
        if self._running >= self._capacity or self._memory.full:
            self._room_since_ms = None
            return
        now_ms = self._host.now_ms()
        if self._room_since_ms is None:
            self._room_since_ms = now_ms
        lasting = now_ms - self._room_since_ms >= SPARE_ROOM_SECONDS * 1000
        # Large tasks cost too much to send twice, so a moment's room is not offered to them.
        if not lasting and (self._was_full or self._running > self._capacity // 2):
            self._tidy_soon()
            return
        for address in self._declined.values():
            self._host.send(c.HasRoom(address, self._host.worker_id))
        self._declined.clear()
        self._to_ask.clear()
        self._room_since_ms, self._was_full = None, False

    def _trial_is_due(self) -> bool:
        due_ms = self._suspects[0][0] + TRIAL_DELAY_SECONDS * 1000
        return self._alone is None and due_ms <= self._host.now_ms()

    def _hand_back(self, run: Execution, *, busy: bool = False) -> None:
        if busy and not run.home.closed:
            self._declined[run.task.home], self._to_ask[run.task.home] = run.task.run_id, 0
        run.home.report(c.Release, busy)
        run.drop()

    def _on_gone(self, run: Execution) -> None:
        del self._runs[run.task.run_id]
        if self._idle:
            self._idle.pop(run, None)
        self._memory.remove(run)
        if run is self._alone:
            self._alone = None
        if self._queue.counting:
            self._queue.left(run.task, started=run.started)
        if run.started:
            self._running -= 1
            self._start_more()
        elif run.task.home in self._declined:
            self._to_ask.setdefault(run.task.home, 0)
            self._tidy_soon()
        if not self._runs and self._host.draining:
            self._emptied.set()

    def _on_idle(self, run: Execution) -> None:
        last = self._idle.get(run)
        if last is None or last[1] != run.home.seen:
            self._idle.pop(run, None)
            self._idle[run] = (self._host.now_ms(), run.home.seen)
        self._tidy_soon()
        if self._queue.waiting or self._host.handing_back:
            self._make_room()

    def _make_room(self) -> None:
        """Bodies that only wait give way to those that can run."""

        def evict() -> None:
            self._making_room = False
            for run, since in candidates:
                if not (self._queue.waiting or self._host.handing_back):
                    return
                self._evict(run, since)
            if self._queue.waiting or self._host.handing_back:
                self._make_room()

        if self._idle and not self._making_room:
            self._making_room = True
            candidates = list(self._idle.items())
            asyncio.get_running_loop().call_soon(evict)

    def _evict(self, run: Execution, since: tuple[int, int]) -> None:
        if self._idle.get(run) == since:
            del self._idle[run]
            if run.idle and run.home.seen == since[1]:
                run.leave()

    def _tidy_soon(self) -> None:
        if self._tidy is None:
            self._tidy = asyncio.get_running_loop().call_later(LINGER_SECONDS / 4, self._tidy_up)

    def _tidy_up(self) -> None:
        self._tidy = None
        now_ms = self._host.now_ms()
        for run, since in list(self._idle.items()):
            if since[0] + LINGER_SECONDS * 1000 <= now_ms:
                self._evict(run, since)
        self._queue.give_up_asks(now_ms - int(HOLD_SECONDS * 1000))
        for run_id in self._queue.older_than(now_ms - int(HAND_BACK_SECONDS * 1000)):
            self._hand_back(self._runs[run_id], busy=True)
        self._start_more()
        if self._idle:
            self._tidy_soon()

    def _on_exhaustion(self) -> None:
        threads = self._host.threads
        if threads.exhausted:
            log.error("%s hands its runs back: %s", self._host.worker_id, threads.problem)
            self._hand_all_back()
        else:
            log.info("%s has threads again, and takes runs", self._host.worker_id)
        self._announce(self.info())

    def _hand_all_back(self) -> None:
        self._host.threads.turn_away()
        for run in list(self._runs.values()):
            if not run.started:
                self._hand_back(run)
            elif run.idle:
                self._on_idle(run)

    async def drain(self) -> None:
        """Let the steps in flight end, and hand every run back.

        It does not wait long for homes that say nothing, as when no node runs. Its reports stay in
        their topic, where a home reads them before it hears that this worker has gone.
        """
        self._host.draining = True
        self._announce(self.info())
        self._hand_all_back()
        quiet_seconds, notices = 0, self._notices
        while self._runs and quiet_seconds < UNANSWERED_SECONDS:
            self._emptied.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._emptied.wait(), 1)
            stirred = self.in_step or self._host.lingering or notices != self._notices
            quiet_seconds, notices = 0 if stirred else quiet_seconds + 1, self._notices
        if self._host.lingering:  # their permits would be given out when the worker has gone
            await asyncio.wait(self._host.lingering)

    def abandon(self) -> None:
        """Stop every body, and report nothing."""
        self._announce = self._host.threads.on_exhaustion = bool
        self._suspects.clear()
        self._declined.clear()
        self._to_ask.clear()
        for run in sorted(self._runs.values(), key=lambda run: run.started):  # or others start
            run.drop()
        if self._tidy is not None:
            self._tidy.cancel()
        self._host.threads.turn_away()
