"""`why`, `describe`, `watch` and `result`: one start or run."""

from typing import Any

import click
import msgspec

from tidegate.app import App
from tidegate.cli import wording
from tidegate.cli.options import SECONDS, common_options, together
from tidegate.cli.requests import (
    Decorator,
    Json,
    confirmed,
    connect,
    target_arguments,
    targeted,
    tenant_of,
    tenant_option,
    timeout_option,
)
from tidegate.cli.terminal import json_text, now_ms, print_json, print_table, say, shortened
from tidegate.interface.handles import Handle
from tidegate.schemas.declarations.values import ANY
from tidegate.schemas.errors import TidegateError
from tidegate.schemas.notes import split_notes
from tidegate.schemas.records import OMITTED
from tidegate.topology.settings import Settings

Words = tuple[str, ...]

_reading: Decorator = together(target_arguments(), tenant_option, timeout_option, common_options)
_FIELDS = (
    *("workflow", "start_id", "run_id", "generation", "lap", "state"),
    *("tenant", "key", "version", "executor", "collapsed"),
)


@click.command()
@_reading
def why(app: App, words: Words, settings: Settings, as_json: bool, **how: Any) -> None:
    """Say what a start or run waits for and who holds its slot, or what became of it."""
    target = targeted(app, words, how)
    found = confirmed(connect(app, settings).describe(**target))
    sentences = wording.story(found, now_ms())
    if as_json:
        return print_json({**found, "why": " ".join(sentences)})
    for sentence in sentences:
        say(sentence)


@click.command()
@click.option("--step", metavar="NAME", help="Print only this step's result, whole, as JSON.")
@_reading
def describe(app: App, words: Words, settings: Settings, as_json: bool, **how: Any) -> None:
    """Show a start's or run's state, payload, progress, steps, children and outcome."""
    target = targeted(app, words, how)
    found = confirmed(connect(app, settings).describe(**target))
    if as_json:
        return print_json(found)
    if step := found.get("step"):
        if step["error"] and step["result"] is None:
            raise TidegateError(
                f"step {step['name']!r} has no result: {wording.error_text(step['error'])}"
            )
        return print_json(step["result"])
    for sentence in wording.story(found, now_ms()):
        say(sentence)
    say("")
    fields = {name: found.get(name) for name in _FIELDS}
    if labels := found.get("labels"):
        fields["labels"] = ", ".join(f"{name}={value}" for name, value in labels.items())
    if parent := found.get("parent"):
        fields["parent"] = " of ".join(
            filter(None, [f"run {parent['run_id']}", parent["workflow"]])
        )
    values = {name: found.get(name) for name in ("payload", "context", "progress")}
    values["output"] = (found.get("outcome") or {}).get("output")
    fields |= {k: _value_text(v, 2000) for k, v in values.items() if v is not None}
    for name, value in fields.items():
        if value is not None:
            say(f"{name:<11} {value}")
    if found.get("steps"):
        say("")
        _print_steps(found)
    if found.get("children") or found.get("children_omitted"):
        say("")
        _print_children(found)
    if isinstance(traceback := found.get("traceback"), str):  # else it is absent, or sealed
        for line in ["", *traceback.rstrip().split("\n")]:
            say(line)


def _value_text(value: object, width: int) -> str:
    if isinstance(value, dict) and value.keys() == {OMITTED} and type(value[OMITTED]) is int:
        return f"({value[OMITTED]:,} bytes, left out)"
    return shortened(json_text(value), width)


def _print_children(run: Json) -> None:
    if run["children_omitted"]:
        say(f"({run['children_omitted']:,} children are not shown)")
    columns = ("name", "workflow", "start_id", "state")
    rows = [tuple(child[each] for each in columns) for child in run["children"]]
    if rows:
        print_table(["child", "workflow", "start", "state"], rows)


def _print_steps(run: Json) -> None:
    if run["steps_omitted"]:
        say(f"({run['steps_omitted']:,} earlier steps are not shown)")
    rows = [
        (
            step["name"],
            step["kind"],
            f"+{wording.span(step['started_at'] - run['admitted_at'])}",
            wording.span(step["took_ms"]),
            step["attempts"],
            wording.error_text(step["error"]) or _value_text(step["result"], 60),
        )
        for step in run["steps"]
    ]
    print_table(["step", "kind", "began", "took", "attempts", "result"], rows)


@click.command()
@target_arguments()
@click.option("--timeout", type=SECONDS, help="How long to wait.  [default: for ever]")
@tenant_option
@common_options
def result(app: App, words: Words, settings: Settings, as_json: bool, **how: Any) -> None:
    """Wait for a run to end, and print its output as JSON. Exits with 1 unless it succeeded."""
    timeout = how.pop("timeout")
    print_output(app, _handle(app, words, settings, timeout, how), timeout)


@click.command()
@target_arguments()
@click.option("--timeout", type=SECONDS, help="How long to wait for news.  [default: for ever]")
@tenant_option
@common_options
def watch(app: App, words: Words, settings: Settings, as_json: bool, **how: Any) -> None:
    """Print a run's state and progress as they change. Exits with 1 unless it succeeded."""
    timeout, state = how.pop("timeout"), None
    for state, progress in _handle(app, words, settings, timeout, how).watch(timeout):
        if as_json:
            print_json({"state": state, "progress": progress})
        else:
            value = "" if progress is None else json_text(progress)
            say(f"{wording.clock(now_ms())}  {state:<10} {value}".rstrip())
    click.get_current_context().exit(0 if state == "succeeded" else 1)


def _handle(
    app: App, words: Words, settings: Settings, timeout: float | None, how: Json
) -> Handle[Any]:
    target: Json = targeted(app, words, how) | ({"timeout": timeout} if timeout else {})
    client = connect(app, settings)
    found = confirmed(client.describe(**target))
    return client.handle(found["workflow"], found["start_id"], tenant=tenant_of(found))


def print_output(app: App, handle: Handle[Any], timeout: float | None) -> None:
    """As it is on `outcomes`."""
    declared = app.catalog.workflows.get(handle.workflow)
    text = (declared.output if declared else ANY).dump(handle.result(timeout))
    print_json(msgspec.json.decode(split_notes(text)[0]))
