"""`start` and `emit`. Every line of a file is checked before the first is published."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from tidegate.app import App
from tidegate.cli.inspecting import print_output
from tidegate.cli.options import DELAY, INSTANT_MS, SECONDS, app_argument, common_options
from tidegate.cli.requests import connect, parse_json, parse_value
from tidegate.cli.terminal import counted, print_json, say
from tidegate.client.session import Session
from tidegate.files.json_lines import read_json_texts
from tidegate.files.text import UnreadableFile
from tidegate.interface.publishing import Composer
from tidegate.schemas import json_records
from tidegate.schemas.digits import parsed_or_raw
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import NO_TENANT
from tidegate.schemas.records import TOPIC_OF, Input
from tidegate.topology.intake.watchdog import watchdog
from tidegate.topology.settings import Settings

Record = TypeVar("Record", bound=Input)

file_option = click.option(
    "--file", metavar="FILE", help="JSON Lines with one payload each, or - for standard input."
)
id_option = click.option(
    "--id", help="What is sent again with the same id counts once. A file's are ID:1, ID:2, ..."
)


@click.command()
@app_argument
@click.argument("workflow")
@click.argument("payload", metavar="[JSON]", required=False)
@file_option
@id_option
@click.option("--at", type=INSTANT_MS, help="Hold it until then.")
@click.option("--delay", type=DELAY, help="Hold it for this long.")
@click.option("--tenant", help="Whose work it is.")
@click.option("--context", metavar="JSON", help="Carried along to the run and its outcome.")
@click.option(
    "--signal", nargs=2, metavar="NAME JSON", help="For its run, or the holder of its singleton."
)
@click.option("--wait", is_flag=True, help="Wait for the run, and print its output as JSON.")
@click.option("--timeout", type=SECONDS, help="How long --wait waits.  [default: for ever]")
@common_options
def start(
    app: App,
    workflow: str,
    payload: str | None,
    file: str | None,
    id: str | None,
    wait: bool,
    timeout: float | None,
    settings: Settings,
    as_json: bool,
    **how: Any,
) -> None:
    """Ask for a run of WORKFLOW, and print the start's id once Kafka has it."""
    if how["at"] is not None and how["delay"] is not None:
        raise click.UsageError("Give --at or --delay, not both.")
    declared, composer = app.catalog.workflow(workflow), Composer(app.catalog)
    how["context"] = parse_json("--context", how["context"])
    if (signal := how["signal"]) is not None:
        how["signal"] = signal[0], parse_value("the signal's payload", signal[1])
    starts = _compose(
        payload, file, id, lambda value, own: composer.start(declared, value, id=own, **how)
    )
    publish(app, settings, starts)
    if wait:
        client = connect(app, settings)
        for _, record in starts:
            print_output(
                app,
                client.handle(workflow, record.id or "", tenant=record.tenant or NO_TENANT),
                timeout,
            )
    elif as_json:
        for _, record in starts:
            print_json({"workflow": workflow, "start_id": record.id})
    elif file is None:
        say(starts[0][1].id)
    else:
        say(f"Published {counted(len(starts), 'start')} of {workflow}.")


@click.command()
@app_argument
@click.argument("event")
@click.argument("payload", metavar="[JSON]", required=False)
@file_option
@id_option
@click.option("--tenant", help="Whose event it is. With none, it reaches every tenant.")
@common_options
def emit(
    app: App,
    event: str,
    payload: str | None,
    file: str | None,
    id: str | None,
    tenant: str | None,
    settings: Settings,
    as_json: bool,
) -> None:
    """Publish EVENT, which can start, cancel and wake workflows."""
    declared, composer = app.catalog.event(event), Composer(app.catalog)
    events = _compose(
        payload, file, id, lambda value, own: composer.event(declared, value, id=own, tenant=tenant)
    )
    publish(app, settings, events)
    if as_json:
        print_json({"event": event, "published": len(events)})
    else:
        say(f"Published {counted(len(events), f'{event} event')}.")


def _compose(
    payload: str | None,
    file: str | None,
    id: str | None,
    compose: Callable[[Any, str | None], tuple[str, Record]],
) -> list[tuple[str, Record]]:
    if file is not None and payload is not None:
        raise click.UsageError("Give a payload or --file, not both.")
    with watchdog.installed(), watchdog:
        if file is None:
            return [compose(parse_value("the payload", payload), id)]
        records = []
        for count, (line, value, text) in enumerate(read_json_texts(file), 1):
            try:
                records.append(compose(parsed_or_raw(value, text), id and f"{id}:{count}"))
            except InvalidInput as error:
                raise UnreadableFile(file, line, f"{error}; nothing was published") from None
        return records


def publish(app: App, settings: Settings, records: Iterable[tuple[str, Input]]) -> Session:
    """Each under its Kafka key. Returns once Kafka has them all, with the session that it used."""
    by_topic: dict[str, list[tuple[str, bytes]]] = {}
    for key, record in records:
        by_topic.setdefault(TOPIC_OF[type(record)], []).append((key, json_records.write(record)))
    session = Session(app.catalog, settings, None)
    click.get_current_context().call_on_close(session.close)
    for topic, keyed in by_topic.items():
        session.publish(topic, keyed).result()
    return session
