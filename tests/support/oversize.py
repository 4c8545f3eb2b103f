"""Finds what costs more than a whole limit, and so waits until an operator ends it."""

from tidegate.processors.store import Tables
from tidegate.processors.tables import rows_of
from tidegate.processors.tickets import run_id_of
from tidegate.topology.memory import MemoryBacking

_QUEUE = Tables(MemoryBacking(), 0).queue.table


def oversize_runs(backings):
    """The ids that those runs have, or will have."""
    rows = [row for each in backings for row in rows_of(each, _QUEUE.code)]
    return [run_id_of(_QUEUE.load(value).id) for key, value in rows if b"\x1doversize" in key]
