"""Gives ready runs to workers, each to the least loaded worker that can run it.

`make_ready` assigns a run at once if its lane is empty and a worker has room. Otherwise it waits,
in the order that `lanes` keeps, and `serve` assigns the first whenever there may be new room.

Each partition may fill a worker's whole capacity, since it cannot see the others. The worker queues
what is too much, in the same order, and hands back what it cannot start soon. It is then *busy*,
and until it has room again the partition keeps to its even share, and to what the worker asks for
beyond it. The worker asks when it has none of this partition's runs in its queue, so it chooses
among the first of every partition. It also asks for a run of the tenant that it finds to be next.
A run that goes straight to the front is sent at once, though there is no room, since the worker may
start it before those that it has queued. A worker that is full in bytes says so, and gets nothing.

A task carries the run's payload, context and whole journal. When a turn has sent `DISPATCH_BYTES`
of those, further runs wait in their lanes, unless they are small, and a timer goes on with them.

Invariants:
- A running run is assigned to one worker, and `meta.loads` counts it.
- Each assignment raises the run's token, so that earlier workers' reports no longer count.
- A worker gets the task first, and then the whole journal in order.
- Small runs apart, a command sends at most `DISPATCH_BYTES` and one run, however many it wakes.
"""

from functools import partial

from tidegate.processors import tally
from tidegate.processors.crews import Crew
from tidegate.processors.lanes import lane_of, needs_of
from tidegate.processors.permits.bids import asking
from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs.states import move
from tidegate.processors.store import Tables
from tidegate.processors.turn import CHUNK, INLINE_BYTES, Turn
from tidegate.schemas.commands import Dispatch, FindStalls, HasRoom
from tidegate.schemas.keys import EVERYWHERE, tag
from tidegate.schemas.limits import KIB, MIB
from tidegate.schemas.tasks import (
    PADDING,
    Appended,
    ForPermits,
    NoneReady,
    OpenWait,
    Task,
    WorkerInfo,
)

DISPATCH_BYTES = 4 * MIB


def make_ready(turn: Turn, run: Run) -> None:
    """Give a run to a worker, or queue it in its lane."""
    lane, demands, returns = lane_of(run), turn.lanes.demands, run.state == "running"
    if not returns:
        run.progress_ms = turn.now_ms
    if not turn.meta.watching_stalls:
        watch_stalls(turn)
    if returns and demands:  # the room that it leaves may be another's due
        move(turn, run, "ready")
        serve(turn)
        return
    crews = turn.crews
    crew = crews.by_lane[lane] if lane in crews.by_lane else crews.of(lane, needs_of(run))
    fits = turn.dispatched < DISPATCH_BYTES or _is_small(run)
    behind = run.workflow in demands and lane in demands[run.workflow].lanes
    if fits and not behind and (worker := _choose(turn, crew)):
        _assign(turn, run, worker)
        return
    move(turn, run, "ready")
    if fits and not returns and crew.workers and turn.lanes.leads(run):
        _send_ahead(turn, run, crew)


def _is_small(run: Run) -> bool:
    return not run.entries and run.input is not None and len(run.context or b"") <= INLINE_BYTES


def _send_ahead(turn: Turn, run: Run, crew: Crew) -> None:
    """Assign a run beyond a worker's room: a few, and any of a workflow that has none running."""
    loads, is_first = turn.meta.loads, not turn.lanes.running(run.workflow)
    willing = [
        each
        for each in crew.workers
        if each.capacity and not each.refusing
        if is_first or loads.get(each.id, 0) <= each.capacity + CHUNK
    ]
    if willing:
        _assign(turn, run, _least_loaded(turn, willing))


def watch_stalls(turn: Turn) -> None:
    """Set the partition's one timer that looks for stalled runs, unless it is set."""
    if not turn.meta.watching_stalls:
        turn.meta.watching_stalls = True
        turn.set_timer(FindStalls(EVERYWHERE), turn.now_ms + turn.plan.stall_after_ms)


def withdraw(turn: Turn, run: Run) -> None:
    """Take a run off its worker, if it is on one. The caller moves it on."""
    if run.state == "running" and run.worker is not None:
        turn.assigned.remove(run.worker, run.id)
        tally.add(turn.meta.loads, run.worker, -1)
        run.worker, run.alone = None, False


def serve(turn: Turn, command: Dispatch | None = None) -> None:
    """Assign ready runs while workers have room. After `CHUNK`, a further command goes on."""
    if command is not None:
        turn.dispatched = 0  # it comes from a timer, and the turn's budget bounds those
    most = turn.work + CHUNK
    while turn.lanes.demands and turn.dispatched < DISPATCH_BYTES:
        if turn.work >= most:
            turn.later(Dispatch(EVERYWHERE))
            return
        if (found := turn.crews.next_run(partial(_with_room, turn))) is None:
            return
        run, worker = turn.runs.find(found[0]), _choose(turn, found[1])
        assert run is not None and worker is not None
        _assign(turn, run, worker)


def fill_slot(turn: Turn, ask: HasRoom, workflow: str) -> None:
    """Give a worker the first run of the tenant whose tag it names, or say that there is none."""
    worker, own = ask.worker, ask.tag
    firsts = turn.lanes.firsts(workflow, own) if turn.dispatched < DISPATCH_BYTES else {}
    for lane in sorted(firsts, key=firsts.__getitem__):
        crew = turn.crews.of(lane, turn.lanes.demands[workflow].lanes[lane])
        if any(each.id == worker and each.capacity and not each.refusing for each in crew.workers):
            run = turn.runs.find(firsts[lane][1])
            assert run is not None
            _assign(turn, run, worker)
            return
    turn.tell(worker, NoneReady(ask.to, 0, workflow, own))


def _with_room(turn: Turn, crew: Crew) -> list[WorkerInfo]:
    """The workers to which this partition may give another run.

    Each takes one more than its capacity, which tells it to suspend bodies that only wait. A busy
    worker takes an even share of its capacity, and what it has asked for.
    """
    meta, free = turn.meta, []
    for each in crew.workers:
        if each.capacity and not each.refusing:
            load = meta.loads.get(each.id, 0)
            if each.id not in meta.busy:
                has_room = load <= each.capacity
            else:
                has_room = load * turn.partitions < each.capacity or each.id in meta.wanted
            if has_room:
                free.append(each)
    return free


def _choose(turn: Turn, crew: Crew) -> str | None:
    """The least loaded worker that has room. None if there is none."""
    free = _with_room(turn, crew)
    if not free:
        return None
    return free[0].id if free[0] is free[-1] else _least_loaded(turn, free)


def _least_loaded(turn: Turn, workers: list[WorkerInfo]) -> str:
    loads, busy = turn.meta.loads, turn.meta.busy
    if busy:
        workers = [each for each in workers if each.id not in busy] or workers
    # Ties rotate, or every partition would send its first run to the same worker.
    first = (turn.serial() + turn.number) % len(workers)
    rotated = workers[first:] + workers[:first]
    return min(rotated, key=lambda it: loads.get(it.id, 0) / it.capacity).id


def is_suspect(turn: Turn, run: Run) -> bool:
    """Whether one more crash would park a run. It then runs apart from other suspects."""
    return run.crashes >= max(1, turn.plan.max_crashes - 1)


def is_granted(wait: Wait) -> bool:
    """Whether this is a wait for permits that has all of them."""
    return isinstance(wait.what, ForPermits) and asking(wait) == len(wait.what.limits)


def _open(waits: list[tuple[str, Wait]]) -> tuple[OpenWait, ...]:
    return tuple([OpenWait(name, it.note, is_granted(it), it.loose) for name, it in waits])


def _count_sent(turn: Turn, size: int) -> None:
    turn.work += 1 + size // (4 * KIB)
    if turn.dispatched < DISPATCH_BYTES <= turn.dispatched + size:
        turn.later(Dispatch(EVERYWHERE))  # for the runs that will have to wait
    turn.dispatched += size


def _assign(turn: Turn, run: Run, worker: str) -> None:
    run.worker, run.news, run.skipped = worker, 0, None
    move(turn, run, "running")
    run.token += 1  # only now, since it decides the lane that the run has left
    turn.assigned.add(worker, run.id)
    tally.add(turn.meta.loads, worker, 1)
    if worker in turn.meta.wanted:
        tally.add(turn.meta.wanted, worker, -1)
    journal, lanes = turn.journal.all(run.id) if run.entries else (), turn.lanes
    task = task_of(turn, run, len(journal))
    task.suspect, task.home = run.crashes > 0 and is_suspect(turn, run), turn.number
    task.more = run.workflow in lanes.demands and bool(lanes.firsts(run.workflow, tag(run.tenant)))
    if len(journal) == run.entries:  # or the worker cannot tell the next entry's number
        task.safe_below = safe_below(turn, run)
    _count_sent(turn, len(task.payload) + (len(run.context) if run.context else 0))
    turn.tell(worker, task)
    for _, entry in journal:
        _count_sent(turn, len(entry.value or b"") + len(entry.traceback or b""))
        turn.tell(worker, Appended(run.id, run.token, entry))


def safe_below(turn: Turn, run: Run) -> int:
    """The offset up to which a run's reports are sure to count. See `worker.going_ahead`."""
    return 0 if run.deadlines or run.worker in turn.meta.leaving else turn.meta.offset + PADDING


def task_of(tables: Tables, run: Run, entries: int) -> Task:
    """All that a replay needs beside the journal, whether on a worker or in `tidegate check`."""
    given = run.input or tables.inputs[run.id]
    waits = tables.waits.all(run.id) if run.waits else ()
    return Task(
        run.id,
        run.token,
        run.workflow,
        given.payload,
        run.start_id,
        run.sent_ms,
        run.generation,
        run.version,
        entries,
        run.tenant,
        run.context,
        run.patches,
        _open(waits) if waits else (),
        run.stopping,
        batched=run.batched,
        shown=run.shown,
        doubtful={call: bool(token) for call, token in run.begun.items()} if run.begun else None,
        step_ids=given.step_ids,
        accepts_divergence=run.accepts_divergence,
        new_patches=run.new_patches,
        priority=run.priority,
        lap=run.lap,
        events=given.events,
        progress_mark=run.progress_mark,
        rivals=run.rivals,
    )
