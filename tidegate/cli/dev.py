"""`dev`: everything in one terminal."""

import os
import shlex
import time
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import click

from tidegate.app import App
from tidegate.cli import decisions
from tidegate.cli.monitoring import monitoring_options
from tidegate.cli.options import app_argument, capacity_option, common_options, log_level_option
from tidegate.cli.reloading import Reloader
from tidegate.cli.signals import interrupt, on_stop
from tidegate.cli.stack import Stack
from tidegate.cli.terminal import counted, now_ms, printable, say
from tidegate.client.cluster import Cluster
from tidegate.client.tailing import tail
from tidegate.console.access import DEFAULT_PORT
from tidegate.infra.ports import LOOPBACK, free_port, require_free
from tidegate.monitoring.monitor import Monitor
from tidegate.schemas.errors import ConfigError
from tidegate.topology.settings import DEFAULT_BROKERS, Settings

# The order within a millisecond: what ends in it makes room for what is admitted in it.
_SHOWN = ("events", "ledger", "cancellations", "outcomes", "receipts", "admissions", "dead-letters")
_MOST_LINES_A_SECOND = 200
# Less than the stack's patience: a worker that had to be killed counts as a crash of its runs.
_DRAIN_TIMEOUT = "5s"


@click.command()
@app_argument
@click.option(
    "--broker-port",
    type=click.IntRange(1, 65535),
    default=9092,
    show_default=True,
    help="Of the local Kafka, which runs unless --brokers is given.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help=f"Of the console.  [default: {DEFAULT_PORT}, or a free one]",
)
@click.option("--no-reload", is_flag=True, help="Keep the code as it is when a file is saved.")
@capacity_option
@log_level_option
@common_options
@monitoring_options
def dev(
    app: App,
    settings: Settings,
    as_json: bool,
    broker_port: int,
    port: int | None,
    no_reload: bool,
    capacity: int,
    log_level: str,
    monitor: Monitor,
) -> None:
    """Run Kafka, a node, a worker, the sources and the console, and show each decision.

    It reloads when a file is saved. Its data stays in --state-dir for the next time.
    """
    given = click.get_current_context().params
    named = settings.kafka_config.keys() & {"bootstrap.servers", "metadata.broker.list"}
    local = not (settings.brokers or named)
    if local:
        settings = replace(settings, brokers=f"{LOOPBACK}:{broker_port}")
        say(f"Starting Kafka at {settings.brokers} ...", err=True)
    environment = environment_for(settings)
    environment |= {"TIDEGATE_CAPACITY": str(capacity), "TIDEGATE_LOG_LEVEL": log_level}
    environment["TIDEGATE_DRAIN_TIMEOUT"] = os.environ.get("TIDEGATE_DRAIN_TIMEOUT", _DRAIN_TIMEOUT)
    if given["kafka_config"]:
        environment["TIDEGATE_KAFKA_CONFIG"] = given["kafka_config"]
    console_port = port or _console_port()
    on_stop(interrupt)
    began_ms = now_ms()
    stack = Stack(app, given["app"], settings, broker_port if local else None)
    with suppress(KeyboardInterrupt), stack, ExitStack() as cleanup:
        watched: Stack | Reloader = stack
        if not no_reload:  # before the processes load the code, so that no save is missed
            reloader = Reloader(stack, app.name, given["app"], settings.state_dir)
            watched = cleanup.enter_context(reloader)
        stack.start(environment, console_port, monitor)
        stack.wait_until_ready(show_log)
        _greet(app, given["app"], settings, console_port)
        with closing(watch(app, settings, began_ms, as_json)) as rounds:
            for _ in rounds:
                watched.watch(show_log)


def environment_for(settings: Settings) -> dict[str, str]:
    kept = (f"{t}={'forever' if ms is None else f'{ms}ms'}" for t, ms in settings.retention.items())
    values = {
        "BROKERS": settings.bootstrap,
        "STATE_DIR": settings.state_dir,
        "PARTITIONS": settings.partitions,
        "REPLICATION_FACTOR": settings.replication_factor,
        "RETENTION": ",".join(kept),
        "TOPIC_CONFIG": shlex.join(f"{k}={v or ''}" for k, v in settings.topic_config.items()),
        "ENCODING": settings.encoding,
        "SCHEMA_REGISTRY": settings.schema_registry,
    }
    return {f"TIDEGATE_{name}": str(value) for name, value in values.items() if value}


def _console_port() -> int:
    try:
        require_free(DEFAULT_PORT)
    except ConfigError:
        return free_port()
    return DEFAULT_PORT


def show_log(part: str, line: str) -> None:
    click.secho(f"{part:<7} | {printable(line)}", dim=True, err=True)


def _greet(app: App, spec: str, settings: Settings, console_port: int) -> None:
    ready = f"\n{app.name} is ready, on Kafka at {settings.bootstrap}. Ctrl-C stops it."
    click.secho(ready, bold=True, err=True)
    say(f"  Console:  http://{LOOPBACK}:{console_port}", err=True)
    if app.catalog.workflows:
        brokers = (
            "" if settings.bootstrap == DEFAULT_BROKERS else f" --brokers {settings.bootstrap}"
        )
        first = next(iter(app.catalog.workflows))
        say(f"  Try:      tidegate start {spec} {first} JSON{brokers}", err=True)
    say("", err=True)


def watch(
    app: App, settings: Settings, since_ms: int, as_json: bool = False
) -> Generator[list[decisions.Seen], None, None]:
    """Shows decisions as they come, and yields those of each round, at least ten times a second.

    A flood is counted and not shown, except as JSON.
    """
    cluster = Cluster(app.name, settings)
    printer = decisions.Printer(list(app.catalog.workflows), as_json)
    second, count = 0, 0
    with closing(tail(cluster, _SHOWN, since_ms, follow=True)) as batches:
        for batch in batches:
            if second != (second := int(time.monotonic())):
                if (hidden := count - _MOST_LINES_A_SECOND) > 0 and not as_json:
                    say(f"... and {counted(hidden, 'more record')}; `tidegate tail` has them all")
                count = 0
            room = len(batch) if as_json else max(0, _MOST_LINES_A_SECOND - count)
            count += len(batch)
            read = (decisions.read(cluster, app.catalog.sealer, each) for each in batch[:room])
            records = sorted(filter(None, read), key=lambda it: (it.at_ms, _SHOWN.index(it.topic)))
            for seen in records:
                # An admission's line stands for its starts' receipts.
                if as_json or (seen.topic, seen.value.get("status")) != ("receipts", "admitted"):
                    printer.show(seen)
            yield records
