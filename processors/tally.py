"""Running counts of a partition's rows, so that a status needs no scan.

waiting, workflow, control    starts that wait at that control
runs, workflow, state         live runs
permits, control, ""          units in use
permits, control, "queued"    tickets that wait, and of those, with "oversize", the ones apart
permits, control, "on_hold"   keys that are on hold
overrides, control, ""        its overrides

They are kept in the partition's own row, which every turn writes. When they are too many for that,
each is *folded* into a row of its own, and a turn writes only those that it has changed.

Invariants:
- A count is the sum of what `meta.counts` and the folded rows have under its name.
- Between turns, one of the two is empty.
"""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from tidegate.processors.tables import Table

MARK = "\x1f"
OF_LIMITS = ("permits", "overrides")
MOST_UNFOLDED = 48

K = TypeVar("K")


def name(kind: str, owner: str, detail: str = "") -> str:
    return f"{kind}{MARK}{owner}{MARK}{detail}"


def parts(tally: str) -> tuple[str, str, str]:
    kind, owner, detail = tally.split(MARK)
    return kind, owner, detail


def renamed(counts: dict[str, int], name_of_limit: Callable[[str], str]) -> dict[str, int]:
    """The counts, with another name for each limit."""
    found: dict[str, int] = {}
    for key, count in counts.items():
        kind, owner, detail = parts(key)
        add(found, name(kind, name_of_limit(owner), detail) if kind in OF_LIMITS else key, count)
    return found


def add(counts: dict[K, int], key: K, change: int) -> None:
    """Add to a count. Zeros are removed, so an idle partition has no counts."""
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        counts.pop(key, None)


def total(counts: dict[str, int], folded: dict[str, int]) -> dict[str, int]:
    """Every count that is not zero."""
    return dict(Counter(folded) + Counter(counts)) if counts and folded else counts or folded


def fold(counts: dict[str, int], folded: dict[str, int], rows: Table[int]) -> None:
    """Move `counts` to `folded`, and write its rows, if they are or were too many."""
    if folded or len(counts) > MOST_UNFOLDED:
        for key, change in counts.items():
            add(folded, key, change)
            if key in folded:
                rows.put(key, folded[key])
            else:
                rows.delete(key)
        counts.clear()
