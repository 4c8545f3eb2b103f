"""A partition's part of a `list`, and how the parts are merged."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from tidegate.processors.history import counts
from tidegate.processors.tables import Table
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.commands import Request
from tidegate.schemas.limits import MIB
from tidegate.schemas.stored import Loader, Stored

R = TypeVar("R")
Json = dict[str, Any]

PAGE_BYTES = 4 * MIB
MOST_ROWS = 2048  # that a partition looks at in one turn
_MOST_BYTES = 16 * MIB
_MOST_GROUPS = 200


class Page(Stored):
    """`items` are sort keys with JSON. Rows beyond `horizon` have not been looked at."""

    items: list[tuple[str, bytes]] = field(default_factory=list)
    horizon: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    latest: dict[str, tuple[str, bytes]] = field(default_factory=dict)  # of each group in `counts`
    cut: bool = False  # `counts` leave some runs out
    trends: dict[str, list[int]] = field(default_factory=dict)
    reached: list[str] | None = None  # where its partition goes on in the next turn


load_page: Loader[Page] = Loader(Page)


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
        if len(items) == request.limit or size > PAGE_BYTES:
            horizon = items[-1][0]
            break
        items.append((key, text))
    page = Page(items, horizon, dict(Counter(one.counts) + Counter(other.counts)))
    page.latest = dict(sorted([*one.latest.items(), *other.latest.items()]))
    page.cut, page.trends = one.cut or other.cut, counts.merged(one.trends, other.trends)
    keep_largest_groups(page)
    return page


def largest_groups(page: Page) -> list[str]:
    return sorted(page.latest, key=lambda group: (-page.counts[group], group))


def keep_largest_groups(page: Page) -> None:
    for group in largest_groups(page)[_MOST_GROUPS:]:
        del page.latest[group], page.counts[group]
        page.cut = True


def walk(
    turn: Turn,
    table: Table[R],
    request: Request,
    show: Callable[[str, R], Json | None],
    within: tuple[str, str] = ("", "\U0010ffff"),
) -> Page:
    """Scan a table from the request's cursor, until the page is full or a bound is reached."""
    found = Page()
    cursor, most_bytes = max(request.cursor, within[0]), table.scanned_bytes + _MOST_BYTES
    for _ in range(MOST_ROWS // CHUNK):
        rows = table.scan(cursor, CHUNK, within[1]) if cursor < within[1] else []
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


def walk_ahead(
    turn: Turn, mark: str, table: Table[R], request: Request, show: Callable[[str, R], Json | None]
) -> Page:
    """Walk a further table of a list. Its sort keys begin with `mark`, which precedes addresses."""
    if request.cursor[:1] > mark:
        return Page()
    cursor = request.cursor[1:] if request.cursor.startswith(mark) else ""
    found = walk(turn, table, replace(request, cursor=cursor), show)
    items = [(mark + key, text) for key, text in found.items]
    return Page(items, found.horizon and mark + found.horizon)


def sorted_page(request: Request, items: dict[str, Any]) -> Page:
    encode = msgspec.json.encode
    return Page([(key, encode(item)) for key, item in items.items() if key > request.cursor])
