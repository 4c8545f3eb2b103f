"""`runs` and `list`, and the filters that `cancel` and `restart` share with `runs`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import click

from tidegate.app import App
from tidegate.cli import wording
from tidegate.cli.options import Parsed, app_argument, common_options, past_ms, together
from tidegate.cli.requests import Decorator, Json, connect, items, tenant_option, timeout_option
from tidegate.cli.terminal import now_ms, print_json, print_table, say, shortened
from tidegate.client import Client
from tidegate.processors.requests.listing import KINDS, RUN_STATES
from tidegate.schemas.durations import instant_field
from tidegate.schemas.errors import InvalidInput
from tidegate.topology.settings import Settings

_CONTROLS = (
    "delay",
    "debounce",
    "batch",
    "singleton",
    "pause",
    "concurrency",
    "throttle",
    "deploy",
)
WAITING = ("waiting", *_CONTROLS)

workflow_option = click.option("--workflow", help="Only this workflow's.")
limit_option = click.option(
    "--limit", type=click.IntRange(0), default=50, show_default=True, help="0 lists them all."
)


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InvalidInput(f"{text!r} is not NAME=VALUE")
    return name, value


def _labels(_context: object, _option: object, given: Sequence[tuple[str, str]]) -> Json | None:
    if len(dict(given)) < len(set(given)):
        raise click.BadParameter("it gives one name two values, and all labels must match")
    return dict(given) or None


_TIME = Parsed("time", lambda text: instant_field(past_ms(text)))
_index_options: Decorator = together(
    click.option("--key", help="Only those with this key, as `runs` shows it."),
    click.option(
        "--label",
        "labels",
        type=Parsed("name=value", _label),
        multiple=True,
        callback=_labels,
        help="Only those with this label. May be repeated.",
    ),
    click.option(
        "--since",
        type=_TIME,
        help="Only those that ended, or else were admitted or sent, since then or so long ago.",
    ),
    click.option("--until", type=_TIME, help="Only those before then, or so long ago."),
)
filter_options: Decorator = together(
    workflow_option,
    click.option(
        "--status",
        "--state",
        type=click.Choice([*WAITING, *RUN_STATES]),
        help="Starts that are waiting, or wait at one control; or runs in one state.",
    ),
    _index_options,
    click.option("--error-type", help="Only runs that failed with this type of error."),
)


@dataclass(frozen=True)
class Selection:
    workflow: str | None
    status: str | None
    key: str | None
    labels: Json | None
    since: int | str | None
    until: int | str | None
    error_type: str | None
    tenant: str | None
    timeout: float

    def waiting(self, client: Client, page: int | None = None) -> Iterator[Json]:
        if self.status in (None, *WAITING) and self.error_type is None:
            control = self.status if self.status in _CONTROLS else None
            yield from self._list(client, "waiting", control, page)

    def runs(
        self, client: Client, page: int | None = None, default: str | None = None
    ) -> Iterator[Json]:
        """The newest first. `default` is the state to look for where no --status is given."""
        if self.status in WAITING:
            return
        live: set[str] = set()  # one that ends meanwhile is among the ended ones too
        for run in self._list(client, "runs", self.status or default, page):
            fits = self.error_type in (None, (run["error"] or {}).get("type"))
            if fits and run["run_id"] not in live:
                if run["ended_at"] is None:
                    live.add(run["run_id"])
                yield run

    def _list(
        self, client: Client, kind: str, status: str | None, page: int | None
    ) -> Iterator[Json]:
        filters = asdict(self) | {"status": status}
        del filters["error_type"]
        return items(client, kind, page, **filters)


@click.command()
@app_argument
@filter_options
@tenant_option
@limit_option
@timeout_option
@common_options
def runs(app: App, settings: Settings, as_json: bool, limit: int, **given: Any) -> None:
    """List waiting starts, then live runs, then ended ones. --limit counts for starts and runs."""
    client, filters = connect(app, settings), Selection(**given)
    most = limit + 1 if limit else None
    found = [list(islice(each(client, most), most)) for each in (filters.waiting, filters.runs)]
    shown = [item for each in found for item in each[: limit or None]]
    print_work(shown, as_json)
    if len(shown) < sum(map(len, found)):
        say("There are more: raise --limit, or use --limit 0 for all.", err=True)


def print_work(work: Sequence[Json], as_json: bool) -> None:
    """Waiting starts and runs."""
    if as_json:
        for item in work:
            print_json(item)
        return
    if not work:
        return say("No waiting start or run matches.")
    now = now_ms()
    waiting = sorted((item for item in work if "waiting_for" in item), key=lambda it: it["sent_at"])
    if waiting:
        headings = ["waiting start", "workflow", "tenant", "sent", "waits for"]
        print_table(headings, [_waiting_row(each, now) for each in waiting])
    if admitted := [_run_row(item, now) for item in work if "waiting_for" not in item]:
        if waiting:
            say("")
        headings = ["run", "workflow", "tenant", "state", "key", "labels", "admitted", "took"]
        print_table([*headings, "error"], admitted)


def _waiting_row(start: Json, now: int) -> list[object]:
    wait = wording.wait_summary(start["waiting_for"], now)
    sent = wording.relative(start["sent_at"], now)
    name = f"restart of {start['run_id']}" if "run_id" in start else start["start_id"]
    return [name, start["workflow"], start["tenant"], sent, wait]


def _run_row(run: Json, now: int) -> list[object]:
    generation = f" (generation {run['generation']})" if run["generation"] > 1 else ""
    return [
        run["run_id"],
        run["workflow"],
        run["tenant"],
        run["state"] + generation,
        None if run["key"] in (None, run["run_id"]) else shortened(run["key"], 40),
        shortened(" ".join(f"{name}={it}" for name, it in run["labels"].items()), 60) or None,
        wording.relative(run["admitted_at"], now),
        run["ended_at"] and wording.span(run["ended_at"] - run["admitted_at"]),
        shortened(wording.error_text(run["error"]), 120),
    ]


@click.command("list")
@app_argument
@click.argument("kind", type=click.Choice(KINDS), default="runs")
@workflow_option
@click.option("--status", help="A state of runs, a control of starts, or a last status.")
@_index_options
@click.option("--error-group", help="Only the runs of this group, as `errors` names it.")
@click.option("--name", help="A limit's name. `queue` and `shares` need it.")
@tenant_option
@limit_option
@timeout_option
@common_options
def list_(app: App, kind: str, settings: Settings, as_json: bool, limit: int, **how: Any) -> None:
    """List one kind of thing. `keys` are those with the longest queues."""
    found = list(islice(items(connect(app, settings), kind, limit, **how), limit or None))
    if as_json or kind in ("runs", "waiting"):
        return print_work(found, as_json)
    if not found:
        return say(f"There are no {kind}.")
    print_items(found)


def _key_row(key: Json) -> Json:
    """A key's queue, with its rarer facts only where they apply."""
    usual = {
        name: key[name] for name in ("key", "limit", "period_ms", "in_use", "waiting", "until")
    }
    rare = {name: key[name] for name in ("oversize", "waiting_elsewhere", "max_waiting")}
    rare |= {"declared": key["override"] and key["override"]["declared"]}
    rare |= {"on_hold": key["hold_until"] and "yes"}
    return {"name": key["limit_name"], **usual, **{name: it for name, it in rare.items() if it}}


def _schedule_row(schedule: Json) -> Json:
    usual = ("workflow", "cron", "timezone", "next_at", "last_slot", "last_status")
    rare = {name: schedule[name] for name in ("schedule_id", "tenant", "buffered")}
    rare["last_reason"] = shortened(schedule["last_reason"] or "", 120)
    return {name: schedule[name] for name in usual} | {name: it for name, it in rare.items() if it}


def print_items(found: Sequence[Json]) -> None:
    found = [_key_row(item) if "limit_name" in item else item for item in found]
    found = [_schedule_row(item) if "cron" in item else item for item in found]
    names, now = list({name: None for item in found for name in item}), now_ms()

    def cell(name: str, value: Any) -> object:
        if value and name in ("at", "next_at", "until", "last_slot", "from", "ended_at"):
            return wording.relative(value, now)
        if name == "error":
            return shortened(wording.error_text(value), 120)
        return wording.span(value) if value and name.endswith("_ms") else value

    headings = [name.removesuffix("_ms").replace("_", " ") for name in names]
    print_table(headings, [[cell(name, item.get(name)) for name in names] for item in found])
