"""An execution that stops where a worker's would first have an effect, and says what stood there.

It replays as any `Execution` does. Only the ways on are replaced: beginning the new calls or
another lap, parking, failing and finishing. So no step, undo, handler or budget check is run.
"""

from collections.abc import Awaitable, Iterable
from typing import Any, NamedTuple, TypeVar

from tidegate.schemas.errors import IncompatibleVersion
from tidegate.schemas.tasks import PART, Entry, Task
from tidegate.worker.calls import UNREADABLE, NextLap
from tidegate.worker.execution import Execution
from tidegate.worker.host import Host
from tidegate.worker.undo import Undo

T = TypeVar("T")


class Obstacle(NamedTuple):
    error: BaseException
    calls: tuple[str, ...]
    parks: bool  # or else the run fails


class Rehearsal(Execution):
    def __init__(self, host: Host, task: Task, entries: Iterable[Entry]) -> None:
        super().__init__(host, task, lambda _: None, lambda _: None)
        self.obstacle: Obstacle | None = None
        for entry in entries:
            self.load(entry)

    def play(self) -> None:
        """Needs a running loop, and does not wait for it."""
        try:
            self._begin()
            while not self._run_body():
                pass
            self._decide()
        finally:
            self.drop()

    @property
    def has_secrets(self) -> bool:
        return self._calls.values.seals

    @property
    def latest_call(self) -> tuple[str, ...]:
        """The one whose result the body was given last, if it got that far."""
        return tuple(filter(None, self._calls.latest.split(PART)[:1]))

    @staticmethod
    def _traced(task: Task, body: Awaitable[T]) -> Awaitable[T]:
        return body

    def _changed(self) -> None:
        pass

    def _begin_calls(self) -> None:
        pass

    def _end_lap(self, next_lap: NextLap) -> None:
        pass

    def _finish(self, *_: Any, **__: Any) -> None:
        pass

    def _park(self, error: BaseException) -> None:
        calls = self._calls
        named = self.latest_call if error is calls.parks else tuple(calls.names.unreached)
        self.obstacle = Obstacle(error, named, parks=True)

    def _fail(self, error: BaseException) -> None:
        stopped = self._stopping is not None
        if isinstance(error, IncompatibleVersion):
            self.obstacle = Obstacle(error, (), parks=False)
            return
        if stopped or not self._workflow.suspend_on_failure:
            self.obstacle = self._obstacle_to_undo()
        if self.obstacle is None and not stopped:
            self.obstacle = Obstacle(error, self.latest_call, parks=False)

    def _obstacle_to_undo(self) -> Obstacle | None:
        undo, steps = Undo(self._calls, self._steps, self._runners), self._steps
        if unknown := undo.unknown():
            return Obstacle(self._calls.parks or undo.not_reached(), tuple(unknown), parks=True)
        for entry in undo.left():
            if entry.error is None and entry.name in steps.undoable:
                try:
                    steps.outcome(steps.undoable[entry.name], entry)
                except UNREADABLE as error:
                    return Obstacle(error, (entry.name,), parks=True)
        return None
