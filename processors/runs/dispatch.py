"""Gives ready runs to workers, each to the least loaded worker that can run it.

Runs that need the same code (workflow, version and patches) queue in one *lane*, oldest first, and
lanes are served in rotation. So a backlog, or a run that no worker can take, holds up only its own
lane. `make_ready` assigns a run at once if its lane is empty and a worker has room. `serve` works
through the lanes whenever there may be new room.

Each partition may fill a worker's whole capacity, since it cannot see the others. The worker queues
what is too much, and hands back what it cannot start soon. It is then *busy*, and until it has room
again the partition keeps to its even share. A worker that is full in bytes says so to all.

A task carries the run's payload and whole journal. When a turn has sent `DISPATCH_BYTES` of those,
further runs wait in their lanes, unless they are small, and a timer goes on with them.

Invariants:
- A ready run is in one lane, and a running run is assigned to one worker. `meta.lanes` and
  `meta.loads` count them.
- Each assignment raises the run's token, so that earlier workers' reports no longer count.
- A worker gets the task first, and then the whole journal in order.
- Small runs apart, a command sends at most `DISPATCH_BYTES` and one run, however many it wakes.
"""

from tidegate.processors import tally
from tidegate.processors.permits.bids import asking
from tidegate.processors.rows import Run, Wait
from tidegate.processors.runs.states import input_of, move
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.commands import Dispatch, FindStalls
from tidegate.schemas.keys import EVERYWHERE, PLACE
from tidegate.schemas.limits import MIB
from tidegate.schemas.tasks import Appended, ForPermits, OpenWait, Task, WorkerInfo

DISPATCH_BYTES = 4 * MIB


def lane_of(run: Run) -> str:
    return f"{run.workflow}\x1f{run.version}{run.lane}"


def _queue_key(run: Run) -> str:
    return run.id[PLACE:] + run.id[:PLACE]


def make_ready(turn: Turn, run: Run) -> None:
    """Give a run to a worker, or queue it in its lane."""
    lane = lane_of(run)
    if run.state != "running":
        run.progress_ms = turn.now_ms
    watch_stalls(turn)
    is_small = not run.entries and run.input is not None
    queues = lane in turn.meta.lanes or (turn.dispatched >= DISPATCH_BYTES and not is_small)
    worker = None if queues else _choose(turn, run)
    if worker is not None:
        _assign(turn, run, worker)
        return
    move(turn, run, "ready")
    turn.ready.add(lane, _queue_key(run), run.id)
    tally.add(turn.meta.lanes, lane, 1)


def watch_stalls(turn: Turn) -> None:
    """Set the partition's one timer that looks for stalled runs, unless it is set."""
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


def serve(turn: Turn, command: Dispatch | None = None) -> None:
    """Assign ready runs while workers have room. After `CHUNK`, a further command goes on."""
    if command is not None:
        turn.dispatched = 0  # it comes from a timer, and the turn's budget bounds those
    most, lanes = turn.work + CHUNK, turn.meta.lanes
    while lanes and turn.dispatched < DISPATCH_BYTES:
        if turn.work >= most:
            turn.later(Dispatch(EVERYWHERE))
            return
        for lane in lanes:
            first = turn.ready.first(lane)
            run = first and turn.runs.find(first[1])
            assert run is not None
            if (worker := _choose(turn, run)) is not None:
                lanes[lane] = lanes.pop(lane)  # to the back
                withdraw(turn, run)
                _assign(turn, run, worker)
                break
        else:
            return


def _choose(turn: Turn, run: Run) -> str | None:
    """The least loaded worker that can take a run and has room. None if there is none."""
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
    """Whether a worker that lacks the run's version has later code.

    Such a worker is given the run, and reports the mismatch. With earlier code, the run waits.
    """
    theirs = worker.workflows[run.workflow][0]
    if theirs.isdecimal() and run.version.isdecimal():
        return int(theirs) > int(run.version)
    return run.token > 0 or run.version != turn.plan.workflows[run.workflow].version


def _share(turn: Turn, worker: WorkerInfo) -> int:
    """How many runs this partition may give a worker.

    That is one more than its capacity, which tells it to suspend bodies that only wait. A busy
    worker gets an even share of its capacity.
    """
    if worker.refusing:
        return 0
    if worker.id in turn.meta.busy or not worker.capacity:
        return -(-worker.capacity // turn.partitions)
    return worker.capacity + 1


def is_suspect(turn: Turn, run: Run) -> bool:
    """Whether one more crash would park a run. It then runs apart from other suspects."""
    return run.crashes >= max(1, turn.plan.max_crashes - 1)


def is_granted(wait: Wait) -> bool:
    """Whether this is a wait for permits that has all of them."""
    return isinstance(wait.what, ForPermits) and asking(wait) == len(wait.what.limits)


def _count_sent(turn: Turn, size: int) -> None:
    turn.charge(size)
    if turn.dispatched < DISPATCH_BYTES <= turn.dispatched + size:
        turn.later(Dispatch(EVERYWHERE))  # for the runs that will have to wait
    turn.dispatched += size


def _assign(turn: Turn, run: Run, worker: str) -> None:
    run.worker, run.news, run.skipped = worker, 0, None
    run.token += 1
    move(turn, run, "running")
    turn.assigned.add(worker, run.id)
    tally.add(turn.meta.loads, worker, 1)
    given = input_of(turn, run)
    journal = turn.journal.all(run.id) if run.entries else ()
    waits = turn.waits.all(run.id) if run.waits else ()
    _count_sent(turn, len(given.payload))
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
        _count_sent(turn, len(entry.value or b"") + len(entry.traceback or b""))
        turn.tell(worker, Appended(run.id, run.token, entry))
