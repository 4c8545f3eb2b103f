"""Tells a source's repeats from new work, however long the source was down.

A source that is killed sends again what it had sent since its bookmark. By then those ids may have
been forgotten. So the partition that claims such an id also keeps a row for it, which no time
removes: it goes when later work of that source shows that the bookmark has passed it.

Invariants:
- A start or event that its source may send again has a row.
- Each arrival adds one row at most and can remove several, so the rows do not grow with time.
- A row holds only hashes and offsets, so `erase` has nothing to remove.
"""

from tidegate.processors.turn import Turn
from tidegate.schemas.keys import PLACE, digest
from tidegate.schemas.source_marks import SourceMark

_MOST_REMOVED = 8


def came_before(turn: Turn, address: str, mark: SourceMark | None) -> bool:
    """Notes that the id at `address` has come. True if its source had already sent it."""
    if mark is None:
        return False
    rows, name = turn.repeatable, mark.position + digest(address)
    if rows.get(mark.reader, name) is not None:
        return True
    for _ in range(_MOST_REMOVED):
        first = rows.first_name(mark.reader)
        if first is None or first >= mark.bookmark:
            break
        rows.delete(mark.reader, first)
    rows.add(mark.reader, name, address[:PLACE])
    return False
