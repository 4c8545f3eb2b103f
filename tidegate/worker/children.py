"""A child run, as its parent's body sees it."""

from typing import Any, Generic, TypeVar

from tidegate.schemas.commands import Ending
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import NotAdmitted, RunCancelled, RunFailed, WouldDeadlock
from tidegate.schemas.stored import Loader
from tidegate.schemas.tasks import RESULT, ForChild
from tidegate.worker.calls import UNREADABLE, BodyCalls
from tidegate.worker.errors import blamed, read_traceback

R = TypeVar("R")
_load_ending: Loader[Ending] = Loader(Ending)


class ChildHandle(Generic[R]):
    def __init__(
        self, calls: BodyCalls, name: str, workflow: str, start_id: str, output: ValueType[Any]
    ) -> None:
        self._calls, self._name, self._output = calls, name, output
        self.workflow, self.start_id = workflow, start_id

    async def result(self) -> R:
        """Raises `NotAdmitted`, `RunFailed`, `RunCancelled` or `WouldDeadlock`."""
        calls, name = self._calls, self._name
        await calls.enter(name)
        entry = await calls.wait(name + RESULT, "result", ForChild(name))
        if entry.value is None:
            problem = entry.error.message if entry.error else ""
            raise blamed(WouldDeadlock(f"run {calls.home.task.run_id}: {problem}"), name)
        ending = _load_ending(entry.value)
        if ending.run_id is None:
            reason = calls.values.load_message(ending.reason or "")
            raise blamed(NotAdmitted(self.start_id, ending.status, reason), name)
        if ending.status == "cancelled":
            raise blamed(RunCancelled(ending.run_id, ending.reason or ""), name)
        if ending.status == "failed" and (error := ending.error) is not None:
            try:
                traceback = read_traceback(calls.values, ending.traceback)
            except UNREADABLE as unreadable:
                await calls.park(unreadable)
            message = calls.values.load_message(error.message)
            raise blamed(RunFailed(ending.run_id, error.type, message, traceback), name)
        what = calls.home.about(name, "has a child whose output")
        output: R = await calls.load(what, self._output, ending.output)
        return output
