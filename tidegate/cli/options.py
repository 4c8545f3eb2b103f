"""The argument and flags that commands share.

@click.command()
@app_argument
@common_options
def example(app: App, settings: Settings, as_json: bool) -> None: ...
"""

import functools
import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

from tidegate.app import App
from tidegate.cli.loading import load_app
from tidegate.cli.logs import LEVELS, start_logging
from tidegate.cli.terminal import now_ms
from tidegate.files.properties import read_properties
from tidegate.schemas.durations import (
    delay_ms,
    duration_ms,
    instant_field,
    instant_ms,
    is_ago,
    past_instant_ms,
)
from tidegate.schemas.errors import InvalidInput
from tidegate.topology.settings import DEFAULT_BROKERS, Settings
from tidegate.topology.topics import check_topic_config

F = TypeVar("F", bound=Callable[..., Any])


class Parsed(click.ParamType):
    """A value that one of our own parsers reads."""

    def __init__(self, name: str, parse: Callable[[Any], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except InvalidInput as error:
            self.fail(str(error), param, ctx)


def _retention(text: str) -> dict[str, int | None]:
    kept: dict[str, int | None] = {}
    for setting in filter(None, map(str.strip, text.split(","))):
        topic, equals, duration = map(str.strip, setting.partition("="))
        if not equals:
            raise InvalidInput(f"{setting!r} is not TOPIC=DURATION, such as starts=30d")
        kept[topic] = None if duration.lower() == "forever" else duration_ms(duration)
    return kept


_TOPIC_SETTING = r"(?:[\w-]+:)?[a-z][\w-]*(?:\.[\w-]+)*"


def _topic_config(text: str) -> dict[str, str | None]:
    """A comma parts settings, unless it is in a value such as `compact,delete`."""
    chosen: dict[str, str | None] = {}
    for setting in re.split(rf",(?=\s*{_TOPIC_SETTING}\s*=)", text):
        name, _, value = map(str.strip, setting.partition("="))
        if not re.fullmatch(_TOPIC_SETTING, name):
            raise InvalidInput(
                f"{setting!r} is not [TOPIC:]NAME=VALUE, such as changelog:segment.bytes=104857600"
            )
        chosen[name] = value or None
    return chosen


class _Quoted(Parsed):
    """Its variable holds several values, as a shell would part them."""

    def split_envvar_value(self, rv: str) -> list[str]:
        try:
            return shlex.split(rv)
        except ValueError as error:
            self.fail(f"its variable cannot be read: {error}")


def moment_ms(text: str) -> int:
    """A time. A date alone is its midnight in UTC."""
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip())
    return instant_ms(f"{text.strip()}T00:00Z" if is_date else text)


def past_ms(text: str) -> int:
    """A time, or a duration with a unit, which means that long ago."""
    return past_instant_ms(text, now_ms()) if is_ago(text) else moment_ms(text)


SINCE = Parsed(
    "time", lambda text: text if text in ("beginning", "now") else instant_field(past_ms(text))
)
SECONDS = Parsed("duration", lambda value: duration_ms(value) / 1000)
DELAY = Parsed("duration", lambda value: f"{delay_ms(value)}ms")
INSTANT_MS = Parsed("time", lambda text: instant_field(moment_ms(text)))


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for each in reversed(decorators):
            command = each(command)
        return command

    return decorate


def app_argument(command: F) -> F:
    """Passes `app`, loaded once the rest of the command line has been found sound."""

    @functools.wraps(command)
    def with_app(*, app: str, **others: Any) -> Any:
        return command(app=load_app(app), **others)

    return click.argument("app")(with_app)  # type: ignore[return-value]


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")

_settings_flags: Callable[[Any], Any] = together(
    click.option(
        "--brokers", metavar="HOST:PORT,...", help=f"Kafka.  [default: {DEFAULT_BROKERS}]"
    ),
    click.option("--kafka-config", metavar="FILE", help="librdkafka properties: TLS, SASL."),
    click.option("--schema-registry", metavar="URL", help="Read and write Confluent-framed Avro."),
    click.option(
        "--encoding",
        type=click.Choice(["avro", "json"]),
        default=Settings.encoding,
        show_default=True,
        help="How a node writes outputs. Both are always read.",
    ),
    click.option(
        "--state-dir",
        type=click.Path(path_type=Path, file_okay=False),
        default=Settings.state_dir,
        show_default=True,
        help="Where a node keeps its store.",
    ),
    click.option(
        "--partitions",
        type=click.IntRange(1),
        default=Settings.partitions,
        show_default=True,
        help="Of topics that a node creates.",
    ),
    click.option(
        "--replication-factor",
        type=click.IntRange(1),
        help="Of topics that a node creates.  [default: 3, or as many as there are brokers]",
    ),
    click.option(
        "--retention",
        type=Parsed("TOPIC=DURATION|forever", _retention),
        multiple=True,
        help="How long a node has Kafka keep a topic. Repeatable.  [default: 7d]",
    ),
    click.option(
        "--topic-config",
        type=_Quoted("[TOPIC:]NAME=VALUE", _topic_config),
        multiple=True,
        help="A setting of topics that a node creates. With no value, the broker's. Repeatable.",
    ),
)


def settings_options(command: F) -> F:
    """Passes `settings`."""

    @functools.wraps(command)
    def with_settings(**given: Any) -> Any:
        config = given.pop("kafka_config")
        settings = Settings(
            brokers=given.pop("brokers") or None,
            state_dir=given.pop("state_dir").expanduser(),
            partitions=given.pop("partitions"),
            replication_factor=given.pop("replication_factor"),
            retention={k: v for each in given.pop("retention") for k, v in each.items()},
            encoding=given.pop("encoding"),
            kafka_config=read_properties(config) if config else {},
            schema_registry=given.pop("schema_registry") or None,
            accept_lost_input=given.pop("accept_lost_input", False),
            standbys=given.pop("standbys", Settings.standbys),
            topic_config={k: v for each in given.pop("topic_config") for k, v in each.items()},
        )
        check_topic_config(settings)
        return command(settings=settings, **given)

    decorated: F = _settings_flags(with_settings)
    return decorated


def for_app(app: App, settings: Settings) -> Settings:
    """With the app's own Kafka properties, over which those of --kafka-config win."""
    return replace(settings, kafka_config={**app.kafka_config, **settings.kafka_config})


def offline_options(command: F) -> F:
    """Passes `settings` and `as_json`. It leaves out the app's `kafka_config`, which may log in."""
    return json_option(settings_options(command))


def common_options(command: F) -> F:
    """Passes `settings` and `as_json`. It goes below `app_argument`."""

    @functools.wraps(command)
    def with_apps_config(*, app: App, settings: Settings, **others: Any) -> Any:
        return command(app=app, settings=for_app(app, settings), **others)

    return offline_options(with_apps_config)  # type: ignore[return-value]


log_level_option = click.option(
    "--log-level",
    type=click.Choice(LEVELS, case_sensitive=False),
    default="info",
    show_default=True,
    help="Of Tidegate's log and your own. Libraries are heard from warnings up.",
)


def logging_options(command: F) -> F:
    """Starts the log, and uses up `as_json`. It goes last, so that the app is loaded by then."""

    @functools.wraps(command)
    def with_log(*, as_json: bool, log_level: str, **others: Any) -> Any:
        start_logging(as_json, log_level, click.get_current_context().params["app"])
        return command(**others)

    return log_level_option(with_log)  # type: ignore[return-value]


accept_lost_input_option = click.option(
    "--accept-lost-input",
    is_flag=True,
    help="Go on after unread records were lost to retention.",
)
capacity_option = click.option(
    "--capacity",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    help="The most runs that a worker executes at once.",
)
