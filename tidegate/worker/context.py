"""`Context`: all that a body can do durably."""

from __future__ import annotations

import inspect
import logging
import uuid
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Literal, NoReturn, TypeVar, TypeVarTuple, get_args, overload

import msgspec

from tidegate.interface.publishing import checked
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.durations import (
    Duration,
    Instant,
    delay_ms,
    duration_ms,
    instant_ms,
    to_datetime,
)
from tidegate.schemas.errors import InvalidInput, InvalidStep, SerializationError, SizeLimitExceeded
from tidegate.schemas.limits import BATCH_BYTES, JOURNAL_BYTES, JOURNAL_STEPS, LATEST_MS, MIB
from tidegate.schemas.starts import ClosePolicy
from tidegate.schemas.tasks import Entry, Sleep, StartChild
from tidegate.topology.intake.routing import event_key, tenant_of
from tidegate.worker import arguments
from tidegate.worker.attempts import Attempt, current_attempt
from tidegate.worker.calls import BodyCalls, NextLap
from tidegate.worker.children import ChildHandle
from tidegate.worker.event_waits import EventWaits
from tidegate.worker.logs import run_log
from tidegate.worker.progress import ProgressReports
from tidegate.worker.retries import Retry
from tidegate.worker.runners import StepRunners
from tidegate.worker.step_limits import (
    Concurrencies,
    Throttles,
    costed_pools,
    permits_for,
    with_cost,
)
from tidegate.worker.steps import DEFAULT_RETRY, Step, Steps
from tidegate.worker.values import result_type as type_of_result
from tidegate.worker.waits import Waits

P = TypeVar("P")
T = TypeVar("T")
Args = TypeVarTuple("Args")
Errors = type[BaseException] | Iterable[type[BaseException]]
_ONCE = Retry(max_attempts=1)
_ANY_KEY: Any = object()


class Context:
    """A body is replayed from its journal, so it does all I/O in steps."""

    log: logging.Logger = run_log  # silent during a replay

    def __init__(
        self,
        calls: BodyCalls,
        steps: Steps,
        runners: StepRunners,
        workflow: Workflow[Any, Any],
        payload: object,
    ) -> None:
        self._calls, self._steps, self._runners, self._home = calls, steps, runners, calls.home
        self._workflow, self._payload = workflow, payload
        self._progress = ProgressReports(calls, calls.loop.outer)
        task = calls.home.task
        self.run_id: str = task.run_id
        self.start_id: str = task.start_id
        self.workflow: str = task.workflow
        self.generation: int = task.generation
        self.lap: int = task.lap
        self.version: str = task.version
        self.tenant: str | None = task.tenant
        self.resources: Any = calls.home.host.resources

    @property
    def context(self) -> Any:
        """The `context` that the start was sent with."""
        text = self._home.task.context
        return None if text is None else msgspec.json.decode(text)

    def patched(self, patch: str) -> bool:
        """Whether the workflow had this patch when the run was admitted."""
        if patch not in self._workflow.patches and patch not in self._home.task.patches:
            raise InvalidStep(
                f"workflow {self.workflow!r}: patch {patch!r} is not in its patches=; add it there"
            )
        if patch in self._home.task.new_patches:
            return self._patched_since_restart(patch)
        return patch in self._home.task.patches

    def _patched_since_restart(self, patch: str) -> bool:
        """Where results of an earlier generation lie ahead, that took the old side from here."""
        calls, name = self._calls, f"patch:{patch}#"
        if patch not in self._sides:
            if not calls.in_body or calls.over:
                return True
            calls.names.claim(name)
            entries, claimed = self._home.journal.entries.values(), calls.names.claimed
            self._sides[patch] = calls.remember(
                name, lambda: all(it.call in claimed for it in entries)
            )
        return self._sides[patch]

    @cached_property
    def _sides(self) -> dict[str, bool]:
        return {}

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
        await self._enter(name, effect=True)
        result = self._result_type(name, fn, result_type)
        step = Step(name, fn, args, result, retry or DEFAULT_RETRY, undo=undo)
        step.shared = arguments.callers_variables(fn)
        if timeout is not None:
            step.timeout_ms = self._read(name, duration_ms, timeout)
        if errors:
            step.errors = tuple(errors) if isinstance(errors, Iterable) else (errors,)
        if problem := step.problem():
            raise InvalidStep(self._home.about(name, problem))
        if concurrency or throttle:
            subject, catalog = f"run {self.run_id}: step {name!r}", self._home.host.catalog
            items: Any = self._payload if self._workflow.batch else [self._payload]
            step.permits = permits_for(
                catalog, self.workflow, subject, fn, items, concurrency, throttle
            )
        self._calls.names.claim(name)
        return await self._steps.run(step)

    @property
    def step_id(self) -> str:
        """Inside a step: an idempotency key, the same on every attempt and after a `restart`."""
        return self._attempt("step_id").step_id

    def mark_effect(self) -> None:
        """Inside a step: this attempt has changed something, so even an outage uses it up."""
        self._attempt("mark_effect()").had_effect = True

    def settle(self, cost: int, pool: str | None = None) -> None:
        """Replace the estimate at the throttles that this step took, or outside a step, the run."""
        attempt, home = current_attempt.get(), self._home
        try:
            if attempt is not None:
                pools = costed_pools(attempt.permits)
                attempt.settled = with_cost(attempt.settled, pools, cost, pool)
            else:
                limits = self._workflow.permits
                pools = [it.pool for it in limits if it.cost and it.kind == "throttle"]
                home.settled = with_cost(home.settled, pools, cost, pool)
        except InvalidInput as error:
            whole = f"run {self.run_id} {error}"
            raise InvalidStep(home.about(attempt.name, str(error)) if attempt else whole) from None

    def progress(self, value: object) -> None:
        """Tell `describe` and `watch()` how far the run is: any JSON up to 4 KiB. Also in steps."""
        self._progress.report(value)

    def _attempt(self, what: str) -> Attempt:
        if (attempt := current_attempt.get()) is None:
            raise InvalidStep(f"run {self.run_id}: ctx.{what} is only for the inside of a step")
        return attempt

    async def _enter(self, name: str, *, effect: bool = False) -> None:
        """A call claims its name last: if a deploy has made it invalid, the run then parks."""
        await self._calls.enter(name, effect=effect)
        self._calls.names.check(name)

    def _check_function(self, name: str, fn: object) -> None:
        if not callable(fn):
            if inspect.iscoroutine(fn):
                fn.close()
            problem = "needs a function and its arguments, not the result of calling it"
            raise InvalidStep(self._home.about(name, problem))

    def _result_type(self, name: str, fn: Callable[..., Any], given: Any) -> ValueType[Any]:
        self._check_function(name, fn)
        try:
            return type_of_result(fn, given)
        except InvalidInput as error:
            raise InvalidStep(self._home.about(name, str(error))) from None

    def _read(self, name: str, read: Callable[[Any], T], argument: object) -> T:
        try:
            return read(argument)
        except InvalidInput as error:
            raise InvalidStep(self._home.about(name, f"has a bad argument: {error}")) from None

    # Waits.

    async def sleep(self, name: str, duration: Duration) -> None:
        await self._enter(name)
        await self._sleep(name, Sleep(self._read(name, delay_ms, duration)))

    async def sleep_until(self, name: str, instant: Instant) -> None:
        await self._enter(name)
        read = partial(instant_ms, now_ms=self._home.host.now_ms())
        await self._sleep(name, Sleep(0, self._read(name, read, instant)))

    async def _sleep(self, name: str, sleep: Sleep) -> None:
        self._calls.names.claim(name)
        await self._calls.wait(name, "sleep", sleep)

    async def wait_for_signal(self, name: str, timeout: Duration | None = "24h") -> Any:
        """The next signal of this name, as its declared type. Raises `WaitTimeout`."""
        await self._calls.enter(name)
        kind = self._declared("signal", name, self._workflow.signals)
        return await self._waits.signal(name, kind, self._timeout_ms(name, timeout))

    @overload
    async def wait_for_update(
        self,
        name: str,
        handler: Callable[[Any], Awaitable[T]],
        timeout: Duration | None = "24h",
        *,
        result_type: Any = None,
    ) -> T: ...
    @overload
    async def wait_for_update(
        self,
        name: str,
        handler: Callable[[Any], T],
        timeout: Duration | None = "24h",
        *,
        result_type: Any = None,
    ) -> T: ...
    async def wait_for_update(
        self,
        name: str,
        handler: Callable[[Any], Any],
        timeout: Duration | None = "24h",
        *,
        result_type: Any = None,
    ) -> Any:
        """Run `handler` on the next update as a step. The sender gets its result too."""
        await self._calls.enter(name)
        kind = self._declared("update", name, self._workflow.updates)
        result = self._result_type(name, handler, result_type)
        step = Step(name, handler, (), result, _ONCE, shared=arguments.callers_variables(handler))
        return await self._waits.update(step, kind, self._timeout_ms(name, timeout))

    async def wait_for_event(
        self,
        event: EventType[P] | str,
        *,
        key: object = _ANY_KEY,
        match: Callable[[P], object] | None = None,
        since: Literal["run_start", "wait_start"] = "run_start",
        timeout: Duration | None = "24h",
    ) -> P:
        """The first event with this key that passes `match`, and that no earlier wait took.

        Raises `WaitTimeout`, or `EventExpired` if such an event is past its `keep`.
        """
        await self._calls.enter("wait_for_event")
        declared = self._read("wait_for_event", self._home.host.catalog.event, event)
        what = f"run {self.run_id}: wait for event {declared.name!r}"
        if since not in ("run_start", "wait_start"):
            raise InvalidStep(f"{what}: since must be 'run_start' or 'wait_start'")
        keyless = key is _ANY_KEY or (key is None and declared.key is None)
        if not keyless and declared.key is None:
            raise InvalidStep(f"{what}: the event has no key; give it one, or use match=")
        if not keyless and key is None:
            raise InvalidStep(f"{what}: its key is None; leave key= out to take any key's event")
        try:
            text = declared.key.text_of(key) if declared.key and not keyless else None
        except InvalidInput as error:
            raise InvalidStep(f"{what}: its key {error}") from None
        found: P = await self._event_waits.wait(
            declared, text, match, since == "run_start", self._timeout_ms(declared.name, timeout)
        )
        return found

    async def wait_for_budget(
        self,
        name: str,
        has_headroom: Callable[[], bool | Awaitable[bool]],
        recheck: Duration = "15m",
        timeout: Duration | None = "7d",
    ) -> None:
        """Go on once `has_headroom()` is true. `release_budget(name)` checks it early."""
        await self._enter(name)
        self._check_function(name, has_headroom)
        recheck_ms = max(1, self._read(name, duration_ms, recheck))
        await self._waits.budget(name, has_headroom, recheck_ms, self._timeout_ms(name, timeout))

    @cached_property
    def _waits(self) -> Waits:
        return Waits(self._calls, self._steps, self._runners)

    @cached_property
    def _event_waits(self) -> EventWaits:
        return EventWaits(self._calls)

    def _timeout_ms(self, name: str, timeout: Duration | None) -> int:
        return LATEST_MS if timeout is None else self._read(name, duration_ms, timeout)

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
        await self._enter(name, effect=True)
        if on_parent_close not in get_args(ClosePolicy):
            problem = f"has on_parent_close={on_parent_close!r}; use one of {get_args(ClosePolicy)}"
            raise InvalidStep(self._home.about(name, problem))
        calls, child = self._calls, self._read(name, self._home.host.catalog.workflow, workflow)
        text = self._checked(name, child.payload, payload, child.encrypt, provisional=False)
        calls.names.claim(name)
        entry = await calls.wait(name, "child", StartChild(child.name, text, on_parent_close))
        return ChildHandle(calls, name, child.name, entry.cursor, child.output)

    async def emit(self, name: str, event: EventType[P] | str, payload: P) -> None:
        """Publish an event, once."""
        await self._enter(name, effect=True)
        home, declared = self._home, self._read(name, self._home.host.catalog.event, event)
        seal = home.host.catalog.encrypts  # any run may wait for it
        if not home.has(name):  # a node could only make a dead letter of it
            self._read(name, partial(_check_event, declared, self.tenant), payload)
        text = self._checked(name, declared.payload, payload, seal, provisional=True)
        entry = Entry(name, "emit", text)
        self._calls.names.claim(name)

        def begin() -> None:
            if not home.has(name):
                home.write(entry, emits=declared.name)

        await self._calls.result(name, ("emit",), begin)

    def _checked(
        self, name: str, kind: ValueType[Any], payload: object, seal: bool, provisional: bool
    ) -> bytes:
        """A payload to hand on. The last two say how it goes from a run that holds no secret."""
        if self._home.has(name):  # it has been sent, whatever a deploy has made of its type
            return b""
        try:
            _, text = checked(kind, payload)
        except InvalidInput as error:
            raise InvalidStep(self._home.about(name, f"cannot be sent: its {error}")) from None
        self._home.check_room(name, len(text))
        sealer = self._home.host.catalog.sealer
        if self._calls.values.seals:
            return sealer.seal(text)
        return sealer.seal(text, provisional=provisional) if seal else text

    # Laps.

    @property
    def should_continue(self) -> bool:
        """Whether this lap has used half of what a journal can hold, in calls or in bytes."""
        calls = self._calls
        return 2 * len(calls.names.claimed) >= JOURNAL_STEPS or 2 * calls.size >= JOURNAL_BYTES

    async def continue_as_new(self, payload: object = None) -> NoReturn:
        """Begin the body again with this payload and an empty journal, as the same run."""
        calls, batched = self._calls, self._workflow.batch is not None
        await calls.enter("continue_as_new")
        what = f"run {self.run_id}: continue_as_new has a payload that"
        dump = partial(calls.values.dump_payload, what, self._workflow.payload)
        text = _batch_of(what, dump, payload) if batched else dump(payload)
        await calls.end_lap(NextLap(text, batched, self._event_waits.for_next_lap()))

    # Values that a replay must see again.

    def now(self) -> datetime:
        return to_datetime(self._recorded("now", lambda _: self._home.host.now_ms()))

    def uuid(self) -> uuid.UUID:
        def fresh(name: str | None) -> str:
            seed = self._home.id_of(name)
            return str(uuid.uuid4() if name is None else uuid.uuid5(uuid.NAMESPACE_OID, seed))

        return uuid.UUID(self._recorded("uuid", fresh))

    def _recorded(self, kind: str, fresh: Callable[[str | None], Any]) -> Any:
        """Inside a step nothing is recorded but the step's result."""
        calls = self._calls
        return calls.value(kind, fresh) if calls.in_body and not calls.over else fresh(None)


def _batch_of(what: str, dump: Callable[[object], bytes], items: object) -> bytes:
    if not isinstance(items, list | tuple):
        raise SerializationError(f"{what} is no list; a workflow with batch= takes its items")
    text = msgspec.json.encode({"items": [msgspec.Raw(dump(each)) for each in items]})
    if len(text) > BATCH_BYTES:
        limit = f"{BATCH_BYTES // MIB} MiB"
        raise SizeLimitExceeded(f"{what} is {len(text):,} bytes, over the limit of {limit}")
    return text


def _check_event(event: EventType[Any], tenant: str | None, payload: object) -> None:
    if event.tenant is not None or event.key is not None:
        value, _ = checked(event.payload, payload)
        tenant_of(event.tenant, value, tenant)
        event_key(event, value)
