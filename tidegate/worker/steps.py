"""A step: attempts until one result is recorded, and never one after.

A step with an `undo` tells its home before each attempt. If that attempt is lost with its worker,
or times out, the step is *doubtful*: it may have had its effect. It is then finished even in a run
that is stopping, so that there is a result to undo.
"""

import asyncio
import logging
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from tidegate.schemas import commands as c
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import InvalidStep, SerializationError, SizeLimitExceeded, exhausted
from tidegate.schemas.keys import call_in_lap
from tidegate.schemas.stored import Loader, dump
from tidegate.schemas.tasks import AGAIN, INTENT, PART, PERMITS, Entry, EntryKind, ForPermits, Sleep
from tidegate.worker import arguments, errors
from tidegate.worker.attempts import Attempt, current_attempt
from tidegate.worker.calls import UNREADABLE, BodyCalls
from tidegate.worker.retries import Attempts, Retry, hold_ms, is_permanent
from tidegate.worker.runners import StepRunner, StepRunners

log = logging.getLogger("tidegate.worker")

DEFAULT_RETRY = Retry()
_KINDS: tuple[EntryKind, ...] = ("step", "raised")
_load_attempts: Loader[Attempts] = Loader(Attempts)
_thread_numbers = count(1)
# An entry's note, when it has an error: what a replay is to raise.
PERMANENT = b"permanent"
_INVALID = {b"serialization": SerializationError, b"size": SizeLimitExceeded}


@dataclass(slots=True)
class Step:
    name: str
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    result: ValueType[Any] | None  # None: what it returns is not kept, so it need not be JSON
    retry: Retry = DEFAULT_RETRY
    timeout_ms: int | None = None
    errors: tuple[type[BaseException], ...] = ()
    undo: Callable[[Any], Any] | None = None
    permits: ForPermits | None = None
    kind: EntryKind = "step"
    answers: str | None = None  # the update that it handles
    shared: tuple[object, ...] = ()  # the body's variables that the function can change
    context: Context = field(default_factory=copy_context)  # of the branch that called it

    def problem(self) -> str | None:
        """Found now, and not only on the day that the step first fails."""
        if not isinstance(self.retry, Retry):
            return f"has retry={self.retry!r}; write retry=Retry(max_attempts=...)"
        if self.undo is not None and not callable(self.undo):
            return "has an undo= that is not a function of its result"
        for each in self.errors:
            if not (isinstance(each, type) and issubclass(each, BaseException)):
                return f"has {each!r} in errors=; list exception classes there"
        return None


class Steps:
    def __init__(self, calls: BodyCalls, runners: StepRunners) -> None:
        self._calls, self._runners = calls, runners
        self._home, self._values = calls.home, calls.values
        self.undoable: dict[str, Step] = {}  # every step with an undo that the body has reached
        self.doubtful = set(calls.home.task.doubtful or ())
        self.unrecorded: dict[str, object] = {}  # results for an undo, should no entry hold them
        self.finishing = False  # the run ends or parks with no undo, so nothing is to be finished
        self._last_intent = ""
        self._told_of_change = False

    # In the body.

    async def run(self, step: Step) -> Any:
        if step.undo is not None:
            self.undoable[step.name] = step
        # An update's sender awaits its handler, so that goes on even if its branch is cancelled.
        cancel = partial(self.cancel, step.name) if step.answers is None else None
        entry = await self._calls.result(step.name, _KINDS, partial(self.begin, step), cancel)
        try:
            value, error = self.outcome(step, entry)
        except UNREADABLE as unreadable:
            await self._calls.park(unreadable)
        if error is not None:
            raise errors.blamed(error, step.name)
        return value

    def outcome(self, step: Step, entry: Entry) -> tuple[Any, BaseException | None]:
        """What the step gave, or the error to raise. It raises if the entry no longer loads."""
        what = self._home.about(step.name, "has a recorded result that")
        if (error := entry.error) is None:
            return step.result and self._values.load(what, step.result, entry.value), None
        raised: BaseException | None = None
        if entry.kind == "raised":
            raised = self._values.load_error(what, step.errors, error.type, entry.value)
        elif entry.note in _INVALID:
            raised = _INVALID[entry.note](self._values.load_message(error.message))
        if raised is None:
            name, permanent = step.name.replace(PART, ":"), entry.note == PERMANENT
            traceback = errors.read_traceback(self._values, entry.traceback)
            message = self._values.load_message(error.message)
            raised = exhausted(name, entry.attempts, error.type, message, permanent, traceback)
        return None, raised

    # On the worker's loop.

    def begin(self, step: Step) -> None:
        self._runners.start(step.name, partial(self._run, step), step.context)

    def begin_doubtful(self) -> None:
        """Also those that the body no longer awaits."""
        for name, step in self.undoable.items() if self.doubtful else ():
            if name in self.doubtful:
                self.begin(step)

    def cancel(self, name: str) -> None:
        """Once there is anything to undo, no attempt is cut short."""
        if name not in self.doubtful:
            self._runners.cancel(name, gently=bool(self.undoable))

    async def _run(self, step: Step, runner: StepRunner) -> None:
        home = self._home
        last = await self._runners.last_round(step.name) if home.has(step.name + AGAIN) else None
        attempts = _load_attempts(last.note) if last and last.note else None
        while True:
            await self._clearance(step, runner)
            attempts = attempts or Attempts(home.host.now_ms())
            name = step.name.replace(PART, ":")
            step_id = self._step_id(step, name)
            attempt = Attempt(home, name, step_id, attempts.count + 1, runner.end_reservation)
            attempt.permits = step.permits
            error = await self._attempt(step, runner, attempt, attempts)
            runner.end_reservation()  # a hook may not have called the function
            if error is None or not runner.wanted:
                return
            now_ms = home.host.now_ms()
            wait_ms = attempts.next_wait_ms(step.retry, error, attempt.had_effect, now_ms)
            if for_ms := hold_ms(error, wait_ms or step.retry.wait_ms(1), now_ms):
                home.report(c.Hold, step.name, for_ms)
            next_step = "gives up" if wait_ms is None else f"tries again in {wait_ms / 1000:g} s"
            log.warning(
                "run %s: step %r failed on attempt %d, and %s",
                *(home.task.run_id, name, attempt.number, next_step),
                exc_info=error,
            )
            stored = errors.write_error(self._values, error)
            traceback = errors.write_traceback(self._values, error)
            if wait_ms is None:
                entry = Entry(step.name, step.kind, error=stored)
                entry.note = PERMANENT if is_permanent(error) else None
                entry.undo = step.name in self.doubtful
                entry.traceback = traceback if home.journal.has_room(len(traceback)) else None
                self._record(step, attempts, attempt, entry)
                return
            home.end_attempt(step.name)
            failure = {"error": stored, "attempts": attempt.number}
            await self._runners.next_round(
                step.name, "retry", Sleep(wait_ms), dump(attempts), traceback=traceback, **failure
            )

    async def _clearance(self, step: Step, runner: StepRunner) -> None:
        """Wait until an attempt may begin."""
        home, permits = self._home, step.name + PERMITS
        if step.permits is not None:
            home.ask_permits(permits, step.permits)
            await self._runners.rest_until(permits)
        if step.undo is None and self._last_intent in home.open:
            await home.news_of(self._last_intent)  # so that steps begin in the order of their calls
        await self._runners.may_execute(runner, step.fn)
        if step.undo is not None and step.name not in self.doubtful:
            self._last_intent = step.name + INTENT
            home.open.add(self._last_intent)
            home.report(c.Intend, step.name)
            await home.news_of(self._last_intent)
            if not home.host.alive():
                await self._runners.may_execute(runner, step.fn)
        if step.permits is not None:
            home.report(c.Begin, permits)

    def _step_id(self, step: Step, name: str) -> str:
        task, prefix = self._home.task, None
        if task.step_ids and step.answers is None:  # a handler that runs again has another update
            call = call_in_lap(step.name.partition(PART)[0], task.lap)
            prefix = task.step_ids.get(call, task.step_ids[""])
        return self._home.id_of(name, prefix)

    async def _attempt(
        self, step: Step, runner: StepRunner, attempt: Attempt, attempts: Attempts
    ) -> BaseException | None:
        """Record the result, or give the error that may be retried."""
        current_attempt.set(attempt)
        before = arguments.snapshot(step.fn, step.args + step.shared) if step.kind == "step" else []
        result = error = None
        runner.executing = True
        try:
            result = await attempt.hooked(step.fn, step.args, step.timeout_ms)
        except BaseException as raised:
            error, attempt.over = raised, True
            if attempt.thread is not None and not attempt.thread.done():
                await self._outlasted(step, runner, attempt.thread)
        runner.executing, attempt.over = False, True
        if attempt.settled:
            self._home.report(c.Settle, step.name, attempt.settled)
        if before and arguments.has_changed(before):
            self._tell_of_change(attempt.name)
        if in_doubt := attempt.timed_out and error is not None and step.undo is not None:
            self._doubt(step, runner)
        if error is not None and (runner.interrupted or not isinstance(error, step.errors)):
            return error
        entry = self._entry_for(step, result, error)
        entry.undo |= in_doubt
        self._record(step, attempts, attempt, entry)
        return None

    def _doubt(self, step: Step, runner: StepRunner) -> None:
        if step.name not in self.doubtful:
            self.doubtful.add(step.name)
            self._home.report(c.Doubt, step.name)
        runner.wanted |= not (runner.interrupted or self.finishing)

    async def _outlasted(
        self, step: Step, runner: StepRunner, thread: "asyncio.Future[Any]"
    ) -> None:
        """A thread cannot be stopped, so it still counts."""
        home, host, task = self._home, self._home.host, self._home.task
        if runner.interrupted:
            if not home.closed:
                await asyncio.wait([thread])
        elif step.permits is not None:
            number = next(_thread_numbers)
            home.report(c.Linger, step.name, number)

            def ended(_: object) -> None:
                host.lingering.discard(thread)
                if host.alive():
                    host.send(
                        c.ThreadEnded(task.run_id, host.worker_id, task.token, step.name, number)
                    )

            host.lingering.add(thread)
            thread.add_done_callback(ended)

    def _tell_of_change(self, name: str) -> None:
        if not self._told_of_change:
            self._told_of_change = True
            problem = (
                "changed its argument or a variable of the body, which a replay will not do; "
                "return the new value, and let the body keep it"
            )
            log.warning("%s", self._home.about(name, problem))
            self._home.report(c.ArgumentChanged, name)

    def _entry_for(self, step: Step, result: object, declared: BaseException | None) -> Entry:
        what = self._home.about(step.name, "has a result that")
        entry = Entry(step.name, step.kind, undo=step.undo is not None and declared is None)
        if entry.undo:
            self.unrecorded[step.name] = result  # the home too may refuse it
        try:
            if declared is not None:
                value = self._values.dump_error(what, declared)
            else:
                value = self._values.dump(what, step.result, result) if step.result else b"null"
            self._home.check_room(step.name, len(value))
        except InvalidStep as error:
            entry.error = errors.write_error(self._values, error)
            entry.note = next(note for note, each in _INVALID.items() if isinstance(error, each))
            return entry
        entry.value = value
        if declared is not None:
            entry.kind, entry.error = "raised", errors.write_error(self._values, declared)
        return entry

    def _record(self, step: Step, attempts: Attempts, attempt: Attempt, entry: Entry) -> None:
        entry.started_ms, entry.attempts = attempts.first_ms, attempt.number
        entry.took_ms = max(0, self._home.host.now_ms() - attempts.first_ms)
        entry.cursor = step.answers or ""
        self.doubtful.discard(step.name)
        if step.permits or step.undo:
            self._home.end_attempt(step.name)
        self._home.write(entry, answers=step.answers)
