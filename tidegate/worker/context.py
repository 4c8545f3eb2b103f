"""`Context`: all that a body can do durably."""

from __future__ import annotations

import inspect
import uuid
from collections.abc import Awaitable, Callable, Generator, Iterable
from datetime import UTC, datetime
from typing import Any, Literal, Self, TypeVar, TypeVarTuple, get_args, overload

import msgspec

from tidegate.publishing import checked
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.durations import Duration, Instant, duration_ms, instant_ms, to_datetime
from tidegate.schemas.errors import InvalidInput, InvalidStep
from tidegate.schemas.keys import key_text
from tidegate.schemas.starts import ClosePolicy
from tidegate.schemas.tasks import Entry, Sleep, StartChild
from tidegate.worker import values
from tidegate.worker.children import ChildHandle
from tidegate.worker.journal import Journal
from tidegate.worker.retries import Retry
from tidegate.worker.step_limits import Concurrencies, Throttles, permits_for
from tidegate.worker.steps import DEFAULT_RETRY, Attempt, Step, Steps, current_attempt
from tidegate.worker.values import Values
from tidegate.worker.waits import Waits

P = TypeVar("P")
T = TypeVar("T")
Args = TypeVarTuple("Args")
Errors = type[BaseException] | Iterable[type[BaseException]]


class _AwaitedOrNot:
    """Every other call on the context is awaited, so these may be too."""

    __slots__ = ()

    def __await__(self) -> Generator[None, None, Self]:
        yield from ()
        return self


class RecordedTime(_AwaitedOrNot, datetime):
    pass


class RecordedUUID(_AwaitedOrNot, uuid.UUID):
    __slots__ = ()


class Context:
    """A body is replayed from its journal, so it does all I/O in steps."""

    def __init__(
        self,
        journal: Journal,
        values: Values,
        steps: Steps,
        workflow: Workflow[Any, Any],
        payload: object,
    ) -> None:
        self._journal, self._values, self._steps = journal, values, steps
        self._workflow, self._payload = workflow, payload
        task = journal.task
        self.run_id: str = task.run_id
        self.start_id: str = task.start_id
        self.workflow: str = task.workflow
        self.generation: int = task.generation
        self.version: str = task.version
        self.tenant: str | None = task.tenant
        self.resources: Any = journal.host.resources

    @property
    def context(self) -> Any:
        """The `context` that the start was sent with."""
        text = self._journal.task.context
        return None if text is None else msgspec.json.decode(text)

    def patched(self, patch: str) -> bool:
        """Whether the workflow had this patch when the run was admitted."""
        if patch not in self._workflow.patches and patch not in self._journal.task.patches:
            raise InvalidStep(
                f"workflow {self.workflow!r}: patch {patch!r} is not in its patches=; add it there"
            )
        return patch in self._journal.task.patches

    # Steps.

    @overload
    async def step(
        self,
        name: str,
        fn: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        errors: Errors = (),
        undo: Callable[[T], object] | None = None,
        concurrency: Concurrencies = None,
        throttle: Throttles = None,
        result_type: Any = None,
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        fn: Callable[[*Args], T],
        *args: *Args,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        errors: Errors = (),
        undo: Callable[[T], object] | None = None,
        concurrency: Concurrencies = None,
        throttle: Throttles = None,
        result_type: Any = None,
    ) -> T: ...
    async def step(
        self,
        name: str,
        fn: Callable[[*Args], Any],
        *args: *Args,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        errors: Errors = (),
        undo: Callable[[Any], object] | None = None,
        concurrency: Concurrencies = None,
        throttle: Throttles = None,
        result_type: Any = None,
    ) -> Any:
        """Call `fn(*args)` until one result is recorded. A sync function runs in a thread."""
        self._claim(name)
        self._check_function(name, fn)
        try:
            result = values.result_type(fn, result_type)
        except InvalidInput as error:
            raise InvalidStep(self._journal.about(name, str(error))) from None
        step = Step(name, fn, args, result, retry or DEFAULT_RETRY, undo=undo)
        if timeout is not None:
            step.timeout_ms = self._read(name, duration_ms, timeout)
        if errors:
            step.errors = tuple(errors) if isinstance(errors, Iterable) else (errors,)
        if problem := step.problem():
            raise InvalidStep(self._journal.about(name, problem))
        if concurrency or throttle:
            subject = f"run {self.run_id}: step {name!r}"
            payload = self._payload[0] if self._workflow.batch else self._payload  # type: ignore[index]
            step.permits = permits_for(
                self._journal.host.catalog,
                self.workflow,
                subject,
                fn,
                payload,
                concurrency,
                throttle,
            )
        return await self._steps.run(step)

    @property
    def step_id(self) -> str:
        """Inside a step: the same on every attempt, so it serves as an idempotency key."""
        return self._attempt("step_id").step_id

    def mark_effect(self) -> None:
        """Inside a step: this attempt has changed something, so even an outage uses it up."""
        self._attempt("mark_effect()").had_effect = True

    def _attempt(self, what: str) -> Attempt:
        if (attempt := current_attempt.get()) is None:
            raise InvalidStep(f"run {self.run_id}: ctx.{what} is only for the inside of a step")
        return attempt

    def _enter(self, name: str) -> None:
        if current_attempt.get() is not None:
            problem = "is called inside another step; call it from the body"
            raise InvalidStep(self._journal.about(name, problem))
        self._journal.enter()

    def _claim(self, name: str) -> None:
        self._enter(name)
        self._journal.names.check(name)
        self._journal.names.claim(name)

    def _check_function(self, name: str, fn: object) -> None:
        if not callable(fn):
            if inspect.iscoroutine(fn):
                fn.close()
            problem = "needs a function and its arguments, not the result of calling it"
            raise InvalidStep(self._journal.about(name, problem))

    def _read(self, name: str, read: Callable[[Any], T], argument: object) -> T:
        try:
            return read(argument)
        except InvalidInput as error:
            raise InvalidStep(self._journal.about(name, f"has a bad argument: {error}")) from None

    # Waits.

    async def sleep(self, name: str, duration: Duration) -> None:
        self._claim(name)
        await self._journal.wait(name, "sleep", Sleep(self._read(name, duration_ms, duration)))

    async def sleep_until(self, name: str, instant: Instant) -> None:
        self._claim(name)
        await self._journal.wait(name, "sleep", Sleep(0, self._read(name, instant_ms, instant)))

    async def wait_for_signal(self, name: str, timeout: Duration = "24h") -> Any:
        """The next signal of this name, as its declared type. Raises `WaitTimeout`."""
        kind = self._declared("signal", name, self._workflow.signals)
        return await self._waits(name).signal(name, kind, self._read(name, duration_ms, timeout))

    @overload
    async def wait_for_update(
        self, name: str, handler: Callable[[Any], Awaitable[T]], timeout: Duration = "24h"
    ) -> T: ...
    @overload
    async def wait_for_update(
        self, name: str, handler: Callable[[Any], T], timeout: Duration = "24h"
    ) -> T: ...
    async def wait_for_update(
        self, name: str, handler: Callable[[Any], Any], timeout: Duration = "24h"
    ) -> Any:
        """Run `handler` on the next update as a step. The sender gets its result too."""
        kind = self._declared("update", name, self._workflow.updates)
        self._check_function(name, handler)
        return await self._waits(name).update(
            name, kind, handler, self._read(name, duration_ms, timeout)
        )

    async def wait_for_event(
        self,
        event: EventType[P] | str,
        *,
        key: object = None,
        match: Callable[[P], object] | None = None,
        since: Literal["run_start", "wait_start"] = "run_start",
        timeout: Duration = "24h",
    ) -> P:
        """The first event that has this key and passes `match`. Raises `WaitTimeout`."""
        declared = self._read("wait_for_event", self._journal.host.catalog.event, event)
        what = f"run {self.run_id}: wait for event {declared.name!r}"
        if since not in ("run_start", "wait_start"):
            raise InvalidStep(f"{what}: since must be 'run_start' or 'wait_start'")
        if key is not None and declared.key is None:
            raise InvalidStep(f"{what}: the event has no key; give it one, or use match=")
        try:
            text = None if key is None else key_text(key)
        except InvalidInput as error:
            raise InvalidStep(f"{what}: its key {error}") from None
        since_ms = (
            self._journal.task.sent_ms if since == "run_start" else self._journal.host.now_ms()
        )
        found: P = await self._waits(declared.name).event(
            declared, text, match, since_ms, self._read(declared.name, duration_ms, timeout)
        )
        return found

    async def wait_for_budget(
        self,
        name: str,
        has_headroom: Callable[[], bool | Awaitable[bool]],
        recheck: Duration = "15m",
        timeout: Duration = "7d",
    ) -> None:
        """Go on once `has_headroom()` is true. `release_budget(name)` checks it early."""
        self._journal.names.check(name)
        self._check_function(name, has_headroom)
        recheck_ms = max(1, self._read(name, duration_ms, recheck))
        await self._waits(name).budget(
            name, has_headroom, recheck_ms, self._read(name, duration_ms, timeout)
        )

    def _waits(self, name: str) -> Waits:
        self._enter(name)
        return Waits(self._journal, self._values, self._steps)

    def _declared(self, what: str, name: str, known: dict[str, ValueType[Any]]) -> ValueType[Any]:
        if name not in known:
            raise InvalidStep(
                f"run {self.run_id}: {what} {name!r} is not in the {what}s= of "
                f"workflow {self.workflow!r}; add it there"
            )
        return known[name]

    # Children and events.

    async def start_child(
        self,
        name: str,
        workflow: Workflow[P, T] | str,
        payload: P = None,  # type: ignore[assignment]
        on_parent_close: ClosePolicy = "cancel",
    ) -> ChildHandle[T]:
        """Start a workflow through its own controls. The handle's `result()` gives its output."""
        self._claim(name)
        if on_parent_close not in get_args(ClosePolicy):
            problem = f"has on_parent_close={on_parent_close!r}; use one of {get_args(ClosePolicy)}"
            raise InvalidStep(self._journal.about(name, problem))
        child = self._read(name, self._journal.host.catalog.workflow, workflow)
        text = self._checked(name, child.payload, payload, child.encrypt)
        entry = await self._journal.wait(
            name, "child", StartChild(child.name, text, on_parent_close)
        )
        return ChildHandle(
            self._journal, self._values, name, child.name, entry.cursor, child.output
        )

    async def emit(self, name: str, event: EventType[P] | str, payload: P) -> None:
        """Publish an event, once."""
        self._claim(name)
        journal = self._journal
        if not journal.has(name):
            declared = self._read(name, journal.host.catalog.event, event)
            text = self._checked(name, declared.payload, payload, False)
            await journal.may_go_on()
            journal.check_room(name, len(text))
            journal.write(Entry(name, "emit", text), emits=declared.name)
        await journal.result(name)

    def _checked(self, name: str, kind: ValueType[Any], payload: object, secret: bool) -> bytes:
        try:
            _, text = checked(kind, payload)
        except InvalidInput as error:
            raise InvalidStep(self._journal.about(name, f"cannot be sent: its {error}")) from None
        sealer = self._journal.host.catalog.sealer
        return sealer.seal(text) if secret or self._workflow.encrypt else text

    # Values that a replay must see again.

    def now(self) -> RecordedTime:
        moment = to_datetime(self._recorded("now", lambda _: self._journal.host.now_ms()))
        return RecordedTime(*moment.timetuple()[:6], moment.microsecond, tzinfo=UTC)

    def uuid(self) -> RecordedUUID:
        def fresh(name: str | None) -> str:
            seed = f"{self.run_id}:{self.generation}:{name}"
            return str(uuid.uuid4() if name is None else uuid.uuid5(uuid.NAMESPACE_OID, seed))

        return RecordedUUID(self._recorded("uuid", fresh))

    def _recorded(self, kind: str, fresh: Callable[[str | None], Any]) -> Any:
        """Inside a step nothing is recorded but the step's result."""
        if current_attempt.get() is not None:
            return fresh(None)
        self._journal.enter()
        name = self._journal.names.claim_next(kind)
        if (entry := self._journal.entries.get(name)) is None:
            entry = Entry(name, "now", msgspec.json.encode(fresh(name)))
            self._journal.write(entry)
        return msgspec.json.decode(entry.value or b"")
