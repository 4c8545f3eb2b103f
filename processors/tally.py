"""Running counts of a partition's rows, so that a status needs no scan.

waiting, workflow, control    starts that wait at that control
runs, workflow, state         live runs
permits, control, ""          permits in use
overrides, control, ""        its overrides

They are kept in the partition's own row, which every turn writes. When they are too many for that,
each is *folded* into a row of its own, and a turn writes only those that it has changed.

Invariants:
- A count is the sum of what `meta.counts` and the folded rows have under its name.
- Between turns, one of the two is empty.
"""

from collections import Counter
from typing import TypeVar

from tidegate.processors.tables import Table

MARK = "\x1f"
MOST_UNFOLDED = 48

K = TypeVar("K")


def name(kind: str, owner: str, detail: str = "") -> str:
    return f"{kind}{MARK}{owner}{MARK}{detail}"


def parts(tally: str) -> tuple[str, str, str]:
    kind, owner, detail = tally.split(MARK)
    return kind, owner, detail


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
