"""`schemas`: the public topics' Avro schemas, for other programs and for a registry."""

import json

import click

from tidegate.app import App
from tidegate.cli.loading import load_app
from tidegate.cli.options import for_app, offline_options
from tidegate.cli.terminal import print_json, print_table
from tidegate.schemas.avro_records import header_of, schema_text
from tidegate.schemas.codecs import subject
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.records import TOPIC_OF
from tidegate.topology.settings import Settings

_TOPICS = tuple(TOPIC_OF.values())


@click.command()
@click.argument("app", required=False)
@click.argument("topics", metavar="[TOPIC]...", nargs=-1, type=click.Choice(_TOPICS))
@click.option("--register", is_flag=True, help="Register them with --schema-registry instead.")
@offline_options
def schemas(
    app: str | None, topics: tuple[str, ...], register: bool, settings: Settings, as_json: bool
) -> None:
    """Print the Avro schemas of the public topics, which are the same for every app.

    One TOPIC gives the text of an .avsc file; otherwise it is a JSON object by topic.
    """
    if app is not None and app in _TOPICS:
        topics = (app, *topics)
        app = None
    loaded = None if app is None else load_app(app)
    if register:
        if loaded is None:
            raise click.UsageError("--register needs APP, whose name is part of each subject.")
        _register(loaded, topics or _TOPICS, settings, as_json)
    elif as_json:
        for topic in topics or _TOPICS:
            text = schema_text(topic)
            header = header_of(text).hex()
            print_json({"topic": topic, "header": header, "schema": json.loads(text)})
    elif len(topics) == 1:
        click.echo(schema_text(topics[0]), nl=False)
    else:
        members = (f'"{topic}": {schema_text(topic).strip()}' for topic in topics or _TOPICS)
        click.echo("{\n" + ",\n".join(members) + "\n}")


def _register(app: App, topics: tuple[str, ...], settings: Settings, as_json: bool) -> None:
    from tidegate.topology.kafka import clients

    registry = clients.registry(for_app(app, settings))
    if registry is None:
        raise ConfigError("--register needs a registry; pass --schema-registry URL")
    subjects = {subject(app.name, topic): schema_text(topic) for topic in topics}
    ids = {name: registry.register(name, text) for name, text in subjects.items()}
    if as_json:
        for name, number in ids.items():
            print_json({"subject": name, "id": number})
    else:
        print_table(["subject", "id"], [(name, str(number)) for name, number in ids.items()])
