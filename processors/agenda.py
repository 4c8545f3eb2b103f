"""A partition's timers, or its deadlines: commands in the order of their times.

Each workflow's are a group of their own, and so are all those that belong to no workflow. The first
of all is the first of some group. So while one workflow has many that are due, the others' can be
found without a scan. The groups' firsts are ranked in memory, so many groups cost no more than few.

A handle is the row's name, which begins with the time, and then its group unless that is `ONLY`.
"""

from collections.abc import Iterator

from tidegate.processors.ranking import Ranking
from tidegate.processors.store import ONLY
from tidegate.processors.tables import Queues
from tidegate.schemas.commands import Command
from tidegate.schemas.keys import place

_MARK = "@"


def due_of(handle: str) -> int:
    """The time in ms with which a timer's handle, or an event's cursor, begins."""
    return int(handle[:12], 16)


def _row_of(handle: str) -> tuple[str, str]:
    name, _, group = handle.partition(_MARK)
    return group or ONLY, name


class Agenda:
    def __init__(self, rows: Queues[Command]) -> None:
        self._rows = rows
        self._firsts: Ranking[str] = Ranking()  # each group's first handle
        self._changed = set(rows.groups())  # the groups whose first must be looked up again

    def add(self, name: str, command: Command, workflow: str | None) -> str:
        """Returns the handle."""
        group = ONLY if workflow is None else place(workflow)
        self._rows.add(group, name, command)
        self._changed.add(group)
        return name if workflow is None else f"{name}{_MARK}{group}"

    def cancel(self, handle: str) -> None:
        group, name = _row_of(handle)
        self._rows.delete(group, name)
        self._changed.add(group)

    def take(self, handle: str) -> Command:
        command = self._rows.get(*_row_of(handle))
        assert command is not None
        self.cancel(handle)
        return command

    def first(self) -> str | None:
        while self._changed:
            group = self._changed.pop()
            if (handle := self._first_of(group)) is None:
                self._firsts.remove(group)
            elif handle != self._firsts.keys.get(group):
                self._firsts.put(group, handle)
        first = self._firsts.first()
        return None if first is None else first[0]

    def due(self, upto_ms: int) -> str | None:
        """The first of all, if its time has come."""
        first = self.first()
        return first if first is not None and due_of(first) <= upto_ms else None

    def others_due(self, upto_ms: int) -> Iterator[str]:
        """Each group's first that is due, but for the group that is furthest behind.

        The caller may change the agenda between two.
        """
        self.first()
        for handle in sorted(self._firsts.keys.values())[1:]:
            first = self._first_of(_row_of(handle)[0])
            if first is not None and due_of(first) <= upto_ms:
                yield first

    def _first_of(self, group: str) -> str | None:
        if (name := self._rows.first_name(group)) is None:
            return None
        return name if group == ONLY else f"{name}{_MARK}{group}"
