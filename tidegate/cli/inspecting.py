"""`why`, `describe` and `result`: one start or run."""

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
from tidegate.schemas.notes import split_notes
from tidegate.topology.settings import Settings

Words = tuple[str, ...]

_reading: Decorator = together(target_arguments(), tenant_option, timeout_option, common_options)
_FIELDS = (
    *("workflow", "start_id", "run_id", "generation", "state"),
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
@_reading
def describe(app: App, words: Words, settings: Settings, as_json: bool, **how: Any) -> None:
    """Show a start's or run's state, payload, steps and outcome."""
    target = targeted(app, words, how)
    found = confirmed(connect(app, settings).describe(**target))
    if as_json:
        return print_json(found)
    for sentence in wording.story(found, now_ms()):
        say(sentence)
    say("")
    fields = {name: found.get(name) for name in _FIELDS}
    values = {"payload": found.get("payload"), "output": (found.get("outcome") or {}).get("output")}
    fields |= {k: shortened(json_text(v), 2000) for k, v in values.items() if v is not None}
    for name, value in fields.items():
        if value is not None:
            say(f"{name:<11} {value}")
    if found.get("steps"):
        say("")
        _print_steps(found)
    if isinstance(traceback := found.get("traceback"), str):  # else it is absent, or sealed
        for line in ["", *traceback.rstrip().split("\n")]:
            say(line)


def _print_steps(run: Json) -> None:
    if run["steps_omitted"]:
        say(f"({run['steps_omitted']:,} earlier steps are not shown)")
    rows = [
        (
            step["name"],
            step["kind"],
            f"+{wording.span(step['started_at'] - run['admitted_at'])}",
            wording.span(step["at"] - step["started_at"]),
            step["attempts"],
            wording.error_text(step["error"]) or shortened(json_text(step["result"]), 60),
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
    target = targeted(app, words, how)
    client = connect(app, settings)
    found = confirmed(client.describe(**target, **({"timeout": timeout} if timeout else {})))
    handle = client.handle(found["workflow"], found["start_id"], tenant=tenant_of(found))
    print_output(app, handle, timeout)


def print_output(app: App, handle: Handle[Any], timeout: float | None) -> None:
    """As it is on `outcomes`."""
    declared = app.catalog.workflows.get(handle.workflow)
    text = (declared.output if declared else ANY).dump(handle.result(timeout))
    print_json(msgspec.json.decode(split_notes(text)[0]))
