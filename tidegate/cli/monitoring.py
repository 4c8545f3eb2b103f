"""The flags of long-running commands."""

import functools
import logging
from typing import Any

import click

from tidegate.cli.logs import start_logging
from tidegate.cli.options import F, together
from tidegate.monitoring.monitor import LOOPBACK, Monitor
from tidegate.schemas.errors import TidegateError

_flags: Any = together(
    click.option(
        "--metrics-port",
        type=click.IntRange(1, 65535),
        metavar="PORT",
        help="Serve /metrics and /healthz.",
    ),
    click.option(
        "--metrics-host",
        default=LOOPBACK,
        show_default=True,
        metavar="ADDRESS",
        help="Where to serve them. They ask for no password.",
    ),
)


def monitoring_options(command: F) -> F:
    """Passes `monitor`. With --json, the error that ends the command is a line of JSON too."""

    @functools.wraps(command)
    def monitored(*, metrics_port: int | None, metrics_host: str, **others: Any) -> Any:
        try:
            with Monitor(metrics_port, metrics_host or LOOPBACK) as monitor:
                return command(monitor=monitor, **others)
        except TidegateError as error:
            if not others.get("as_json"):
                raise
            start_logging(as_json=True)
            logging.getLogger("tidegate").error("%s", error)
            raise click.exceptions.Exit(1) from None

    decorated: F = _flags(monitored)
    return decorated
