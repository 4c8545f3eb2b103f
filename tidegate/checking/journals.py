"""Reads live runs out of the partitions' rows, each as its home would give it to a worker."""

from collections.abc import Callable, Iterator, Sequence

from tidegate.processors.rows import Run, RunState
from tidegate.processors.runs import dispatch, repairs
from tidegate.processors.store import Tables
from tidegate.processors.tables import Backing, rows_of
from tidegate.processors.turn import Turn
from tidegate.schemas.stored import Stored
from tidegate.schemas.tasks import Entry, Task

Wanted = Callable[[str, str | None], bool]  # of a run's workflow and tenant


class RunJournal(Stored):
    """A live run's task and entries. Sealed values are as they were stored."""

    state: RunState
    task: Task
    entries: list[Entry]


class LiveJournals:
    """It writes no row, and holds one journal at a time. External runs have none."""

    def __init__(self, backings: Sequence[Backing], wanted: Wanted = lambda *_: True) -> None:
        self._backings, self._wanted = backings, wanted

    def count(self) -> int:
        return sum(1 for backing in self._backings for _ in self._runs(backing))

    def __iter__(self) -> Iterator[RunJournal]:
        for number, backing in enumerate(self._backings):
            tables = Tables(backing, 0)
            for run in self._runs(backing):
                if run.state == "parked":  # it goes on only by `resume`, which is never flushed
                    resumed = Turn(number, len(self._backings), backing, 0)
                    repairs.rewind(resumed, run)
                    yield _journal_of(resumed, run)
                else:
                    yield _journal_of(tables, run)
                    tables.flush()  # which forgets the rows that were read

    def _runs(self, backing: Backing) -> Iterator[Run]:
        table = Tables(backing, 0).runs
        for _, row in rows_of(backing, table.code):
            run = table.load(row)
            if run.state != "external" and self._wanted(run.workflow, run.tenant):
                yield run


def _journal_of(tables: Tables, run: Run) -> RunJournal:
    entries = [entry for _, entry in tables.journal.all(run.id)]
    return RunJournal(run.state, dispatch.task_of(tables, run, len(entries)), entries)
