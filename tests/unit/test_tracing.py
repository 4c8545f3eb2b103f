"""A provider can be set only once in a process, so the tests lend one to the API instead."""

import json
import logging
import subprocess
import sys
from dataclasses import dataclass

import msgspec
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tidegate import App, PermanentError, RunFailed
from tidegate.cli.logs import JsonLines
from tidegate.interface.tracing import traced_run, traced_step
from tidegate.schemas.limits import CONTEXT_BYTES
from tidegate.schemas.records import StartRecord
from tidegate.schemas.trace_context import adopt_headers
from tidegate.testing import Simulation

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PARENT = f"00-{TRACE}-{SPAN}-01"

app = App("traced")


@app.workflow
async def flaky(ctx) -> int:
    def fail_once() -> int:
        attempt = trace.get_current_span().attributes["tidegate.attempt"]
        with trace.get_tracer("user").start_as_current_span("query"):
            return 1 // (attempt - 1)

    return await ctx.step("fetch", fail_once)


@app.workflow
async def parent(ctx) -> None:
    await ctx.sleep("nap", "1h")
    await (await ctx.start_child("child", plain)).result()


@app.workflow
async def plain(ctx) -> None:
    pass


@app.workflow
async def saga(ctx) -> None:
    await ctx.step("book", lambda: 1, undo=lambda _: None)
    raise PermanentError("card 4242 was refused")


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return lambda name="": [it for it in exporter.get_finished_spans() if it.name.startswith(name)]


@pytest.fixture
def sim():
    with Simulation(app) as simulation:
        yield simulation


def test_a_run_is_a_child_of_its_start_and_each_attempt_a_child_of_the_run(spans, sim):
    assert sim.start(flaky, context={"traceparent": PARENT, "tracestate": "a=b"}).result() == 1
    (run,), attempts = spans("run flaky"), spans("step fetch")
    assert (f"{run.context.trace_id:032x}", f"{run.parent.span_id:016x}") == (TRACE, SPAN)
    assert run.context.trace_state["a"] == "b"
    assert run.attributes["tidegate.run_id"] == sim.admissions()[0].run_id
    assert [it.parent for it in attempts] == [run.context] * 2
    assert [it.attributes.get("error.type") for it in attempts] == ["ZeroDivisionError", None]
    assert [it.parent for it in spans("query")] == [it.context for it in attempts]


def test_the_current_span_goes_with_a_start_through_sleeps_and_to_children(spans, sim):
    with trace.get_tracer("user").start_as_current_span("request") as request:
        handle = sim.start(parent, context={"user": 7})
    handle.result()
    assert sim.admissions()[0].context["user"] == 7
    assert [it.attributes["tidegate.resumed"] for it in spans("run parent")] == [False, True]
    assert len(spans("run plain")) == 1
    assert {it.parent.span_id for it in spans("run")} == {request.context.span_id}
    assert all(it.status.is_ok for it in spans("run"))


@pytest.mark.parametrize("context", [{"traceparent": PARENT}, "text", [1]])
def test_a_context_with_its_own_trace_or_no_room_for_one_is_sent_as_it_is(spans, sim, context):
    with trace.get_tracer("user").start_as_current_span("request"):
        sim.start(plain, context=context).result()
    assert sim.admissions()[0].context == context


@pytest.mark.parametrize("context", [None, "x", {"traceparent": 7}, {"traceparent": "nonsense"}])
def test_a_run_with_no_usable_trace_begins_one(spans, sim, context):
    sim.start(plain, context=context).result()
    assert [it.parent for it in spans("run")] == [None]


def test_a_failure_and_its_undo_stay_in_the_trace_and_quote_no_message(spans, sim):
    with pytest.raises(RunFailed):
        sim.start(saga, context={"traceparent": PARENT}).result()
    assert len(spans("step book")) == 2
    assert {f"{it.context.trace_id:032x}" for it in spans()} == {TRACE}
    assert not spans("run saga")[0].status.is_ok
    assert not any("4242" in it.to_json() for it in spans())


def test_a_frozen_error_passes_through_a_span(spans):
    @dataclass(frozen=True)
    class Declined(Exception):
        code: int

    def pay():
        raise Declined(51)

    shop = App("shop")

    @shop.workflow
    async def order(ctx) -> None:
        await ctx.step("pay", pay, errors=(Declined,))

    with Simulation(shop) as sim, pytest.raises(RunFailed, match="failed with Declined: 51"):
        sim.start(order).result()
    assert [it.attributes["error.type"] for it in spans()] == ["Declined"] * 2


def test_a_json_log_line_names_the_current_span(spans):
    with trace.get_tracer("user").start_as_current_span("request") as span:
        line = json.loads(JsonLines().format(logging.makeLogRecord({"msg": "hello"})))
    assert (line["message"], int(line["trace_id"], 16)) == ("hello", span.context.trace_id)


def test_without_an_sdk_nothing_is_wrapped():
    work = object()
    assert traced_run(None, work) is traced_step(None, "step", 1, work) is work


def test_a_process_that_neither_traces_nor_serves_metrics_loads_neither_library():
    code = (
        "import sys, tidegate.cli.serving, tidegate.topology.node, tidegate.worker.link\n"
        "print({'opentelemetry', 'prometheus_client'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


FULL = {"pad": "x" * (CONTEXT_BYTES - 20)}


@pytest.mark.parametrize(
    ("context", "header", "expected"),
    [
        (None, PARENT.encode(), {"traceparent": PARENT, "tracestate": "a=b"}),
        ({"n": 1}, PARENT.encode(), {"n": 1, "traceparent": PARENT, "tracestate": "a=b"}),
        ({"traceparent": "own"}, PARENT.encode(), {"traceparent": "own"}),
        ("text", PARENT.encode(), "text"),
        (FULL, PARENT.encode(), FULL),
        (None, b"\xff", None),
        (None, f"ff{PARENT[2:]}".encode(), None),
        (None, f"00-{'0' * 32}-{'1' * 16}-01".encode(), None),
        (None, f"00-{'1' * 32}-{'0' * 16}-01".encode(), None),
        (None, None, None),
    ],
)
def test_a_records_headers_give_a_trace_only_where_it_fits(context, header, expected):
    start = StartRecord("w", context=msgspec.Raw(msgspec.json.encode(context)))
    adopt_headers(start, [("other", b"1"), ("traceparent", header), ("tracestate", b"a=b")])
    assert msgspec.json.decode(start.context) == expected
