"""One workflow, with its options checked and its keys compiled."""

import difflib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from tidegate.schemas import limits
from tidegate.schemas.declarations.amounts import amount, as_cost
from tidegate.schemas.declarations.checks import Checker, KeyReader
from tidegate.schemas.declarations.controls import (
    Batch,
    CancelOn,
    Concurrency,
    Debounce,
    RateLimit,
    Schedule,
    Singleton,
    Throttle,
)
from tidegate.schemas.declarations.events import event_name
from tidegate.schemas.declarations.labels import check_labels
from tidegate.schemas.declarations.limits import Limit, check_limits, edition_of
from tidegate.schemas.declarations.options import BodyOptions, ExternalOptions
from tidegate.schemas.declarations.reads import version_of
from tidegate.schemas.declarations.schedules import check_schedule
from tidegate.schemas.declarations.timing import check_start_timeout
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.keys import place
from tidegate.schemas.plan import AS_THE_APP, BatchRule, DebounceRule, Rules, SingletonMode

P = TypeVar("P")
R = TypeVar("R")
EXTERNAL_FINISH_TIMEOUT_MS = 24 * 3_600_000


@dataclass(frozen=True)
class Canceller:
    event: str
    key: KeyReader | None
    match: Callable[[Any, Any], object] | None
    within_ms: int | None
    reason: str


class Workflow(Generic[P, R]):
    """`P` is what a caller sends, and `R` what a run returns. An external one has no `body`."""

    def __init__(
        self,
        name: str,
        payload: Any,
        output: Any,
        body: Callable[[Any, Any], Awaitable[Any]] | None,
        batch: Batch | None,
        options: Mapping[str, Any],
    ) -> None:
        self._check = check = Checker(f"workflow {name!r}")
        self.name = check.name("its name", name)
        self.body = body
        self._check_option_names(options)
        # Admissions, outcomes and failure reports are read by those who lack the models.
        self.payload: ValueType[P] = check.value_type("its payload type", payload).with_every_field
        self.output: ValueType[R] = check.value_type("its return type", output).with_every_field
        self.tenant = check.single_key("tenant", options.get("tenant"), self.payload)
        self._declare_collapsing(batch, options)
        self._declare_limits(options)
        self._declare_triggers(options)
        self._declare_running(options)
        self._declare_history(options)
        self._check_batch_keys()
        check_start_timeout(check, self.rules(), self.debounce_key, self.batch_key)

    def __repr__(self) -> str:
        return f"<workflow {self.name}>"

    def _check_option_names(self, options: Mapping[str, Any]) -> None:
        known = (BodyOptions if self.body else ExternalOptions).__optional_keys__
        for option in options.keys() - known:
            close = difflib.get_close_matches(option, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(sorted(known))}"
            raise self._check.error(f"{option!r} is not one of its options; {hint}")

    def keyed_controls(self) -> list[tuple[str, KeyReader]]:
        """Each kind and its key. Starts and runs are listed by the first."""
        keys = [
            ("batch", self.batch_key),
            ("debounce", self.debounce_key),
            *((each.kind, each.key) for each in self.rates),
            ("singleton", self.singleton_key),
            *((each.kind, each.key) for each in self.permits),
        ]
        return [(kind, key) for kind, key in keys if key]

    def _key(self, field: str, key: Any) -> KeyReader | None:
        return self._check.key(field, key, self.payload)

    def _declare_collapsing(self, batch: Batch | None, options: Mapping[str, Any]) -> None:
        check = self._check
        self.debounce = self.debounce_key = self.batch = self.batch_key = None
        self.batch_cost = None
        if debounce := check.one("debounce", options.get("debounce"), Debounce):
            self.debounce_key = self._key("debounce key", debounce.key)
            self.debounce = DebounceRule(
                check.duration("debounce period", debounce.period),
                check.optional_duration("debounce timeout", debounce.timeout),
            )
        if batch := check.one("batch", batch, Batch):
            self.batch_key = self._key("batch key", batch.key)
            self.batch = BatchRule(
                check.count("batch max_size", batch.max_size, limits.BATCH_ITEMS),
                check.duration("batch timeout", batch.timeout),
                check.optional_duration("batch quiet", batch.quiet),
            )
            if (batch.cost is None) != (batch.max_cost is None):
                raise check.error("a batch's cost and max_cost go together; give both or neither")
            if batch.cost is not None:
                self.batch_cost = amount(check, "batch cost", batch.cost, self.payload, as_cost)
                self.batch.max_cost = check.count("batch max_cost", batch.max_cost)
        self.idempotency_key = self._key("idempotency_key", options.get("idempotency_key"))

    def _declare_limits(self, options: Mapping[str, Any]) -> None:
        check = self._check

        def declared(field: str, kind: type[Any]) -> list[Limit]:
            controls = check.several(field, options.get(field), kind)
            return check_limits(check, self.name, controls, self.payload)

        self.rates = declared("rate_limit", RateLimit)
        permits = declared("throttle", Throttle) + declared("concurrency", Concurrency)
        self.permits = sorted(permits, key=lambda each: each.order)
        self.edition = edition_of(self.rates + self.permits)
        self.singleton: SingletonMode | None = None
        self.singleton_key = None
        if singleton := check.one("singleton", options.get("singleton"), Singleton):
            self.singleton = check.choice("singleton mode", singleton.mode, SingletonMode)
            self.singleton_key = self._key("singleton key", singleton.key)
        self.priority = check.single_key("priority", options.get("priority"), self.payload)

    def _declare_triggers(self, options: Mapping[str, Any]) -> None:
        check = self._check
        entries = check.several("cancel_on", options.get("cancel_on"), CancelOn)
        self.cancellers = [self._canceller(entry) for entry in entries]
        self.triggers = [check.name("on", event_name(each)) for each in _listed(options.get("on"))]
        handler = options.get("on_failure")
        self.on_failure = handler and check.name("on_failure", workflow_name(handler))
        self.schedule = check.one("schedule", options.get("schedule"), Schedule)
        self.schedule_rule = None
        if self.schedule is not None:
            self.schedule_rule = check_schedule(check, self.schedule, self.payload)

    def _canceller(self, entry: CancelOn) -> Canceller:
        check = self._check
        event = check.name("cancel_on event", event_name(entry.event))
        if entry.key is None and entry.match is None:
            raise check.error(f"cancel_on {event!r} needs a key, a match or both")
        if entry.match is not None and not callable(entry.match):
            raise check.error(f"cancel_on {event!r}: match must be a function of (event, payload)")
        return Canceller(
            event,
            self._key("cancel_on key", entry.key),
            entry.match,
            check.optional_duration("cancel_on within", entry.within),
            check.name("cancel_on reason", entry.reason) if entry.reason else f"cancel_on:{event}",
        )

    def _declare_running(self, options: Mapping[str, Any]) -> None:
        check = self._check
        self.start_timeout_ms, self.finish_timeout_ms, self.heartbeat_timeout_ms = (
            check.optional_duration(field, options.get(field))
            for field in ("start_timeout", "finish_timeout", "heartbeat_timeout")
        )
        self.cancel_grace_ms = check.duration("cancel_grace", options.get("cancel_grace", 30), 0)
        self.signals = self._message_types("signals", options.get("signals"))
        self.updates = self._message_types("updates", options.get("updates"))
        self.version = check.name("version", str(options.get("version", 1)))
        older = [str(each) for each in _listed(options.get("compatible_with"))]
        self.versions = [self.version, *older]
        self.patches = [check.name("patches", each) for each in _listed(options.get("patches"))]
        self.suspend_on_failure = bool(options.get("suspend_on_failure"))
        self.release_on_wait = bool(options.get("release_on_wait"))
        self.encrypt = bool(options.get("encrypt"))

    def _declare_history(self, options: Mapping[str, Any]) -> None:
        self.keep_runs_ms: int | None = AS_THE_APP
        if "keep_runs" in options:
            self.keep_runs_ms = self._check.optional_duration("keep_runs", options["keep_runs"])
        self.labels = check_labels(self._check, options.get("labels"), self.payload)

    def _message_types(self, field: str, types: object) -> dict[str, ValueType[Any]]:
        if not isinstance(types, Mapping | None):
            raise self._check.error(f"{field} must map each name to its payload type")
        return {
            self._check.name(field, name): self._check.value_type(f"{field} {name!r}", annotation)
            for name, annotation in (types or {}).items()
        }

    def _check_batch_keys(self) -> None:
        """Later controls read a batch's first item, so all items must agree on their keys."""
        if not self.batch or (self.batch_key and not self.batch_key.paths):
            return
        shared = [path for key in (self.batch_key, self.tenant) if key for path in key.paths]
        keys = [(each.kind, each.key) for each in self.rates + self.permits]
        keys += [(f"{each.kind} fair", each.share) for each in self.permits]
        for kind, key in [*keys, ("singleton", self.singleton_key)]:
            for path in key.paths if key else ():
                if not any(f"{path}.".startswith(f"{each}.") for each in shared):
                    raise self._check.error(
                        f"{kind} key {path!r} is not among the batch key's fields "
                        f"({', '.join(shared)}), so a batch could mix its values; add it there"
                    )

    @cached_property
    def shape(self) -> str:
        """Changes with the payload's type, and with what its limits read as costs and shares."""
        reads = [
            (
                limit.name,
                [each and version_of(each) for each in (limit.cost, limit.share, limit.weight)],
            )
            for limit in self.rates + self.permits
            if limit.cost or limit.share
        ]
        return self.payload.shape + (place(repr(reads)) if reads else "")

    def rules(self) -> Rules:
        default_finish_ms = None if self.body else EXTERNAL_FINISH_TIMEOUT_MS
        return Rules(
            shape=self.shape,
            has_charges=any(each.cost or each.share for each in self.rates + self.permits),
            external=self.body is None,
            encrypt=self.encrypt,
            debounce=self.debounce,
            batch=self.batch,
            singleton=self.singleton,
            limits=[each.name for each in self.rates + self.permits],
            start_timeout_ms=self.start_timeout_ms,
            finish_timeout_ms=self.finish_timeout_ms or default_finish_ms,
            cancel_grace_ms=self.cancel_grace_ms,
            heartbeat_timeout_ms=self.heartbeat_timeout_ms,
            schedule=self.schedule_rule,
            version=self.version,
            patches=self.patches,
            edition=self.edition,
            release_on_wait=self.release_on_wait,
            keep_runs_ms=self.keep_runs_ms,
            messages=(
                *(f"signal:{name}" for name in sorted(self.signals)),
                *(f"update:{name}" for name in sorted(self.updates)),
            ),
        )


def workflow_name(workflow: "Workflow[Any, Any] | str") -> str:
    return workflow.name if isinstance(workflow, Workflow) else workflow


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set | frozenset | range) else [value]
