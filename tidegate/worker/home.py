"""One execution's side of its talk with the run's home: what it has asked, and what it has heard.

An entry goes into the journal when it comes back from the home, or when it is sure to (see
`going_ahead`), and never when it is written.
"""

import asyncio
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from tidegate.schemas import commands as c
from tidegate.schemas.errors import SizeLimitExceeded
from tidegate.schemas.keys import in_lap
from tidegate.schemas.stored import dump
from tidegate.schemas.tasks import (
    INTENT,
    JOURNAL_FULL,
    PERMITS,
    Entry,
    EntryKind,
    ForPermits,
    Task,
    WaitFor,
)
from tidegate.worker.going_ahead import GoingAhead
from tidegate.worker.host import Host
from tidegate.worker.journal import Journal


class HomeLink:
    def __init__(self, host: Host, task: Task) -> None:
        self.host, self.task = host, task
        self.journal = Journal()
        self.ahead = GoingAhead(task, self.journal)
        self.seen = 0  # news since the task
        self.closed = False  # the run has left this worker
        self.unconfirmed: dict[str, Entry] = {}
        self.open = {wait.name for wait in task.waits if not wait.granted}
        self.granted = {wait.name for wait in task.waits if wait.granted}
        self._asked = {wait.name: wait.note for wait in task.waits if wait.name.endswith(PERMITS)}
        self.settled: dict[str, int] | None = None  # the run's costs, as in `Settle`
        self.before_report: Callable[[], None] | None = None  # sends progress that has waited
        self._reported_costs: dict[str, int] | None = None
        self._last_value = ""  # of `now` or `uuid`, which do not wait to be committed
        self._racing: set[str] = set()  # unconfirmed entries that a wait's entry may precede
        self._dropped_wait = False  # since the last entry was written
        self._listeners: dict[str, list[asyncio.Future[None]]] = {}

    def about(self, name: str, problem: str) -> str:
        return f"run {self.task.run_id}: step {name!r} {problem}"

    def id_of(self, name: str | None, prefix: str | None = None) -> str:
        """An id for a call, which no other lap or generation has, unless it shares the `prefix`."""
        task = self.task
        return f"{in_lap(prefix or f'{task.run_id}:{task.generation}', task.lap)}:{name}"

    def has(self, name: str) -> bool:
        """Whether a call has ended, or is under way at the home."""
        return name in self.journal.entries or name in self.open or name in self.unconfirmed

    def check_room(self, name: str, size: int) -> None:
        if not self.journal.has_room(size):
            raise SizeLimitExceeded(self.about(name, JOURNAL_FULL.message))

    # Reports.

    def report(self, kind: Callable[..., c.Report], *fields: Any, **named: Any) -> None:
        if not self.closed:
            task = self.task
            if self.before_report is not None:
                self.before_report()
            if self.settled is not self._reported_costs:
                self._reported_costs = self.settled  # only now, when a replay has come to the last
                self.report(c.Settle, "", self.settled)
            self.host.send(kind(task.run_id, self.host.worker_id, task.token, *fields, **named))

    def write(self, entry: Entry, emits: str | None = None, answers: str | None = None) -> None:
        self.unconfirmed[entry.name] = entry
        if self.open or self._dropped_wait:
            self._racing.add(entry.name)
            self._dropped_wait = False
        if entry.kind == "now":
            self._last_value = entry.name
        self.report(c.Record, entry, emits, answers)

    def open_wait(
        self, name: str, kind: EntryKind, what: WaitFor, note: bytes | None = None, **more: Any
    ) -> None:
        """Unless an earlier execution did."""
        if not self.has(name) and name not in self.granted:
            self.open.add(name)
            self.report(c.Await, name, kind, what, note, **more)

    def ask_permits(self, name: str, wanted: ForPermits) -> None:
        """Unless an earlier execution asked for just these. Its code may have had other costs."""
        note = blake2b(dump(wanted), digest_size=8).digest()
        if self._asked.get(name) != note:
            self.drop_wait(name)
            self._asked[name] = note
        self.open_wait(name, "step", wanted, note)

    def drop_wait(self, name: str) -> bool:
        """Note that a wait is about to be closed with no entry. False if there is no such wait."""
        was_there = name in self.open or name in self.granted
        self._dropped_wait |= name in self.open
        self.open.discard(name)
        self.granted.discard(name)
        return was_there

    def end_attempt(self, call: str) -> bool:
        """Note that the next report ends an attempt's permits and intent. False if it has none."""
        return self.drop_wait(call + PERMITS) | self.drop_wait(call + INTENT)

    def forgo_attempt(self, call: str) -> None:
        if self.end_attempt(call):
            self.report(c.Forgo, call)

    # News.

    def assured(self, entry: Entry, offset: int) -> Entry | None:
        """An entry that Kafka has at this offset, as its home will append it, if that is sure."""
        if next(iter(self.unconfirmed.values()), None) is not entry or entry.name in self._racing:
            return None
        return self.ahead.assure(entry, offset, self.host.now_ms())

    def on_appended(self, entry: Entry) -> None:
        self.seen += 1
        self._racing.discard(entry.name)
        own = self.unconfirmed.pop(entry.name, None)
        if own is not None and entry.error != JOURNAL_FULL:
            entry.value = own.value
        self.open.discard(entry.name)
        self.journal.add(entry)
        self._wake(entry.name)

    def on_granted(self, name: str, note: bytes | None) -> None:
        self.seen += 1
        if note != self._asked.get(name):
            return  # of an ask that has been replaced
        if name in self.open:
            self.open.remove(name)
            self.granted.add(name)
        self._wake(name)

    def _wake(self, name: str) -> None:
        for future in self._listeners.pop(name, ()):
            if not future.done():
                future.set_result(None)

    # Waiting, on the worker's own loop.

    async def news_of(self, name: str) -> None:
        future = asyncio.get_running_loop().create_future()
        self._listeners.setdefault(name, []).append(future)
        await future

    async def values_confirmed(self) -> None:
        """A step may depend on a time that the body has read, which a replay must then see too."""
        while self._last_value in self.unconfirmed:
            await self.news_of(self._last_value)

    async def all_confirmed(self) -> None:
        while self.unconfirmed:
            await self.news_of(next(reversed(self.unconfirmed)))
