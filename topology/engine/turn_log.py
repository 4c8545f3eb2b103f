"""Logs what a replay needs to repeat each turn: its time, its offset and the calls it skipped.

A record in `commands` adds a partition to the transaction, and holds back workers' reports until
the commit. So plain turns, which have only a time and an offset, are listed in the partition's own
row, which every turn writes anyway. Now and then one record takes over the whole list.
"""

from tidegate.processors.rows import Meta
from tidegate.schemas.stored import Loader, Stored

TURNS_PER_LOG = 32


class TurnLog(Stored):
    now_ms: int
    offset: int  # it applied the commands before this one
    skipped: tuple[int, ...] = ()  # the calls of handlers that raised, counted from 0
    direct: bytes | None = None  # an envelope that it applied last, straight from intake
    earlier: tuple[tuple[int, int], ...] = ()  # the plain turns since the last record


load_turn: Loader[TurnLog] = Loader(TurnLog)


def needs_record(meta: Meta, turn: TurnLog) -> bool:
    """Whether the turn gets a record in `commands`: it is not plain, or the row's list is full."""
    return bool(turn.skipped or turn.direct) or len(meta.unlogged) + 1 >= TURNS_PER_LOG


def note_turn(meta: Meta, turn: TurnLog, *, recorded: bool) -> None:
    """Add the turn to the row's list or, if it is `recorded`, move that list to `turn.earlier`."""
    if recorded:
        turn.earlier, meta.unlogged = tuple(meta.unlogged), []
        meta.turn_logs += 1
    else:
        meta.unlogged.append((turn.now_ms, turn.offset))
