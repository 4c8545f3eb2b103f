"""A job that has passed every control becomes a run, or a failed run's next generation."""

from tidegate.processors.controls import batch
from tidegate.processors.events import join
from tidegate.processors.history import counts
from tidegate.processors.requests import inbox, watches
from tidegate.processors.rows import Input, Job, Restart, Run, Waiting
from tidegate.processors.runs import children, dispatch, journal, laps, lifecycle, step_ids
from tidegate.processors.runs.states import input_of, move
from tidegate.processors.starts import fates
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import PutAway, ReturnPermit
from tidegate.schemas.keys import kind_of
from tidegate.schemas.limits import KIB
from tidegate.schemas.notes import without_notes
from tidegate.schemas.records import Admission, raw
from tidegate.schemas.starts import ChildOf, ReportOf, RoutedStart, SlotOf
from tidegate.schemas.tasks import Entry

_INLINE_BYTES = KIB  # a run's row is written at each step, so a larger input has its own
_INLINE_ITEMS = 16
_REASONS: dict[type, str] = {ChildOf: "child", SlotOf: "schedule", ReportOf: "on_failure"}


def admit(turn: Turn, job: Job, items: list[Waiting]) -> None:
    if job.restart is None:
        first = items[0]
        run, reason = _first_generation(turn, job, items), _reason(first.start)
        first_ms = first.first_ms if len(items) == 1 else min(row.first_ms for row in items)
        if first.start.signal is not None:
            _add_signal(turn, run, first.start)
        for row in items:
            fates.admit(turn, row, run, reason)
    else:
        run, reason = _next_generation(turn, job, job.restart), job.restart.reason
        first_ms = job.arrived_ms
    rules = turn.plan.workflows[job.workflow]
    run.generation += 1
    if run.generation > 1:
        old = set(run.patches) - set(run.new_patches)
        run.new_patches = tuple(each for each in rules.patches if each not in old)
    run.admitted_ms, run.priority = turn.now_ms, job.route.priority
    laps.take_todays_code(turn, run)
    run.ticket = job.ticket if job.singleton == "held" else None
    run.permit_ticket = job.permit_ticket
    for address in job.route.permits:
        if kind_of(address) == "throttle":
            turn.send(ReturnPermit(address, job.permit_ticket or "", "", turn.now_ms))
    waited_ms = max(0, turn.now_ms - first_ms)
    counts.add_admission(turn, run.workflow, waited_ms)
    turn.publish(
        Admission(
            run_id=run.id,
            generation=run.generation,
            workflow=run.workflow,
            payload=without_notes(input_of(turn, run).payload),
            start_id=run.start_id,
            collapsed=run.collapsed,
            waited_ms=waited_ms,
            reason=reason,
            tenant=run.tenant,
            context=raw(run.context),
            at=turn.now_ms,
        )
    )
    if rules.finish_timeout_ms is not None:
        lifecycle.set_deadline(turn, run, "finish", rules.finish_timeout_ms)
    if rules.heartbeat_timeout_ms is not None:
        lifecycle.set_deadline(turn, run, "heartbeat", rules.heartbeat_timeout_ms)
    if rules.external:
        move(turn, run, "external")
    else:
        dispatch.make_ready(turn, run)


def _reason(start: RoutedStart) -> str:
    if start.route.batch:
        return "batch"
    return "debounce" if start.route.debounce else _REASONS.get(type(start.origin), "start")


def _add_signal(turn: Turn, run: Run, start: RoutedStart) -> None:
    """A run's own signal is its first. Where others would be posts, it is one too."""
    run.inbox, serial = run.inbox or {}, inbox.own_serial(run.id)
    if inbox.brings_post(turn, start):
        run.has_posts = True
        inbox.add_post(turn, run.id, run.inbox, start, serial)
    else:
        inbox.add(turn, run.id, run.inbox, inbox.signal_of(start), serial)


def _first_generation(turn: Turn, job: Job, items: list[Waiting]) -> Run:
    start = items[0].start
    batched = turn.plan.workflows[job.workflow].batch is not None
    payload = batch.payload(items) if batched else start.payload
    given = Input(payload, [row.start.ref for row in items])
    collapsed = job.collapsed + sum([row.collapsed for row in items])
    run = Run(
        job.id, job.workflow, start.id, start.sent_ms, job.route, given, len(items), collapsed
    )
    run.tenant, run.context, run.on_failure = start.tenant, start.context, start.on_failure
    run.inbox, run.has_posts = job.inbox, bool(job.inbox)
    run.batched, run.labels = batched, start.labels
    if batched:
        distinct = dict.fromkeys(tuple((row.start.labels or {}).items()) for row in items)
        given.other_labels = [dict(each) for each in distinct][1:] or None
    if isinstance(origin := start.origin, ChildOf):
        run.lineage = origin.lineage
        if origin.step_ids and not batched:
            given.step_ids = step_ids.for_first_generation(run.id, origin.step_ids)
    if len(payload) > _INLINE_BYTES or max(len(items), len(given.step_ids or ())) > _INLINE_ITEMS:
        turn.charge(len(payload))
        turn.inputs.add(run.id, given)
        run.input = None
    return run


def calls_to_make_again(
    turn: Turn, run: Run, entries: list[Entry], from_step: str | None = None
) -> tuple[set[str], set[str]]:
    """What a restart does not keep: the unfinished calls, and those to have their effect anew."""
    repeated = step_ids.undone(entries)
    if from_step is not None:
        since = min(entry.seq for entry in entries if entry.call == from_step)
        repeated |= {entry.call for entry in entries if entry.seq >= since}
    return journal.failed_calls(run, entries) | children.unfinished(turn, run), repeated


def _next_generation(turn: Turn, job: Job, restart: Restart) -> Run:
    run = turn.ended.find(job.id)
    assert run is not None
    move(turn, run, "new")
    entries = journal.entries(turn, run)
    unfinished, repeated = calls_to_make_again(turn, run, entries, restart.from_step)
    given, rest_too = input_of(turn, run), restart.from_step is not None
    given.step_ids = step_ids.for_next_generation(
        turn, run, unfinished, repeated, rest_too=rest_too
    )
    if run.input is None or len(given.step_ids) > _INLINE_ITEMS:
        turn.inputs.put(run.id, given)
        run.input = None
    children.make_again(turn, run, unfinished, repeated)
    run.begun = dict.fromkeys(run.begun or (), 0) or None
    journal.drop_calls(turn, run, entries, unfinished | repeated)
    run.route, run.ending, run.stopping, run.worker = job.route, None, None, None
    run.crashes, run.stalled, run.diverged, run.accepts_divergence = 0, False, False, False
    run.shown, run.skipped = -1, None
    run.progress, run.progress_mark, run.cut_short = None, (-1, 0), None
    run.inbox, run.has_posts = job.inbox, bool(job.inbox)
    run.checking = 0  # a verdict that came while it had ended was not counted
    for start in lifecycle.linked_starts(turn, run):
        join.watch(turn, start, job.arrived_ms)
    return run


def leave_ended(turn: Turn, job: Job) -> None:
    """A restart was given up, so the run stays as it ended."""
    run = turn.ended.find(job.id)
    assert run is not None
    if run.watchers:
        watches.changed(turn, run)
        turn.ended.save(run.id, run)
    lifecycle.settle(turn, run)
    turn.send(PutAway(run.id))
