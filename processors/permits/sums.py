"""Running totals that belong to a bucket, and are too many for its own row. Zeros have no row."""

from tidegate.processors.turn import Turn


def get(turn: Turn, key: str) -> int:
    return turn.sums.get(key) or 0


def add(turn: Turn, key: str, change: int) -> None:
    if total := get(turn, key) + change:
        turn.sums.put(key, total)
    else:
        turn.sums.delete(key)
