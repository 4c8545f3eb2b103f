"""`broker`, `node` and `worker`. Each imports only what it runs."""

import asyncio
import threading
from contextlib import suppress
from pathlib import Path

import click

from tidegate.app import App
from tidegate.cli.monitoring import monitoring_options
from tidegate.cli.options import (
    SECONDS,
    accept_lost_input_option,
    app_argument,
    capacity_option,
    common_options,
    json_option,
    logging_options,
)
from tidegate.cli.signals import interrupt, on_stop
from tidegate.cli.terminal import print_json, say
from tidegate.monitoring.monitor import Monitor
from tidegate.schemas.durations import duration_text
from tidegate.schemas.tasks import LEASE_MS
from tidegate.topology.settings import Settings


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=9092, show_default=True)
@click.option(
    "--data-dir",
    type=click.Path(path_type=Path, file_okay=False),
    default=Settings.state_dir / "broker",
    show_default=True,
    help="Where Kafka keeps its topics.",
)
@json_option
@monitoring_options
def broker(port: int, data_dir: Path, as_json: bool, monitor: Monitor) -> None:
    """Run a local Apache Kafka on loopback, until this command ends."""
    from tidegate.infra.broker import Broker
    from tidegate.infra.settings import SERVER_JVM

    on_stop(interrupt)
    kafka = Broker(
        port, data_dir=data_dir, jvm_flags=SERVER_JVM, notify=lambda text: say(text, err=True)
    )
    with suppress(KeyboardInterrupt), kafka:
        monitor.check("broker", lambda: None if kafka.running else "Kafka has ended")
        if as_json:
            print_json({"brokers": kafka.address, "version": kafka.version})
        else:
            say(f"Kafka {kafka.version} is ready at {kafka.address}, with its data in {data_dir}")
        kafka.wait()


@click.command()
@app_argument
@click.option(
    "--standbys",
    type=click.IntRange(0),
    default=Settings.standbys,
    show_default=True,
    help="How many other nodes keep a warm copy of each partition, to take it over at once.",
)
@accept_lost_input_option
@common_options
@monitoring_options
@logging_options
def node(app: App, settings: Settings, monitor: Monitor) -> None:
    """Run the stream processor, which creates missing topics. Start more to scale."""
    stop = threading.Event()
    on_stop(stop.set)
    from tidegate.topology.node import Node

    this = Node(app.catalog, settings, monitor.node_observer(app.catalog))
    monitor.check("node", lambda: this.problem)
    monitor.check_ready("node", lambda: "warming up" if this.warming else None)
    this.run(stop)


@click.command()
@app_argument
@capacity_option
@click.option(
    "--drain-timeout",
    type=SECONDS,
    help="How long steps in flight get after SIGTERM. Other workers then run them again.  "
    "[default: all they need]",
)
@click.option(
    "--lease",
    type=SECONDS,
    default=duration_text(LEASE_MS),
    show_default=True,
    help="How long it goes on while Kafka takes none of its heartbeats. If it is killed, its runs "
    "wait a second longer than this.",
)
@common_options
@monitoring_options
@logging_options
def worker(
    app: App,
    settings: Settings,
    capacity: int,
    drain_timeout: float | None,
    lease: float,
    monitor: Monitor,
) -> None:
    """Run workflows' bodies. Start more to scale.

    SIGTERM lets the steps in flight finish, and a second one ends that wait.
    """

    async def serve() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        hurry = threading.Event()
        on_stop(lambda: loop.is_closed() or loop.call_soon_threadsafe(stop.set), hurry.set)
        from tidegate.worker.link import Worker

        this = Worker(app.catalog, settings, capacity, drain_timeout, round(lease * 1000))
        monitor.watch_worker(this)
        await this.run(stop, hurry)

    asyncio.run(serve())
