"""`list` of runs: the live ones, newest first, and then the ended ones, by their ends.

In that order no run is missed that ends between two pages. Ended runs are found through their
indexes. Live ones are walked, since an index of them would cost every run at every step.
"""

import re
from collections.abc import Callable, Iterator

from tidegate.processors import tally
from tidegate.processors.history import errors, index
from tidegate.processors.history.counts import ENDED_STATES
from tidegate.processors.history.rows import RunSummary
from tidegate.processors.requests.describe import Json, ended_summary, run_summary
from tidegate.processors.rows import Run
from tidegate.processors.runs.states import input_of, shown_state
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.commands import Filters, Request
from tidegate.schemas.keys import covers

_LIVE, _ENDED, _TOP = "1", "0", "~"  # the first two begin the sort keys
CURSOR = re.compile(r"[01][0-9a-f]{12,}")


def candidates(turn: Turn, request: Request) -> Iterator[tuple[str, Callable[[], Json] | None]]:
    """The sort key of each run looked at below the cursor, and what shows it if it fits."""
    cursor, filters = request.cursor or _LIVE + _TOP, request.filters or Filters()
    if cursor.startswith(_LIVE) and filters.error_group is None and _may_be_live(turn, request):
        for key, run in _live(turn, cursor[1:]):
            yield _LIVE + key, _show_live(turn, run, request, filters)
    if request.status in (None, *ENDED_STATES):
        below = _TOP if cursor.startswith(_LIVE) else cursor[1:]
        yield from _ended(turn, request, filters, below)


def _may_be_live(turn: Turn, request: Request) -> bool:
    return any(
        kind == "runs" and _has_state(request, workflow, state)
        for kind, workflow, state in map(tally.parts, turn.counts)
    )


def _has_state(request: Request, workflow: str, state: str) -> bool:
    return request.workflow in (None, workflow) and (
        request.status in (None, "live", shown_state(state))
    )


def _live(turn: Turn, below: str) -> Iterator[tuple[str, Run]]:
    while rows := turn.runs.scan("", CHUNK, below, reverse=True):
        yield from rows
        below = rows[-1][0]


def _show_live(
    turn: Turn, run: Run, request: Request, filters: Filters
) -> Callable[[], Json] | None:
    if not (_has_state(request, run.workflow, run.state) and covers(request.tenant, run.tenant)):
        return None
    if not filters.admits(run.admitted_ms, run.route.key):
        return None
    marks = label_marks(turn, run, filters)
    return None if marks is None else lambda: run_summary(run) | marks


def label_marks(turn: Turn, run: Run, filters: Filters) -> Json | None:
    """What a list adds to a run that has the labels. None if none of its items has them."""
    others = input_of(turn, run).other_labels if run.batched and filters.labels else None
    return _marks(filters, run.labels, others)


def _marks(
    filters: Filters, first: dict[str, str] | None, others: list[dict[str, str]] | None
) -> Json | None:
    matches = [filters.has_labels(each) for each in (first, *(others or ()))]
    if all(matches):
        return {}
    return {"partly": True} if any(matches) else None


def _show_ended(
    key: str, summary: RunSummary, request: Request, filters: Filters
) -> Callable[[], Json] | None:
    in_group = filters.error_group is None or filters.error_group == errors.group_of(summary.error)
    if not (in_group and covers(request.tenant, summary.tenant)):
        return None
    marks = _marks(filters, summary.labels, summary.other_labels)
    return None if marks is None else lambda: ended_summary(key, summary) | marks


def _ended(
    turn: Turn, request: Request, filters: Filters, below: str
) -> Iterator[tuple[str, Callable[[], Json] | None]]:
    terms = index.terms_of(request.tenant, filters.key, filters.labels)
    low = index.position_at(filters.since_ms or 0)
    high = below if filters.until_ms is None else min(below, index.position_at(filters.until_ms))
    for position, key in index.search(turn, terms, request.workflow, request.status, low, high):
        show = None if key is None else _show_ended(key, turn.summaries[key], request, filters)
        yield _ENDED + position, show
