"""Running counts of a partition's rows, so that a status needs no scan.

waiting, workflow, control    starts that wait at that control
runs, workflow, state         live runs
permits, control, ""          permits in use
overrides, control, ""        its overrides
"""

from functools import lru_cache

_MARK = "\x1f"


@lru_cache(maxsize=1024)
def name(kind: str, owner: str, detail: str = "") -> str:
    return f"{kind}{_MARK}{owner}{_MARK}{detail}"


def parts(tally: str) -> tuple[str, str, str]:
    kind, owner, detail = tally.split(_MARK)
    return kind, owner, detail


def add(counts: dict[str, int], key: str, change: int) -> None:
    """Add to a count. Zeros are removed, so an idle partition has no counts."""
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        counts.pop(key, None)
