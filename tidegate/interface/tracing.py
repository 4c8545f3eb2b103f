"""OpenTelemetry spans for runs and steps, under the trace in their start's `context`.

Whoever sets up an SDK imports the API. So until it is among the modules there is nothing to do,
and a program that does not trace never loads it.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from tidegate.schemas.trace_context import carrier_in

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span

    from tidegate.schemas.tasks import Task

T = TypeVar("T")

_API = "opentelemetry.trace"


def with_current_trace(context: object) -> object:
    """A start's `context`, with the current span added if it is an object that names none."""
    if _current_span() is None:
        return context
    if context is not None and (not isinstance(context, Mapping) or "traceparent" in context):
        return context
    carrier: dict[str, str] = {}
    _w3c().inject(carrier)
    return {**(context or {}), **carrier}


def trace_ids() -> dict[str, str]:
    """For a log line, so that it can be found from its trace."""
    if (span := _current_span()) is None:
        return {}
    ids = span.get_span_context()
    return {"trace_id": f"{ids.trace_id:032x}", "span_id": f"{ids.span_id:016x}"}


def traced_run(task: Task, body: Awaitable[T]) -> Awaitable[T]:
    """One span for each stay on a worker: none can stay open across a long wait or a crash."""
    if not _has_sdk():
        return body
    about = {"tidegate.start_id": task.start_id, "tidegate.resumed": bool(task.entries)}
    return _in_span(f"run {task.workflow}", task, _parent(task), about, body)


def traced_step(task: Task, name: str, number: int, attempt: Awaitable[T]) -> Awaitable[T]:
    if not _has_sdk():
        return attempt
    parent = _parent(task) if _current_span() is None else None  # an undo follows the body's end
    about = {"tidegate.step": name, "tidegate.attempt": number}
    return _in_span(f"step {name}", task, parent, about, attempt)


async def _in_span(
    name: str, task: Task, parent: Context | None, about: dict[str, Any], work: Awaitable[T]
) -> T:
    from opentelemetry import trace

    about |= {
        "tidegate.workflow": task.workflow,
        "tidegate.run_id": task.run_id,
        "tidegate.generation": task.generation,
    }
    # An error's message may quote a payload, which may be secret. So a span gets only its type.
    with trace.get_tracer("tidegate").start_as_current_span(
        name, parent, attributes=about, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            return await work
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raised = error
    # Outside the `with`, since contextlib assigns `__traceback__`, which a frozen error refuses.
    try:
        raise raised
    finally:
        del raised  # or this frame and the error's traceback would hold each other


def _has_sdk() -> bool:
    if _API not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _current_span() -> Span | None:
    # Another thread may be in the middle of importing it.
    if (current := getattr(sys.modules.get(_API), "get_current_span", None)) is None:
        return None
    span: Span = current()
    return span if span.get_span_context().is_valid else None


def _parent(task: Task) -> Context:
    from opentelemetry.context import Context

    parent: Context = _w3c().extract(carrier_in(task.context), Context())
    return parent


def _w3c() -> Any:
    """Whatever OTEL_PROPAGATORS says, since other languages' producers write these fields."""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
