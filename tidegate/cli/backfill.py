"""`backfill`: a schedule's past slots, as starts."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby, islice, takewhile
from zoneinfo import ZoneInfo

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
    zone = str(schedule.timezone)
    first_ms, last_ms = _time_ms(first, zone), _time_ms(last, zone)
    if first_ms > last_ms:
        raise click.UsageError("--from is later than --to.")
    slots = list(
        islice(_slots(schedule.cron, zone, first_ms, min(last_ms, now_ms())), MOST_SLOTS + 1)
    )
    if len(slots) > MOST_SLOTS:
        raise InvalidInput(f"that is over the limit of {MOST_SLOTS:,} slots; take a shorter range")
    composer = Composer(app.catalog)
    starts: list[tuple[str, StartRecord]] = []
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
            say(f"{slot_id(slot_ms)}  {to_datetime(slot_ms).astimezone(ZoneInfo(zone))}")
    verb = "Would publish" if dry_run else "Published"
    say(f"{verb} {counted(len(slots), 'past slot')} of {workflow}.", err=as_json)


def _slots(cron: str, zone: str, first_ms: int, last_ms: int) -> Iterator[int]:
    within = takewhile(lambda slot: slot <= last_ms, slots_after(cron, zone, first_ms - 1))
    return (slot for slot, _ in groupby(within))  # all of a skipped hour's slots fall on its end


def _time_ms(text: str, zone: str) -> int:
    if text == "now":
        return now_ms()
    try:
        moment = datetime.fromisoformat(text.strip()) if "-" in text else None
    except ValueError:
        moment = None
    if moment is not None and moment.tzinfo is None:
        return instant_ms(moment.replace(tzinfo=ZoneInfo(zone)))
    return instant_ms(text)
