"""Files format 1's ended runs, which had no index and lay among the live rows.

The copy gets their indexes and counts, so every list is whole at once. Each also gets a timer that
moves it to `history`, which the nodes work off beside their other work.
"""

from collections.abc import Iterator, Sequence

from tidegate.processors.history import counts, index
from tidegate.processors.rows import Input, Run
from tidegate.processors.tables import ByTime
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import PutAway
from tidegate.schemas.keys import PLACE, partition_of
from tidegate.topology.memory import MemoryBacking

_TIMERS = " history"  # no workflow has this name, so these timers delay nobody's


def expiry_key(ended: Sequence[ByTime[Run]], old: str) -> str | None:
    """What a `Forget` calls a run today. None if that generation is not the one that is kept."""
    run_id, _, generation = old.partition(".")
    table = ended[partition_of(run_id, len(ended))]
    run = table.find(run_id)
    table.flush([])  # which empties its cache
    if run is None or run.generation != int(generation):
        return None
    return run.id[:PLACE] + index.key_of_run(run)


class Filing:
    """Makes one partition's new rows."""

    def __init__(self, home: Turn) -> None:
        self._now_ms, self._counts = home.now_ms, MemoryBacking()
        self._turn = Turn(home.number, home.partitions, self._counts, 0)

    def rows_for(self, run: Run, given: Input) -> Iterator[tuple[bytes, bytes]]:
        turn = self._turn
        index.add(turn, run, given)
        counts.add(turn, run)
        turn.set_timer(PutAway(run.id), self._now_ms, workflow=_TIMERS)
        for key, value in turn.flush():
            if chr(key[0]) == turn.minute_counts.code:
                self._counts.write([(key, value)])
            elif value is not None:
                yield key, value

    def last_rows(self) -> Iterator[tuple[bytes, bytes]]:
        yield from self._counts.rows.items()
