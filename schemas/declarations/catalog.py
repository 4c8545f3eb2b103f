"""All of an app's declarations, and the checks that span more than one."""

import difflib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any

from tidegate.schemas.declarations.annotations import field_types
from tidegate.schemas.declarations.checks import Checker
from tidegate.schemas.declarations.events import EventType, event_name
from tidegate.schemas.declarations.limits import Limit
from tidegate.schemas.declarations.reports import FailureReport, Stall, StepHook
from tidegate.schemas.declarations.sources import SourceDeclaration
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.declarations.workflows import Workflow, workflow_name
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.plan import Plan
from tidegate.schemas.sealing import Sealer
from tidegate.schemas.stored import dump

KEYS_VARIABLE = "TIDEGATE_ENCRYPTION_KEYS"
_SAMPLE_REPORT = (
    b'{"workflow":"w","payload":{},"run_id":"r","error_type":"E","error_message":"m",'
    b'"reason":"failed","failed_at":"2030-01-01T00:00:00Z"}'
)


@dataclass
class Catalog:
    name: str
    keep_runs_ms: int | None
    abandon_after_ms: int
    max_crashes: int
    stall_after_ms: int
    stall_waits_after_ms: int | None
    record_steps: bool
    step_hooks: Sequence[StepHook]
    on_stalled: Callable[[Stall], object] | None
    encryption_keys: Sequence[str] | None = field(repr=False)
    lifespan: Callable[[], object] | None = None  # should give an async context manager
    workflows: dict[str, Workflow[Any, Any]] = field(default_factory=dict)
    events: dict[str, EventType[Any]] = field(default_factory=dict)
    sources: list[SourceDeclaration] = field(default_factory=list)
    pools: dict[str, tuple[str, Limit]] = field(default_factory=dict)  # with its first member

    def add_workflow(self, workflow: Workflow[Any, Any]) -> None:
        check = Checker(f"workflow {workflow.name!r}")
        if workflow.name in self.workflows:
            raise check.error("it is declared twice; give one another name=")
        for limit in workflow.permits:
            if limit.pool is not None:
                first, theirs = self.pools.setdefault(limit.name, (workflow.name, limit))
                if _terms(theirs) != _terms(limit):
                    raise check.error(
                        f"{limit.kind} pool {limit.pool!r} has {_terms(limit)} here, but "
                        f"{_terms(theirs)} in workflow {first!r}; a pool's members must agree"
                    )
        self.workflows[workflow.name] = workflow

    def add_event(self, event: EventType[Any]) -> None:
        if event.name in self.events:
            raise Checker(f"event {event.name!r}").error("it is declared twice")
        self.events[event.name] = event

    def workflow(self, workflow: Workflow[Any, Any] | str) -> Workflow[Any, Any]:
        name = workflow_name(workflow)
        if (found := self.workflows.get(name)) is None:
            raise InvalidInput(_unknown("workflow", name, self.workflows))
        return found

    def event(self, event: EventType[Any] | str) -> EventType[Any]:
        name = event_name(event)
        if (found := self.events.get(name)) is None:
            raise InvalidInput(_unknown("event", name, self.events))
        return found

    @cached_property
    def sealer(self) -> Sealer:
        keys = self.encryption_keys
        if keys is None:
            keys = os.environ.get(KEYS_VARIABLE, "").replace(",", " ").split()
        return Sealer(keys)

    @property
    def encrypts(self) -> bool:
        return any(workflow.encrypt for workflow in self.workflows.values())

    def orders_starts(self, event: str) -> bool:
        """Whether some `cancel_on` asks what was sent before this event, and what after."""
        return any(
            event in (*workflow.triggers, *(entry.event for entry in workflow.cancellers))
            for workflow in self.workflows.values()
            if workflow.cancellers
        )

    def check(self, *, keys: bool = True) -> None:
        """What can only be checked once everything is declared."""
        for workflow in self.workflows.values():
            check = Checker(f"workflow {workflow.name!r}")
            self._check_events(check, workflow)
            if workflow.on_failure:
                self._check_handler(check, workflow.on_failure)
            if keys and workflow.encrypt and not self.sealer:
                raise check.error(
                    f"encrypt=True needs a key; set {KEYS_VARIABLE} or App(encryption_keys=)"
                )

    def _check_events(self, check: Checker, workflow: Workflow[Any, Any]) -> None:
        for name in workflow.triggers:
            if name not in self.events:
                raise check.error(f"on: {_unknown('event', name, self.events)}")
        for entry in workflow.cancellers:
            if (event := self.events.get(entry.event)) is None:
                raise check.error(f"cancel_on: {_unknown('event', entry.event, self.events)}")
            if entry.key and not event.key:
                raise check.error(
                    f"cancel_on has a key, but event {event.name!r} has none; "
                    "give the event a key=, or use match="
                )
            if entry.key and event.key and entry.key.paths and event.key.paths:  # noqa: SIM102
                if entry.key.fields != event.key.fields:
                    raise check.error(
                        f"cancel_on key ({entry.key.label}) can never equal the key of event "
                        f"{event.name!r} ({event.key.label}): their numbers of fields differ"
                    )

    def _check_handler(self, check: Checker, name: str) -> None:
        if (handler := self.workflows.get(name)) is None:
            raise check.error(f"on_failure: {_unknown('workflow', name, self.workflows)}")
        if not _takes_reports(handler.payload):
            raise check.error(
                f"on_failure {name!r} takes {handler.payload.name}, not a FailureReport"
            )

    def plan(self, stamp_ms: int) -> Plan:
        declared = [each for flow in self.workflows.values() for each in flow.rates + flow.permits]
        limits = {
            each.name: each.rule(order)
            for order, each in enumerate(sorted(declared, key=lambda each: each.order))
        }
        for each in declared:
            if each.cost:  # a pool has a cost if any member has
                limits[each.name].cost_reads = each.rule().cost_reads
        return Plan(
            workflows={name: each.rules() for name, each in self.workflows.items()},
            limits=limits,
            keep_runs_ms=self.keep_runs_ms,
            abandon_after_ms=self.abandon_after_ms,
            max_crashes=self.max_crashes,
            stall_after_ms=self.stall_after_ms,
            stall_waits_after_ms=self.stall_waits_after_ms,
            record_steps=self.record_steps,
            calls_on_stall=self.on_stalled is not None,
            stamp_ms=stamp_ms,
        )

    @property
    def fingerprint(self) -> str:
        """Covers what only intake reads, too, such as keys and events."""
        events = [(each.name, each.payload.shape, each.keep_ms) for each in self.events.values()]
        keys = [key for each in self.events.values() for key in (each.key, each.tenant)]
        others: list[object] = []
        for each in self.workflows.values():
            keys += [each.debounce_key, each.batch_key, each.idempotency_key, each.singleton_key]
            keys += [each.tenant, each.priority, each.batch_cost]
            keys += [entry.key for entry in each.cancellers]
            for limit in each.rates + each.permits:
                keys += [limit.key, limit.cost, limit.share, limit.weight]
            others += [each.triggers, each.on_failure, [entry.event for entry in each.cancellers]]
            others += [(name, kind.shape) for name, kind in (each.signals | each.updates).items()]
        labels = [key and key.label for key in keys]
        return blake2b(dump([self.plan(0), events, labels, others]), digest_size=8).hexdigest()


def _terms(limit: Limit) -> str:
    period = f" per {limit.period_ms} ms" if limit.period_ms else ""
    most = "" if limit.max_waiting is None else f", max_waiting {limit.max_waiting}"
    return f"limit {limit.limit}{period}{most} and {'a' if limit.key else 'no'} key"


def _takes_reports(payload: ValueType[Any]) -> bool:
    if isinstance(payload.annotation, type) and issubclass(payload.annotation, FailureReport):
        return True
    known = field_types(payload.annotation)
    if known is not None and not known.keys() & FailureReport.model_fields.keys():
        return False
    try:
        payload.load(_SAMPLE_REPORT)
    except InvalidInput:
        return False
    return True


def _unknown(what: str, name: object, known: Iterable[str]) -> str:
    shown = str(name)[:200]
    close = difflib.get_close_matches(shown, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"declared: {', '.join(known) or 'none'}"
    return f"unknown {what} {shown!r}; {hint}"
