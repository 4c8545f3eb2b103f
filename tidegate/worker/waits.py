"""The waits for a signal, an update or a budget."""

import asyncio
import logging
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from tidegate.schemas import commands as c
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.durations import duration_text
from tidegate.schemas.errors import InvalidStep, StepExhausted, WaitTimeout
from tidegate.schemas.limits import LATEST_MS
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.stored import Loader, dump
from tidegate.schemas.tasks import HANDLER, Entry, EntryKind, ForMessage, Sleep
from tidegate.worker.attempts import Attempt, current_attempt
from tidegate.worker.calls import BodyCalls
from tidegate.worker.errors import blamed
from tidegate.worker.home import HomeLink
from tidegate.worker.runners import StepRunner, StepRunners
from tidegate.worker.steps import Step, Steps

log = logging.getLogger("tidegate.worker")
load_numbers: Loader[list[int]] = Loader(list[int])


def deadline_ms(home: HomeLink, timeout_ms: int) -> int:
    return min(home.host.now_ms() + timeout_ms, LATEST_MS)


def timed_out(home: HomeLink, call: str, what: str, timeout_ms: int) -> WaitTimeout:
    within = "time" if timeout_ms == LATEST_MS else duration_text(timeout_ms)
    return blamed(WaitTimeout(f"run {home.task.run_id}: no {what} in {within}"), call)


class Waits:
    def __init__(self, calls: BodyCalls, steps: Steps, runners: StepRunners) -> None:
        self._calls, self._steps, self._runners, self._home = calls, steps, runners, calls.home
        self._lost: dict[str, list[str]] = {}  # by message, the waits that lost a race

    async def _message(self, op: EntryKind, name: str, until_ms: int) -> Entry:
        """A wait that lost a race is closed. If it took a message first, the next has that."""
        calls, message = self._calls, f"{op}:{name}"
        lost = self._lost.setdefault(message, [])
        while True:
            inherited = bool(lost)
            call = lost.pop(0) if inherited else calls.names.claim_next(message)
            if inherited and not self._home.has(call):
                continue
            try:
                what, note = ForMessage(message, until_ms), dump([until_ms])
                entry = await calls.wait(call, op, what, note, partial(self._forgo, call))
            except asyncio.CancelledError:
                lost.insert(0 if inherited else len(lost), call)
                raise
            if entry.error is None or (entry.error.type == "WaitTimeout" and not inherited):
                return entry

    def _forgo(self, call: str) -> None:
        if call in self._home.open:
            self._home.report(c.Forgo, call)

    async def _payload(self, kind: ValueType[Any], entry: Entry) -> Any:
        return await self._calls.load(self._home.about(entry.name, "got what"), kind, entry.value)

    async def signal(self, name: str, kind: ValueType[Any], timeout_ms: int) -> Any:
        entry = await self._message("signal", name, deadline_ms(self._home, timeout_ms))
        if entry.error is not None:
            raise timed_out(self._home, entry.name, f"signal {name!r}", timeout_ms)
        payload = await self._payload(kind, entry)
        self._calls.read.append(entry)
        return payload

    async def update(self, handler: Step, kind: ValueType[Any], timeout_ms: int) -> Any:
        """An update whose handler raises is refused to its sender, and the wait goes on."""
        name = handler.name
        names, until_ms, first = self._calls.names, deadline_ms(self._home, timeout_ms), None
        while True:
            entry = await self._message("update", name, until_ms)
            first = first or entry.name
            if entry.error is not None:
                raise timed_out(self._home, first, f"update {name!r}", timeout_ms)
            payload = await self._payload(kind, entry)
            step = replace(handler, name=entry.name + HANDLER, args=(payload,))
            step.answers, step.context = entry.cursor, copy_context()
            if step.name not in names.claimed:  # or else a wait that lost a race began it
                names.claim(step.name)
                (until_ms,) = load_numbers(entry.note or b"")
            try:
                return await self._steps.run(step)
            except (StepExhausted, InvalidStep):
                continue
            except asyncio.CancelledError:
                self._lost[f"update:{name}"].insert(0, entry.name)
                raise

    async def budget(
        self, name: str, has_headroom: Callable[[], Any], recheck_ms: int, timeout_ms: int
    ) -> None:
        home, runners = self._home, self._runners
        call = self._calls.names.claim_next(f"budget:{name}", first=name)

        async def run(runner: StepRunner) -> None:
            last, error = await runners.last_round(call), None
            (until_ms,) = (
                load_numbers(last.note or b"") if last else [deadline_ms(home, timeout_ms)]
            )
            while not await self._has_headroom(call, has_headroom, runner):
                if not runner.wanted:
                    return
                if (left_ms := until_ms - home.host.now_ms()) <= 0:
                    error = ErrorInfo("WaitTimeout", "no headroom in time")
                    break
                pause = Sleep(min(recheck_ms, left_ms), budget=name)
                await runners.next_round(call, "budget", pause, dump([until_ms]))
            home.write(Entry(call, "budget", error=error))

        begin = partial(runners.start, call, run, copy_context())
        cancel = partial(runners.cancel, call, gently=False)
        if (await self._calls.result(call, ("budget",), begin, cancel)).error is not None:
            raise timed_out(home, call, f"headroom in budget {name!r}", timeout_ms)

    async def _has_headroom(self, call: str, check: Callable[[], Any], runner: StepRunner) -> bool:
        await self._runners.may_execute(runner, check)
        task = self._home.task
        attempt = Attempt(self._home, call, self._home.id_of(call), 1, runner.end_reservation)
        current_attempt.set(attempt)
        runner.executing = True
        try:
            return bool(await attempt.invoke(check, ()))
        except BaseException:
            if runner.interrupted:
                raise
            log.exception("run %s: budget %r cannot be checked", task.run_id, call)
            return False
        finally:
            runner.executing = False
