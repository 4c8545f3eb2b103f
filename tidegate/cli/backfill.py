"""`backfill`: a schedule's past slots, as starts."""

from datetime import UTC, datetime
from itertools import islice, takewhile

import click
import msgspec

from tidegate.app import App
from tidegate.cli.options import app_argument, common_options
from tidegate.cli.publishing import publish
from tidegate.cli.terminal import counted, now_ms, print_json, say
from tidegate.interface.publishing import Composer
from tidegate.schemas.cron import slot_id, slots_after
from tidegate.schemas.declarations.schedules import slot_payload
from tidegate.schemas.durations import instant_ms, to_datetime
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.records import StartRecord
from tidegate.schemas.zones import end_of_gap, occurrences, zone
from tidegate.topology.intake.watchdog import watchdog
from tidegate.topology.settings import Settings

MOST_SLOTS = 100_000


@click.command()
@app_argument
@click.argument("workflow")
@click.option("--from", "first", metavar="TIME", required=True, help="Slots at or after this.")
@click.option("--to", "last", metavar="TIME", required=True, help="Slots at or before this.")
@click.option("--dry-run", is_flag=True, help="List the slots, and publish nothing.")
@common_options
def backfill(
    app: App, workflow: str, first: str, last: str, dry_run: bool, settings: Settings, as_json: bool
) -> None:
    """Start a schedule's past slots. They meet the workflow's controls.

    A time with no zone is in the schedule's. A slot that has already been started, by the
    schedule or by an earlier backfill, is not started again.
    """
    declared = app.catalog.workflow(workflow)
    if (schedule := declared.schedule) is None:
        raise InvalidInput(f"workflow {workflow!r} has no schedule; use `tidegate start`")
    timezone = str(schedule.timezone)
    first_ms, last_ms = _times_ms(first, timezone)[0], _times_ms(last, timezone)[-1]
    if first_ms > last_ms:
        raise click.UsageError("--from is later than --to.")
    last_ms = min(last_ms, now_ms())
    coming = slots_after(schedule.cron, timezone, first_ms - 1)
    slots = list(islice(takewhile(lambda slot: slot <= last_ms, coming), MOST_SLOTS + 1))
    if len(slots) > MOST_SLOTS:
        raise InvalidInput(f"that is over the limit of {MOST_SLOTS:,} slots; take a shorter range")
    composer = Composer(app.catalog)
    starts: list[tuple[str, StartRecord]] = []
    with watchdog.installed(), watchdog:
        for slot_ms in slots:
            try:
                payload = msgspec.json.decode(slot_payload(schedule, declared.payload, slot_ms))
                starts.append(composer.start(declared, payload, id=slot_id(slot_ms)))
            except InvalidInput as error:
                raise InvalidInput(f"{slot_id(slot_ms)}: {error}; nothing was published") from None
    if not dry_run:
        publish(app, settings, starts)
    for slot_ms in slots:
        if as_json:
            print_json({"workflow": workflow, "start_id": slot_id(slot_ms), "slot": slot_ms})
        elif dry_run:
            say(f"{slot_id(slot_ms)}  {to_datetime(slot_ms).astimezone(zone(timezone))}")
    verb = "Would publish" if dry_run else "Published"
    say(f"{verb} {counted(len(slots), 'past slot')} of {workflow}.", err=as_json)


def _times_ms(text: str, timezone: str) -> list[int]:
    """A local time comes twice in a repeated hour. A skipped one falls where its slot does."""
    if text == "now":
        return [now_ms()]
    try:
        local = datetime.fromisoformat(text.strip()) if "-" in text else None
    except ValueError:
        local = None
    if local is None or local.tzinfo is not None:
        return [instant_ms(text)]
    where = zone(timezone)
    found = occurrences(local, where) or [end_of_gap(local, where)]
    return [instant_ms(datetime.fromtimestamp(each, UTC)) for each in found]
