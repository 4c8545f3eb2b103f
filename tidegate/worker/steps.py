"""A step: attempts until one result is recorded, and never one after."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tidegate.monitoring.tracing import traced_step
from tidegate.schemas import commands as c
from tidegate.schemas.declarations.reports import StepInfo
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import (
    InvalidInput,
    InvalidStep,
    SerializationError,
    SizeLimitExceeded,
    exhausted,
)
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.stored import Loader, dump
from tidegate.schemas.tasks import PART, PERMITS, UNDO, Entry, EntryKind, ForPermits, Sleep
from tidegate.worker import errors
from tidegate.worker.journal import Journal
from tidegate.worker.retries import Attempts, Retry, is_permanent
from tidegate.worker.values import Values

DEFAULT_RETRY = Retry()
_load_attempts: Loader[Attempts] = Loader(Attempts)
# An entry's note, when it has an error: what a replay is to raise.
_PERMANENT = b"permanent"
_INVALID = {b"serialization": SerializationError, b"size": SizeLimitExceeded}


@dataclass(slots=True)
class Step:
    name: str
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    result: ValueType[Any]
    retry: Retry = DEFAULT_RETRY
    timeout_ms: int | None = None
    errors: tuple[type[BaseException], ...] = ()
    undo: Callable[[Any], Any] | None = None
    permits: ForPermits | None = None
    kind: EntryKind = "step"
    answers: str | None = None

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


@dataclass(slots=True)
class Attempt:
    step_id: str
    had_effect: bool = False
    interrupted: bool = False
    thread: "asyncio.Future[Any] | None" = None


current_attempt: contextvars.ContextVar[Attempt | None] = contextvars.ContextVar(
    "tidegate_attempt", default=None
)


class Steps:
    def __init__(self, journal: Journal, values: Values) -> None:
        self._journal, self._values = journal, values
        self.undoable: dict[str, Step] = {}  # every step with an undo that the body has reached

    async def run(self, step: Step) -> Any:
        return self._outcome(step, await self.entry(step))

    async def entry(self, step: Step) -> Entry:
        journal = self._journal
        if step.undo is not None:
            self.undoable[step.name] = step
        if not journal.has(step.name):
            await self._attempts(step)
        return await journal.result(step.name)

    async def _attempts(self, step: Step) -> None:
        journal = self._journal
        last = await journal.last_turn(step.name)
        attempts = _load_attempts(last.note) if last and last.note else None
        while True:
            attempts, error, had_effect = await self._attempt(step, attempts)
            if error is None:
                return
            try:
                wait_ms = attempts.next_wait_ms(
                    step.retry, error, had_effect, journal.host.now_ms()
                )
            except InvalidInput as bad_delay:
                error, wait_ms = bad_delay, None
            if wait_ms is None:
                note = _PERMANENT if is_permanent(error) else None
                self._record(step, attempts, attempts.count, None, errors.info(error), note)
                return
            if journal.stopping is not None:
                self._forgo(step)
            await journal.next_turn(
                step.name, "retry", Sleep(wait_ms), dump(attempts), errors.info(error)
            )

    async def _attempt(
        self, step: Step, attempts: Attempts | None
    ) -> tuple[Attempts, BaseException | None, bool]:
        """The attempt is a task of its own, so that it can outlive the body that awaits it."""
        journal, task = self._journal, self._journal.task
        try:
            if step.permits is not None:
                await journal.permits(step.name + PERMITS, step.permits)
            await journal.may_go_on(executes=True)
        except asyncio.CancelledError:
            self._forgo(step)
            raise
        attempts = attempts or Attempts(journal.host.now_ms())
        attempt = Attempt(f"{task.run_id}:{task.generation}:{step.name.replace(PART, ':')}")
        flight = asyncio.create_task(self._fly(step, attempt, attempts))
        journal.flights[flight] = attempt
        flight.add_done_callback(self._landed)
        journal.busy += 1  # also between the flight's end and the counting of its failure
        try:
            error = await asyncio.shield(flight)
            if attempt.interrupted and error is not None:
                raise asyncio.CancelledError  # the run is ending; the step has not failed
        except asyncio.CancelledError:
            if not self.undoable:
                interrupt(flight, attempt)
            flight.add_done_callback(lambda _: self._forgo(step))
            raise
        finally:
            journal.busy -= 1
        return attempts, error, attempt.had_effect

    def _landed(self, flight: "asyncio.Task[Any]") -> None:
        del self._journal.flights[flight]
        self._journal.changed()

    def _forgo(self, step: Step) -> None:
        if step.permits is not None:
            self._journal.used_permits(step.name + PERMITS)
            self._journal.report(c.Forgo, step.name)
        self._journal.changed()

    async def _fly(self, step: Step, attempt: Attempt, attempts: Attempts) -> BaseException | None:
        """Record the result, or give the error that may be retried."""
        current_attempt.set(attempt)
        if step.permits is not None:
            self._journal.used_permits(step.name + PERMITS)
            self._journal.report(c.Begin, step.name + PERMITS)
        try:
            result = await self._hooked(step, attempt, attempts.count + 1)
        except BaseException as error:
            if attempt.interrupted:
                if attempt.thread is not None and not self._journal.closed:
                    await asyncio.wait([attempt.thread])  # it cannot be stopped, so it still counts
            elif isinstance(error, step.errors):
                self._succeed(step, attempts, error, errors.info(error))
                return None
            return error
        self._succeed(step, attempts, result, None)
        return None

    def _hooked(self, step: Step, attempt: Attempt, number: int) -> Awaitable[Any]:
        call: Callable[[], Awaitable[Any]] = partial(self._call, step, attempt)
        task, name = self._journal.task, step.name.replace(PART, ":")
        if hooks := self._journal.host.catalog.step_hooks:
            about = StepInfo(task.workflow, task.run_id, name, attempt.step_id, number)
            for hook in reversed(hooks):
                call = partial(hook, about, call)
        return traced_step(task, name, number, call())

    async def _call(self, step: Step, attempt: Attempt) -> Any:
        if step.timeout_ms is None:
            return await self.invoke(step.fn, step.args, attempt)
        timeout = asyncio.timeout(step.timeout_ms / 1000)
        try:
            async with timeout:
                return await self.invoke(step.fn, step.args, attempt)
        except TimeoutError:
            if timeout.expired():
                raise TimeoutError(f"the attempt took over {step.timeout_ms} ms") from None
            raise

    async def invoke(
        self, fn: Callable[..., Any], args: tuple[Any, ...], attempt: Attempt | None = None
    ) -> Any:
        """Call the user's function: on the loop if it is async, else in a thread."""
        if inspect.iscoroutinefunction(fn):
            return await fn(*args)
        wanted = threading.Event()
        wanted.set()
        call = partial(contextvars.copy_context().run, _in_thread, fn, args, wanted)
        thread = asyncio.get_running_loop().run_in_executor(self._journal.host.threads, call)
        thread.add_done_callback(lambda done: done.cancelled() or done.exception())
        if attempt is not None:
            attempt.thread = thread
        try:
            result = await asyncio.shield(thread)
        finally:
            wanted.clear()
        return await result if inspect.isawaitable(result) else result

    def _succeed(
        self,
        step: Step,
        attempts: Attempts,
        result: Any,
        raised: ErrorInfo | None,
    ) -> None:
        what = self._journal.about(step.name, "has a result that")
        try:
            if raised is None:
                value = self._values.dump(what, step.result, result)
            else:
                value = self._values.dump_error(what, result)
            self._journal.check_room(step.name, len(value))
        except InvalidStep as error:
            note = next(note for note, each in _INVALID.items() if isinstance(error, each))
            self._record(step, attempts, attempts.count + 1, None, errors.info(error), note)
        else:
            self._record(step, attempts, attempts.count + 1, value, raised)

    def _record(
        self,
        step: Step,
        attempts: Attempts,
        count: int,
        value: bytes | None,
        error: ErrorInfo | None,
        note: bytes | None = None,
    ) -> None:
        kind = "raised" if error is not None and value is not None else step.kind
        undo = step.undo is not None and error is None
        entry = Entry(step.name, kind, value, 0, 0, attempts.first_ms, count, error, undo, note)
        entry.cursor = step.answers or ""
        self._journal.write(entry, answers=step.answers)

    def _outcome(self, step: Step, entry: Entry) -> Any:
        what = self._journal.about(step.name, "has a recorded result that")
        if (error := entry.error) is None:
            return self._values.load(what, step.result, entry.value)
        raised: BaseException | None = None
        if entry.kind == "raised":
            raised = self._values.load_error(what, step.errors, error.type, entry.value)
        elif entry.note in _INVALID:
            raised = _INVALID[entry.note](error.message)
        if raised is None:
            name, permanent = step.name.replace(PART, ":"), entry.note == _PERMANENT
            raised = exhausted(name, entry.attempts, error.type, error.message, permanent)
        raise errors.blamed(raised, step.name)

    def knows_every_undo(self) -> bool:
        entries = self._journal.entries.values()
        return all(entry.name in self.undoable for entry in entries if entry.undo)

    async def undo_all(self) -> None:
        """Each finished step's undo, latest first, as steps of their own."""
        journal = self._journal
        finished = [entry for entry in journal.entries.values() if entry.undo]
        for entry in sorted(finished, key=lambda each: each.seq, reverse=True):
            step = self.undoable.get(entry.name)
            if step is None or step.undo is None:
                problem = "was not reached again with its undo; restore the code, and resume"
                raise InvalidStep(journal.about(entry.name, problem))
            undo = Step(entry.name + UNDO, step.undo, (self._outcome(step, entry),), _IGNORED)
            undo.retry, undo.timeout_ms, undo.kind = step.retry, step.timeout_ms, "undo"
            await self.run(undo)


class _Ignored(ValueType[Any]):
    """What an undo returns is not kept, so it need not be JSON."""

    def dump(self, value: object) -> bytes:
        return b"null"


_IGNORED = _Ignored(Any)


def interrupt(flight: "asyncio.Task[Any]", attempt: Attempt) -> None:
    if not attempt.interrupted:
        attempt.interrupted = True
        flight.cancel()


def _in_thread(fn: Callable[..., Any], args: tuple[Any, ...], wanted: threading.Event) -> Any:
    if not wanted.is_set():  # it timed out, or its run left, while it waited for a thread
        return None
    try:
        return fn(*args)
    except StopIteration as error:  # a future cannot hold one, and would never be done
        raise RuntimeError("the step raised StopIteration") from error
