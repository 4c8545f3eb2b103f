"""`replay` and `repartition`."""

from dataclasses import asdict
from typing import Literal

import click
from click.core import ParameterSource

from tidegate.app import App
from tidegate.cli.logs import start_logging
from tidegate.cli.options import accept_lost_input_option, app_argument, common_options
from tidegate.cli.signals import interrupt, on_stop
from tidegate.cli.terminal import counted, print_json, say
from tidegate.topology.repartition import repartition as move
from tidegate.topology.replay import replay as rebuild
from tidegate.topology.settings import Settings


@click.command()
@app_argument
@click.option(
    "--from",
    "source",
    type=click.Choice(["changelog", "commands"]),
    default="changelog",
    show_default=True,
    help="`commands` also runs the processors over the event log, and compares the digests.",
)
@common_options
def replay(
    app: App, settings: Settings, as_json: bool, source: Literal["changelog", "commands"]
) -> None:
    """Rebuild --state-dir from the topics, ready for a node. Publishes nothing."""
    start_logging(as_json)
    on_stop(interrupt)
    done = rebuild(app.name, settings, source)
    if as_json:
        return print_json(asdict(done))
    size = f"{counted(done.rows, 'row')} of {counted(done.partitions, 'partition')}"
    say(f"Rebuilt {size} in {settings.state_dir}.")
    if source == "commands":
        say("The commands and the changelog agree.")
    say(f"digest {done.digest}")


@click.command()
@app_argument
@accept_lost_input_option
@common_options
@click.pass_context
def repartition(ctx: click.Context, /, app: App, settings: Settings, as_json: bool) -> None:
    """Move all state and unread commands to --partitions N. Stop the nodes first."""
    if ctx.get_parameter_source("partitions") is ParameterSource.DEFAULT:
        raise click.UsageError("Give the new count with --partitions N.")
    start_logging(as_json)
    on_stop(interrupt)
    done = move(app.name, settings, settings.partitions)
    if as_json:
        return print_json(asdict(done))
    if done.before == done.partitions and not done.rows:
        say(f"{app.name} already has {counted(done.partitions, 'partition')}.")
    else:
        moved = f"{counted(done.rows, 'row')} and {counted(done.commands, 'unread command')}"
        say(f"Moved {moved} from {done.before} to {counted(done.partitions, 'partition')}.")
    if done.unused_topics:
        say(f"These topics are no longer used, and can be deleted: {' '.join(done.unused_topics)}")
