"""One run on this worker: its body from the top, until it ends or has only waits left.

    queued -> body -> ending -> (gone)
                   -> undoing -> ending

All news from the home leads to `_advance`, which runs the body until it is idle and the journal is
used up (see `calls`). Only then is anything decided, in this order:

1. The run is stopping: unwind the body, and undo what it has done.
2. This code cannot go on with the journal: park.
3. The body has ended or been refused: finish, after the undo if it failed.
4. The body has asked for another lap: end its steps as in a finish, and report that.
5. Otherwise, begin its new calls.

The run may be dropped in any phase. It may leave, to be replayed later, whenever it is `idle`.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, Literal

from tidegate.interface.tracing import traced_run
from tidegate.processors.controls.batch import items_in
from tidegate.schemas import commands as c
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.errors import (
    IncompatibleVersion,
    InvalidStep,
    ReplayDiverged,
    SerializationError,
)
from tidegate.schemas.tasks import HANDLER, UNDO, Entry, Stopping, Task
from tidegate.worker import errors
from tidegate.worker.attempts import current_attempt
from tidegate.worker.calls import UNREADABLE, BodyCalls, NextLap
from tidegate.worker.context import Context
from tidegate.worker.home import HomeLink
from tidegate.worker.host import Host
from tidegate.worker.logs import current_body
from tidegate.worker.runners import StepRunners
from tidegate.worker.scheduler import SHARED, BodyLoop
from tidegate.worker.steps import Steps
from tidegate.worker.undo import Undo
from tidegate.worker.values import Values

log = logging.getLogger("tidegate.worker")
_MOST_NAMED = 20
_DEADLOCK = (
    "waits for something that no ctx call will bring, such as an asyncio lock, queue or event "
    "that it shares with a step or another run; use ctx.wait_for_signal or ctx.step(concurrency=)"
)


class Execution:
    _traced = staticmethod(traced_run)

    def __init__(
        self,
        host: Host,
        task: Task,
        on_idle: Callable[["Execution"], None],
        on_gone: Callable[["Execution"], None],
    ) -> None:
        self.task = task
        self.unloaded = task.entries
        self.started = False
        self.home = HomeLink(host, task)
        self._phase: Literal["queued", "body", "undoing", "ending"] = "queued"
        self._workflow: Workflow[Any, Any] = host.catalog.workflows[task.workflow]
        self._on_idle, self._on_gone = on_idle, on_gone
        self._stopping = task.stopping
        self._due = False  # `_advance` is about to be called
        self._worker_loop = asyncio.get_running_loop()
        self._main: asyncio.Task[Any] | None = None
        self._ending: asyncio.Task[None] | None = None

    # These are made when first needed. Thousands of runs may be queued, and the garbage collector
    # would go through all their parts again and again.

    @cached_property
    def _loop(self) -> BodyLoop:
        return BodyLoop(self.task.run_id, self._on_refusal)

    @cached_property
    def _calls(self) -> BodyCalls:
        values = Values(self.home.host.catalog.sealer, self._workflow.encrypt)
        return BodyCalls(self.home, self._loop, values)

    @cached_property
    def _runners(self) -> StepRunners:
        return StepRunners(self.home, self._changed)

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self._calls, self._runners)

    @property
    def in_step(self) -> bool:
        return any(runner.executing for runner in self._runners.by_name.values())

    @property
    def steps_in_flight(self) -> list[str]:
        return [name for name, runner in self._runners.by_name.items() if runner.executing]

    @property
    def idle(self) -> bool:
        """The run could leave memory, and nothing would be lost."""
        home, runners = self.home, self._runners
        waits = self._phase == "body" or (self._phase == "undoing" and bool(runners.by_name))
        return waits and runners.at_rest and not (self._due or home.unconfirmed or home.closed)

    # What the executor asks.

    def load(self, entry: Entry) -> None:
        self.unloaded -= 1
        self.home.journal.add(entry)
        self._calls.names.expect(entry)

    def start(self) -> None:
        self.started = True
        if self.task.suspect:
            self.home.report(c.Begin, "")
        else:
            self._begin()

    def on_appended(self, entry: Entry) -> None:
        self.home.on_appended(entry)
        self._calls.arrived(entry)
        self._changed()

    def on_granted(self, name: str, note: bytes | None) -> None:
        self.home.on_granted(name, note)
        if name:
            self._changed()
        else:
            self._begin()

    def stop(self, stopping: Stopping) -> None:
        self.home.seen += 1
        self._stopping = self._stopping or stopping
        if self._phase == "body":
            self._cancel_steps()
        self._changed()

    def leave(self) -> None:
        """Give an idle run back to its home, which wakes it when it has news."""
        home = self.home
        self._calls.leaving = True
        self._unwind()
        if self._runners.stuck:
            home.report(c.Release)
        else:
            home.report(c.Suspend, home.seen, home.journal.end, self._skipped())
        self.drop()

    def drop(self) -> None:
        """Stop everything, and report nothing more."""
        if self.home.closed:
            return
        self.home.closed = True
        if self._phase != "queued":
            self._calls.leaving = True
            self._unwind()
            self._runners.close()
        if self._ending is not None and self._ending is not asyncio.current_task():
            self._ending.cancel()
        self._on_gone(self)

    # The body.

    def _begin(self) -> None:
        self._phase = "body"
        self._calls.names.expect_unfinished()
        self._changed()

    def _changed(self) -> None:
        if not self._due:
            self._due = True
            self.home.host.soon(self._advance)

    def _on_refusal(self) -> None:
        self._worker_loop.call_soon_threadsafe(self._changed)

    def _advance(self) -> None:
        self._due = False
        if self._phase == "body" and not self.home.closed:
            if self._run_body():
                self._decide()
            else:
                self._changed()
        if self.idle:
            self._on_idle(self)

    def _run_body(self) -> bool:
        """False if it must let other runs go first, before it has come to rest."""
        calls, host, task = self._calls, self.home.host, self.task
        with self._loop as loop:
            if self._main is None:
                if not host.alive() or (self._stopping and not (task.entries or task.doubtful)):
                    return True
                self._main = asyncio.Task(self._body(), loop=loop, context=host.new_context())
            while loop.run():
                ended = loop.refusal or calls.parks or calls.next_lap or self._main.done()
                if ended or not calls.hand_out():
                    return True
        return False

    async def _body(self) -> Any:
        workflow, task = self._workflow, self.task
        current_body.set(self._calls)
        if current_attempt.get():  # in a simulation, a step may have started this worker
            current_attempt.set(None)
        if task.version not in workflow.versions:
            raise IncompatibleVersion(
                f"run {task.run_id} of workflow {task.workflow!r} is pinned to version "
                f"{task.version}, and this worker accepts {', '.join(workflow.versions)}; "
                "add it to compatible_with=, or restart the run"
            )
        try:
            payload = self._payload()
        except UNREADABLE as error:
            await self._calls.park(error)
        assert workflow.body is not None
        context = Context(self._calls, self._steps, self._runners, workflow, payload)
        return await self._traced(task, workflow.body(context, payload))

    def _payload(self) -> Any:
        """A deploy may have added or removed `batch=` since the run was admitted."""
        load, task, kind = self._calls.values.load, self.task, self._workflow.payload
        what, texts = f"run {task.run_id}: its payload", [task.payload]
        if task.batched:
            texts = items_in(task.payload)
        if self._workflow.batch is not None:
            return [load(what, kind, text) for text in texts]
        if len(texts) > 1:
            problem = f"is a batch of {len(texts):,} items, and the workflow has no batch= any more"
            raise SerializationError(f"{what} {problem}")
        return load(what, kind, texts[0])

    def _unwind(self) -> None:
        if not self._calls.over:
            self._calls.over = True
            if self._main is not None:
                self._loop.unwind(self._main)

    def _skipped(self) -> list[str] | None:
        return list(self._calls.skipped)[:_MOST_NAMED] if self._calls.skipped else None

    # What becomes of the run.

    def _decide(self) -> None:
        calls, main = self._calls, self._main
        if self._stopping is not None:
            self._unwind()
        elif main is None:
            return
        elif calls.parks is not None:
            self._park(calls.parks)
            return
        elif calls.names.unreached and self.task.version in self._workflow.versions:
            self._park(self._diverged())
            return
        elif not (main.done() or self._loop.refusal):
            if calls.next_lap is not None:
                self._end_lap(calls.next_lap)
                return
            if calls.awaited:
                self._begin_calls()
                return
            self._loop.refuse(_DEADLOCK)
        self._end()

    def _begin_calls(self) -> None:
        self._steps.begin_doubtful()
        self._calls.begin()

    def _result(self) -> tuple[Any, BaseException | None]:
        if self._loop.refusal is not None:
            return None, self._loop.refusal
        if self._main is None or not self._main.done():
            return None, asyncio.CancelledError()
        try:
            return self._main.result(), None
        except BaseException as error:
            if errors.crosses_loops(error):
                shared = InvalidStep(f"run {self.task.run_id}: its body {SHARED}")
                shared.__cause__ = error
                return None, shared
            return None, error

    def _end(self) -> None:
        self._phase = "ending"
        result, error = self._result()
        if self._stopping is None:
            if error is None and self._calls.awaited:
                self._calls.skip_new()
            self._calls.write_values()
        elif error is None and (self.task.stopping or self._steps.undoable):
            error = asyncio.CancelledError()  # a body cannot catch its way out of an undo
        if error is None:  # before the unwinding, in which a branch could change it
            what = f"run {self.task.run_id}: its output"
            try:
                result = self._calls.values.dump(what, self._workflow.output, result)
            except InvalidStep as unwritable:
                error = unwritable
        if error is None or self._stopping is None:
            self._calls.report_posts()
        self._unwind()
        if error is None:
            self._finish("succeeded", result)
        elif self.home.host.alive():
            self._fail(error)

    def _end_lap(self, next_lap: NextLap) -> None:
        """An update's handler that has begun goes to its end, or the next lap would repeat it."""
        self._phase, self._steps.finishing = "ending", True
        self._calls.skip_new()
        self._calls.report_posts()
        self._unwind()
        for name in self._runners.by_name:
            self._runners.cancel(name, gently=bool(self._steps.undoable) or name.endswith(HANDLER))
        self._then(self._continue(next_lap, [each.seq for each in self._calls.read]))

    async def _continue(self, next_lap: NextLap, read: list[int]) -> None:
        await self._runners.all_done()
        self.home.report(c.Continue, read=read, skipped=self._skipped(), **next_lap._asdict())
        self.drop()

    def _fail(self, error: BaseException) -> None:
        stopped = self._stopping is not None
        report: dict[str, Any] = {"culprit": errors.culprit(error)}
        if not (stopped and isinstance(error, asyncio.CancelledError)):
            report |= self._about(error, "failed")
        stopping = self._stopping or Stopping("failed", None, report["error"])
        undo = Undo(self._calls, self._steps, self._runners)
        parks = self._workflow.suspend_on_failure and not stopped
        if parks or not undo.needed or isinstance(error, IncompatibleVersion):
            self._finish(stopping.status, park=parks, **report)
            return
        self._phase = "undoing"
        self.home.report(c.Undoing, stopping, report["culprit"])
        self._cancel_steps()
        self._steps.begin_doubtful()
        self._then(self._undo(undo, stopping, report))

    async def _undo(self, undo: Undo, stopping: Stopping, report: dict[str, Any]) -> None:
        await self._steps_done()
        try:
            if self._calls.parks is not None and undo.unknown():
                raise self._calls.parks
            await undo.run()
        except Exception as error:
            self._finish("failed", park=True, culprit=UNDO, **self._about(error, "is parked"))
        else:
            self._finish(stopping.status, **report)

    def _diverged(self) -> BaseException:
        ended = self._loop.refusal or (self._main is not None and self._main.done())
        missed, cause = list(self._calls.names.unreached), self._result()[1] if ended else None
        return errors.unreached(self.task.run_id, missed, self._calls.new_calls(), cause)

    def _park(self, error: BaseException) -> None:
        """Nothing has failed, so the attempts in flight go to their end."""
        calls = self._calls
        if isinstance(error, ReplayDiverged):
            named = [list(calls.names.unreached), calls.names.repeated, calls.new_calls()]
            self.home.report(c.Diverged, *(each[:_MOST_NAMED] for each in named))
        calls.leaving = True
        self._unwind()
        self._finish(
            "failed", gently=True, park=True, intact=True, **self._about(error, "is parked")
        )

    def _about(self, error: BaseException, fate: str) -> dict[str, Any]:
        """Logs an error, and gives what the home is to know of it."""
        task = self.task
        where = {"workflow": task.workflow, "run_id": task.run_id, "step": None}
        log.warning(
            "run %s of %s %s", task.run_id, task.workflow, fate, exc_info=error, extra=where
        )
        traceback = errors.write_traceback(self._calls.values, error)
        return {"error": errors.write_error(self._calls.values, error), "traceback": traceback}

    def _cancel_steps(self) -> None:
        for name in self._runners.by_name:
            self._steps.cancel(name)

    def _finish(
        self, status: str, output: bytes | None = None, *, gently: bool = False, **report: Any
    ) -> None:
        """Report the end, once the steps in flight have been recorded or have stopped."""

        self._phase, runners = "ending", self._runners
        self._steps.finishing = True
        if runners.by_name:
            for name in runners.by_name:
                runners.cancel(name, gently=gently or bool(self._steps.undoable))
            self._then(self._finish_later(status, output, report))
        else:
            self.home.report(c.Finish, status, output, skipped=self._skipped(), **report)
            self.drop()

    async def _finish_later(
        self, status: str, output: bytes | None, report: dict[str, Any]
    ) -> None:
        await self._steps_done()
        self._finish(status, output, **report)

    async def _steps_done(self) -> None:
        await self._runners.all_done()
        await self.home.all_confirmed()

    def _then(self, ending: Coroutine[Any, Any, None]) -> None:
        self._ending = self._worker_loop.create_task(ending)
