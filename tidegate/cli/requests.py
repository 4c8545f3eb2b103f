"""What the commands that ask a node share: targets, flags, pages and the showing of replies."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import click
import msgspec

from tidegate.app import App
from tidegate.cli.options import SECONDS, app_argument, common_options, together
from tidegate.cli.terminal import print_json, printable, say
from tidegate.client import Client
from tidegate.interface.operations import DEFAULT_TIMEOUT
from tidegate.schemas import json_records
from tidegate.schemas.codecs import to_plain
from tidegate.schemas.digits import parsed_or_raw
from tidegate.schemas.errors import InvalidInput, TidegateError
from tidegate.schemas.keys import NO_TENANT
from tidegate.schemas.records import Reply
from tidegate.topology.settings import Settings

Json = dict[str, Any]
Decorator = Callable[[Any], Any]

TARGET = "RUN_ID | WORKFLOW START_ID"
KEY_FLAGS = {"idempotency_key": "--idempotency-key", "singleton_key": "--singleton-key"}
_PAGE_ITEMS = 1000


def _timeout_option(default_s: int) -> Decorator:
    text = "How long to wait for a reply."
    return click.option("--timeout", type=SECONDS, default=default_s, show_default=True, help=text)


def asking_options(timeout_s: int) -> Decorator:
    return together(
        click.option("--reason", help="For the receipt, the outcome and the ledger."),
        click.option("--by", help="Who asks, for the ledger."),
        click.option("--id", help="A request sent again with the same id acts once."),
        _timeout_option(timeout_s),
        common_options,
    )


tenant_option = click.option("--tenant", help="Only this tenant's work.")
timeout_option = _timeout_option(DEFAULT_TIMEOUT)
request_options: Decorator = together(tenant_option, asking_options(DEFAULT_TIMEOUT))
target_options: Decorator = together(
    *(
        click.option(
            flag,
            multiple=True,
            help="With WORKFLOW, in place of START_ID. Repeat it for each part of the key.",
        )
        for flag in KEY_FLAGS.values()
    ),
    click.option("--generation", type=click.IntRange(1), help="Only this generation of the run."),
)


def target_arguments(metavar: str = TARGET) -> Decorator:
    return together(
        app_argument, click.argument("words", nargs=-1, metavar=metavar), target_options
    )


def connect(app: App, settings: Settings) -> Client:
    """A client that is closed when the command ends."""
    return click.get_current_context().with_resource(Client.from_settings(app, settings))


def targeted(app: App, words: tuple[str, ...], how: Json) -> Json:
    """The flags in `how` and the target that `words` name, as a client's keywords."""
    how = dict(how)
    if keys := {name: parts for name in KEY_FLAGS if (parts := how.pop(name, ()))}:
        name, parts = keys.popitem()
        if keys or len(words) != 1:
            raise click.UsageError(f"With {KEY_FLAGS[name]}, name only the workflow.")
        return how | {"workflow": words[0], name: parts if parts[1:] else parts[0]}
    if len(words) == 2:
        return how | {"workflow": words[0], "start_id": words[1]}
    if len(words) != 1:
        raise click.UsageError("Name a target: a run id, or a workflow and a start id.")
    if words[0] in app.catalog.workflows:
        raise click.UsageError(f"{words[0]!r} is a workflow; add the id of one of its starts.")
    return how | {"run_id": words[0]}


def tenant_of(item: Json) -> str:
    """The tenant with which a request finds this very start or run."""
    return item["tenant"] or NO_TENANT


def title(target: Json) -> str:
    if "run_id" in target:
        return f"run {target['run_id']}"
    if "start_id" in target:
        return f"start {target['start_id']} of {target['workflow']}"
    if "singleton_key" in target:
        return f"the holder of that singleton key of {target['workflow']}"
    return f"the start of {target['workflow']} with that idempotency key"


def parse_json(what: str, text: str | None) -> Any:
    try:
        return None if text is None else msgspec.json.decode(text.lstrip("\ufeff"))
    except json_records.UNREADABLE as error:
        hint = """; quote it for the shell, as in '{"name": "text"}'"""
        if text and re.fullmatch(r"\w[\w .@-]{0,60}", text):
            hint = f"""; it must be JSON, so write text as '"{text}"'"""
        raise InvalidInput(json_records.explain(what, error) + hint) from None


def parse_value(what: str, text: str | None) -> Any:
    """A payload or an output, with all the digits of its numbers."""
    value = parse_json(what, text)
    return value if text is None else parsed_or_raw(value, text.lstrip("\ufeff").strip())


def confirmed(reply: Reply) -> Any:
    if reply.status != "confirmed":
        raise TidegateError(f"{reply.status.replace('_', ' ')}: {reply.reason}")
    return reply.result


def stopped(verb: str, target: Json, reply: Reply) -> str:
    """What a cancel or terminate has done, which depends on what it found."""
    found = reply.result or {}
    if not found.get("run_id"):
        return f"{verb} {title(target)}."
    what = {
        "stopping": f"Run {found['run_id']} is asked to stop.",
        "failed": f"{verb} the restart of run {found['run_id']}, which stays failed.",
    }.get(found["state"], f"{verb} run {found['run_id']}.")
    return what if "run_id" in target else f"It had been admitted. {what}"


def report(reply: Reply, as_json: bool, done: str, *, ended_is_fine: bool = False) -> None:
    """Exits with 1 unless the request is confirmed."""
    fine = reply.status == "confirmed" or (ended_is_fine and reply.status == "already_terminal")
    if as_json:
        print_json(to_plain(reply))
        click.get_current_context().exit(0 if fine else 1)
    if not fine:
        confirmed(reply)
    say(done if reply.status == "confirmed" else f"Nothing to do: {printable(reply.reason)}.")


def items(client: Client, kind: str, limit: int | None = None, **filters: Any) -> Iterator[Json]:
    """All of a list, page after page. `limit` only sizes the pages."""
    cursor, size = None, min(limit or _PAGE_ITEMS, _PAGE_ITEMS)
    while True:
        page = confirmed(client.list(kind, limit=size, cursor=cursor, **filters))
        yield from page["items"]
        if (cursor := page["cursor"]) is None:
            return
