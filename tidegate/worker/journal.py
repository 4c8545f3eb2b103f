"""The worker's copy of a run's journal.

Every call on the context ends in a named entry, and gets its result only once the home has
committed it.
"""

import asyncio
from collections.abc import Callable
from typing import Any, NoReturn

from tidegate.schemas import commands as c
from tidegate.schemas import limits
from tidegate.schemas.errors import SizeLimitExceeded
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.tasks import AGAIN, Entry, EntryKind, Stopping, Task, WaitFor
from tidegate.worker.handout import Handout
from tidegate.worker.host import Host
from tidegate.worker.names import Names


class Journal:
    def __init__(self, host: Host, task: Task, changed: Callable[[], None]) -> None:
        """`changed` is called when the body may have nothing left to do but wait."""
        self.host, self.task = host, task
        self.entries: dict[str, Entry] = {}
        self.seen = 0  # news since the task
        self.stopping: Stopping | None = task.stopping
        self.undoing = False
        self.closed = False  # the run has left this worker
        self.stuck: dict[asyncio.Future[None], None] = {}  # calls that will never go on here
        self.flights: dict[asyncio.Task[Any], Any] = {}  # the attempts of steps
        self.busy = 0  # calls that would lose something if the body left memory now
        self.names = Names(task.run_id)
        self.main: asyncio.Task[None] | None = None
        self.changed = changed
        self._open = {wait.name for wait in task.waits if not wait.granted}
        self._granted = {wait.name for wait in task.waits if wait.granted}
        self._handout = Handout(self.entries, changed)
        self._unconfirmed: dict[str, Entry] = {}
        self._last_value = ""  # of `now` or `uuid`, which do not wait to be committed
        self._bytes = 0
        self._behind = task.entries > 0

    # What the home says.

    def load(self, entry: Entry) -> None:
        self._keep(entry)
        self.names.expect(entry)

    def on_appended(self, entry: Entry) -> None:
        self.seen += 1
        if (own := self._unconfirmed.pop(entry.name, None)) is not None:
            entry.value = own.value
        self._open.discard(entry.name)
        self._keep(entry)
        self._handout.arrived(entry)

    def on_granted(self, name: str) -> None:
        self.seen += 1
        if name in self._open:
            self._open.remove(name)
            self._granted.add(name)
        self._handout.wake(name)

    def _keep(self, entry: Entry) -> None:
        self.entries[entry.name] = entry
        self._bytes += len(entry.value or b"")

    # What the body's calls do.

    def enter(self) -> None:
        """A call from any task but the body's own means that results can race."""
        if self.closed:
            raise asyncio.CancelledError
        self._handout.parallel |= asyncio.current_task() is not self.main

    def about(self, name: str, problem: str) -> str:
        return self.names.about(name, problem)

    def check_room(self, name: str, size: int) -> None:
        if self._bytes + size > limits.JOURNAL_BYTES:
            raise SizeLimitExceeded(self.about(name, "takes the journal over its limit of 32 MiB"))

    def report(self, kind: Callable[..., c.Report], *fields: Any, **named: Any) -> None:
        if not self.closed:
            task = self.task
            self.host.send(kind(task.run_id, self.host.worker_id, task.token, *fields, **named))

    def write(self, entry: Entry, emits: str | None = None, answers: str | None = None) -> None:
        self._unconfirmed[entry.name] = entry
        if entry.kind == "now":
            self._last_value = entry.name
        self.report(c.Record, entry, emits, answers)

    def has(self, name: str) -> bool:
        """Whether a call has ended, or is under way at the home."""
        return name in self.entries or name in self._open or name in self._unconfirmed

    async def result(self, name: str) -> Entry:
        if name not in self.entries or self._handout.parallel or not await self._is_next(name):
            await self._await(name)
        return self.entries[name]

    async def _is_next(self, name: str) -> bool:
        """A replay looks sequential until the branches that it has started make their calls."""
        await asyncio.sleep(0)
        other = self.names.first_unreached()
        overtakes = other is not None and other.seq < self.entries[name].seq
        return not (overtakes or self._handout.parallel)

    async def _await(self, name: str) -> None:
        if self.closed:
            raise asyncio.CancelledError
        await self._handout.wait(name)

    async def wait(
        self,
        name: str,
        kind: EntryKind,
        what: WaitFor,
        note: bytes | None = None,
    ) -> Entry:
        """Open a durable wait, unless an earlier execution did."""
        if not self.has(name):
            await self.may_go_on()
            self.check_room(name, 0)
            if not self.has(name):  # or another branch awaits the same child
                self._open.add(name)
                self.report(c.Await, name, kind, what, note)
        return await self.result(name)

    def forgo(self, name: str) -> None:
        """Have the home end a wait that nobody awaits any more."""
        if name in self._open and self.stopping is None:
            self.report(c.Forgo, name)

    async def last_turn(self, call: str) -> Entry | None:
        """Where a call that repeats had got to."""
        return await self.result(call + AGAIN) if self.has(call + AGAIN) else None

    async def next_turn(
        self, call: str, kind: EntryKind, what: WaitFor, note: bytes, error: ErrorInfo | None = None
    ) -> Entry:
        """Each turn replaces the one before, so a long outage does not fill the journal."""
        await self.may_go_on()
        name = call + AGAIN
        last = self.entries.pop(name, None)
        self._bytes -= len(last.value or b"") if last else 0
        self._open.add(name)
        self.report(c.Await, name, kind, what, note, last and last.seq, error)
        return await self.result(name)

    async def permits(self, name: str, what: WaitFor) -> None:
        if name not in self._granted:
            if name not in self._open:
                await self.may_go_on()
                self._open.add(name)
                self.report(c.Await, name, "step", what)
            await self._await(name)

    def used_permits(self, name: str) -> None:
        self._granted.discard(name)
        self._open.discard(name)

    async def leave_to_begin(self) -> None:
        self.report(c.Begin, "")
        await self._await("")

    async def may_go_on(self, *, executes: bool = False) -> None:
        """Nothing new is begun by a run that is stopping, or on a worker that is leaving."""
        if self._behind:
            # A call with no result may have lost a race, and then it is about to be cancelled.
            if self._handout.parallel or self.names.first_unreached() is not None:
                await self._handout.caught_up()
            self._behind = False
        while executes and self._last_value in self._unconfirmed:  # the step may depend on it
            await self._await(self._last_value)
        undoes = self.undoing and asyncio.current_task() is self.main
        stopped = self.stopping is not None and not undoes
        if stopped or self.closed or not self.host.alive() or (executes and self.host.draining):
            await self._stick()

    async def all_confirmed(self) -> None:
        while self._unconfirmed:
            await self._await(next(reversed(self._unconfirmed)))

    async def _stick(self) -> NoReturn:
        if not self.closed:
            future = asyncio.get_running_loop().create_future()
            self.stuck[future] = None
            self.changed()
            try:
                await future
            finally:
                del self.stuck[future]
        raise asyncio.CancelledError

    def close(self) -> None:
        """Also ends the branches that the body started and did not await."""
        self.closed = True
        self._handout.close()
        for future in list(self.stuck):
            future.cancel()

    # What the executor asks.

    @property
    def replaying(self) -> bool:
        return self._handout.active

    @property
    def blocked(self) -> bool:
        """Some call waits for what is not in the journal."""
        return bool(self.stuck) or self._handout.blocked

    @property
    def idle(self) -> bool:
        """The body could leave memory, and nothing would be lost."""
        active = self.flights or self._unconfirmed or self._handout.active or self.busy
        return not active and self.blocked
