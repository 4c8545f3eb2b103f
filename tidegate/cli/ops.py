"""The commands that send one request and show its reply."""

from collections import defaultdict
from typing import Any

import click

from tidegate.app import App
from tidegate.cli.options import app_argument
from tidegate.cli.requests import (
    KEY_FLAGS,
    TARGET,
    asking_options,
    connect,
    items,
    parse_value,
    report,
    request_options,
    stopped,
    target_arguments,
    targeted,
    title,
)
from tidegate.cli.terminal import counted, json_text, say
from tidegate.interface.operations import ERASE_TIMEOUT
from tidegate.schemas.limits import check_name
from tidegate.schemas.records import ErrorInfo, OutcomeStatus
from tidegate.topology.settings import Settings

Words = tuple[str, ...]
_ERASED = ("run", "event", "pause", "schedule")

generation_option = click.option(
    "--generation", type=click.IntRange(1), default=1, show_default=True, help="Of the admission."
)


@click.command()
@target_arguments()
@request_options
def terminate(app: App, words: Words, settings: Settings, as_json: bool, **how: Any) -> None:
    """End a run or a waiting start now. It waits for nobody and undoes nothing."""
    target = targeted(app, words, how)
    reply = connect(app, settings).terminate(**target)
    report(reply, as_json, stopped("Terminated", target, reply), ended_is_fine=True)


@click.command()
@target_arguments()
@click.option(
    "--accept-divergence",
    is_flag=True,
    help="Go on although the code does not reach every recorded call. A renamed step runs again.",
)
@request_options
def resume(
    app: App, words: Words, settings: Settings, as_json: bool, accept_divergence: bool, **how: Any
) -> None:
    """Continue a parked run."""
    target = targeted(app, words, how)
    reply = connect(app, settings).resume(accept_divergence=accept_divergence, **target)
    report(reply, as_json, f"Resumed {title(target)}.")


@click.command()
@app_argument
@click.argument("workflow")
@request_options
def pause(app: App, workflow: str, settings: Settings, as_json: bool, **how: Any) -> None:
    """Admit none of a workflow's starts. They collect and keep collapsing; live runs go on."""
    reply = connect(app, settings).pause(workflow, **how)
    report(reply, as_json, f"Paused {workflow}{_whose(how)}. Its live runs go on.")


@click.command()
@app_argument
@click.argument("workflow")
@request_options
def unpause(app: App, workflow: str, settings: Settings, as_json: bool, **how: Any) -> None:
    """End a workflow's own pause, or with --tenant that tenant's."""
    client = connect(app, settings)
    reply = client.unpause(workflow, **how)
    report(reply, as_json, f"Unpaused {workflow}{_whose(how)}.")
    left = items(client, "pauses", workflow=workflow, tenant=how["tenant"], timeout=how["timeout"])
    tenants = [each["tenant"] for each in left]
    if None in tenants:
        say("The whole workflow is still paused. End that with no --tenant.", err=True)
    elif tenants:
        whom = counted(len(tenants), "tenant")
        say(f"It is still paused for {whom}. `tidegate list APP pauses` shows them.", err=True)


def _whose(how: dict[str, Any]) -> str:
    return f" for tenant {how['tenant']}" if how["tenant"] else ""


@click.command()
@target_arguments(f"({TARGET}) NAME JSON")
@request_options
def signal(app: App, words: Words, settings: Settings, as_json: bool, **how: Any) -> None:
    """Leave a message for a run's ctx.wait_for_signal."""
    target, name, payload = _message(app, words, how)
    reply = connect(app, settings).signal(name=name, payload=payload, **target)
    report(reply, as_json, f"Sent {name} to {title(target)}.")


@click.command()
@target_arguments(f"({TARGET}) NAME JSON")
@request_options
def update(app: App, words: Words, settings: Settings, as_json: bool, **how: Any) -> None:
    """Send a message to a run's ctx.wait_for_update, and print its handler's result."""
    target, name, payload = _message(app, words, how)
    reply = connect(app, settings).update(name=name, payload=payload, **target)
    report(reply, as_json, json_text(reply.result))


def _message(app: App, words: Words, how: dict[str, Any]) -> tuple[dict[str, Any], str, Any]:
    by_start_id = len(words) == 4 or (words[:1] and words[0] in app.catalog.workflows)
    size = 2 if by_start_id and not any(how[name] for name in KEY_FLAGS) else 1
    if not 1 <= len(rest := words[size:]) <= 2:
        raise click.UsageError("Give a target, the message's name, and its payload as JSON.")
    payload = parse_value("the payload", rest[1] if rest[1:] else None)
    return targeted(app, words[:size], how), rest[0], payload


@click.command()
@app_argument
@click.argument("tenant")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@asking_options(ERASE_TIMEOUT)
def erase(app: App, tenant: str, yes: bool, settings: Settings, as_json: bool, **how: Any) -> None:
    """End all of a tenant's work and delete its rows. This cannot be undone."""
    if not yes:
        question = f"Erase all work and history of tenant {check_name('tenant', tenant)!r}?"
        click.confirm(question, abort=True, err=True)
    reply = connect(app, settings).erase(tenant, **how)
    counts = defaultdict(int, reply.result or {})
    ended = [counted(counts["cancelled"], "waiting start"), counted(counts["terminated"], "run")]
    deleted = [counted(counts[f"{noun}s"], noun) for noun in _ERASED]
    done = f"Stopped {' and '.join(ended)}; deleted {', '.join(deleted)}."
    if not any(counts.values()):
        done = "It had no runs, starts, events, pauses or schedules; check how its name is spelt."
    report(reply, as_json, f"Erased tenant {tenant}. {done}")


@click.command("release-budget")
@app_argument
@click.argument("budget")
@request_options
def release_budget(app: App, budget: str, settings: Settings, as_json: bool, **how: Any) -> None:
    """Have the runs that a budget holds check it again now."""
    reply = connect(app, settings).release_budget(budget, **how)
    runs = counted((reply.result or {}).get("released", 0), "run")
    report(reply, as_json, f"{runs} will check {budget} again now.")


@click.command()
@app_argument
@click.argument("run_id")
@click.option(
    "--status",
    type=click.Choice(["succeeded", "failed", "cancelled"]),
    help="[default: succeeded, or failed with --error]",
)
@click.option("--output", metavar="JSON", help="The run's output.")
@click.option("--error", metavar="MESSAGE", help="What went wrong.")
@click.option("--error-type", default="Error", show_default=True, help="The kind of --error.")
@click.option("--cost", type=click.IntRange(0), help="The units used, in place of the estimate.")
@generation_option
@request_options
def finish(
    app: App,
    run_id: str,
    status: OutcomeStatus | None,
    output: str | None,
    error: str | None,
    error_type: str,
    settings: Settings,
    as_json: bool,
    **how: Any,
) -> None:
    """Report the end of an external run."""
    status = status or ("succeeded" if error is None else "failed")
    failure = ErrorInfo(error_type, error or "") if status == "failed" else None
    value = parse_value("--output", output)
    reply = connect(app, settings).finish(run_id, status, output=value, error=failure, **how)
    report(reply, as_json, f"Reported run {run_id} as {status}.", ended_is_fine=True)


@click.command()
@app_argument
@click.argument("run_id")
@click.option("--executor", required=True, help="The first executor to call owns the run.")
@generation_option
@request_options
def heartbeat(
    app: App, run_id: str, executor: str, settings: Settings, as_json: bool, **how: Any
) -> None:
    """Claim an external run, or keep it. Prints "continue", or "stop" with the reason."""
    reply = connect(app, settings).heartbeat(run_id, executor, **how)
    result = reply.result or {}
    report(reply, as_json, f"stop: {result['reason']}" if result.get("stop") else "continue")
