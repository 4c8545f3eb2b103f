"""What `Simulation` and `AsyncSimulation` do alike. Calls that take time are `Waiting`s."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, ClassVar

import msgspec

from tidegate.app import App
from tidegate.checking.findings import ReplayFinding
from tidegate.checking.journal_files import read_journals, save_journals
from tidegate.checking.journals import LiveJournals
from tidegate.checking.replaying import Replayer
from tidegate.files.text import FilePath
from tidegate.interface.base import Keyed
from tidegate.interface.handles import StartName, opened_reply
from tidegate.interface.publishing import Composer, numbered_ids
from tidegate.interface.questions import Question
from tidegate.schemas import limits
from tidegate.schemas import records as r
from tidegate.schemas.codecs import read_back
from tidegate.schemas.durations import Duration, clock_ms, duration_ms
from tidegate.schemas.errors import InvalidInput, TidegateError
from tidegate.schemas.keys import NO_TENANT
from tidegate.simulation.engine import SimulationEngine
from tidegate.simulation.loop import VirtualLoop
from tidegate.simulation.outcomes import OutcomesTopic
from tidegate.simulation.waiting import SENT, ClockWait, Waiting


class BaseSimulation:
    _make_loop: ClassVar[type[VirtualLoop]] = VirtualLoop

    def __init__(
        self,
        app: App,
        *,
        partitions: int = 12,
        start: float | datetime | str = 0,
        execute: bool = True,
        run_for: Duration | None = None,
        capacity: int = 1000,
    ) -> None:
        if not isinstance(app, App):
            raise TypeError(f"a simulation needs the App itself, not {app!r}")
        if partitions < 1:
            raise InvalidInput(f"partitions is {partitions}; it must be at least 1")
        self._ids = numbered_ids()
        self._catalog, self._composer = app.catalog, self._composer_for(app)
        self._capacity = capacity
        self._log: list[r.Output] = []
        self._replies: dict[tuple[str, str | None], r.Reply] = {}  # by id and tenant
        self._decided: set[StartName] = set()  # the starts with a receipt, by both their names
        self._outcomes = OutcomesTopic()
        self._durations: dict[StartName, int] = {}
        self._run_for_ms = duration_ms(run_for or 0)
        self._engine = SimulationEngine(
            app.catalog,
            partitions,
            clock_ms(start),
            self._on_record,
            execute=execute,
            run_for=None if execute and run_for is None else self._duration_ms,
            make_loop=self._make_loop,
        )
        self._begin()

    def _composer_for(self, app: App) -> Composer:
        return Composer(app.catalog, self._ids, lambda: self._engine.now_ms)

    def _begin(self) -> None:
        """The last part of construction, where the two kinds differ."""

    def _check_open(self) -> None:
        if self._engine.closed:
            raise TidegateError("the simulation is closed; make a new one")

    # Time.

    @property
    def now(self) -> float:
        """Epoch seconds."""
        return self._engine.now_ms / 1000

    def _advancing(self, duration: Duration) -> Waiting[None]:
        yield ClockWait(self._engine.now_ms + duration_ms(duration))

    def _advancing_to(self, seconds: float) -> Waiting[None]:
        yield ClockWait(clock_ms(seconds))

    def _running_until_idle(self, limit: Duration) -> Waiting[None]:
        yield ClockWait(self._engine.now_ms + duration_ms(limit), self._is_idle)

    def _is_idle(self) -> bool:
        return not self._engine.node.has_work()

    # The client's side.

    def _note_duration(self, start: StartName, runs: Duration | None) -> None:
        if runs is not None:
            self._durations[start] = duration_ms(runs)

    def _publishing(self, topic: str, records: Iterable[Keyed]) -> Waiting[None]:
        """As if they were all read in one poll."""
        self._check_open()
        for key, value in records:
            self._engine.feed(topic, key.encode(), value)
        yield SENT

    def _sending(self, topic: str, value: object, key: str | None) -> Waiting[None]:
        self._check_open()
        if topic not in r.INPUTS:
            raise InvalidInput(f"{topic!r} is not an input; use one of {', '.join(r.INPUTS)}")
        data = value if isinstance(value, bytes | None) else msgspec.json.encode(value)
        self._engine.feed(topic, None if key is None else key.encode(), data)
        yield SENT

    def _requesting(
        self, key: str, record: r.ControlRecord, timeout_s: float | None
    ) -> Waiting[r.Reply]:
        limits.check_name("id", record.id)
        if record.tenant:
            limits.check_name("tenant", record.tenant)
        reply = yield from self._exchanging(key, record, self._limit_ms(timeout_s))
        return opened_reply(self._catalog.sealer, reply)

    def _awaiting_answer(
        self, question: Question, timeout_s: float | None
    ) -> Waiting[dict[str, Any]]:
        """A start that is not known yet is waited for too: a run or another task may send it."""
        start = question.start
        until_ms, start_id = self._limit_ms(timeout_s), start.start_id
        while True:
            known = start in self._decided
            request = question.record(f"rq-{next(self._ids)}")
            reply = yield from self._exchanging(start_id, request, until_ms)
            if (answer := question.answer_in(reply)) is not None:
                return answer
            yield from self._awaiting(lambda: start in self._decided, until_ms)
            if known or start not in self._decided:
                raise TimeoutError(f"start {start_id!r} has no {question.awaited}: {reply.reason}")

    def _exchanging(
        self, key: str, record: r.ControlRecord, until_ms: int | None
    ) -> Waiting[r.Reply]:
        request_id = record.id or "", record.tenant or None
        self._replies.pop(request_id, None)
        yield from self._sending("controls", record, key)
        yield from self._awaiting(lambda: request_id in self._replies, until_ms)
        if request_id not in self._replies:
            raise TimeoutError(f"{record.op} of {key!r} had no answer by {self.now} s")
        return self._replies[request_id]

    def _awaiting(self, done: Callable[[], bool], until_ms: int | None) -> Waiting[None]:
        """With no limit it gives up once no work is left, though schedules would tick for ever."""
        if not done():
            yield ClockWait(until_ms, done, self._is_idle if until_ms is None else bool)

    def _limit_ms(self, timeout_s: float | None) -> int | None:
        return None if timeout_s is None else self._engine.now_ms + round(timeout_s * 1000)

    # What was published.

    def _on_record(self, record: r.Output) -> None:
        self._log.append(record := read_back(record))
        if isinstance(record, r.Reply):
            self._replies[record.request_id, record.tenant] = record
        elif isinstance(record, r.Receipt):
            for tenant in (None, record.tenant or NO_TENANT):
                self._decided.add(StartName(record.workflow, record.start_id, tenant))
        elif isinstance(record, r.Outcome):
            self._outcomes.outcomes.append(record)

    def _duration_ms(self, admission: r.Admission) -> int:
        start = StartName(admission.workflow, admission.start_id, admission.tenant or NO_TENANT)
        return self._durations.get(start, self._run_for_ms)

    def records(self, topic: str | None = None) -> list[Any]:
        """All that an output topic holds, or all of them do, in order."""
        if topic is not None and topic not in r.OUTPUTS:
            raise InvalidInput(f"{topic!r} is not an output; use one of {', '.join(r.OUTPUTS)}")
        return [each for each in self._log if topic is None or type(each) is r.OUTPUTS[topic]]

    def receipts(self) -> list[r.Receipt]:
        return self.records("receipts")

    def admissions(self) -> list[r.Admission]:
        return self.records("admissions")

    # The operator's side.

    def _deploying(self, app: App, workers: bool) -> Waiting[None]:
        self._check_open()
        self._catalog, self._composer = app.catalog, self._composer_for(app)
        old = list(self._engine.workers) if workers else []
        for name in old:
            self._engine.drain_worker(name)
        self._engine.deploy(app.catalog)
        yield SENT
        if old:
            yield from self._starting_worker(None, None)

    def _checking(
        self, app: App, file: FilePath | None, save: FilePath | None
    ) -> Waiting[list[ReplayFinding]]:
        self._check_open()
        app.catalog.check()
        engine = self._engine
        engine.node.flush()
        journals = list(LiveJournals(engine.node.backings) if file is None else read_journals(file))
        if save is not None:
            save_journals(journals, save)

        def replay(resources: object) -> list[ReplayFinding]:
            replayer = Replayer(app.catalog, resources, lambda: engine.now_ms)
            return list(filter(None, map(replayer.check, journals)))

        return (yield from engine.as_worker(app.catalog, replay))

    def _restarting_node(self) -> Waiting[None]:
        node = self._engine.node
        node.settle()  # or it would lose what another task has just sent
        node.flush()
        node.load(node.backings)
        yield from ()

    def _starting_worker(self, app: App | None, capacity: int | None) -> Waiting[str]:
        self._check_open()
        catalog = self._catalog if app is None else app.catalog
        yield from self._engine.enter_lifespan(catalog)
        name = self._engine.start_worker(catalog, self._capacity if capacity is None else capacity)
        yield SENT
        return name

    def _killing_worker(self, name: str | None) -> Waiting[None]:
        for each in self._workers(name):
            self._engine.kill_worker(each)
        yield SENT

    def _stopping_worker(self, name: str | None) -> Waiting[None]:
        for each in self._workers(name):
            self._engine.drain_worker(each)
        yield SENT

    def _workers(self, name: str | None) -> Iterable[str]:
        live = tuple(self._engine.workers)
        if name is not None and name not in live:
            raise InvalidInput(
                f"there is no worker {name!r}; there are {', '.join(live) or 'none'}"
            )
        return live if name is None else (name,)
