"""The app's declarations in words: each workflow's controls, in the order a start meets them."""

from typing import Any

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.checks import KeyReader
from tidegate.schemas.declarations.limits import Limit
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.durations import duration_text

Json = dict[str, Any]


def declared(catalog: Catalog) -> Json:
    return {
        "name": catalog.name,
        "fingerprint": catalog.fingerprint,
        "workflows": [_workflow(each) for _, each in sorted(catalog.workflows.items())],
    }


def _workflow(workflow: Workflow[Any, Any]) -> Json:
    return {
        "name": workflow.name,
        "external": workflow.body is None,
        "has_tenants": workflow.tenant is not None,
        "route": _route(workflow),
        "listed_by": _listed_by(workflow),
        "messages": [("signal", name) for name in workflow.signals]
        + [("update", name) for name in workflow.updates],
        "facts": {name: text for name, text in _facts(workflow).items() if text},
    }


def _listed_by(workflow: Workflow[Any, Any]) -> list[str]:
    """The controls whose key is the one that the filter of a list compares."""
    keyed = workflow.keyed_controls()
    return [
        control
        for control, key in keyed
        if key is keyed[0][1] or (key.paths and key.paths == keyed[0][1].paths)
    ]


def _route(workflow: Workflow[Any, Any]) -> list[Json]:
    """Nodes count the waiting by kind of control, so limits of one kind share a stage."""
    stages: dict[str, list[Json]] = {}

    def add(control: str, text: str, key: KeyReader | None, **more: object) -> None:
        stages.setdefault(control, []).append({"text": text, "key": key and key.label, **more})

    if debounce := workflow.debounce:
        add("debounce", f"{duration_text(debounce.period_ms)} of quiet", workflow.debounce_key)
        if debounce.timeout_ms:
            add("debounce", f"waits at most {duration_text(debounce.timeout_ms)}", None)
    if workflow.idempotency_key:
        add("idempotency_key", "one run", workflow.idempotency_key)
    if batch := workflow.batch:
        quiet = batch.quiet_ms and f" or {duration_text(batch.quiet_ms)} of quiet"
        text = f"{batch.max_size:,} items or {duration_text(batch.timeout_ms)}{quiet or ''}"
        add("batch", text, workflow.batch_key)
    for limit in workflow.rates:
        add(limit.kind, _terms(limit), limit.key, name=limit.name)
    if workflow.singleton:
        text = "skips the new" if workflow.singleton == "skip" else "cancels the old"
        add("singleton", text, workflow.singleton_key)
    for limit in workflow.permits:
        add(limit.kind, _terms(limit), limit.key, name=limit.name, pool=limit.pool)
    return [{"control": control, "rules": rules} for control, rules in stages.items()]


def _terms(limit: Limit) -> str:
    amount = f"{limit.limit:,}" + (" units" if limit.cost else "")
    when = f"in {duration_text(limit.period_ms)}" if limit.period_ms else "at once"
    notes = [
        limit.cost and f"cost {limit.cost.label}",
        limit.share and f"fair by {limit.share.label}",
        None if limit.max_waiting is None else f"at most {limit.max_waiting:,} waiting",
    ]
    aside = ", ".join(each for each in notes if isinstance(each, str))
    return f"{amount} {when}" + (f" ({aside})" if aside else "")


def _facts(workflow: Workflow[Any, Any]) -> dict[str, str | None]:
    def duration(ms: int | None) -> str | None:
        return None if ms is None else duration_text(ms)

    schedule = workflow.schedule_rule
    return {
        "Run by": "workers" if workflow.body else "an external executor",
        "Version": workflow.version if workflow.body else None,
        "Payload": workflow.payload.name + (", encrypted" if workflow.encrypt else ""),
        "Started by": ", ".join(workflow.triggers),
        "Schedule": f"{schedule.cron} ({schedule.timezone})" if schedule else None,
        "Cancelled by": ", ".join(each.event for each in workflow.cancellers),
        "Priority": workflow.priority.label if workflow.priority else None,
        "Start timeout": duration(workflow.start_timeout_ms),
        "Finish timeout": duration(workflow.rules().finish_timeout_ms),
        "On failure": workflow.on_failure,
    }
