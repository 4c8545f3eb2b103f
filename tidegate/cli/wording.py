"""Descriptions of starts and runs, in sentences."""

from datetime import datetime
from typing import Any

from tidegate.cli.limit_wording import MOST_NAMED, holders, queued
from tidegate.cli.terminal import counted
from tidegate.schemas.durations import duration_text
from tidegate.schemas.seals import hidden

Json = dict[str, Any]

_PASSING = {
    "id": "its id is being claimed",
    "idempotency_key": "its idempotency key is being claimed",
    "cancel_on": "it is being checked against earlier events",
    "rate_limit": "the rate limit is judging it",
    "deploy": "the nodes that govern do not declare its workflow, so it waits for one that does",
    "validation": "its payload is being checked against new declarations",
}


def span(ms: float) -> str:
    """To the two largest units."""
    for size, finest in ((86_400_000, 3_600_000), (3_600_000, 60_000), (60_000, 1000)):
        if ms >= size:
            return duration_text(int(ms // finest * finest))
    return f"{max(ms, 0):.0f}ms" if ms < 1000 else f"{round(ms / 1000, 1):g}s"


def relative(at_ms: int, now_ms: int) -> str:
    return f"in {span(at_ms - now_ms)}" if at_ms > now_ms else f"{span(now_ms - at_ms)} ago"


def clock(at_ms: int) -> str:
    return f"{datetime.fromtimestamp(at_ms / 1000):%H:%M:%S}.{at_ms % 1000:03}"


def error_text(error: Json | None) -> str:
    return ": ".join(filter(None, [error["type"], hidden(error["message"])])) if error else ""


def at_key(key: object) -> str:
    return "" if key is None else f" at key {key!r}"


def wait_summary(wait: Json, now_ms: int) -> str:
    due = f", due {relative(wait['until'], now_ms)}" if wait.get("until") else ""
    return f"{wait['control'] or 'admission'}{at_key(wait.get('key'))}{due}"


def story(found: Json, now_ms: int) -> list[str]:
    """The sentences that answer "why?", from a `describe` result."""
    start = f"Start {found['start_id']} of {found['workflow']}"
    run = f"Run {found.get('run_id')} of {found['workflow']}"
    if found["state"] == "waiting":
        since = f"has waited {span(now_ms - found['sent_at'])}"
        who = f"{run} waits to restart" if "run_id" in found else f"{start} {since}"
        first, *more = _waiting(found["waiting_for"], now_ms)
        if found["collapsed"] > 1:
            more.append(f"It stands for {counted(found['collapsed'], 'start')}.")
            if "first_at" in found:
                more.append(f"The first of them came {relative(found['first_at'], now_ms)}.")
        return [f"{who}: {first}", *more]
    if "run_id" in found:
        return _run(run, found, now_ms)
    fate = "a duplicate" if found["state"] == "duplicate" else found["state"]
    lines = [f"{start} was {fate} {relative(found['at'], now_ms)}: {hidden(found['reason'])}."]
    return lines + ([f"Start {found['instead']} stands for it."] if found["instead"] else [])


def _waiting(wait: Json, now_ms: int) -> list[str]:
    control, key = wait["control"], at_key(wait.get("key"))
    due = relative(max(wait["until"], now_ms + 1), now_ms) if wait.get("until") else "soon"
    match control:
        case "delay":
            return [f"it is delayed, and arrives {due}."]
        case "debounce":
            return [f"it is debounced{key}, and goes on {due} unless a later start replaces it."]
        case "batch":
            return [f"it is in a batch of {wait['items']:,}{key}, which closes {due} or when full."]
        case "pause":
            return _paused(wait)
        case "singleton":
            return [f"the singleton{key} is held by {holders(wait)}, which must stop first."]
        case "concurrency" | "throttle" if wait.get("limit") is not None:
            return queued(wait, key, lambda at_ms: relative(max(at_ms, now_ms + 1), now_ms))
    return [f"{_PASSING.get(control, 'it is about to be admitted')}."]


def _paused(wait: Json) -> list[str]:
    if not wait.get("declared", True):
        return [
            "the nodes no longer declare the workflow.",
            "It goes on if they declare it again, and is abandoned after the app's abandon_after.",
        ]
    whose = "" if wait["key"] is None else f" for tenant {wait['key']!r}"
    by = f" by {wait['by']}" if wait["by"] else ""
    reason = f" ({wait['reason']})" if wait["reason"] else ""
    return [f"the workflow is paused{whose}{by}{reason}."]


def _run(run: str, found: Json, now_ms: int) -> list[str]:
    state, outcome = found["state"], found["outcome"]
    if outcome is not None:
        verb = "was cancelled" if state == "cancelled" else state
        cause = error_text(outcome["error"]) or outcome["reason"]
        ended = f"{run} {verb} {relative(found['ended_at'], now_ms)}"
        return [f"{ended}: {cause}." if cause and state != "succeeded" else f"{ended}."]
    lines = [
        f"{run} was admitted {relative(found['admitted_at'], now_ms)}, and {_doing(found, now_ms)}."
    ]
    steps = [each for each in found["waits"] if "waiting_for" in each]
    waiters = {f"Its step {each['name']!r} waits for a permit": each for each in steps}
    for who, waiter in ({"It must first take its slots again": found} | waiters).items():
        if "cause" in (wait := waiter.get("waiting_for", {})):
            first, *more = _waiting(wait, now_ms)
            lines += [f"{who}: {first}", *more]
    for step in found.get("retrying", [])[:MOST_NAMED]:
        failed = f"has failed {counted(step['attempts'], 'time')}"
        lines.append(f"Its step {step['name']!r} {failed}, last with {error_text(step['error'])}.")
    if found["stopping"] and state == "parked":
        lines.append(f"It was being undone, after it was asked to stop: {found['stopping']}.")
    elif found["stopping"]:
        lines.append(f"It has been asked to stop: {found['stopping']}.")
    return lines


def _doing(found: Json, now_ms: int) -> str:
    match found["state"]:
        case "ready":
            return "waits for a worker that has its workflow, version and patches, and has room"
        case "parked":
            cause = f" after {error_text(found['error'])}" if found["error"] else ""
            return f"is parked{cause}; `tidegate resume` continues it"
        case "sleeping" if "waiting_for" in found:
            return "has woken"
        case "sleeping" if found["waits"]:
            waits = [wait_text(each, now_ms) for each in found["waits"][:MOST_NAMED]]
            return f"waits for {', '.join(waits)}"
    return f"is {found['state']}" + (f" on {found['executor']}" if found["executor"] else "")


def wait_text(wait: Json, now_ms: int) -> str:
    ends = "ends" if wait["kind"] in ("sleep", "retry") else "times out"
    until = f" ({ends} {relative(wait['until'], now_ms)})" if wait["until"] else ""
    kind, awaited = wait["kind"], wait.get("waiting_for", {})
    if "start_id" in awaited:
        return f"its child {wait['name']!r} (start {awaited['start_id']} of {awaited['workflow']})"
    key = at_key(awaited.get("key")) if kind == "event" else ""
    return f"the {kind} {awaited.get(kind, wait['name'])!r}{key}{until}"
