"""The public surface. Programs are written against it, so a release may add to it, and no more."""

import inspect
import json
from typing import get_args

import click
import pytest

import tidegate
from tidegate import App, AsyncClient, ChildHandle, Client, Context, Simulation
from tidegate.cli import tidegate as commands
from tidegate.schemas import records
from tidegate.schemas.avro_records import schema_text
from tidegate.schemas.declarations.options import BodyOptions, ExternalOptions
from tidegate.topology.intake.requests import OPS
from tidegate.topology.topics import ALL, topic_name

NAMES = """App AsyncClient AsyncSimulation EventExpired ReplayDiverged
    Batch CancelOn Client Concurrency Context Debounce Event FailureReport
    NotAdmitted PermanentError RateLimit Retry RetryAfter RunCancelled RunFailed Schedule Simulation
    Singleton Start StepExhausted Throttle Unavailable WaitTimeout WouldDeadlock"""
OPERATIONS = """finish heartbeat cancel terminate pause unpause describe list signal update resume
    restart release_budget"""

# Before the star, parameters also keep their positions.
SIGNATURES = {
    "App": "name * keep_runs abandon_after max_crashes step_hooks on_stalled stall_after recording",
    "AsyncSimulation": "app *",
    "App.workflow": "* name batch",
    "App.external": "name payload * batch",
    "App.event": "name payload * key keep",
    "App.source": "topic * since",
    "Debounce": "period * key timeout",
    "Batch": "max_size timeout * key quiet",
    "RateLimit": "limit period * key",
    "Singleton": "mode * key",
    "Concurrency": "limit * key pool",
    "Throttle": "limit period * key pool",
    "CancelOn": "event * key match within reason",
    "Schedule": "cron timezone * payload overlap backfill max_runtime",
    "FailureReport": "* workflow payload run_id error_type error_message reason failed_at",
    "Retry": "* max_attempts initial factor max_interval max_duration",
    "Unavailable": "* retry_after",
    "RetryAfter": "delay *",
    "Start": "workflow payload *",
    "Event": "event payload *",
    "SourceRecord": "* key value headers",
    "Context.step": "name fn args * retry timeout errors undo concurrency throttle",
    "Context.sleep": "name duration *",
    "Context.sleep_until": "name instant *",
    "Context.wait_for_signal": "name * timeout",
    "Context.wait_for_update": "name handler * timeout",
    "Context.wait_for_event": "event * key match since timeout",
    "Context.start_child": "name workflow payload * on_parent_close",
    "Context.wait_for_budget": "name has_headroom * recheck timeout",
    "Context.emit": "name event payload *",
    "Client": "app * brokers kafka_config producer",
    "AsyncClient": "app * brokers kafka_config",
    "Simulation": "app *",
    "Simulation.advance": "duration *",
    "Handle.result": "* timeout",
    "AsyncHandle.result": "* timeout",
    **{
        f"{client}.{method}": parameters
        for client in ("Client", "AsyncClient", "Simulation", "AsyncSimulation")
        for method, parameters in {
            "start": "workflow payload * id at delay",
            "start_many": "workflow *",
            "emit": "event payload *",
            "outcomes": "* group since",
            "handle": "workflow start_id *",
            "restart": "* from_step",
        }.items()
    },
}
OPTIONS = """debounce idempotency_key rate_limit singleton concurrency throttle priority
    start_timeout finish_timeout cancel_on cancel_grace on_failure on schedule encrypt"""
BODY_OPTIONS = "signals updates version compatible_with patches suspend_on_failure"

# The first field of an output is its Kafka key.
FIELDS = {
    "starts": "workflow payload id at delay tenant context",
    "events": "name payload id",
    "controls": """op id reason by tenant run_id workflow start_id idempotency_key generation status
        output error executor name payload from_step budget""",
    "receipts": "start_id workflow status run_id instead retry_after_ms reason at",
    "admissions": """run_id generation workflow payload start_id collapsed waited_ms reason tenant
        context at""",
    "outcomes": """key run_id generation workflow status output error reason start_id tenant context
        admitted_at at""",
    "cancellations": "run_id generation reason at",
    "replies": "request_id status result reason at",
    "ledger": "subject type workflow detail at",
    "dead-letters": "id topic partition offset value reason at",
}
STATUSES = {
    records.ReceiptStatus: """admitted superseded duplicate skipped dropped cancelled expired
        abandoned rejected""",
    records.OutcomeStatus: "succeeded failed cancelled",
    records.ReplyStatus: "confirmed already_terminal not_found rejected",
}

COMMON = """brokers state-dir partitions replication-factor retention encoding kafka-config
    schema-registry json"""
FILTERS = "workflow status tenant"
FLAGS = {
    **dict.fromkeys(OPERATIONS.replace("_", "-").split(), COMMON),
    **dict.fromkeys(["status", "why", "tail", "topics", "schemas"], COMMON),
    **dict.fromkeys(["dead-letters list", "dead-letters retry"], COMMON),
    **dict.fromkeys(["dev", "worker"], f"{COMMON} metrics-port log-level"),
    "sources": f"{COMMON} metrics-port log-level new-source accept-lost-input",
    **dict.fromkeys(["start", "emit"], f"{COMMON} file"),
    **dict.fromkeys(["cancel", "restart"], f"{COMMON} {FILTERS} dry-run"),
    "broker": "port data-dir",
    "node": f"{COMMON} metrics-port log-level accept-lost-input",
    "console": f"{COMMON} metrics-port log-level port",
    "runs": f"{COMMON} {FILTERS}",
    "backfill": f"{COMMON} from to",
    "simulate": "execute run-for until",
    "replay": f"{COMMON} from",
    "repartition": COMMON,
}


def test_every_name_imports_from_the_package():
    assert set(NAMES.split()) <= set(tidegate.__all__)
    assert all(getattr(tidegate, name).__name__ == name for name in tidegate.__all__)


@pytest.mark.parametrize("path", SIGNATURES)
def test_parameters_keep_their_names_and_positions(path):
    owner, _, method = path.partition(".")
    function = getattr(getattr(tidegate, owner), method) if method else getattr(tidegate, owner)
    found = dict(inspect.signature(function).parameters)
    found.pop("self", None)
    in_order, by_name = (each.split() for each in SIGNATURES[path].split("*"))
    positional = [name for name, each in found.items() if each.kind < each.KEYWORD_ONLY]
    assert positional[: len(in_order)] == in_order
    assert set(by_name) <= {*found, *keywords_of(function)}


def keywords_of(function):
    """Those of `**options: Unpack[...]`."""
    *_, last = inspect.signature(function).parameters.values()
    unpacked = get_args(last.annotation) if last.kind is last.VAR_KEYWORD else ()
    return [name for each in unpacked for name in each.__optional_keys__]


def test_workflows_keep_their_options():
    assert {*OPTIONS.split(), *BODY_OPTIONS.split()} <= BodyOptions.__optional_keys__
    assert {*OPTIONS.split(), "heartbeat_timeout"} <= ExternalOptions.__optional_keys__


def test_a_body_keeps_what_it_can_ask_of_its_context():
    app = App("names")

    @app.workflow
    async def look(ctx: Context) -> list[str]:
        return dir(ctx)

    wanted = {"step_id", "mark_effect", "now", "uuid", "run_id", "tenant", "context", "patched"}
    with Simulation(app) as simulation:
        assert wanted <= set(simulation.start(look).result())
    assert inspect.iscoroutinefunction(ChildHandle.result)


@pytest.mark.parametrize("client", [Client, AsyncClient, Simulation])
def test_each_op_is_known_to_nodes_and_is_a_method(client):
    assert set(OPERATIONS.split()) <= set(OPS) & set(dir(client))
    assert hasattr(client, "__aenter__" if client is AsyncClient else "__enter__")


@pytest.mark.parametrize("topic", FIELDS)
def test_records_keep_their_fields_in_python_and_in_avro(topic):
    wanted = FIELDS[topic].split()
    in_python = {**records.INPUTS, **records.OUTPUTS}[topic].__struct_fields__
    in_avro = [field["name"] for field in json.loads(schema_text(topic))["fields"]]
    for found in (in_python, in_avro):
        assert set(wanted) <= set(found) and found[0] == wanted[0]
    assert topic in ALL and topic_name("docs", topic) == f"docs.{topic}"


def test_statuses_and_errors_keep_their_words():
    for kind, words in STATUSES.items():
        assert set(words.split()) <= set(kind.__args__)
    assert records.ErrorInfo.__struct_fields__[:2] == ("type", "message")


@pytest.mark.parametrize("words", FLAGS)
def test_commands_keep_their_flags_and_each_flag_has_a_variable(words):
    command = commands
    for word in words.split():
        command = command.get_command(click.Context(command), word)
    options = [each for each in command.params if isinstance(each, click.Option)]
    variables = {flag: option.envvar for option in options for flag in option.opts}
    wanted = {f"--{it}": f"TIDEGATE_{it.upper().replace('-', '_')}" for it in FLAGS[words].split()}
    assert {flag: variables.get(flag) for flag in wanted} == wanted
