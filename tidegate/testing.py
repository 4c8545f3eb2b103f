"""`Simulation`: the client's methods over the real processors and bodies, in virtual time."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, Self, TypeVar

import msgspec

from tidegate.app import App
from tidegate.handles import Handle, opened, opened_reply, result_request
from tidegate.operations import Operations
from tidegate.publishing import Composer, numbered_ids
from tidegate.schemas import records as r
from tidegate.schemas.codecs import read_back
from tidegate.schemas.declarations.events import EventType
from tidegate.schemas.declarations.sources import Start
from tidegate.schemas.declarations.workflows import Workflow, workflow_name
from tidegate.schemas.durations import Duration, Instant, duration_ms, instant_ms
from tidegate.schemas.errors import InvalidInput
from tidegate.simulation.engine import Engine

P = TypeVar("P")
R = TypeVar("R")
_Starts = list[Handle[R]]
_Records = list[Any]
_Outcomes = list[r.Outcome]
_Receipts = list[r.Receipt]
_Admissions = list[r.Admission]


class Simulation(Operations[r.Reply]):
    """Time stands still until `advance`, or until a result or reply is awaited.

    Bodies run unless `execute=False`. With `run_for`, or without bodies, the runs that no body
    executes succeed after that long and confirm a cancel at once; otherwise an external run is
    yours to `finish`. `start` is the clock's first reading, in epoch seconds.
    """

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
        if partitions < 1:
            raise InvalidInput(f"partitions is {partitions}; it must be at least 1")
        self._ids = numbered_ids()
        self._catalog, self._composer = app.catalog, Composer(app.catalog, self._ids)
        self._capacity = capacity
        self._log: list[r.Output] = []
        self._replies: dict[str, r.Reply] = {}
        self._read: defaultdict[str, int] = defaultdict(int)
        self._durations: dict[str, int] = {}
        self._run_for_ms = duration_ms(run_for or 0)
        self._engine = Engine(
            app.catalog,
            partitions,
            instant_ms(start * 1000 if isinstance(start, int | float) else start),
            self._on_record,
            execute=execute,
            run_for=None if execute and run_for is None else self._duration_ms,
        )
        if execute:
            self.start_worker()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        with suppress(AttributeError, RuntimeError):
            self.close()

    def close(self) -> None:
        self._engine.close()

    # Time.

    @property
    def now(self) -> float:
        """Epoch seconds."""
        return self._engine.now_ms / 1000

    def advance(self, duration: Duration) -> None:
        self._engine.advance(self._engine.now_ms + duration_ms(duration))

    def advance_to(self, seconds: float) -> None:
        self._engine.advance(round(seconds * 1000))

    def run_until_idle(self, limit: Duration = "3650d") -> None:
        """Advance until nothing waits or runs but what is paused or parked."""
        engine = self._engine
        engine.advance(engine.now_ms + duration_ms(limit), lambda: not engine.node.has_work())

    # The client's side.

    def start(
        self,
        workflow: Workflow[P, R] | str,
        payload: P = None,  # type: ignore[assignment]
        *,
        id: str | None = None,
        at: Instant | None = None,
        delay: Duration | None = None,
        tenant: str | None = None,
        context: object = None,
        runs: Duration | None = None,
    ) -> Handle[R]:
        """`runs` is how long its run lasts if no body executes it."""
        key, record = self._composer.start(
            workflow, payload, id=id, at=at, delay=delay, tenant=tenant, context=context
        )
        assert record.id is not None
        if runs is not None:
            self._durations[record.id] = duration_ms(runs)
        self.send("starts", record, key=key)
        return self.handle(workflow, record.id)

    def start_many(
        self, workflow: Workflow[P, R] | str, payloads: Iterable[P | Start]
    ) -> _Starts[R]:
        """As if they were all read in one poll."""
        composed = self._composer.starts(workflow, payloads)
        for key, record in composed:
            self._engine.feed("starts", key.encode(), msgspec.json.encode(record))
        self._engine.settle()
        return [self.handle(record.workflow, record.id or "") for _, record in composed]

    def emit(self, event: EventType[P] | str, payload: P, *, id: str | None = None) -> None:
        key, record = self._composer.event(event, payload, id=id)
        self.send("events", record, key=key)

    def send(self, topic: str, value: object, *, key: str | None = None) -> None:
        """Publish as another producer would, unchecked: bytes, None, or what JSON can hold."""
        if topic not in r.INPUTS:
            raise InvalidInput(f"{topic!r} is not an input; use one of {', '.join(r.INPUTS)}")
        data = value if isinstance(value, bytes | None) else msgspec.json.encode(value)
        self._engine.feed(topic, None if key is None else key.encode(), data)
        self._engine.settle()

    def handle(self, workflow: Workflow[Any, R] | str, start_id: str) -> Handle[R]:
        return Handle(workflow_name(workflow), start_id, self._catalog, self._result)

    def _result(self, workflow: str, start_id: str, timeout_s: float | None) -> dict[str, Any]:
        request = result_request(workflow, start_id, f"rq-{next(self._ids)}")
        reply = self._exchange(start_id, request, timeout_s)
        if reply.status != "confirmed":
            raise TimeoutError(f"start {start_id!r} has no result: {reply.reason}")
        ending: dict[str, Any] = reply.result
        return ending

    def _request(self, key: str, record: r.ControlRecord, timeout_s: float | None) -> r.Reply:
        return opened_reply(self._catalog.sealer, self._exchange(key, record, timeout_s))

    def _exchange(self, key: str, record: r.ControlRecord, timeout_s: float | None) -> r.Reply:
        engine, request_id = self._engine, record.id or ""
        self._replies.pop(request_id, None)
        self.send("controls", record, key=key)
        until_ms = None if timeout_s is None else engine.now_ms + round(timeout_s * 1000)

        def done() -> bool:
            return request_id in self._replies or (until_ms is None and not engine.node.has_work())

        engine.advance(until_ms, done)
        if request_id not in self._replies:
            raise TimeoutError(f"{record.op} of {key!r} had no answer by {self.now} s")
        return self._replies.pop(request_id)

    # What was published.

    def _on_record(self, record: r.Output) -> None:
        self._log.append(record := read_back(record))
        if isinstance(record, r.Reply):
            self._replies[record.request_id] = record

    def _duration_ms(self, admission: r.Admission) -> int:
        return self._durations.get(admission.start_id, self._run_for_ms)

    def records(self, topic: str | None = None) -> _Records:
        """All that an output topic holds, or all of them do, in order."""
        if topic is not None and topic not in r.OUTPUTS:
            raise InvalidInput(f"{topic!r} is not an output; use one of {', '.join(r.OUTPUTS)}")
        return [each for each in self._log if topic is None or type(each) is r.OUTPUTS[topic]]

    def receipts(self) -> _Receipts:
        return self.records("receipts")

    def admissions(self) -> _Admissions:
        return self.records("admissions")

    def outcomes(self, *, group: str | None = None, since: Instant | None = None) -> _Outcomes:
        """Those so far. A group goes on where it left off."""
        found = self.records("outcomes")
        if group is not None:
            found, self._read[group] = found[self._read[group] :], len(found)
        since_ms = 0 if since is None else instant_ms(since)
        sealer, replace = self._catalog.sealer, msgspec.structs.replace
        return [replace(it, output=opened(sealer, it.output)) for it in found if it.at >= since_ms]

    # The operator's side.

    def deploy(self, app: App, *, workers: bool = True) -> None:
        """Put new declarations in force and, unless told not to, replace the workers."""
        self._catalog, self._composer = app.catalog, Composer(app.catalog, self._ids)
        old = list(self._engine.workers) if workers else []
        for name in old:
            self._engine.drain_worker(name)
        self._engine.deploy(app.catalog)
        if old:
            self.start_worker()

    def restart_node(self) -> None:
        """Forget all that is not stored."""
        node = self._engine.node
        node.flush()
        node.load(node.backings)

    def start_worker(self, app: App | None = None, *, capacity: int | None = None) -> str:
        catalog = self._catalog if app is None else app.catalog
        name = self._engine.start_worker(catalog, self._capacity if capacity is None else capacity)
        self._engine.settle()
        return name

    def kill_worker(self, name: str | None = None) -> None:
        """One worker, or all, as by SIGKILL. A step may call it, to die at that point."""
        for each in self._workers(name):
            self._engine.kill_worker(each)
        self._engine.settle()

    def stop_worker(self, name: str | None = None) -> None:
        """One worker, or all, as by SIGTERM: steps in flight finish, and runs are handed back."""
        for each in self._workers(name):
            self._engine.drain_worker(each)
        self._engine.settle()

    def _workers(self, name: str | None) -> Iterable[str]:
        live = tuple(self._engine.workers)
        if name is not None and name not in live:
            raise InvalidInput(
                f"there is no worker {name!r}; there are {', '.join(live) or 'none'}"
            )
        return live if name is None else (name,)
