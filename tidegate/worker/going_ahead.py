"""Lets a body go on once Kafka has a step's result, before the run's home has committed it.

Theory of operation. A home handles `commands` in order, and so does every later owner. So a result
that is in that topic will be recorded, and next in the journal, unless the run is taken from this
worker earlier in the log, or the home appends an entry of its own. Kafka acknowledges a zombie's
report too, so the worker needs to know both. It does, with no clock and without reading the log:

1. A node takes runs from a worker only by `WorkerGone`, through the log. Before that it writes
   `WorkerLeaving`, and then `PADDING` empty records. A home that has not seen the former has
   therefore `PADDING` offsets ahead of it in which the worker loses nothing. It gives their end to
   the worker, as `safe_below`. A repartition pads the old log before it reads that to its end.
2. A stop can come by the shortcut or a timer, at any place in the log. It leaves the run with its
   worker, or ends it as cancelled, and such a run never executes again. The exception is a run that
   fails by `finish_timeout` and can be restarted, so that gets no `safe_below`.
3. A home appends an entry of its own only to end a wait. So a result that is written while a wait
   is open, or just after one was given up, awaits the home. So do those behind it.
4. A home refuses an entry only for its size, and with no wait open the worker knows the journal's.

Permits, waits and the intent of a step with an undo are answered by the home as ever, and after
the results that came before them. So a stop finds every step that it must undo.

Invariants:
- A result that the body has seen is in every later replay of its generation, at the same place.
- A worker that hears nothing of its home begins steps for `MOST_AHEAD_MS` at most, and then one.
  That bounds what a stop can be late for. Nothing else rests on the clock.
"""

from collections import deque

from msgspec.structs import replace

from tidegate.schemas.tasks import Entry, Task
from tidegate.worker.journal import Journal

MOST_AHEAD_MS = 100


class GoingAhead:
    def __init__(self, task: Task, journal: Journal) -> None:
        self.safe_below = task.safe_below
        self._generation, self._journal = task.generation, journal
        self._uncommitted: deque[tuple[Entry, int]] = deque()  # what the body got early, and when

    def assure(self, entry: Entry, offset: int, now_ms: int) -> Entry | None:
        """The entry as its home will append it, if that is sure. No other may be due before it."""
        if offset >= self.safe_below or not self._journal.has_room(entry.size):
            return None
        if self._uncommitted and not 0 <= now_ms - self._uncommitted[0][1] <= MOST_AHEAD_MS:
            return None
        entry = replace(entry, seq=self._journal.end, binds=self._generation)
        self._uncommitted.append((entry, now_ms))
        return entry

    def take(self) -> Entry | None:
        """The entry that the home's next news must confirm, if the body has gone ahead."""
        return self._uncommitted.popleft()[0] if self._uncommitted else None
