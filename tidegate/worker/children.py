"""A child run, as its parent's body sees it."""

from typing import Any, Generic, TypeVar

from tidegate.schemas.commands import Ending
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import NotAdmitted, RunCancelled, RunFailed, WouldDeadlock
from tidegate.schemas.stored import Loader
from tidegate.schemas.tasks import RESULT, ForChild
from tidegate.worker.errors import blamed
from tidegate.worker.journal import Journal
from tidegate.worker.values import Values

R = TypeVar("R")
_load_ending: Loader[Ending] = Loader(Ending)


class ChildHandle(Generic[R]):
    def __init__(
        self,
        journal: Journal,
        values: Values,
        name: str,
        workflow: str,
        start_id: str,
        output: ValueType[Any],
    ) -> None:
        self._journal, self._values, self._name, self._output = journal, values, name, output
        self.workflow, self.start_id = workflow, start_id

    async def result(self) -> R:
        """Raises `NotAdmitted`, `RunFailed`, `RunCancelled` or `WouldDeadlock`."""
        name = self._name
        self._journal.enter()
        entry = await self._journal.wait(name + RESULT, "result", ForChild(name))
        if entry.value is None:
            problem = entry.error.message if entry.error else ""
            raise blamed(WouldDeadlock(f"run {self._journal.task.run_id}: {problem}"), name)
        ending = _load_ending(entry.value)
        if ending.run_id is None:
            raise blamed(NotAdmitted(self.start_id, ending.status, ending.reason or ""), name)
        if ending.status == "cancelled":
            raise blamed(RunCancelled(ending.run_id, ending.reason or ""), name)
        if ending.status == "failed" and ending.error is not None:
            raise blamed(RunFailed(ending.run_id, ending.error.type, ending.error.message), name)
        what = self._journal.about(name, "has a child whose output")
        output: R = self._values.load(what, self._output, ending.output)
        return output
