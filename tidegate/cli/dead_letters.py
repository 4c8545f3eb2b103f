"""`dead-letters list` and `retry`."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import click
from msgspec import to_builtins

from tidegate.app import App
from tidegate.cli import wording
from tidegate.cli.options import SINCE, app_argument, common_options, together
from tidegate.cli.publishing import publish
from tidegate.cli.requests import Decorator, Json
from tidegate.cli.terminal import counted, now_ms, print_json, say, shortened
from tidegate.client.cluster import Cluster
from tidegate.client.tailing import tail
from tidegate.dead_letters.remembering import Retried, end_of_retries, name_of, read_retries
from tidegate.dead_letters.retrying import Retrier, value_of
from tidegate.interface.outcomes import Since
from tidegate.schemas.codecs import to_plain
from tidegate.schemas.errors import InvalidInput, TidegateError
from tidegate.schemas.records import DeadLetter, Input
from tidegate.schemas.seals import hidden
from tidegate.topology.settings import Settings
from tidegate.topology.topics import RETRIES

_choosing: Decorator = together(
    app_argument,
    click.argument("ids", metavar="[ID]...", nargs=-1),
    click.option("--topic", help="Only those from this topic, such as starts."),
    click.option("--match", metavar="TEXT", help="Only those whose reason has this in it."),
    click.option(
        "--since", type=SINCE, default="beginning", help="A time, or how long ago, such as 15m."
    ),
    common_options,
)


@click.group("dead-letters")
def dead_letters() -> None:
    """List and retry the records that could not be used."""


@dead_letters.command("list")
@_choosing
def list_(app: App, settings: Settings, as_json: bool, **filters: Any) -> None:
    """List dead letters, the oldest first. They stay listed after a retry, and say so."""
    count, now, cluster = 0, now_ms(), Cluster(app.name, settings)
    retries = {it.letter: it for it in read_retries(cluster, range(end_of_retries(cluster)))}
    for letter in _find(app, cluster, **filters):
        count += 1
        value, retried = letter.value, retries.get(name_of(letter))
        with suppress(TidegateError):  # without the key, it is shown as it is
            value = value_of(letter, app.catalog.sealer)
        if as_json:
            more = {"value": value and b64encode(value).decode(), "retried": to_builtins(retried)}
            print_json(to_plain(letter) | more)
            continue
        say(f"{letter.id}  ({letter.topic}, {wording.relative(letter.at, now)})")
        say(f"  {letter.reason}")
        if value:
            say(f"  {shortened(value[:1000].decode(errors='backslashreplace'), 200)}")
        if retried:
            say(f"  {_retry_text(retried, now)}")
    if not as_json:
        say(f"{counted(count, 'dead letter')}.")


def _retry_text(retried: Retried, now: int) -> str:
    names = [
        f"run {it.run_id}" if it.run_id else f"start {it.start_id} of {it.workflow}"
        for it in retried.affected
    ]
    see = f"; see {shortened(', '.join(names), 200)}" if names else ""
    return f"Retried from the {retried.by} {wording.relative(retried.at, now)}{see}."


@dead_letters.command()
@click.option("--all", "everything", is_flag=True, help="Retry with no ID and no filter.")
@click.option("--dry-run", is_flag=True, help="Say which would be sent, and publish nothing.")
@_choosing
def retry(
    app: App,
    settings: Settings,
    as_json: bool,
    everything: bool,
    dry_run: bool,
    ids: tuple[str, ...],
    topic: str | None,
    match: str | None,
    since: Since,
) -> None:
    """Send dead letters again, once APP can use them. Retrying one twice does not run it twice.

    Exits with 1 if any is still unusable.
    """
    if not (everything or ids or topic or match or since != "beginning"):
        raise click.UsageError("Name dead letters by ID, give a filter, or pass --all.")
    cluster = Cluster(app.name, settings)
    retrier = Retrier(app.catalog, cluster)
    records: list[tuple[str, Input]] = []
    retries: list[Retried] = []
    verdicts: list[Json] = []
    for letter in _find(app, cluster, ids, topic, match, since):
        try:
            own = retrier.records_for(letter)
        except InvalidInput as error:
            reason = app.catalog.sealer.open_message(str(error))
            verdicts.append({"id": letter.id, "status": "unusable", "reason": reason})
        else:
            records += own
            retries.append(retrier.retried(letter, own, "command line"))
            verdicts.append({"id": letter.id, "status": "usable" if dry_run else "sent"})
    if retries and not dry_run:
        cluster.require(RETRIES, "WRITE")  # before anything is sent
        session = publish(app, settings, records)
        session.publish(RETRIES, [each.keyed() for each in retries]).result()
    _report(verdicts, as_json, "Would send" if dry_run else "Sent")


def _report(verdicts: list[Json], as_json: bool, verb: str) -> None:
    unusable = sum(each["status"] == "unusable" for each in verdicts)
    for each in verdicts:
        if as_json:
            print_json(each)
        elif each["status"] == "unusable":
            say(f"{each['id']} is still unusable: {each['reason']}", err=True)
    say(
        f"{verb} {len(verdicts) - unusable:,} of {counted(len(verdicts), 'dead letter')}.",
        err=as_json,
    )
    if unusable:
        click.get_current_context().exit(1)


def _find(
    app: App,
    cluster: Cluster,
    ids: tuple[str, ...],
    topic: str | None,
    match: str | None,
    since: Since,
) -> Iterator[DeadLetter]:
    seen: set[tuple[str, str]] = set()  # a source that was killed may have written one twice
    for message in chain.from_iterable(tail(cluster, ["dead-letters"], since)):
        letter = cluster.decode(message)
        assert isinstance(letter, DeadLetter)
        letter.reason = hidden(app.catalog.sealer.open_message(letter.reason))
        if (ids and letter.id not in ids) or (letter.id, letter.reason) in seen:
            continue
        seen.add((letter.id, letter.reason))
        if (
            topic in (None, letter.topic, cluster.name(letter.topic))
            and (match or "") in letter.reason
        ):
            yield letter
    if missing := set(ids) - {found for found, _ in seen}:
        raise InvalidInput(
            f"there is no dead letter {min(missing)!r}; see `tidegate dead-letters list APP`"
        )
