"""`tail`: the records of the public topics."""

from contextlib import closing, suppress
from itertools import chain, islice

import click

from tidegate.app import App
from tidegate.cli import decisions
from tidegate.cli.options import SINCE, app_argument, common_options
from tidegate.cli.signals import interrupt, on_stop
from tidegate.client import tailing
from tidegate.client.cluster import Cluster
from tidegate.interface.outcomes import Since
from tidegate.topology.settings import Settings

_BY_DEFAULT = ("receipts", "outcomes", "dead-letters")


@click.command()
@app_argument
@click.argument("topics", metavar="[TOPIC]...", nargs=-1)
@click.option(
    "--since",
    type=SINCE,
    default="beginning",
    show_default=True,
    help="beginning, now, a time, or how long ago, such as 15m.",
)
@click.option(
    "--follow/--no-follow",
    default=True,
    show_default=True,
    help="Wait for more records, or stop at the topics' present end.",
)
@click.option("--limit", type=click.IntRange(1), help="Stop after this many records.")
@common_options
def tail(
    app: App,
    topics: tuple[str, ...],
    since: Since,
    follow: bool,
    limit: int | None,
    settings: Settings,
    as_json: bool,
) -> None:
    """Print the committed records of topics, by default receipts, outcomes and dead-letters.

    `tail APP starts events controls --json --no-follow` records traffic for `simulate`.
    """
    wanted = {topic.removeprefix(f"{app.name}.") for topic in topics or _BY_DEFAULT}
    if unknown := wanted - set(decisions.TOPICS):
        known = ", ".join(decisions.TOPICS)
        raise click.UsageError(f"{min(unknown)!r} is not a public topic; choose from {known}.")
    cluster = Cluster(app.name, settings)
    printer = decisions.Printer(list(app.catalog.workflows), as_json)
    ordered = [topic for topic in decisions.TOPICS if topic in wanted]
    on_stop(interrupt)
    with (
        suppress(*([KeyboardInterrupt] if follow else [])),
        closing(tailing.tail(cluster, ordered, since, follow=follow)) as batches,
    ):
        messages = chain.from_iterable(batches)
        records = (decisions.read(cluster, app.catalog.sealer, each) for each in messages)
        for seen in islice(filter(None, records), limit):
            printer.show(seen)
