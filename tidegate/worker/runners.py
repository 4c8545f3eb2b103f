"""The tasks that do a run's work on the worker's own loop: its steps, undos and budget checks.

A *runner* goes through all attempts of one call, and ends by writing its entry. It is apart from
the body, so it can outlive the branch that awaited it.
"""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

from tidegate.schemas.tasks import AGAIN, Entry, EntryKind, WaitFor
from tidegate.worker.home import HomeLink
from tidegate.worker.threads import StepThreads


@dataclass(slots=True)
class StepRunner:
    task: "asyncio.Task[None]" = field(init=False)
    wanted: bool = True  # or else it begins no further attempt
    executing: bool = False  # the user's function has been called, and has not returned
    interrupted: bool = False
    reserved: StepThreads | None = None  # has a thread for the attempt that is about to begin

    def end_reservation(self) -> None:
        if (threads := self.reserved) is not None:
            self.reserved = None
            threads.release()

    def interrupt(self) -> None:
        if not self.interrupted:
            self.wanted, self.interrupted = False, True
            self.task.cancel()


class StepRunners:
    def __init__(self, home: HomeLink, changed: Callable[[], object]) -> None:
        """`changed` is called when the run may have become idle."""
        self._home, self._changed = home, changed
        self.by_name: dict[str, StepRunner] = {}
        self.stuck = False  # one waits for an attempt that this worker will not make
        self._resting = 0

    @property
    def at_rest(self) -> bool:
        """Nothing would be lost if they were dropped."""
        return self._resting == len(self.by_name)

    def start(
        self, name: str, run: Callable[[StepRunner], Coroutine[Any, Any, None]], context: Context
    ) -> None:
        """Unless the call has an entry or a runner."""

        def on_done(_: object) -> None:
            runner = self.by_name.pop(name)
            runner.end_reservation()
            del runner.task  # its context leads back here, and would keep the run in a cycle
            if not self._home.has(name):
                self._home.forgo_attempt(name)
                self._changed()

        if name not in self.by_name and not self._home.has(name):
            runner = self.by_name[name] = StepRunner()
            runner.task = asyncio.get_running_loop().create_task(run(runner), context=context)
            runner.task.add_done_callback(on_done)

    def cancel(self, name: str, *, gently: bool) -> None:
        """`gently` lets an attempt that has begun go to its end."""
        if (runner := self.by_name.get(name)) is None:
            self._home.forgo_attempt(name)
            return
        runner.wanted = False
        if not (gently and runner.executing):
            runner.interrupt()

    def close(self) -> None:
        self._changed = bool  # or the run would stay in memory until the collector found the cycle
        for runner in self.by_name.values():
            runner.interrupt()

    async def all_done(self) -> None:
        while self.by_name:
            await asyncio.wait([each.task for each in self.by_name.values()])

    # What a runner awaits.

    async def rest_until(self, name: str) -> None:
        """Until the home ends this wait. The run may leave memory meanwhile."""
        if name in self._home.open:
            await self._rest(self._home.news_of(name))

    async def last_round(self, call: str) -> Entry | None:
        """Where a call that repeats had got to."""
        await self.rest_until(call + AGAIN)
        return self._home.journal.entries.get(call + AGAIN)

    async def next_round(
        self, call: str, kind: EntryKind, what: WaitFor, note: bytes, **more: Any
    ) -> None:
        """Each round replaces the one before, so a long outage does not fill the journal."""
        last = self._home.journal.remove(call + AGAIN)
        self._home.open_wait(call + AGAIN, kind, what, note, replaces=last, **more)
        await self.rest_until(call + AGAIN)

    async def may_execute(self, runner: StepRunner, fn: Callable[..., Any]) -> None:
        """Wait until `fn` can be called, which for a sync function takes a thread.

        A worker that hands its runs back, or has lost its lease, calls no further function.
        """
        runner.end_reservation()
        if self._home.unconfirmed:
            await self._home.values_confirmed()
        host = self._home.host
        while not host.handing_back and host.alive():
            if runner.reserved is not None or inspect.iscoroutinefunction(fn):
                return
            if await host.threads.reserve(self._home.task.run_id):
                runner.reserved = host.threads
        runner.end_reservation()
        self.stuck = True
        await self._rest(asyncio.Event().wait())

    async def _rest(self, wait: Coroutine[Any, Any, object]) -> None:
        self._resting += 1
        self._changed()
        try:
            await wait
        finally:
            self._resting -= 1
