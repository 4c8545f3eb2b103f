"""`ctx.progress`: keeps a run's latest report, and sends it to the home now and then.

A report takes no journal entry, so a replay makes the body's reports again. To tell those from new
ones, each has a *mark*: the last entry that the body was given, and how many reports it has made
since. The home keeps the mark with the value, and the next execution passes over the reports up to
it. So one that was lost with a worker is made again, and no other.

Invariants:
- Reports leave 100 ms apart, but the latest also goes ahead of whatever else the home is told.
- An attempt that is over reports nothing, though its thread may go on.
- `report` may be called from any thread. All else runs on the worker's loop.
"""

import asyncio
import threading
from contextlib import suppress
from contextvars import Context

from tidegate.schemas import commands as c
from tidegate.schemas.declarations.value_forms import ANNOTATE
from tidegate.schemas.declarations.values import ANY
from tidegate.schemas.errors import InvalidInput, SerializationError, SizeLimitExceeded
from tidegate.schemas.limits import PROGRESS_BYTES, PROGRESS_MS, check_json
from tidegate.schemas.notes import split_notes
from tidegate.schemas.seals import is_sealed
from tidegate.worker.attempts import current_attempt
from tidegate.worker.calls import BodyCalls

_lock = threading.Lock()  # held only to swap a report, so all runs share it


class ProgressReports:
    def __init__(self, calls: BodyCalls, loop: asyncio.AbstractEventLoop) -> None:
        """`loop` is the worker's."""
        self._calls, self._home, self._loop = calls, calls.home, loop
        self._latest: bytes | None = None  # that has not been sent
        self._ticking = False
        self._mark = (-1, 0)  # of the body's last report

    def report(self, value: object) -> None:
        calls, home, text = self._calls, self._home, self._checked(value)
        if (attempt := current_attempt.get()) is not None:
            if attempt.over:
                return
        elif asyncio._get_running_loop() is calls.loop:  # and not a thread that a step has made
            position, count = self._body_mark()
            self._mark = position, count + 1
            if calls.leaving or self._mark <= home.task.progress_mark:
                return
        if home.closed:
            return
        with _lock:
            self._latest, was_ticking, self._ticking = text, self._ticking, True
            home.before_report = self._send
        if not was_ticking:
            with suppress(RuntimeError):  # a thread can outlive its worker's loop
                self._loop.call_soon_threadsafe(self._tick, context=Context())

    def _checked(self, value: object) -> bytes:
        what = f"run {self._home.task.run_id}: its progress"
        try:
            text = split_notes(ANY.dump(value))[0]
        except InvalidInput as error:
            problem = str(error).replace(ANNOTATE, "; report None or text in its place")
            raise SerializationError(f"{what} {problem}") from None
        try:
            check_json(what, text, PROGRESS_BYTES)
        except InvalidInput as error:
            raise SizeLimitExceeded(str(error)) from None
        if is_sealed(text):
            raise SerializationError(f'{what} begins with the key "$sealed", which is reserved')
        return text

    def _body_mark(self) -> tuple[int, int]:
        return max(self._mark, (self._calls.position, 0))

    def _tick(self) -> None:
        with _lock:
            ticking = self._ticking = self._latest is not None
        if ticking:
            self._send()
            self._loop.call_later(PROGRESS_MS / 1000, self._tick)

    def _send(self) -> None:
        home = self._home
        with _lock:
            text, self._latest, home.before_report = self._latest, None, None
        if text is not None:
            if self._calls.values.seals:
                text = home.host.catalog.sealer.seal(text)
            home.report(c.ProgressMade, text, max(self._body_mark(), home.task.progress_mark))
