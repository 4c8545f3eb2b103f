"""Gives ready runs, oldest first, to the least loaded worker that knows their workflow.

Each partition may fill a worker's whole capacity, since it cannot see the others. The worker
queues what is too much and hands back what it cannot start soon. From then until it has room
again, the partition keeps to its even share.
"""

from tidegate.processors import tally
from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs.states import input_of, move
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.commands import Dispatch, FindStalls
from tidegate.schemas.keys import EVERYWHERE, PLACE
from tidegate.schemas.tasks import Appended, ForPermits, OpenWait, Task, WorkerInfo


def lane_of(run: Run) -> str:
    return f"{run.workflow}\x1f{run.version}{run.lane}"


def _queue_key(run: Run) -> str:
    return run.id[PLACE:] + run.id[:PLACE]


def make_ready(turn: Turn, run: Run) -> None:
    lane = lane_of(run)
    if run.state != "running":
        run.progress_ms = turn.now_ms
    watch_stalls(turn)
    worker = None if lane in turn.meta.lanes else _choose(turn, run)
    if worker is not None:
        _assign(turn, run, worker)
        return
    move(turn, run, "ready")
    turn.ready.add(lane, _queue_key(run), run.id)
    tally.add(turn.meta.lanes, lane, 1)


def watch_stalls(turn: Turn) -> None:
    if not turn.meta.watching_stalls:
        turn.meta.watching_stalls = True
        turn.set_timer(FindStalls(EVERYWHERE), turn.now_ms + turn.plan.stall_after_ms)


def withdraw(turn: Turn, run: Run) -> None:
    """Take a run off its worker or out of its lane. The caller moves it on."""
    if run.state == "ready":
        turn.ready.delete(lane_of(run), _queue_key(run))
        tally.add(turn.meta.lanes, lane_of(run), -1)
    elif run.state == "running" and run.worker is not None:
        turn.assigned.remove(run.worker, run.id)
        tally.add(turn.meta.loads, run.worker, -1)
        run.worker, run.alone = None, False


def serve(turn: Turn, _command: Dispatch | None = None) -> None:
    most = turn.work + CHUNK
    while turn.meta.lanes:
        if turn.work >= most:
            turn.later(Dispatch(EVERYWHERE))
            return
        for _, run_id in sorted(filter(None, map(turn.ready.first, turn.meta.lanes))):
            run = turn.runs.find(run_id)
            assert run is not None
            if (worker := _choose(turn, run)) is not None:
                withdraw(turn, run)
                _assign(turn, run, worker)
                break
        else:
            return


def _choose(turn: Turn, run: Run) -> str | None:
    workers = turn.workers.values()
    able = [each for each in workers if run.version in each.workflows.get(run.workflow, ())]
    if not able:
        knowing = [each for each in workers if run.workflow in each.workflows]
        able = [each for each in knowing if _has_moved_on(turn, run, each)]
    elif run.patches or run.retired:
        able = [each for each in able if _keeps_patches(turn, run, each)]
    loads = turn.meta.loads
    free = [each for each in able if loads.get(each.id, 0) < _share(turn, each)]
    if len(free) > 1 and turn.meta.busy:
        free = [each for each in free if each.id not in turn.meta.busy] or free
    if len(free) < 2:
        return free[0].id if free else None
    # Ties rotate, or every partition would send its first run to the same worker.
    first = (turn.serial() + turn.number) % len(free)
    return min(free[first:] + free[:first], key=lambda it: loads.get(it.id, 0) / it.capacity).id


def _keeps_patches(turn: Turn, run: Run, worker: WorkerInfo) -> bool:
    """Whether the worker takes the side of each patch that the run was admitted with.

    Code without a patch is older than it, or has retired it. Today's declarations tell which.
    """
    declared = set(turn.plan.workflows[run.workflow].patches)
    theirs = set(worker.patches.get(run.workflow, ()))
    return (declared - theirs).isdisjoint(run.patches) and (theirs - declared).isdisjoint(
        run.retired
    )


def _has_moved_on(turn: Turn, run: Run, worker: WorkerInfo) -> bool:
    """A worker with later code fails a run by name. A run waits for one with earlier code to go."""
    theirs = worker.workflows[run.workflow][0]
    if theirs.isdecimal() and run.version.isdecimal():
        return int(theirs) > int(run.version)
    return run.token > 0 or run.version != turn.plan.workflows[run.workflow].version


def _share(turn: Turn, worker: WorkerInfo) -> int:
    """One run more than its capacity tells a worker that bodies which only wait must give way."""
    if worker.id in turn.meta.busy or not worker.capacity:
        return -(-worker.capacity // turn.partitions)
    return worker.capacity + 1


def is_suspect(turn: Turn, run: Run) -> bool:
    """One more crash would park it, so that crash must be its own."""
    return run.crashes >= max(1, turn.plan.max_crashes - 1)


def is_granted(wait: Wait) -> bool:
    return isinstance(wait.what, ForPermits) and wait.permits == len(wait.what.limits)


def _assign(turn: Turn, run: Run, worker: str) -> None:
    run.worker, run.news, run.skipped = worker, 0, None
    run.token += 1
    move(turn, run, "running")
    turn.assigned.add(worker, run.id)
    tally.add(turn.meta.loads, worker, 1)
    given = input_of(turn, run)
    journal = turn.journal.all(run.id) if run.entries else ()
    waits = turn.waits.all(run.id) if run.waits else ()
    turn.charge(len(given.payload))
    turn.tell(
        worker,
        Task(
            run.id,
            run.token,
            run.workflow,
            given.payload,
            run.start_id,
            run.sent_ms,
            run.generation,
            run.version,
            len(journal),
            run.tenant,
            run.context,
            run.patches,
            tuple([OpenWait(name, it.note, is_granted(it), it.loose) for name, it in waits]),
            run.stopping,
            is_suspect(turn, run),
            turn.number,
            run.batched,
            run.shown,
            {call: bool(token) for call, token in run.begun.items()} if run.begun else None,
            given.step_ids,
            run.accepts_divergence,
            run.new_patches,
        ),
    )
    for _, entry in journal:
        turn.charge(len(entry.value or b""))
        turn.tell(worker, Appended(run.id, run.token, entry))
