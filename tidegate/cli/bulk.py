"""`cancel` and `restart`: of one target, or of all that the filters of `runs` find."""

import asyncio
from collections import Counter
from typing import Any

import click

from tidegate.app import App
from tidegate.cli.listing import WAITING, Selection, filter_options, print_work
from tidegate.cli.options import together
from tidegate.cli.requests import (
    KEY_FLAGS,
    TARGET,
    Decorator,
    Json,
    confirmed,
    connect,
    report,
    request_options,
    stopped,
    target_arguments,
    targeted,
    tenant_of,
    title,
)
from tidegate.cli.terminal import counted, print_json, say
from tidegate.client import AsyncClient
from tidegate.interface.bulk import STATES, refusal_of, send_all, target_of
from tidegate.schemas.codecs import to_plain
from tidegate.schemas.records import Reply
from tidegate.topology.settings import Settings

Words = tuple[str, ...]

_FILTERS = ("workflow", "status", "key", "labels", "since", "until", "error_type")
_STATES = STATES | {"cancel": (*WAITING, *STATES["cancel"])}
_DONE = {"cancel": "Cancelled", "restart": "Restarted"}

_one_or_many: Decorator = together(
    target_arguments(f"[{TARGET}]"),
    filter_options,
    click.option("--all", "everything", is_flag=True, help="Act with no target and no filter."),
    click.option("--dry-run", is_flag=True, help="Show what it would act on, and change nothing."),
    request_options,
)


@click.command()
@_one_or_many
def cancel(**given: Any) -> None:
    """Stop a waiting start or a run; or, with filters, all that match."""
    _act("cancel", **given)


@click.command()
@click.option("--from-step", help="Run this step and the later ones again.")
@_one_or_many
def restart(**given: Any) -> None:
    """Send a failed run through its controls again; or, with filters, all that match."""
    _act("restart", **given)


def _act(
    op: str,
    /,
    app: App,
    words: Words,
    settings: Settings,
    as_json: bool,
    everything: bool,
    dry_run: bool,
    **how: Any,
) -> None:
    chosen = {name: how.pop(name) for name in _FILTERS}
    filtered = everything or any(value is not None for value in chosen.values())
    if words and filtered:
        raise click.UsageError("Give a target or filters, not both.")
    if words:
        return _act_on_one(op, app, settings, targeted(app, words, how), as_json, dry_run)
    if not filtered and how["tenant"] is None:
        raise click.UsageError("Name a target, give a filter such as --workflow, or pass --all.")
    if any(how.pop(name) for name in (*KEY_FLAGS, "generation")):
        raise click.UsageError("--idempotency-key, --singleton-key and --generation need a target.")
    if chosen["status"] not in (None, *_STATES[op]):
        raise click.UsageError(f"{op} takes --status {', '.join(_STATES[op])}.")
    filters = Selection(**chosen, tenant=how["tenant"], timeout=how["timeout"])
    client = connect(app, settings)
    # Starts before runs, or each freed slot would admit a start that is about to be cancelled.
    waiting = list(filters.waiting(client)) if op == "cancel" else []
    runs = list(filters.runs(client, default=STATES[op][0]))[::-1]
    if dry_run or not (waiting or runs):
        print_work(waiting + runs, as_json)
        if waiting or runs:
            whole = [each for each in waiting + runs if not each.get("partly")]
            left = len(waiting + runs) - len(whole)
            but = f", but not {counted(left, 'run')} whose batch matches in part" if left else ""
            say(f"Would {op} {_amounts(whole)}{but}. Nothing was changed.", err=as_json)
        return
    replies = asyncio.run(_send_all(op, app, settings, [waiting, runs], how))
    _report_all(op, waiting + runs, replies, as_json)


def _act_on_one(
    op: str, app: App, settings: Settings, target: Json, as_json: bool, dry_run: bool
) -> None:
    client = connect(app, settings)
    if not dry_run:
        reply = getattr(client, op)(**target)
        done = (
            stopped("Cancelled", target, reply) if op == "cancel" else f"Restarted {title(target)}."
        )
        return report(reply, as_json, done, ended_is_fine=op == "cancel")
    target = {name: value for name, value in target.items() if name not in ("id", "from_step")}
    found = confirmed(client.describe(**target))
    if as_json:
        return print_json(found)
    verdict = "Would" if found["state"] in _STATES[op] else "Would not"
    say(f"{verdict} {op} {title(target)}, whose state is {found['state']}. Nothing was changed.")


async def _send_all(
    op: str, app: App, settings: Settings, rounds: list[list[Json]], how: Json
) -> list[Reply]:
    async with AsyncClient.from_settings(app, settings) as client:

        async def send(item: Json) -> Reply:
            target = target_of(item)
            if refusal := refusal_of(op, target.get("start_id")):
                return refusal
            own_id = how["id"] and ":".join(map(str, [how["id"], *target.values()]))
            own = {"id": own_id, "tenant": tenant_of(item)}
            reply: Reply = await getattr(client, op)(**{**how, **target, **own})
            return reply

        return [reply for work in rounds for reply in await send_all(work, send)]


def _report_all(op: str, work: list[Json], replies: list[Reply], as_json: bool) -> None:
    statuses = Counter(reply.status for reply in replies)
    for item, reply in zip(work, replies, strict=True):
        if as_json:
            print_json(target_of(item) | to_plain(reply))
        elif reply.status in ("rejected", "not_found"):
            say(f"Could not {op} {title(target_of(item))}: {reply.reason}", err=True)
    # A start may have become a run since it was listed.
    done = [reply.result for reply in replies if reply.status == "confirmed"]
    ended = statuses["already_terminal"]
    late = f" Another {ended:,} had already ended." if ended else ""
    say(f"{_DONE[op]} {_amounts(done)}.{late}", err=as_json)
    if statuses["rejected"] or statuses["not_found"]:
        click.get_current_context().exit(1)


def _amounts(work: list[Json]) -> str:
    runs = sum(bool(item.get("run_id")) for item in work)
    counts = {"waiting start": len(work) - runs, "run": runs}
    return " and ".join(counted(n, noun) for noun, n in counts.items() if n) or "nothing"
