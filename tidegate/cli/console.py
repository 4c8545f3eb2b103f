"""`console`. Faust is imported only once it runs."""

import threading

import click

from tidegate.app import App
from tidegate.cli.monitoring import monitoring_options
from tidegate.cli.options import app_argument, common_options, logging_options
from tidegate.cli.signals import on_stop
from tidegate.console.access import DEFAULT_HOST, DEFAULT_PORT, Access
from tidegate.monitoring.monitor import Monitor
from tidegate.topology.settings import Settings


@click.command()
@app_argument
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 takes any free one.",
)
@click.option(
    "--host",
    default=DEFAULT_HOST,
    show_default=True,
    help="The address to listen on. Any but loopback needs a token.",
)
@click.option("--token", help="What browsers must give. Keep it out of `ps`: set TIDEGATE_TOKEN.")
@click.option(
    "--allow-host",
    metavar="NAME",
    multiple=True,
    help="A host name that browsers reach it by, as through a proxy. Repeatable.",
)
@common_options
@monitoring_options
@logging_options
def console(
    app: App,
    settings: Settings,
    port: int,
    host: str,
    token: str | None,
    allow_host: tuple[str, ...],
    monitor: Monitor,
) -> None:
    """Serve the web console."""
    names = [name for each in allow_host for name in each.replace(",", " ").split()]
    access = Access(host, port, (token or "").strip() or None, names)
    stop = threading.Event()
    on_stop(stop.set)
    from tidegate.console.running import run_console

    monitor.check_topics("console", settings, [f"{app.name}.controls"])
    run_console(app.catalog, settings, access, stop)
