"""One run on this worker: its body from the top, until it ends or has only waits left."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import msgspec

from tidegate.monitoring.tracing import traced_run
from tidegate.schemas import commands as c
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.errors import IncompatibleVersion, SerializationError
from tidegate.schemas.sealing import MissingKey
from tidegate.schemas.tasks import UNDO, Stopping, Task
from tidegate.worker import errors
from tidegate.worker.context import Context
from tidegate.worker.host import Host, once_settled
from tidegate.worker.journal import Journal
from tidegate.worker.steps import Steps, interrupt
from tidegate.worker.values import Values

log = logging.getLogger("tidegate.worker")
_MOST_NAMED = 20


class _Items(msgspec.Struct):
    items: list[msgspec.Raw]


class Execution:
    def __init__(
        self,
        host: Host,
        task: Task,
        on_idle: Callable[["Execution"], None],
        on_gone: Callable[["Execution"], None],
    ) -> None:
        self.task = task
        self.unloaded = task.entries
        self.journal = Journal(host, task, self._changed)
        self._workflow: Workflow[Any, Any] = host.catalog.workflows[task.workflow]
        self._values = Values(host.catalog.sealer, self._workflow.encrypt)
        self._steps = Steps(self.journal, self._values)
        self._on_idle, self._on_gone = on_idle, on_gone
        self._in_body = False
        self._interrupted = False

    @property
    def started(self) -> bool:
        return self.journal.main is not None

    @property
    def idle(self) -> bool:
        journal = self.journal
        return (self._in_body or journal.undoing) and not journal.closed and journal.idle

    def start(self) -> None:
        self.journal.main = asyncio.create_task(self._run())

    def stop(self, stopping: Stopping) -> None:
        journal = self.journal
        journal.seen += 1
        journal.stopping = journal.stopping or stopping
        if self._steps.undoable and not journal.undoing:
            journal.report(c.Undoing, stopping)
        self._changed()

    def leave(self) -> None:
        """Give an idle run back to its home, which wakes it when it has news."""
        if self.journal.stuck and self.journal.host.draining:
            self.journal.report(c.Release)
        else:
            self._report_divergence(ended=False)
            self.journal.report(c.Suspend, self.journal.seen)
        self.drop()

    def drop(self) -> None:
        """Stop everything, and report nothing more."""
        journal = self.journal
        if journal.closed:
            return
        journal.close()
        if journal.main is not None and journal.main is not asyncio.current_task():
            journal.main.cancel()
        for flight, attempt in list(journal.flights.items()):
            interrupt(flight, attempt)
        self._on_gone(self)

    def _changed(self) -> None:
        journal = self.journal
        if journal.closed:
            return
        if journal.stopping is not None and self._in_body:
            once_settled(self._interrupt)
        elif self.idle:
            self._on_idle(self)

    def _interrupt(self) -> None:
        """A replay first goes far enough to know how to undo each finished step."""
        journal = self.journal
        if not self._in_body or journal.main is None or (self._interrupted and not journal.stuck):
            return
        if self._steps.knows_every_undo() or (journal.blocked and not journal.replaying):
            self._interrupted = True
            journal.main.cancel()

    async def _run(self) -> None:
        journal = self.journal
        try:
            if self.task.suspect:
                await journal.leave_to_begin()
            output = await self._body()
        except BaseException as error:
            if not journal.closed:
                await self._fail(error)
        else:
            self._report_divergence(ended=True)
            if journal.flights:
                await self._land()
            journal.report(c.Finish, "succeeded", output)
        finally:
            self.drop()

    async def _body(self) -> bytes:
        workflow, task, journal = self._workflow, self.task, self.journal
        if task.version not in workflow.versions:
            raise IncompatibleVersion(
                f"run {task.run_id} of workflow {task.workflow!r} is pinned to version "
                f"{task.version}, and this worker accepts {', '.join(workflow.versions)}; "
                "add it to compatible_with=, or restart the run"
            )
        if not journal.host.alive() or (journal.stopping and not task.entries):
            raise asyncio.CancelledError
        payload = self._payload()
        assert workflow.body is not None
        self._in_body = True
        if journal.stopping is not None:
            self._changed()
        try:
            context = Context(journal, self._values, self._steps, workflow, payload)
            result = await traced_run(task, workflow.body(context, payload))
        finally:
            self._in_body = False
        if task.stopping is not None or (self._interrupted and self._steps.undoable):
            raise asyncio.CancelledError  # a body cannot catch its way out of an undo
        return self._values.dump(f"run {task.run_id}: its output", workflow.output, result)

    def _payload(self) -> Any:
        what, kind = f"run {self.task.run_id}: its payload", self._workflow.payload
        if self._workflow.batch is None:
            return self._values.load(what, kind, self.task.payload)
        try:
            items = msgspec.json.decode(self.task.payload, type=_Items).items
        except msgspec.ValidationError:
            raise SerializationError(f"{what} is not a batch, but the body takes one") from None
        return [self._values.load(what, kind, bytes(item)) for item in items]

    async def _fail(self, error: BaseException) -> None:
        journal = self.journal
        if not journal.host.alive():
            return
        if journal.main is not None:
            while journal.main.uncancel():
                pass
        stopped = journal.stopping is not None
        problem = (
            None if stopped and isinstance(error, asyncio.CancelledError) else errors.info(error)
        )
        culprit = errors.culprit(error)
        if problem is not None:
            log.warning("run %s of %s failed", self.task.run_id, self.task.workflow, exc_info=error)
        # With a missing key neither the body nor its undo can run, until somebody brings it.
        parks = isinstance(error, MissingKey) or (self._workflow.suspend_on_failure and not stopped)
        if parks and self.task.stopping is not None:
            culprit = UNDO
        stopping = journal.stopping = journal.stopping or Stopping("failed", None, problem)
        undoes = not parks and (self._steps.undoable or not self._steps.knows_every_undo())
        if undoes and not isinstance(error, IncompatibleVersion):
            journal.report(c.Undoing, stopping, culprit)
            if not await self._undo():
                return
        await self._land()
        journal.report(c.Finish, stopping.status, None, problem, culprit, parks)

    async def _land(self) -> None:
        """Wait for the steps in flight. Where nothing can be undone, they are cancelled first."""
        journal = self.journal
        journal.stopping = journal.stopping or Stopping("succeeded", None)
        if not self._steps.undoable:
            for flight, attempt in list(journal.flights.items()):
                interrupt(flight, attempt)
        if journal.flights:
            await asyncio.wait(list(journal.flights))
        await journal.all_confirmed()

    async def _undo(self) -> bool:
        journal = self.journal
        await self._land()
        journal.undoing = True
        try:
            await self._steps.undo_all()
        except Exception as error:
            journal.report(c.Finish, "failed", None, errors.info(error), UNDO, True)
            return False
        finally:
            journal.undoing = False
        return True

    def _report_divergence(self, *, ended: bool) -> None:
        journal = self.journal
        if self.task.entries and journal.stopping is None:
            # After a restart, a kept step may lie beyond a wait that is being done again.
            missed = journal.names.missed() if ended or self.task.generation == 1 else []
            repeated = journal.names.repeated
            if missed or repeated:
                journal.report(c.Diverged, missed[:_MOST_NAMED], repeated[:_MOST_NAMED])
