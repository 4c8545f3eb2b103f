"""`describe`: a start's or run's state, and what it waits for."""

from typing import Any

import msgspec
from msgspec import Raw

from tidegate.processors.controls import batch, debounce, pause
from tidegate.processors.history import index
from tidegate.processors.history.rows import RunSummary
from tidegate.processors.permits import buckets, counter
from tidegate.processors.requests import permit_waits, relatives, timeline
from tidegate.processors.requests.replies import answer, decline
from tidegate.processors.rows import Bucket, Fate, Job, Run, Waiting, control_at
from tidegate.processors.runs import endings, journal
from tidegate.processors.runs.states import input_of, state_of
from tidegate.processors.starts.stages import AT_PERMITS, bucket_of
from tidegate.processors.tickets import parse_step_ticket, run_id_of
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import Deferred
from tidegate.schemas.commands import DescribeBucket, DescribeChildren, Request
from tidegate.schemas.keys import key_of, kind_of
from tidegate.schemas.limits import PAYLOAD_BYTES
from tidegate.schemas.records import raw
from tidegate.schemas.tasks import PART

Json = dict[str, Any]
Buckets = list[tuple[str, int | None]]  # each with the index of a step's wait there, if it is one
_MOST_HOLDERS = 100
_MOST_EXPLAINED = 3  # steps' waits for permits, each of which costs a hop


def start_summary(turn: Turn, row: Waiting) -> Json:
    start = row.start
    job = turn.jobs.find(row.job) if row.job else None
    return {
        "state": "waiting",
        "workflow": start.workflow,
        "start_id": start.id,
        "tenant": start.tenant,
        "labels": start.labels or {},
        "sent_at": start.sent_ms,
        "first_at": row.first_ms,
        "collapsed": row.collapsed,
        "waiting_for": _job_wait(turn, job) if job else _start_wait(turn, row),
    }


def restart_summary(turn: Turn, run: Run, job: Job) -> Json:
    """A failed run whose next generation waits. It counts as sent when its restart was."""
    waits = {"state": "waiting", "waiting_for": _job_wait(turn, job)}
    return run_summary(run) | waits | {"sent_at": job.arrived_ms}


def deferred_summary(ask: Deferred) -> Json:
    return {
        "state": "waiting",
        "workflow": ask.workflow,
        "start_id": ask.start_id,
        "tenant": ask.tenant,
        "labels": {},
        "sent_at": ask.sent_ms,
        "collapsed": 1,
        "waiting_for": {"control": "deploy", "key": None, "until": ask.until_ms},
    }


def waiting(turn: Turn, row: Waiting, request: Request) -> None:
    description = start_summary(turn, row) | {
        "payload": Raw(row.start.payload),
        "parent": relatives.parent_of_start(row.start),
    }
    without_run(turn, request, description, turn.jobs.find(row.job) if row.job else None)


def never_ran(turn: Turn, fate: Fate, request: Request) -> None:
    without_run(turn, request, settled(fate))


def without_run(turn: Turn, request: Request, description: Json, job: Job | None = None) -> None:
    if request.name is None:
        _answer(turn, request, description, _bucket_to_ask(job))
    else:
        reason = f"start {description['start_id']!r} has no run, and so no step {request.name!r}"
        decline(turn, request, "rejected", reason)


def _start_wait(turn: Turn, row: Waiting) -> Json:
    start = row.start
    if row.stage == "debounce" and start.route.debounce:
        until_ms = debounce.due_ms(turn, turn.bursts[start.route.debounce], start.workflow)
        return {"control": "debounce", "key": debounce.own_key(start.route), "until": until_ms}
    return {"control": control_at(row.stage), "key": None, "until": start.due_ms}


def _job_wait(turn: Turn, job: Job) -> Json:
    if job.stage == "batch" and job.route.batch:
        key, until_ms = key_of(job.route.batch), batch.due_ms(turn, job)
        return {"control": "batch", "key": key, "until": until_ms, "items": len(job.items)}
    if job.held is not None:
        held = turn.pauses.get(job.held)
        gone = turn.plan.workflows[job.workflow].gone_ms is not None
        reason = held.reason if held else "the workflow is not declared" if gone else None
        tenant = pause.parts(job.held)[1]
        wait = {"control": "pause", "key": tenant, "by": held and held.by, "reason": reason}
        return wait | {"declared": False} if gone else wait
    address = bucket_of(job)
    if address and job.stage in AT_PERMITS:
        return permit_waits.asked(turn, address, job.route.charges)
    return {"control": job.stage, "key": address and key_of(address)}


def _bucket_to_ask(job: Job | None) -> Buckets:
    address = bucket_of(job) if job and job.stage != "batch" else None
    return [(address, None)] if address else []


def _answer(turn: Turn, request: Request, description: Json, to_ask: Buckets) -> None:
    """Send a description, by way of each bucket that has something to add to it."""
    if to_ask:
        (address, wait), *others = to_ask
        turn.send(DescribeBucket(address, request, msgspec.json.encode(description), wait, others))
    else:
        answer(turn, request.caller, "confirmed", description)


def _look_up_children(
    turn: Turn, request: Request, description: Json, starts: relatives.Starts, to_ask: Buckets
) -> None:
    if left := relatives.look_up(turn, starts, description["children"]):
        text = msgspec.json.encode(description)
        turn.charge(len(text))
        turn.send(DescribeChildren(left[0][0], request, text, left, to_ask))
    else:
        _answer(turn, request, description, to_ask)


def on_describe_children(turn: Turn, command: DescribeChildren) -> None:
    description: Json = msgspec.json.decode(command.description, type=dict[str, Raw])
    description["children"] = msgspec.json.decode(description["children"])
    _look_up_children(turn, command.request, description, command.starts, command.buckets)


def on_describe_bucket(turn: Turn, command: DescribeBucket) -> None:
    description: Json = msgspec.json.decode(command.description, type=dict[str, Raw])
    waiter = description
    if command.wait is not None:
        description["waits"] = msgspec.json.decode(description["waits"], type=list[dict[str, Raw]])
        waiter = description["waits"][command.wait]
    asked = msgspec.json.decode(waiter["waiting_for"])
    waiter["waiting_for"] = _at_bucket(turn, command.to, asked, command.request.tenant)
    _answer(turn, command.request, description, command.others)


def _at_bucket(turn: Turn, address: str, asked: Json, tenant: str | None) -> Json:
    if kind_of(address) == "singleton":
        key = turn.singletons.get(address)
        holders = [(key.holder.ticket, key.holder.workflow, key.holder.tenant)] if key else []
        wait = asked | {"limit": 1}
    else:
        bucket = turn.buckets.get(at := buckets.stored_at(address)) or Bucket()
        tickets = counter.holders(turn, at, bucket, _MOST_HOLDERS)
        holders = [(each.id, each.workflow, each.tenant) for each in tickets]
        wait = permit_waits.explained(turn, address, bucket, asked)
    wait["holders"] = [
        _holder(ticket, workflow)
        for ticket, workflow, owner in holders
        if not tenant or tenant == owner
    ]
    return wait


def _holder(ticket: str, workflow: str) -> Json:
    found = {"run_id": run_id_of(ticket), "workflow": workflow}
    step = parse_step_ticket(ticket)
    return found | {"step": step.wait.partition(PART)[0]} if step else found


def settled(fate: Fate) -> Json:
    return {
        "state": fate.status,
        "workflow": fate.workflow,
        "start_id": fate.start_id,
        "tenant": fate.tenant,
        "instead": fate.instead,
        "reason": fate.reason,
        "at": fate.at_ms,
    }


def run_summary(run: Run) -> Json:
    if run.state == "ended":
        return ended_summary(index.key_of_run(run), index.summary_of(run))
    times = {"admitted_at": run.admitted_ms, "ended_at": None}
    return _summary(state_of(run), run.workflow, run.id, index.summary_of(run)) | times


def ended_summary(key: str, summary: RunSummary) -> Json:
    workflow, state, ended_ms, run_id = index.parts_of(key)
    times = {"admitted_at": ended_ms - summary.took_ms, "ended_at": ended_ms}
    return _summary(state, workflow, run_id, summary) | times


def _summary(state: str, workflow: str, run_id: str, summary: RunSummary) -> Json:
    return {
        "state": state,
        "workflow": workflow,
        "run_id": run_id,
        "generation": summary.generation,
        "start_id": summary.start_id,
        "tenant": summary.tenant,
        "key": summary.key,
        "labels": summary.labels or {},
        "error": summary.error,
    }


def run(turn: Turn, run: Run, restarting: Job | None, request: Request) -> None:
    entries = journal.entries(turn, run)
    if request.name is not None and not any(each.call == request.name for each in entries):
        decline(turn, request, "rejected", f"run {run.id} has recorded no step {request.name!r}")
        return
    waits = turn.waits.scan(run.id, timeline.MOST_STEPS) if run.waits else []
    children, to_look_up = relatives.children(turn, run, entries)
    description = run_summary(run) | {
        "sent_at": run.sent_ms,
        "collapsed": run.collapsed,
        "lap": run.lap,
        "version": run.version,
        "executor": run.worker,
        "stopping": run.stopping.reason if run.stopping and run.state != "ended" else None,
        "payload": timeline.shown(input_of(turn, run).payload, PAYLOAD_BYTES),
        "context": raw(run.context),
        "progress": raw(run.progress),
        "parent": relatives.parent(turn, run),
        **children,
        **timeline.of(turn, run, entries, waits),
        "outcome": endings.result_of(run.ending) if run.ending and run.state == "ended" else None,
    }
    if request.name is not None:
        description["step"] = timeline.whole_step(entries, request.name)
    if restarting is not None:
        description |= {"state": "waiting", "waiting_for": _job_wait(turn, restarting)}
    to_ask = _bucket_to_ask(restarting)
    if address := permit_waits.bucket_of_waking(run):
        description["waiting_for"] = permit_waits.asked(turn, address, run.route.charges)
        to_ask.append((address, None))
    at_buckets = [permit_waits.bucket_of_step(wait) for _, wait in waits]
    to_ask += [(each, at) for at, each in enumerate(at_buckets) if each][:_MOST_EXPLAINED]
    _look_up_children(turn, request, description, to_look_up, to_ask)
