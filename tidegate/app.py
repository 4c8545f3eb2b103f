"""`App`: where a program declares its workflows, events and sources."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    Protocol,
    TypeVar,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.checks import Checker
from tidegate.schemas.declarations.controls import Batch, Key
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.options import BodyOptions, ExternalOptions
from tidegate.schemas.declarations.reports import Stall, StepHook
from tidegate.schemas.declarations.sources import Since, SourceDeclaration, SourceRecord
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.durations import Duration

if TYPE_CHECKING:
    from tidegate.worker.context import Context

P = TypeVar("P")
R = TypeVar("R")
SourceFunction = TypeVar("SourceFunction", bound=Callable[[SourceRecord], Any])
Recording = Literal["full", "coarse"]
KafkaProperties = Mapping[str, Any]
_TOPIC = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")


class _Declares(Protocol):
    @overload
    def __call__(self, body: Callable[[Context, P], Awaitable[R]], /) -> Workflow[P, R]: ...
    @overload
    def __call__(self, body: Callable[[Context], Awaitable[R]], /) -> Workflow[None, R]: ...


class _DeclaresBatch(Protocol):
    def __call__(self, body: Callable[[Context, list[P]], Awaitable[R]], /) -> Workflow[P, R]: ...


class App:
    """`name` names the topics (`<name>.starts`, ...) and the consumer groups."""

    def __init__(
        self,
        name: str,
        *,
        keep_runs: Duration | None = "30d",
        abandon_after: Duration = "24h",
        max_crashes: int = 3,
        step_hooks: Sequence[StepHook] | StepHook = (),
        on_stalled: Callable[[Stall], object] | None = None,
        stall_after: Duration = "30m",
        stall_waits_after: Duration | None = "7d",
        recording: Recording = "full",
        encryption_keys: Sequence[str] | str | None = None,
        lifespan: Callable[[App], AbstractAsyncContextManager[object]] | None = None,
        kafka_config: KafkaProperties | Callable[[], KafkaProperties] | None = None,
    ) -> None:
        check = Checker(f"app {name!r}")
        if not isinstance(name, str) or not _TOPIC.fullmatch(name):
            raise check.error("its name starts topics' names, so use letters, digits, . _ and -")
        hooks = [step_hooks] if callable(step_hooks) else list(step_hooks)
        if not all(map(callable, hooks)):
            raise check.error("step_hooks must be async functions of (step, proceed)")
        if on_stalled is not None and not callable(on_stalled):
            raise check.error("on_stalled must be a function of a Stall")
        if lifespan is not None:
            _check_lifespan(check, lifespan)
        if kafka_config is not None and not callable(kafka_config):
            _check_kafka_config(check, kafka_config)
        self._kafka_config = kafka_config or {}
        keys = [encryption_keys] if isinstance(encryption_keys, str) else encryption_keys
        self.name = name
        self.catalog = Catalog(
            name,
            keep_runs_ms=check.optional_duration("keep_runs", keep_runs),
            abandon_after_ms=check.duration("abandon_after", abandon_after, 0),
            max_crashes=check.count("max_crashes", max_crashes),
            stall_after_ms=check.duration("stall_after", stall_after),
            stall_waits_after_ms=check.optional_duration("stall_waits_after", stall_waits_after),
            record_steps=check.choice("recording", recording, Recording) == "full",
            step_hooks=hooks,
            on_stalled=on_stalled,
            encryption_keys=keys,
            lifespan=None if lifespan is None else partial(lifespan, self),
        )

    @cached_property
    def kafka_config(self) -> KafkaProperties:
        """A function is called when the process first needs Kafka, so never by a simulation."""
        check, given = Checker(f"app {self.name!r}"), self._kafka_config
        try:
            properties = given() if callable(given) else given
        except Exception as error:
            raise check.error(f"its kafka_config raised {type(error).__name__}: {error}") from error
        _check_kafka_config(check, properties)
        return dict(properties)

    def __repr__(self) -> str:
        return f"App({self.name!r})"

    @overload
    def workflow(self, body: Callable[[Context, P], Awaitable[R]], /) -> Workflow[P, R]: ...
    @overload
    def workflow(self, body: Callable[[Context], Awaitable[R]], /) -> Workflow[None, R]: ...
    @overload
    def workflow(
        self, name: str | None = None, *, batch: Batch, **options: Unpack[BodyOptions]
    ) -> _DeclaresBatch: ...
    @overload
    def workflow(
        self, name: str | None = None, *, batch: None = None, **options: Unpack[BodyOptions]
    ) -> _Declares: ...
    def workflow(self, name: Any = None, *, batch: Batch | None = None, **options: Any) -> Any:
        """Declare `async def body(ctx, payload)` as a workflow, with its controls."""
        scope = dict(sys._getframe(1).f_locals)  # annotations may name local classes

        def declare(body: Callable[..., Awaitable[Any]]) -> Workflow[Any, Any]:
            title = getattr(body, "__name__", "") if name is None or name is body else name
            check = Checker(f"workflow {title!r}")
            payload, output, call = _read_body(check, body, scope)
            if batch is not None:
                payload = _item_type(check, payload)
            workflow: Workflow[Any, Any] = Workflow(title, payload, output, call, batch, options)
            self.catalog.add_workflow(workflow)
            return workflow

        return declare(name) if callable(name) else declare

    def external(
        self,
        name: str,
        payload: type[P] = Any,  # type: ignore[assignment]
        *,
        batch: Batch | None = None,
        **options: Unpack[ExternalOptions],
    ) -> Workflow[P, Any]:
        """Declare a workflow that your own consumer of `admissions` runs, and ends by `finish`."""
        workflow: Workflow[P, Any] = Workflow(name, payload, Any, None, batch, options)
        self.catalog.add_workflow(workflow)
        return workflow

    def event(
        self,
        name: str,
        payload: type[P] = Any,  # type: ignore[assignment]
        *,
        key: Key | None = None,
        keep: Duration = "24h",
        tenant: Key | None = None,
    ) -> EventType[P]:
        """Declare an event that can start, cancel and wake workflows."""
        event: EventType[P] = EventType(name, payload, key, keep, tenant)
        self.catalog.add_event(event)
        return event

    def source(
        self, topic: str, *, name: str | None = None, since: Since = "beginning"
    ) -> Callable[[SourceFunction], SourceFunction]:
        """Declare a function from a record of an existing topic to `Start`s and `Event`s."""

        def declare(fn: SourceFunction) -> SourceFunction:
            title = name or fn.__name__
            check = Checker(f"source {title!r}")
            if not isinstance(topic, str) or not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
                raise check.error(f"{topic!r} is not the name of a topic")
            if any((each.topic, each.name) == (topic, title) for each in self.catalog.sources):
                raise check.error(f"it is declared twice on {topic!r}; give one another name=")
            check.name("its name", title)
            check.choice("since", since, Since)
            self.catalog.sources.append(SourceDeclaration(topic, title, fn, since))
            return fn

        return declare


def _check_kafka_config(check: Checker, properties: object) -> None:
    if not isinstance(properties, Mapping) or not all(isinstance(it, str) for it in properties):
        raise check.error(
            "kafka_config must be a mapping of librdkafka's properties by name, or a plain "
            "function of no arguments that returns one; give a file as --kafka-config"
        )


def _check_lifespan(check: Checker, lifespan: object) -> None:
    if inspect.isasyncgenfunction(lifespan):
        raise check.error("its lifespan is a bare generator; add @contextlib.asynccontextmanager")
    # What @asynccontextmanager's function returns is callable too, as a decorator.
    called = isinstance(lifespan, AbstractAsyncContextManager)
    if called or not callable(lifespan) or inspect.iscoroutinefunction(lifespan):
        raise check.error(
            "lifespan must be a function of the app that gives an async context manager, such "
            "as an `async def lifespan(app)` that yields, under @contextlib.asynccontextmanager"
        )


def _signature(body: Callable[..., Any]) -> inspect.Signature:
    """Leaves a name that only type checkers import unresolved, where Python 3.14 would raise."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(body, annotation_format=Format.FORWARDREF)
    return inspect.signature(body)


def _read_body(
    check: Checker, body: Callable[..., Awaitable[Any]], scope: dict[str, Any]
) -> tuple[Any, Any, Callable[[Any, Any], Awaitable[Any]]]:
    """A body's payload type and return type, and a way to call it with a payload."""
    if not inspect.iscoroutinefunction(body):
        raise check.error("its body must be `async def`; put blocking code in a step")
    signature = _signature(body)
    parameters = list(signature.parameters.values())
    if not parameters or any(each.default is each.empty for each in parameters[2:]):
        raise check.error("its body must take (ctx, payload), or only (ctx)")

    def resolve(annotation: Any) -> Any:
        if annotation is signature.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        module = getattr(inspect.unwrap(body), "__globals__", {})
        try:
            return get_type_hints(holder, module, scope, include_extras=True)["it"]
        except Exception as error:
            raise check.error(f"its annotation {annotation!r} cannot be read: {error}") from None

    output = resolve(signature.return_annotation)
    if len(parameters) == 1:
        return Any, output, lambda ctx, _payload: body(ctx)
    return resolve(parameters[1].annotation), output, body


def _item_type(check: Checker, payload: Any) -> Any:
    if payload in (Any, list):
        return Any
    if get_origin(payload) not in (list, Sequence):
        raise check.error("with batch=, its body must take list[Item]")
    return get_args(payload)[0]
