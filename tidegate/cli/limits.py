"""`tidegate limit`: list, set and reset the overrides of limits."""

from itertools import islice
from typing import Any

import click

from tidegate.app import App
from tidegate.cli import wording
from tidegate.cli.listing import limit_option, print_items, workflow_option
from tidegate.cli.options import DELAY, app_argument, common_options
from tidegate.cli.requests import (
    Json,
    asking_options,
    connect,
    items,
    report,
    tenant_option,
    timeout_option,
)
from tidegate.cli.terminal import now_ms, print_json, say
from tidegate.interface.operations import DEFAULT_TIMEOUT
from tidegate.topology.settings import Settings

Parts = tuple[str, ...]

key_option = click.option(
    "--key", multiple=True, help="Only at this key. Repeat it for each part of the key."
)


@click.group("limit")
def limit_group() -> None:
    """Change concurrency limits, throttles and rate limits without a deploy."""


@limit_group.command("list")
@app_argument
@workflow_option
@tenant_option
@limit_option
@timeout_option
@common_options
def list_(app: App, settings: Settings, as_json: bool, limit: int, **how: Any) -> None:
    """List every limit by name, and then the overrides for single keys."""
    most = limit + 1 if limit else None
    found = list(islice(items(connect(app, settings), "limits", most, status="all", **how), most))
    shown = sorted(found[: limit or None], key=lambda item: (item["name"], item["key"] or ""))
    if as_json:
        for item in shown:
            print_json(item)
    elif shown:
        print_items(shown)
    else:
        say("There are no limits.")
    if len(shown) < len(found):
        say("There are more: raise --limit, or use --limit 0 for all.", err=True)


@limit_group.command("set")
@app_argument
@click.argument("name")
@click.argument("limit", metavar="N", type=click.IntRange(0))
@key_option
@click.option("--for", "duration", type=DELAY, help="How long it lasts.  [default: until reset]")
@asking_options(DEFAULT_TIMEOUT)
def set_(
    app: App, name: str, limit: int, key: Parts, settings: Settings, as_json: bool, **how: Any
) -> None:
    """Put N in place of the declared limit. At 0 nothing passes. Live runs go on."""
    reply = connect(app, settings).set_limit(name, limit, key=_key(key), **how)
    result = reply.result or {}
    ends = f"It ends {wording.relative(at, now_ms())}." if (at := result.get("until")) else ""
    done = f"Set {name} to {limit:,}{_where(result)}. {ends or 'It lasts until it is reset.'}"
    report(reply, as_json, done)


@limit_group.command()
@app_argument
@click.argument("name")
@key_option
@asking_options(DEFAULT_TIMEOUT)
def reset(app: App, name: str, key: Parts, settings: Settings, as_json: bool, **how: Any) -> None:
    """Lift the override for one key, or the one for all keys."""
    reply = connect(app, settings).reset_limit(name, key=_key(key), **how)
    others = "" if key else " Overrides for single keys stay."
    result = reply.result or {}
    done = f"Reset {name}{_where(result)}."
    if result.get("was") is None:
        done = f"Nothing to do: {name} had no override{_where(result) or ' for all keys'}."
    report(reply, as_json, done + others)


def _key(parts: Parts) -> object:
    return parts[0] if len(parts) == 1 else parts or None


def _where(result: Json) -> str:
    return wording.at_key(result.get("key"))
