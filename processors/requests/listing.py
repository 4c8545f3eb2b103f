"""`list`: each partition makes its part of a page, and the parts are merged.

A partition looks at a bounded number of rows in a turn, and goes on in later turns until its part
is full. Only a page of `waiting` ends with its first turn, so it can be short or empty and still
have a cursor. The list ends when the cursor is null.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from tidegate.processors import tally
from tidegate.processors.controls import pause
from tidegate.processors.history import counts
from tidegate.processors.requests import (
    describe,
    limit_listing,
    queue_listing,
    run_listing,
    run_totals,
    schedules,
)
from tidegate.processors.requests.describe import Json
from tidegate.processors.requests.pages import (
    PAGE_BYTES,
    Page,
    merge,
    sorted_page,
    walk,
    walk_ahead,
)
from tidegate.processors.rows import Calendar, Deferral, Run, Waiting
from tidegate.processors.runs.states import shown_state
from tidegate.processors.schedules import definition
from tidegate.processors.tables import group_of_key
from tidegate.processors.turn import SHARE, Turn
from tidegate.schemas.commands import Filters, Request
from tidegate.schemas.keys import covers, workflow_address


def page(turn: Turn, request: Request, found: Page | None) -> tuple[Page, bool]:
    """This partition's part of a list, and whether it must go on from there in a later turn."""
    kind, found = request.name or "", found or Page()
    if kind == "runs":
        return _runs(turn, request, found)
    if kind in _SURVEYS:
        found = _SURVEYS[kind](turn, request, found)
        return (found, True) if found.reached else (merge(found, Page(), request), False)
    more = _KINDS[kind](turn, replace(request, cursor=found.horizon or request.cursor))
    found = merge(Page(found.items), more, request)
    is_full = len(found.items) == request.limit or found.horizon in dict(found.items)
    return found, not (found.horizon is None or is_full or kind == "waiting")


def _runs(turn: Turn, request: Request, found: Page) -> tuple[Page, bool]:
    most = turn.work + 2 * SHARE
    looked_at = run_listing.candidates(
        turn, replace(request, cursor=found.horizon or request.cursor)
    )
    size = sum([len(key) + len(text) for key, text in found.items])
    for found.horizon, show in looked_at:
        turn.work += 1
        if show is not None:
            found.items.append((found.horizon, text := msgspec.json.encode(show())))
            size += len(found.horizon) + len(text)
        if len(found.items) > request.limit or size > PAGE_BYTES:
            return merge(found, Page(), request), False
        if turn.work >= most:
            return found, True
    return Page(found.items), False


def result(turn: Turn, page: Page, request: Request) -> Json:
    items: list[Any]
    match request.name:
        case "counts":
            items = _count_items(turn, page, request)
        case "trends":
            items = counts.trend_items(page.trends, _window(request))
        case "totals":
            items = run_totals.total(page)
        case "errors":
            items = run_totals.groups(page, request)
        case _:
            items = [msgspec.Raw(text) for _, text in page.items]
    return {"items": items, "cursor": page.horizon}


def _count_items(turn: Turn, page: Page, request: Request) -> list[Json]:
    items = []
    for name, count in sorted(page.counts.items()):
        kind, owner, detail = tally.parts(name)
        if kind in tally.OF_LIMITS:
            if detail in ("", "queued"):  # the others are for metrics
                control = turn.plan.declared_name(owner)
                items.append({"kind": detail or kind, "control": control, "count": count})
        elif request.workflow in (None, owner):
            field, state = "control" if kind == "waiting" else "state", shown_state(detail)
            items.append({"kind": kind, "workflow": owner, field: state, "count": count})
    return items


def _wanted(request: Request, workflow: str, tenant: str | None) -> bool:
    return request.workflow in (None, workflow) and covers(request.tenant, tenant)


def _waiting(turn: Turn, request: Request) -> Page:
    """Restarts that wait, deferred starts, and then the other starts."""
    filters = request.filters or Filters()

    def wanted(item: Json, key: str | None) -> Json | None:
        is_there = request.status in (None, item["waiting_for"]["control"])
        return item if is_there and filters.admits(item["sent_at"], key) else None

    def restart(_: str, run: Run) -> Json | None:  # it stays in `ended` while it waits
        job = turn.jobs.find(run.id) if _wanted(request, run.workflow, run.tenant) else None
        if job is None or (marks := run_listing.label_marks(turn, run, filters)) is None:
            return None
        return wanted(describe.restart_summary(turn, run, job) | marks, run.route.key)

    def deferred_start(_: str, row: Deferral) -> Json | None:
        if row.ask.start_id is None or not _wanted(request, row.ask.workflow, row.ask.tenant):
            return None
        return None if filters.labels else wanted(describe.deferred_summary(row.ask), None)

    def start(_: str, row: Waiting) -> Json | None:
        it = row.start
        if not (_wanted(request, it.workflow, it.tenant) and filters.has_labels(it.labels)):
            return None
        return wanted(describe.start_summary(turn, row), it.route.key)

    first = merge(
        walk_ahead(turn, "!", turn.ended, request, restart),
        walk_ahead(turn, "#", turn.deferrals, request, deferred_start),
        request,
    )
    return (
        first if first.horizon else merge(first, walk(turn, turn.starts, request, start), request)
    )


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
    return sorted_page(request, items)


def _limits(turn: Turn, request: Request) -> Page:
    keyed = walk(turn, turn.overrides, request, partial(limit_listing.for_one_key, turn, request))
    return merge(sorted_page(request, limit_listing.for_all_keys(turn, request)), keyed, request)


def _budgets(turn: Turn, request: Request) -> Page:
    def show(key: str, run_id: str) -> Json | None:
        run = turn.runs.find(run_id)
        if run is None or not _wanted(request, run.workflow, run.tenant):
            return None
        return {"budget": group_of_key(key), "run_id": run_id, "workflow": run.workflow}

    return walk(turn, turn.budgets.table, request, show)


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
    made = walk(
        turn, turn.calendars, request, lambda at, it: show(at, it) if it.scheduled else None
    )
    return merge(sorted_page(request, declared), made, request)


def _counts(turn: Turn, request: Request) -> Page:
    window = request.filters or Filters()
    ended = {} if window.since_ms is None else counts.ended(turn, window.since_ms, window.until_ms)
    return Page(counts=turn.counts | ended)


def _window(request: Request) -> counts.Window:
    filters = request.filters or Filters()
    return counts.Window.of(filters.since_ms or 0, filters.until_ms or 0)


def _trends(turn: Turn, request: Request, found: Page) -> Page:
    [after] = found.reached or [""]
    last = counts.add_trends(turn, found.trends, _window(request), request.workflow, after)
    return replace(found, reached=None if last is None else [last])


_KINDS: dict[str, Callable[[Turn, Request], Page]] = {
    "waiting": _waiting,
    "queue": queue_listing.queue,
    "shares": queue_listing.fair_shares,
    "pauses": _pauses,
    "limits": _limits,
    "budgets": _budgets,
    "schedules": _schedules,
    "counts": _counts,
}
# These must see all their rows before they know any item.
_SURVEYS: dict[str, Callable[[Turn, Request, Page], Page]] = {
    "keys": queue_listing.keys,
    "trends": _trends,
    "totals": run_totals.count,
    "errors": run_totals.count,
}
KINDS = ("runs", *_KINDS, *_SURVEYS)
RUN_STATES = ("live", "ready", "running", "sleeping", "parked", *counts.ENDED_STATES)
