"""Undoes a run's finished steps, latest first, each undo as a step of its own."""

from tidegate.schemas.errors import InvalidStep
from tidegate.schemas.tasks import UNDO, Entry
from tidegate.worker.calls import BodyCalls
from tidegate.worker.runners import StepRunners
from tidegate.worker.steps import PERMANENT, Step, Steps


class Undo:
    def __init__(self, calls: BodyCalls, steps: Steps, runners: StepRunners) -> None:
        self._home, self._steps, self._runners = calls.home, steps, runners
        self._values = calls.values

    @property
    def needed(self) -> bool:
        return bool(self._steps.undoable or self._steps.doubtful or self.left())

    def unknown(self) -> list[str]:
        """The steps to undo that the body has not reached, so that their undo is not known."""
        if self._home.task.accepts_divergence:
            return []
        names = [*(entry.name for entry in self.left()), *sorted(self._steps.doubtful)]
        return [name for name in names if name not in self._steps.undoable]

    def not_reached(self) -> InvalidStep:
        """The error for the first of `unknown`."""
        problem = (
            "was not reached again with its undo; restore the code and resume, or leave it "
            "as it is with resume(accept_divergence=True)"
        )
        return InvalidStep(self._home.about(self.unknown()[0], problem))

    def left(self) -> list[Entry]:
        """The steps that are yet to be undone, the latest first."""
        entries = self._home.journal.entries

        def is_undone(name: str) -> bool:
            return (undo := entries.get(name + UNDO)) is not None and undo.error is None

        left = [each for each in entries.values() if each.undo and not is_undone(each.name)]
        return sorted(left, key=lambda each: each.seq, reverse=True)

    async def run(self) -> None:
        """Raises what keeps a step from being undone."""
        home, steps = self._home, self._steps
        if self.unknown():
            raise self.not_reached()
        doubt = None
        for entry in self.left():
            if (step := steps.undoable.get(entry.name)) is None:
                continue
            if entry.error is None:
                await self._undo(step, steps.outcome(step, entry)[0])
            elif step.name in steps.unrecorded:
                await self._undo(step, steps.unrecorded[step.name])
            else:
                message = self._values.load_message(entry.error.message)
                problem = (
                    f"may have had its effect, and has no result to undo ({entry.error.type}: "
                    f"{message}); resume tries it again, and terminate ends the run"
                )
                doubt = InvalidStep(home.about(step.name, problem))
                if entry.note != PERMANENT:  # else no retry will help, and the rest must not wait
                    break
        if doubt is not None:
            raise doubt

    async def _undo(self, step: Step, result: object) -> None:
        assert step.undo is not None
        undo = Step(step.name + UNDO, step.undo, (result,), None, step.retry, step.timeout_ms)
        undo.kind, undo.context = "undo", step.context.copy()
        self._steps.begin(undo)
        await self._runners.all_done()
        await self._home.all_confirmed()
        if error := self._steps.outcome(undo, self._home.journal.entries[undo.name])[1]:
            raise error
