"""The waits that take more than one turn: for a matching event, a valid update, or a budget."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.durations import duration_text
from tidegate.schemas.errors import InvalidStep, StepExhausted, WaitTimeout
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.stored import Loader, dump
from tidegate.schemas.tasks import Entry, ForEvent, ForMessage, Sleep
from tidegate.worker.errors import blamed
from tidegate.worker.journal import Journal
from tidegate.worker.retries import Retry
from tidegate.worker.steps import Step, Steps
from tidegate.worker.values import Values, result_type

log = logging.getLogger("tidegate.worker")
_load_times: Loader[list[int]] = Loader(list[int])
_ONCE = Retry(max_attempts=1)


class Waits:
    def __init__(self, journal: Journal, values: Values, steps: Steps) -> None:
        self._journal, self._values, self._steps = journal, values, steps

    def _timed_out(self, call: str, what: str, timeout_ms: int) -> WaitTimeout:
        run_id = self._journal.task.run_id
        return blamed(WaitTimeout(f"run {run_id}: no {what} in {duration_text(timeout_ms)}"), call)

    async def _message(self, op: str, name: str, until_ms: int) -> Entry:
        """A wait that lost a race is closed. If it took a message first, the next has that."""
        journal, kind = self._journal, f"{op}:{name}"
        lost = journal.names.lost.setdefault(kind, [])
        while True:
            inherited = bool(lost)
            call = lost.pop(0) if inherited else journal.names.claim_next(kind)
            if inherited and not journal.has(call):
                continue
            try:
                what, note = ForMessage(kind, until_ms), dump([until_ms])
                entry = await journal.wait(
                    call, "signal" if op == "signal" else "update", what, note
                )
            except asyncio.CancelledError:
                lost.insert(0 if inherited else len(lost), call)
                journal.forgo(call)
                raise
            if entry.error is None or (entry.error.type == "WaitTimeout" and not inherited):
                return entry

    async def signal(self, name: str, kind: ValueType[Any], timeout_ms: int) -> Any:
        entry = await self._message("signal", name, self._journal.host.now_ms() + timeout_ms)
        if entry.error is not None:
            raise self._timed_out(entry.name, f"signal {name!r}", timeout_ms)
        return self._values.load(self._journal.about(entry.name, "got what"), kind, entry.value)

    async def update(
        self, name: str, kind: ValueType[Any], handler: Callable[[Any], Any], timeout_ms: int
    ) -> Any:
        """An update whose handler raises is refused to its sender, and the wait goes on."""
        journal = self._journal
        until_ms = journal.host.now_ms() + timeout_ms
        first = None
        while True:
            entry = await self._message("update", name, until_ms)
            first = first or entry.name
            if entry.error is not None:
                raise self._timed_out(first, f"update {name!r}", timeout_ms)
            (until_ms,) = _load_times(entry.note or b"")
            payload = self._values.load(journal.about(entry.name, "got what"), kind, entry.value)
            step = Step(f"{entry.name}:handler", handler, (payload,), result_type(handler), _ONCE)
            step.answers = entry.cursor
            journal.names.claim(step.name)
            try:
                return await self._steps.run(step)
            except (StepExhausted, InvalidStep):
                continue

    async def event(
        self,
        event: EventType[Any],
        key: str | None,
        match: Callable[[Any], object] | None,
        since_ms: int,
        timeout_ms: int,
    ) -> Any:
        journal = self._journal
        call = journal.names.claim_next(f"event:{event.name}")
        until_ms, after = journal.host.now_ms() + timeout_ms, ""
        entry = await journal.last_turn(call)
        while True:
            if entry is not None:
                if entry.error is not None:
                    raise self._timed_out(call, f"event {event.name!r}", timeout_ms)
                found = self._values.load(
                    journal.about(call, "got what"), event.payload, entry.value
                )
                if match is None or match(found):
                    return found
                (since_ms, until_ms), after = _load_times(entry.note or b""), entry.cursor
            what = ForEvent(event.name, key, since_ms, until_ms, after)
            entry = await journal.next_turn(call, "event", what, dump([since_ms, until_ms]))

    async def budget(
        self, name: str, has_headroom: Callable[[], Any], recheck_ms: int, timeout_ms: int
    ) -> None:
        journal = self._journal
        call = journal.names.claim_next(f"budget:{name}", first=name)
        if not journal.has(call):
            last = await journal.last_turn(call)
            now_ms = journal.host.now_ms
            (until_ms,) = _load_times(last.note or b"") if last else (now_ms() + timeout_ms,)
            error = None
            while not await self._has_headroom(name, has_headroom):
                if now_ms() >= until_ms:
                    error = ErrorInfo("WaitTimeout", "no headroom in time")
                    break
                pause = Sleep(min(recheck_ms, until_ms - now_ms()), budget=name)
                await journal.next_turn(call, "budget", pause, dump([until_ms]))
            journal.write(Entry(call, "budget", error=error))
        if (await journal.result(call)).error is not None:
            raise self._timed_out(call, f"headroom in budget {name!r}", timeout_ms)

    async def _has_headroom(self, name: str, has_headroom: Callable[[], Any]) -> bool:
        await self._journal.may_go_on(executes=True)
        self._journal.busy += 1
        try:
            return bool(await self._steps.invoke(has_headroom, ()))
        except Exception:
            log.exception("run %s: budget %r cannot be checked", self._journal.task.run_id, name)
            return False
        finally:
            self._journal.busy -= 1
