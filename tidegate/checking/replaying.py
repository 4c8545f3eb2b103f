"""Replays journals against an app's code, and says which runs a worker could not go on with."""

import asyncio
import io
import logging
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from tidegate.checking.findings import Problem, ReplayFinding
from tidegate.checking.journals import RunJournal
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import IncompatibleVersion, SerializationError
from tidegate.schemas.sealing import MissingKey
from tidegate.topology.intake.watchdog import Watchdog
from tidegate.worker import branch_order, errors
from tidegate.worker.host import Host
from tidegate.worker.rehearsal import Obstacle, Rehearsal
from tidegate.worker.threads import StepThreads

MOST_HANGS = 3  # in one workflow, whose other runs are then not tried, since each costs seconds
_BODY_CALLERS = {asyncio.Handle._run.__code__}
_HANGS = "its body blocks or loops without coming to a ctx call; move slow work into a step"


class Replayer:
    def __init__(self, catalog: Catalog, resources: object, now_ms: Callable[[], int]) -> None:
        """`resources` is what the app's lifespan has yielded."""
        branch_order.install()
        nowhere, alive = lambda _report: None, lambda: True
        self._host = Host(catalog, "check", nowhere, alive, now_ms, StepThreads(1), resources)
        self._hangs: Counter[str] = Counter()

    def check(self, journal: RunJournal) -> ReplayFinding | None:
        """Needs a running loop, and does not wait for it."""
        task, parked = journal.task, journal.state == "parked"

        def finding(
            problem: Problem, message: str, calls: tuple[str, ...] = (), sealed: bool = False
        ) -> ReplayFinding:
            return ReplayFinding(
                task.workflow, task.run_id, task.tenant, problem, calls, message, parked, sealed
            )

        workflow = self._host.catalog.workflows.get(task.workflow)
        if workflow is None or workflow.body is None:
            return finding(
                "workflow",
                f"this code has no body for workflow {task.workflow!r}, so the run would wait for "
                "a worker that has; keep the workflow until its runs have ended",
            )
        if self._hangs[task.workflow] >= MOST_HANGS:
            return finding("hangs", f"not tried, since {MOST_HANGS} runs of its workflow hang")
        rehearsal, watchdog = Rehearsal(self._host, task, journal.entries), Watchdog(_BODY_CALLERS)
        with _silence(), _watched(watchdog):
            rehearsal.play()
        if watchdog.interruptions:
            self._hangs[task.workflow] += 1
            return finding("hangs", _HANGS, rehearsal.latest_call)
        if (obstacle := rehearsal.obstacle) is None or not (problem := _problem(obstacle, journal)):
            return None
        error = errors.info(obstacle.error)
        sealed = rehearsal.has_secrets and problem not in ("key", "version")
        return finding(problem, f"{error.type}: {error.message}", obstacle.calls, sealed)


def _problem(obstacle: Obstacle, journal: RunJournal) -> Problem | None:
    if isinstance(obstacle.error, IncompatibleVersion):
        return "version"
    if not obstacle.parks:
        # Today's code is known to have gone on only if the run has acted on all of its journal.
        acted = all(entry.seq < journal.task.shown for entry in journal.entries)
        return "fails" if journal.state == "waiting" and acted else None
    if isinstance(obstacle.error, MissingKey):
        return "key"
    if isinstance(obstacle.error, SerializationError):
        return "unreadable"
    return "diverges" if obstacle.error.__cause__ is None else "fails"  # the cause is the body's


@contextmanager
def _silence() -> Iterator[None]:
    """What a body logs or prints has been said before, and may be secret."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _watched(watchdog: Watchdog) -> Iterator[None]:
    timer = signal.getitimer(signal.ITIMER_REAL)  # such as a test runner's timeout
    try:
        with watchdog.installed(), watchdog:
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
