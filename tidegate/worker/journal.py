"""The worker's copy of a run's journal.

Every call on the context ends in a named entry, and gets its result only once the home has
committed it. Results are handed out in the journal's order, so a replay wins the same races.
"""

import asyncio
import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from tidegate.schemas import commands as c
from tidegate.schemas import limits
from tidegate.schemas.errors import InvalidInput, InvalidStep, SizeLimitExceeded
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.tasks import AGAIN, Entry, EntryKind, Stopping, Task, WaitFor
from tidegate.worker.host import Host, once_settled

_NAME_CHARACTERS = 200
_NAMED_BY_USER = ("step", "raised", "sleep", "budget", "child", "emit")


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
        self.repeated: list[str] = []
        self.main: asyncio.Task[None] | None = None
        self.changed = changed
        self._open = {wait.name for wait in task.waits if not wait.granted}
        self._granted = {wait.name for wait in task.waits if wait.granted}
        self._calls: set[str] = set()
        self._numbers: Counter[str] | None = None
        self._awaited: dict[str, asyncio.Future[Any]] = {}
        self._unconfirmed: dict[str, Entry] = {}
        self._replayed: set[str] = set()
        self._last_value = ""  # of `now` or `uuid`, which do not wait to be committed
        self._bytes = self._busy = 0
        self._ready: list[tuple[int, str]] = []
        self._pumping = False
        self._parallel = False

    # What the home says.

    def load(self, entry: Entry) -> None:
        self._keep(entry)
        if entry.kind in _NAMED_BY_USER and entry.name == entry.call:
            self._replayed.add(entry.name)

    def on_appended(self, entry: Entry) -> None:
        self.seen += 1
        if (own := self._unconfirmed.pop(entry.name, None)) is not None:
            entry.value = own.value
        self._open.discard(entry.name)
        self._keep(entry)
        if self._parallel:
            heapq.heappush(self._ready, (entry.seq, entry.name))
            self._pump()
        elif not self._wake(entry.name):
            self.changed()

    def on_granted(self, name: str) -> None:
        self.seen += 1
        if name in self._open:
            self._open.remove(name)
            self._granted.add(name)
        self._wake(name)

    def _keep(self, entry: Entry) -> None:
        self.entries[entry.name] = entry
        self._bytes += len(entry.value or b"")

    def _wake(self, name: str) -> bool:
        future = self._awaited.pop(name, None)
        if future is not None and not future.done():
            future.set_result(None)
        return future is not None

    def _pump(self) -> None:
        """Hand out the earliest awaited result, and let the body act on it before the next."""
        if self._pumping:
            return
        while self._ready:
            name = heapq.heappop(self._ready)[1]
            if name in self.entries and self._wake(name):
                self._pump_later()
                return
        self.changed()

    def _pump_later(self) -> None:
        def go_on() -> None:
            self._pumping = False
            self._pump()

        self._pumping = True
        once_settled(go_on)

    # What the body's calls do.

    def claim(self, name: str) -> None:
        """Each call has a name of its own, which is how a replay finds its result."""
        self.enter()
        try:
            limits.check_name("a step's name", name)
        except InvalidInput as error:
            raise InvalidStep(f"run {self.task.run_id}: {error}") from None
        if len(name) > _NAME_CHARACTERS:
            raise InvalidStep(self.about(name[:50], "has a name of over 200 characters"))
        if name in self._calls:
            if name not in self._replayed or self._replayed <= self._calls:
                raise InvalidStep(self.about(name, "is used twice; give each call its own name"))
            self.repeated.append(name)  # the code has changed under a run that is still replaying
        elif len(self._calls) >= limits.JOURNAL_STEPS:
            problem = f"is over the limit of {limits.JOURNAL_STEPS:,} steps; use child runs"
            raise SizeLimitExceeded(self.about(name, problem))
        self._calls.add(name)

    def enter(self) -> None:
        """A call from any task but the body's own means that results can race."""
        if self.closed:
            raise asyncio.CancelledError
        self._parallel |= asyncio.current_task() is not self.main

    def claim_next(self, kind: str) -> str:
        """A name for a call that the user does not name."""
        if self._numbers is None:
            self._numbers = Counter()
        self._numbers[kind] += 1
        name = f"{kind[:180]}#{self._numbers[kind]}"
        self.claim(name)
        return name

    def unclaim_last(self, kind: str, name: str) -> None:
        """A wait lost a race. The next of its kind takes it over, so that no message is lost."""
        if self._numbers and name == f"{kind[:180]}#{self._numbers[kind]}":
            self._numbers[kind] -= 1
            self._calls.discard(name)

    def about(self, name: str, problem: str) -> str:
        return f"run {self.task.run_id}: step {name!r} {problem}"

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
        if self._parallel or name not in self.entries:
            await self._await(name)
        return self.entries[name]

    async def _await(self, name: str) -> None:
        if self.closed:
            raise asyncio.CancelledError
        if (other := self._awaited.get(name)) is not None and not other.done():
            await asyncio.wait([other])  # two branches await one child
            if not other.cancelled():
                return
        future = self._awaited[name] = asyncio.get_running_loop().create_future()
        if name not in self.entries:
            self.changed()
        else:
            heapq.heappush(self._ready, (self.entries[name].seq, name))
            if not self._pumping:
                self._pump_later()
        try:
            await future
        finally:
            if self._awaited.get(name) is future:
                del self._awaited[name]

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
            self._open.add(name)
            self.report(c.Await, name, kind, what, note)
        return await self.result(name)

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
        while executes and self._last_value in self._unconfirmed:  # the step may depend on it
            await self._await(self._last_value)
        undoes = self.undoing and asyncio.current_task() is self.main
        stopped = self.stopping is not None and not undoes
        if stopped or self.closed or not self.host.alive() or (executes and self.host.draining):
            await self._stick()

    async def all_confirmed(self) -> None:
        while self._unconfirmed:
            await self._await(next(reversed(self._unconfirmed)))

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the body in memory while the user's code runs outside a step."""
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1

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
        for future in [*self._awaited.values(), *self.stuck]:
            future.cancel()

    # What the executor asks.

    @property
    def replaying(self) -> bool:
        return self._pumping

    @property
    def blocked(self) -> bool:
        """Some call waits for what is not in the journal."""
        return bool(self.stuck or any(name not in self.entries for name in self._awaited))

    @property
    def idle(self) -> bool:
        """The body could leave memory, and nothing would be lost."""
        active = self.flights or self._unconfirmed or self._pumping or self._busy
        return not active and self.blocked

    def missed(self) -> list[str]:
        return sorted(self._replayed - self._calls)
