"""`list` of `totals` and `errors`: how many runs the filters find, in all or by their error.

Both walk the runs as `run_listing` does, the latest first, and stop at a bound. Their counts are
then lower bounds, and say so.
"""

import msgspec
from msgspec.structs import replace

from tidegate.processors.history import errors
from tidegate.processors.requests import pages, run_listing
from tidegate.processors.requests.pages import Json, Page
from tidegate.processors.turn import SHARE, Turn
from tidegate.schemas.commands import Request

MOST_COUNTED = 20_000  # shared among the partitions
_LEAST_SHARE = 2_000  # since one key's runs are all on one partition
_ALL = ""


def count(turn: Turn, request: Request, found: Page) -> Page:
    cursor, looked_at = found.reached or ("", "0")
    by_error, most = request.name == "errors", turn.work + 2 * SHARE
    wanted = replace(request, cursor=cursor, status="failed" if by_error else request.status)
    found.reached = None
    for number, (cursor, show) in enumerate(run_listing.candidates(turn, wanted), int(looked_at)):
        if number >= max(MOST_COUNTED // turn.partitions, _LEAST_SHARE):
            found.cut = True
            break
        turn.work += 1
        if show is not None:
            group = _note_error(found, cursor, show()) if by_error else _ALL
            found.counts[group] = found.counts.get(group, 0) + 1
        if turn.work >= most:
            found.reached = [cursor, str(number + 1)]
            break
    pages.keep_largest_groups(found)
    return found


def _note_error(found: Page, position: str, run: Json) -> str:
    """The run's group, of which the first that is met is the latest."""
    error_group = errors.group_of(run["error"])
    if (group := f"{run['workflow']} {error_group}") not in found.latest:
        item = {name: run[name] for name in ("workflow", "error", "run_id", "ended_at")}
        found.latest[group] = position, msgspec.json.encode(item | {"error_group": error_group})
    return group


def total(page: Page) -> list[Json]:
    return [{"count": page.counts.get(_ALL, 0), "at_least": page.cut}]


def groups(page: Page, request: Request) -> list[Json]:
    return [
        {"count": page.counts[group], "at_least": page.cut}
        | msgspec.json.decode(page.latest[group][1])
        for group in pages.largest_groups(page)[: request.limit]
    ]
