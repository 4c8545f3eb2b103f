"""`schedule` and `unschedule`."""

from typing import Any, get_args

import click

from tidegate.app import App
from tidegate.cli.options import DELAY, app_argument
from tidegate.cli.requests import (
    Json,
    asking_options,
    connect,
    parse_value,
    report,
    request_options,
)
from tidegate.interface.operations import DEFAULT_TIMEOUT
from tidegate.schemas.declarations.controls import Schedule
from tidegate.schemas.durations import to_datetime
from tidegate.schemas.plan import Backfill, Overlap
from tidegate.schemas.zones import zone
from tidegate.topology.settings import Settings


@click.command()
@app_argument
@click.argument("schedule_id")
@click.argument("workflow")
@click.argument("cron")
@click.argument("payload", metavar="[JSON]", required=False)
@click.option("--timezone", default="UTC", show_default=True, help="A name like Europe/Paris.")
@click.option(
    "--overlap",
    type=click.Choice(get_args(Overlap)),
    default="skip",
    show_default=True,
    help="What a slot does while the last one waits or runs.",
)
@click.option(
    "--backfill",
    type=click.Choice(get_args(Backfill)),
    default="skip",
    show_default=True,
    help="Which of the slots that no node saw are started.",
)
@click.option("--max-runtime", type=DELAY, help="After this long a run is no overlap any more.")
@click.option("--tenant", help="Whose schedule it is.")
@asking_options(DEFAULT_TIMEOUT)
def schedule(
    app: App,
    schedule_id: str,
    workflow: str,
    payload: str | None,
    settings: Settings,
    as_json: bool,
    **how: Any,
) -> None:
    """Start WORKFLOW at each slot of CRON, which needs quotes: '0 3 * * *'.

    It replaces the schedule that has this id, if there is one.
    """
    rule = {it: how.pop(it) for it in ("cron", "timezone", "overlap", "backfill", "max_runtime")}
    wanted = Schedule(payload=parse_value("the payload", payload), **rule)
    reply = connect(app, settings).schedule(schedule_id, workflow, wanted, **how)
    result = reply.result or {}
    verb = "Replaced" if result.get("replaced") else "Made"
    report(reply, as_json, f"{verb} schedule {schedule_id}{_whose(result)}.{_next(result)}")


@click.command()
@app_argument
@click.argument("schedule_id")
@request_options
def unschedule(app: App, schedule_id: str, settings: Settings, as_json: bool, **how: Any) -> None:
    """Remove a schedule that `schedule` has made. What it has started goes on."""
    reply = connect(app, settings).unschedule(schedule_id, **how)
    report(reply, as_json, f"Removed schedule {schedule_id}{_whose(reply.result or {})}.")


def _whose(result: Json) -> str:
    return f" of tenant {result['tenant']}" if result.get("tenant") else ""


def _next(result: Json) -> str:
    if not result.get("next_at"):
        return ""
    local = to_datetime(result["next_at"]).astimezone(zone(result["timezone"]))
    return f" Its next slot is at {local}."
