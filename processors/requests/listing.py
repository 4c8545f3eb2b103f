"""`list`: each partition looks at a bounded number of rows, and the pages are merged.

The list ends when the cursor is null. For runs, a partition goes on in later turns until its page
is full. Any other page can be short, or empty, and still have a cursor.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from tidegate.processors import limit_names, tally
from tidegate.processors.controls import pause
from tidegate.processors.history import counts
from tidegate.processors.requests import (
    describe,
    limit_listing,
    permit_waits,
    run_listing,
    schedules,
)
from tidegate.processors.requests.describe import Json
from tidegate.processors.rows import Calendar, Deferral, Run, Waiting
from tidegate.processors.runs.states import shown_state
from tidegate.processors.schedules import definition
from tidegate.processors.tables import Table, group_of_key
from tidegate.processors.turn import CHUNK, SHARE, Turn
from tidegate.schemas.commands import Filters, Request
from tidegate.schemas.keys import control_of, covers, workflow_address
from tidegate.schemas.limits import MIB
from tidegate.schemas.stored import Loader, Stored

R = TypeVar("R")
_MOST_ROWS = 2048
_MOST_BYTES = 16 * MIB
_PAGE_BYTES = 4 * MIB


class Page(Stored):
    """`items` are sort keys with JSON. Rows beyond `horizon` have not been looked at."""

    items: list[tuple[str, bytes]] = field(default_factory=list)
    horizon: str | None = None
    counts: dict[str, int] = field(default_factory=dict)


load_page: Loader[Page] = Loader(Page)


def page(turn: Turn, request: Request, found: Page | None) -> tuple[Page, bool]:
    """This partition's part of a list, and whether it must go on from there in a later turn."""
    if request.name != "runs":
        return merge(_KINDS[request.name or ""](turn, request), Page(), request), False
    found, most = found or Page(), turn.work + 2 * SHARE
    looked_at = run_listing.candidates(
        turn, replace(request, cursor=found.horizon or request.cursor)
    )
    size = sum([len(key) + len(text) for key, text in found.items])
    for found.horizon, text in looked_at:
        turn.work += 1
        if text is not None:
            found.items.append((found.horizon, text))
            size += len(found.horizon) + len(text)
        if len(found.items) > request.limit or size > _PAGE_BYTES:
            return merge(found, Page(), request), False
        if turn.work >= most:
            return found, True
    return Page(found.items), False


def merge(one: Page, other: Page, request: Request) -> Page:
    """Merge two pages, up to the nearer horizon: beyond that, items may still be missing."""
    newest_first = request.name == "runs"
    horizons = [each.horizon for each in (one, other) if each.horizon is not None]
    horizon = (max if newest_first else min)(horizons, default=None)
    items: list[tuple[str, bytes]] = []
    size = 0
    merged = dict(sorted(one.items + other.items))  # of a pause, the same copy whoever answers last
    for key, text in sorted(merged.items(), reverse=newest_first):
        if horizon is not None and (key < horizon if newest_first else key > horizon):
            break
        size += len(key) + len(text)
        if len(items) == request.limit or size > _PAGE_BYTES:
            horizon = items[-1][0]
            break
        items.append((key, text))
    return Page(items, horizon, dict(Counter(one.counts) + Counter(other.counts)))


def result(turn: Turn, page: Page, request: Request) -> Json:
    if request.name != "counts":
        return {"items": [msgspec.Raw(text) for _, text in page.items], "cursor": page.horizon}
    items = []
    for name, count in sorted(page.counts.items()):
        kind, owner, detail = tally.parts(name)
        state = shown_state(detail)
        if kind in tally.OF_LIMITS:
            if not detail:  # the others are for metrics
                items.append(
                    {"kind": kind, "control": turn.plan.declared_name(owner), "count": count}
                )
        elif request.workflow in (None, owner):
            field = "control" if kind == "waiting" else "state"
            items.append({"kind": kind, "workflow": owner, field: state, "count": count})
    return {"items": items, "cursor": None}


def _wanted(request: Request, workflow: str, tenant: str | None) -> bool:
    return request.workflow in (None, workflow) and covers(request.tenant, tenant)


def _walk(
    turn: Turn,
    table: Table[R],
    request: Request,
    show: Callable[[str, R], Json | None],
) -> Page:
    """Scan a table from the request's cursor, until the page is full or a bound is reached."""
    found = Page()
    cursor, most_bytes = request.cursor, table.scanned_bytes + _MOST_BYTES
    for _ in range(_MOST_ROWS // CHUNK):
        rows = table.scan(cursor, CHUNK)
        turn.work += len(rows) // 8
        for cursor, row in rows:
            if (item := show(cursor, row)) is not None:
                found.items.append((cursor, msgspec.json.encode(item)))
        if len(rows) < CHUNK:
            return found
        if len(found.items) > request.limit or table.scanned_bytes > most_bytes:
            break
    found.horizon = cursor
    return found


def _waiting(turn: Turn, request: Request) -> Page:
    """Restarts that wait, deferred starts, and then the other starts."""
    filters = request.filters or Filters()

    def wanted(item: Json, key: str | None) -> Json | None:
        fits = (
            request.status in (None, item["waiting_for"]["control"])
            and filters.admits(item["sent_at"], key)
            and filters.labels.items() <= item["labels"].items()
        )
        return item if fits else None

    def restart(_: str, run: Run) -> Json | None:  # it stays in `ended` while it waits
        job = turn.jobs.find(run.id) if _wanted(request, run.workflow, run.tenant) else None
        return job and wanted(describe.restart_summary(turn, run, job), run.route.key)

    def deferred_start(_: str, row: Deferral) -> Json | None:
        if row.ask.start_id is None or not _wanted(request, row.ask.workflow, row.ask.tenant):
            return None
        return wanted(describe.deferred_summary(row.ask), None)

    def start(_: str, row: Waiting) -> Json | None:
        if not _wanted(request, row.start.workflow, row.start.tenant):
            return None
        return wanted(describe.start_summary(turn, row), row.start.route.key)

    first = merge(
        _walk_ahead(turn, "!", turn.ended, request, restart),
        _walk_ahead(turn, "#", turn.deferrals, request, deferred_start),
        request,
    )
    return (
        first if first.horizon else merge(first, _walk(turn, turn.starts, request, start), request)
    )


def _walk_ahead(
    turn: Turn, mark: str, table: Table[R], request: Request, show: Callable[[str, R], Json | None]
) -> Page:
    """Walk a further table of a list. Its sort keys begin with `mark`, which precedes addresses."""
    if request.cursor[:1] > mark:
        return Page()
    cursor = request.cursor[1:] if request.cursor.startswith(mark) else ""
    found = _walk(turn, table, replace(request, cursor=cursor), show)
    items = [(mark + key, text) for key, text in found.items]
    return Page(items, found.horizon and mark + found.horizon)


def _keys(turn: Turn, request: Request) -> Page:
    """Longest queue first, among the first `_MOST_ROWS` keys with a queue on each partition."""

    def summary(address: str, readable: str) -> Json:
        return permit_waits.summary(turn, readable, turn.buckets[address])

    items = {}
    for address, readable in turn.crowded.scan("", _MOST_ROWS):
        if request.workflow and not limit_names.is_of(turn, control_of(address), request.workflow):
            continue
        if request.tenant is not None:
            front = turn.queue.scan(address, CHUNK)
            turn.work += len(front) // 8
            if not any(covers(request.tenant, ticket.tenant) for _, ticket in front):
                continue
        items[f"{2**48 - turn.buckets[address].waiting:013x}{address}"] = address, readable
    top = sorted(key for key in items if key > request.cursor)[: request.limit + 1]
    return _sorted_page(request, {key: summary(*items[key]) for key in top})


def _sorted_page(request: Request, items: dict[str, Any]) -> Page:
    encode = msgspec.json.encode
    return Page([(key, encode(item)) for key, item in items.items() if key > request.cursor])


def _pauses(turn: Turn, request: Request) -> Page:
    items = {}
    for group, held in turn.pauses.items():
        workflow, tenant = pause.parts(group)
        if _wanted(request, workflow, tenant or request.tenant):
            items[group] = {
                "workflow": workflow,
                "tenant": tenant,
                "by": held.by,
                "reason": held.reason,
                "at": held.at_ms,
            }
    return _sorted_page(request, items)


def _limits(turn: Turn, request: Request) -> Page:
    keyed = _walk(turn, turn.overrides, request, partial(limit_listing.for_one_key, turn, request))
    return merge(_sorted_page(request, limit_listing.for_all_keys(turn, request)), keyed, request)


def _budgets(turn: Turn, request: Request) -> Page:
    def show(key: str, run_id: str) -> Json | None:
        run = turn.runs.find(run_id)
        if run is None or not _wanted(request, run.workflow, run.tenant):
            return None
        return {"budget": group_of_key(key), "run_id": run_id, "workflow": run.workflow}

    return _walk(turn, turn.budgets.table, request, show)


def _schedules(turn: Turn, request: Request) -> Page:
    """The declared ones by workflow, and then those that were made at run time."""

    def show(address: str, calendar: Calendar) -> Json | None:
        it = definition(turn, address, calendar)
        fits = request.status in (None, calendar.status) and _wanted(
            request, it.workflow, it.tenant
        )
        return schedules.summary(it, calendar) if fits else None

    declared = {}
    for workflow, rules in turn.plan.workflows.items():
        address = workflow_address(workflow)
        calendar = turn.calendars.get(address) if rules.schedule else None
        if calendar is not None and (item := show(address, calendar)):
            declared[f" {workflow}"] = item  # the space sorts before every address
    made = _walk(
        turn, turn.calendars, request, lambda at, it: show(at, it) if it.scheduled else None
    )
    return merge(_sorted_page(request, declared), made, request)


def _counts(turn: Turn, request: Request) -> Page:
    window = request.filters or Filters()
    ended = (
        {} if window.since_ms is None else counts.between(turn, window.since_ms, window.until_ms)
    )
    return Page(counts=turn.counts | ended)


_KINDS: dict[str, Callable[[Turn, Request], Page]] = {
    "waiting": _waiting,
    "keys": _keys,
    "pauses": _pauses,
    "limits": _limits,
    "budgets": _budgets,
    "schedules": _schedules,
    "counts": _counts,
}
KINDS = ("runs", *_KINDS)
RUN_STATES = ("live", "ready", "running", "sleeping", "parked", *run_listing.ENDED_STATES)
