"""`sources`. Faust is imported only once it runs."""

import threading

import click

from tidegate.app import App
from tidegate.cli.monitoring import monitoring_options
from tidegate.cli.options import (
    accept_lost_input_option,
    app_argument,
    common_options,
    logging_options,
)
from tidegate.cli.signals import on_stop
from tidegate.monitoring.monitor import Monitor
from tidegate.topology.settings import Settings


@click.command()
@app_argument
@click.option(
    "--new-source",
    "new",
    metavar="NAME",
    multiple=True,
    help="Let this source begin, though it looks like a renamed one. Repeatable.",
)
@accept_lost_input_option
@common_options
@monitoring_options
@logging_options
def sources(app: App, new: tuple[str, ...], settings: Settings, monitor: Monitor) -> None:
    """Turn existing topics into starts and events. Start more to scale."""
    stop = threading.Event()
    on_stop(stop.set)
    from tidegate.sources import run_sources

    run_sources(app.catalog, settings, stop, monitor.watch_sources(app.catalog, settings), new)
