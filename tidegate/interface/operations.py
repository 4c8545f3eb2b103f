"""One method per op, shared by `Client`, `AsyncClient` and `Simulation`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Generic, TypedDict, TypeVar, Unpack, cast, overload

import msgspec

from tidegate.interface.filters import add_filters
from tidegate.interface.handles import BaseHandle
from tidegate.interface.publishing import Composer, json_of
from tidegate.interface.schedules import schedule_record
from tidegate.interface.sealed_inputs import seal_input
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.controls import Schedule
from tidegate.schemas.declarations.workflows import Workflow, workflow_name
from tidegate.schemas.durations import Duration, Instant, delay_ms, duration_ms
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.key_values import key_parts
from tidegate.schemas.limits import COST, UNITS, check_name, check_whole, cut
from tidegate.schemas.records import ControlRecord, ErrorInfo, OutcomeStatus

T = TypeVar("T")
AnyWorkflow = Workflow[Any, Any] | str
DEFAULT_TIMEOUT = 30
_KEYS = ("idempotency_key", "singleton_key")  # by which a target can be named
ERASE_TIMEOUT = 600  # it reads every row


class Asking(TypedDict, total=False):
    """A request sent again with the same `id` acts once. `timeout` is for its reply."""

    id: str | None
    reason: str | None
    by: str | None
    timeout: Duration | None


class Common(Asking, total=False):
    tenant: str | None


class Target(Common, total=False):
    run_id: str | None
    workflow: AnyWorkflow | None
    idempotency_key: object
    singleton_key: object
    generation: int | None


class StartTarget(Target, total=False):
    start_id: str | None


Subject = BaseHandle | Workflow[Any, Any] | str | None


class MessageOptions(StartTarget, total=False):
    target: Subject
    name: str
    payload: object


class Operations(ABC, Generic[T]):
    """A target is a run id, a handle, a workflow and a start id, or the keywords of `Target`.

    Each method gives the `Reply`, or raises `TimeoutError` if no node answers in time.
    """

    _catalog: Catalog
    _composer: Composer

    @abstractmethod
    def _request(self, key: str, record: ControlRecord, timeout_s: float | None) -> T:
        """Publish a request under this Kafka key, and give its reply."""

    def cancel(
        self, target: Subject = None, start_id: str | None = None, **how: Unpack[Target]
    ) -> T:
        """Stop a waiting start, or ask a run to stop."""
        return self._targeted("cancel", target, start_id, how)

    def terminate(
        self, target: Subject = None, start_id: str | None = None, **how: Unpack[Target]
    ) -> T:
        """End a run now: wait for nobody, and undo nothing."""
        return self._targeted("terminate", target, start_id, how)

    def describe(
        self,
        target: Subject = None,
        start_id: str | None = None,
        *,
        step: str | None = None,
        **how: Unpack[Target],
    ) -> T:
        """Its state, steps and outcome, or what it waits for. With `step`, that whole result."""
        return self._targeted("describe", target, start_id, how, step=step)

    def resume(
        self,
        target: Subject = None,
        start_id: str | None = None,
        *,
        accept_divergence: bool = False,
        **how: Unpack[Target],
    ) -> T:
        """Continue a parked run.

        With `accept_divergence`, it goes on although the code does not reach every recorded call.
        """
        accepts = accept_divergence or None
        return self._targeted("resume", target, start_id, how, accept_divergence=accepts)

    def restart(
        self,
        target: Subject = None,
        start_id: str | None = None,
        *,
        from_step: str | None = None,
        **how: Unpack[Target],
    ) -> T:
        """Send a failed run through its controls again, keeping its finished steps."""
        return self._targeted("restart", target, start_id, how, from_step=from_step)

    @overload
    def signal(
        self,
        target: Subject = None,
        name: str = "",
        payload: object = None,
        **how: Unpack[StartTarget],
    ) -> T: ...
    @overload
    def signal(
        self,
        target: AnyWorkflow,
        start_id: str,
        /,
        name: str,
        payload: object = None,
        **how: Unpack[Target],
    ) -> T: ...
    def signal(self, *words: Any, **how: Unpack[MessageOptions]) -> T:
        """Leave a message for `ctx.wait_for_signal`."""
        return self._message("signal", words, how)

    @overload
    def update(
        self,
        target: Subject = None,
        name: str = "",
        payload: object = None,
        **how: Unpack[StartTarget],
    ) -> T: ...
    @overload
    def update(
        self,
        target: AnyWorkflow,
        start_id: str,
        /,
        name: str,
        payload: object = None,
        **how: Unpack[Target],
    ) -> T: ...
    def update(self, *words: Any, **how: Unpack[MessageOptions]) -> T:
        """Send a message to `ctx.wait_for_update`. The reply carries its handler's result."""
        return self._message("update", words, how)

    def finish(
        self,
        run_id: str,
        status: OutcomeStatus = "succeeded",
        *,
        generation: int = 1,
        output: object = None,
        error: ErrorInfo | BaseException | Mapping[str, str] | str | None = None,
        cost: int | None = None,
        **how: Unpack[Common],
    ) -> T:
        """Report the end of an external run. `cost` replaces its estimate at its throttles."""
        record = ControlRecord("finish", run_id=run_id, generation=generation, status=status)
        record.output, record.error = json_of("output", output), _error_info(error)
        record.cost = None if cost is None else check_whole("finish: cost", cost, COST)
        return self._send(record, how)

    def heartbeat(
        self, run_id: str, executor: str, *, generation: int = 1, **how: Unpack[Common]
    ) -> T:
        """Claim an external run, or keep it. `result["stop"]` says whether to stop."""
        record = ControlRecord("heartbeat", run_id=run_id, generation=generation, executor=executor)
        return self._send(record, how)

    def pause(self, workflow: AnyWorkflow, **how: Unpack[Common]) -> T:
        """Admit none of the workflow's starts. Live runs go on."""
        return self._send(ControlRecord("pause", workflow=workflow_name(workflow)), how)

    def unpause(self, workflow: AnyWorkflow, **how: Unpack[Common]) -> T:
        return self._send(ControlRecord("unpause", workflow=workflow_name(workflow)), how)

    def set_limit(
        self,
        name: str,
        limit: int,
        *,
        key: object = None,
        duration: Duration | None = None,
        **how: Unpack[Asking],
    ) -> T:
        """Override a limit for one key, or for all, until `reset_limit` or for `duration`.

        `name` is as `list("limits", status="all")` gives it. At 0 nothing passes. No run stops.
        """
        record = _about_limit("set_limit", name, key)
        record.limit = check_whole("set_limit: limit", limit, UNITS)
        try:
            record.duration = None if duration is None else f"{delay_ms(duration)}ms"
        except InvalidInput as error:
            raise InvalidInput(f"set_limit: duration {error}") from None
        return self._send(record, cast(Common, how), Asking)

    def reset_limit(self, name: str, *, key: object = None, **how: Unpack[Asking]) -> T:
        """Lift one key's override or, with no key, only the one for all keys.

        The result's `was` is the number that was lifted, or None if there was no override.
        """
        return self._send(_about_limit("reset_limit", name, key), cast(Common, how), Asking)

    def schedule(
        self, schedule_id: str, workflow: AnyWorkflow, schedule: Schedule, **how: Unpack[Common]
    ) -> T:
        """Make a schedule, or replace the one that has this id. It lasts until `unschedule`.

        Its payload is a value, not a function. The result's `next_at` is its next slot.
        """
        name = workflow_name(workflow)
        return self._send(schedule_record(self._catalog, schedule_id, name, schedule), how)

    def unschedule(self, schedule_id: str, **how: Unpack[Common]) -> T:
        """Remove a schedule that `schedule` has made. What it has started goes on."""
        return self._send(ControlRecord("unschedule", schedule_id=schedule_id), how)

    def release_budget(self, budget: str, **how: Unpack[Common]) -> T:
        """Have the runs that this budget holds check it again now."""
        return self._send(ControlRecord("release_budget", budget=budget), how)

    def erase(self, tenant: str, **how: Unpack[Asking]) -> T:
        """End all of a tenant's work and delete its rows. The result has the counts."""
        record = ControlRecord("erase", tenant=check_name("erase: tenant", tenant))
        return self._send(record, cast(Common, {"timeout": ERASE_TIMEOUT} | how), Asking)

    def list(
        self,
        kind: str = "runs",
        *,
        workflow: AnyWorkflow | None = None,
        status: str | None = None,
        key: object = None,
        labels: Mapping[str, object] | None = None,
        since: Instant | timedelta | None = None,
        until: Instant | timedelta | None = None,
        error_group: str | None = None,
        name: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        **how: Unpack[Common],
    ) -> T:
        """One page of `runs`, `waiting`, `keys`, `schedules`, or another kind of docs/ops.md.

        The result has `items` and a `cursor` for the next page, which is None after the last.
        The kind `counts` has one page. `limits` are overrides; with `status="all"`, every limit.
        `since` and `until` are times, or so long ago, as "15m". `name` is a limit's.
        """
        record = ControlRecord("list", kind=kind, status=status, limit=limit, cursor=cursor)
        record.name, record.error_group = name, error_group
        record.workflow = None if workflow is None else workflow_name(workflow)
        add_filters(record, key, labels, since, until)
        return self._send(record, how)

    def _message(self, op: str, words: tuple[Any, ...], how: Any) -> T:
        """The target takes one of the positional `words`, or two if it has a start id."""
        names = ["target", "name", "payload"]
        if self._has_start_id(words, how):
            names.insert(1, "start_id")
        given = dict(zip(names, words, strict=False))
        if len(words) > len(names) or given.keys() & how.keys():
            raise TypeError(f"{op}() takes a target, a name and a payload, each once")
        how |= given
        target, name = how.pop("target", None), how.pop("name", "")
        payload = how.pop("payload", None)
        record = self._addressed(op, target, how.get("start_id"), how, name=name)
        record.payload = self._composer.message(op, record.workflow, name, payload)
        return self._send(record, how, StartTarget)

    def _has_start_id(self, words: tuple[Any, ...], how: Mapping[str, Any]) -> bool:
        """Whether the words begin with a workflow and a start id, not with a run id and a name."""
        if len(words) < 2 or not isinstance(words[0], Workflow | str):
            return False
        if any(how.get(each) is not None for each in ("start_id", "run_id", *_KEYS)):
            return False
        is_workflow = isinstance(words[0], Workflow) or words[0] in self._catalog.workflows
        return is_workflow or len(words) > 3 or "name" in how

    def _targeted(
        self, op: str, target: Subject, start_id: str | None, how: Target, **fields: Any
    ) -> T:
        return self._send(self._addressed(op, target, start_id, how, **fields), how, StartTarget)

    def _addressed(
        self, op: str, target: Subject, start_id: str | None, how: Target, **fields: Any
    ) -> ControlRecord:
        record = ControlRecord(op, run_id=how.get("run_id"), start_id=start_id, **fields)
        record.generation = how.get("generation")
        workflow = how.get("workflow")
        keys = {name: value for name in _KEYS if (value := how.get(name)) is not None}
        for name, value in keys.items():
            try:
                setattr(record, name, json_of(name, key_parts(value)))
            except InvalidInput as error:
                raise InvalidInput(f"{op}: {name} {error}") from None
        if isinstance(target, str) and start_id is None and not keys:
            record.run_id = target
        elif isinstance(target, Workflow | str):
            workflow = target
        elif target is not None:
            workflow, record.start_id, record.tenant = target.name
        record.workflow = None if workflow is None else workflow_name(workflow)
        return record

    def _send(self, record: ControlRecord, how: Common, allowed: Any = Common) -> T:
        if unknown := how.keys() - allowed.__optional_keys__:
            raise TypeError(f"{record.op}() got an unexpected keyword argument {min(unknown)!r}")
        record.id = how.get("id") or f"rq-{self._composer.new_id()}"
        record.reason, record.by = how.get("reason"), how.get("by")
        if (tenant := how.get("tenant")) is not None:
            if record.tenant not in (None, tenant):
                raise InvalidInput(f"{record.op}: its handle is not one of tenant {tenant!r}")
            record.tenant = tenant
        seal_input(self._catalog, record)
        timeout = how.get("timeout", DEFAULT_TIMEOUT)
        # Requests for one target share a Kafka key, and so keep their order.
        key = record.schedule_id or record.run_id or record.start_id or record.workflow or record.id
        if record.op in ("set_limit", "reset_limit"):
            key = f"{record.name} {bytes(record.key).decode()}"
        return self._request(key, record, None if timeout is None else duration_ms(timeout) / 1000)


def _about_limit(op: str, name: str, key: object) -> ControlRecord:
    record = ControlRecord(op, name=check_name(f"{op}: name", name))
    if key is not None:
        try:
            parts = key_parts(key)
            record.key = json_of("key", parts[0] if len(parts) == 1 else parts)
        except InvalidInput as error:
            raise InvalidInput(f"{op}: key {error}") from None
    return record


def _error_info(error: object) -> ErrorInfo | None:
    if error is None or isinstance(error, ErrorInfo):
        return error
    if isinstance(error, BaseException):
        return ErrorInfo(type(error).__name__, cut(str(error)))
    if isinstance(error, str):
        return ErrorInfo(message=cut(error))
    try:
        return msgspec.convert(error, ErrorInfo)
    except msgspec.ValidationError as problem:
        raise InvalidInput(f"finish: error must have a type and a message: {problem}") from None
