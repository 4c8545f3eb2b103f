"""What `describe` says of a run's recorded calls and open waits.

A reply must fit in a record. So lists are cut, with a count of what is missing, and a large value
is replaced by `{"$omitted": <its bytes>}`.
"""

from typing import Any

from msgspec import Raw

from tidegate.processors.requests import permit_waits
from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs.admission import calls_to_make_again
from tidegate.processors.runs.states import state_of
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Ending
from tidegate.schemas.limits import JOURNAL_BYTES, KIB
from tidegate.schemas.records import OMITTED, raw
from tidegate.schemas.stored import Loader
from tidegate.schemas.tasks import (
    PART,
    UNDO,
    Entry,
    ForChild,
    ForEvent,
    ForMessage,
    ForPermits,
    Sleep,
    StartChild,
)

Json = dict[str, Any]
MOST_STEPS = 500  # the latest, and as many waits
_STEP_VALUE_BYTES = KIB
_MOST_TRACEBACKS = 50  # among the steps, and again among the waits
_load_ending: Loader[Ending] = Loader(Ending)


def shown(value: bytes | None, most: int) -> Raw | Json | None:
    return {OMITTED: len(value)} if value and len(value) > most else raw(value)


def of(turn: Turn, run: Run, entries: list[Entry], waits: list[tuple[str, Wait]]) -> Json:
    steps = [_step(entry, _STEP_VALUE_BYTES) for entry in entries]
    open_waits = [_wait(turn, run, name, wait) for name, wait in waits]
    retrying = _retrying(steps, open_waits) if run.ending is None else []
    traceback = raw(run.ending.traceback) if run.ending else None
    return {
        "traceback": traceback or next((each["traceback"] for each in retrying), None),
        "steps": _with_few_tracebacks(steps[-MOST_STEPS:]),
        "steps_omitted": max(0, len(steps) - MOST_STEPS),
        "waits": _with_few_tracebacks(open_waits),
        "waits_omitted": run.waits - len(waits),
        "cut_short": [
            {"name": name.partition(PART)[0], "kind": kind, "started_at": ms, "at": run.progress_ms}
            for name, kind, ms in run.cut_short or ()
        ],
        "restart_repeats": _restart_repeats(turn, run, entries),
        "retrying": [
            {key: each[key] for key in ("name", "attempts", "error")} for each in retrying
        ],
    }


def whole_step(entries: list[Entry], call: str) -> Json:
    """A call's latest entry, but for those of its undo."""
    own = [each for each in entries if each.call == call]
    return _step(([each for each in own if UNDO not in each.name] or own)[-1], JOURNAL_BYTES)


def _restart_repeats(turn: Turn, run: Run, entries: list[Entry]) -> list[str] | None:
    if state_of(run) != "failed":
        return None
    unfinished, repeated = calls_to_make_again(turn, run, entries)
    again = unfinished | repeated
    return list(dict.fromkeys(each.call for each in entries if each.call in again))[-MOST_STEPS:]


def _retrying(steps: list[Json], waits: list[Json]) -> list[Json]:
    """The steps whose latest attempt failed, and that are in a back-off or a new attempt."""
    latest = {each["name"]: each for each in steps + waits if each["kind"] != "permit"}
    failed = [each for each in latest.values() if each["kind"] == "retry" and each["error"]]
    return failed[-MOST_STEPS:]


def _with_few_tracebacks(items: list[Json]) -> list[Json]:
    for item in [each for each in items if each["traceback"]][:-_MOST_TRACEBACKS]:
        item["traceback"] = {OMITTED: len(item["traceback"])}
    return items


def _step(entry: Entry, most_bytes: int) -> Json:
    of_child = entry.kind == "result" and entry.value
    value = _load_ending(of_child).output if of_child else entry.value
    started_ms = entry.started_ms or entry.at_ms
    return {
        "name": entry.call,
        "kind": entry.kind,
        "started_at": started_ms,
        "took_ms": entry.at_ms - started_ms if entry.took_ms is None else entry.took_ms,
        "at": entry.at_ms,
        "attempts": entry.attempts,
        "result": shown(value, most_bytes),
        "error": entry.error,
        "traceback": raw(entry.traceback),
    }


def _wait(turn: Turn, run: Run, name: str, wait: Wait) -> Json:
    found = {
        "name": name.partition(PART)[0],
        "kind": wait.shown_kind,
        "started_at": wait.started_ms,
        "until": wait.until_ms,
        "attempts": wait.attempts if wait.error else None,
        "error": wait.error,
        "traceback": raw(wait.traceback),
    }
    awaited = _awaited(turn, run, name, wait)
    return found | {"waiting_for": awaited} if awaited else found


def _awaited(turn: Turn, run: Run, name: str, wait: Wait) -> Json | None:
    """None if the wait is only for its `until`, or has its permits."""
    match what := wait.what:
        case ForMessage():
            return {wait.kind: what.name.partition(":")[2]}
        case ForEvent():
            return {"event": what.event, "key": what.key}
        case Sleep() if what.budget is not None:
            return {"budget": what.budget}
        case ForPermits() if address := permit_waits.bucket_of_step(wait):
            return permit_waits.asked(turn, address, what.charges)
        case StartChild() | ForChild():
            child = turn.children.get(run.id, what.name if isinstance(what, ForChild) else name)
            return {"workflow": child.workflow, "start_id": child.start_id} if child else None
    return None
