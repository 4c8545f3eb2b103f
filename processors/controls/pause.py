"""Pause: holds the jobs of a workflow, or of one tenant of it, at their homes.

Every partition has its own copy of the pauses. A job is held after its rate limits and before its
singleton, so that a paused job evicts and blocks nobody. Jobs that already wait for permits are
found by a sweep. A workflow that is no longer declared is held in the same way.

Held jobs queue by *group*: the pause's workflow, and its tenant if it has one. When the pause is
lifted the group *drains*: its jobs go on one by one, in the order of their ranks.

Invariants:
- A held job is in one group, and has no permits.
- `meta.held` counts the rows of each group.
- A new job does not overtake a group that is draining.
"""

from tidegate.processors import tally
from tidegate.processors.rows import Job, Pause
from tidegate.processors.store import ONLY
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import DrainHeld, Request, Sweep
from tidegate.schemas.keys import EVERYWHERE

_MARK = "\x1f"


def group_of(workflow: str, tenant: str | None) -> str:
    return f"{workflow}{_MARK}{tenant or ''}"


def parts(group: str) -> tuple[str, str | None]:
    workflow, _, tenant = group.partition(_MARK)
    return workflow, tenant or None


def _blocks(turn: Turn, group: str) -> bool:
    return group in turn.pauses or turn.plan.workflows[parts(group)[0]].gone_ms is not None


def is_abandoned(turn: Turn, workflow: str) -> bool:
    """Whether a workflow has been undeclared for so long that its starts are given up."""
    gone_ms = turn.plan.workflows[workflow].gone_ms
    return gone_ms is not None and gone_ms + turn.plan.abandon_after_ms <= turn.now_ms


def why_gone(workflow: str) -> str:
    return f"workflow {workflow!r} is no longer declared"


def holding(turn: Turn, workflow: str, tenant: str | None, *, newcomer: bool) -> str | None:
    """The group in which a job must wait, if any. A newcomer also joins one that drains."""
    if not (turn.pauses or turn.meta.held or turn.plan.workflows[workflow].gone_ms is not None):
        return None
    groups = [group_of(workflow, None), group_of(workflow, tenant)]
    for group in groups:
        if _blocks(turn, group):
            return group
    return next((group for group in groups if newcomer and group in turn.meta.held), None)


def hold(turn: Turn, job: Job, group: str) -> None:
    job.held = group
    turn.held.add(group, job.rank + job.id, job.id)
    tally.add(turn.meta.held, group, 1)


def let_go(turn: Turn, job: Job) -> None:
    assert job.held is not None
    turn.held.delete(job.held, job.rank + job.id)
    tally.add(turn.meta.held, job.held, -1)
    job.held = None


def next_out(turn: Turn, group: str) -> Job | None:
    """Take the first job out of a group that is no longer paused, and go on draining it."""
    first = None if _blocks(turn, group) else turn.held.first(group)
    if first is None:
        return None
    job = turn.jobs.find(first[1])
    assert job is not None
    let_go(turn, job)
    _drain(turn, group)
    return job


def _drain(turn: Turn, group: str) -> None:
    """Set a timer for a group's next job. Timers fire by rank, so several groups merge in order."""
    if (name := turn.held.first_name(group)) is not None:
        turn.set_timer(DrainHeld(EVERYWHERE, group), turn.now_ms, order=name)


def release(turn: Turn, workflow: str) -> None:
    """Begin to drain each group of a workflow. One that is still paused stays as it is."""
    for group in sorted(turn.meta.held):
        if parts(group)[0] == workflow:
            _drain(turn, group)


def apply(turn: Turn, request: Request) -> None:
    """Pause or unpause on this partition. An unpause lifts only the pause that it names."""
    workflow = request.workflow or ""
    if workflow not in turn.plan.workflows:
        return
    group = group_of(workflow, request.tenant)
    if request.op == "pause":
        turn.pauses.setdefault(group, Pause(turn.now_ms, request.by, request.reason))
        turn.later(Sweep(EVERYWHERE, "paused", [workflow]))
    else:
        turn.pauses.pop(group, None)
        release(turn, workflow)
    _save(turn)


def lift_tenant(turn: Turn, tenant: str) -> int:
    """Forget an erased tenant's pauses. Returns how many, counting each on one partition only."""
    lifted = [group for group in turn.pauses if parts(group)[1] == tenant]
    for group in lifted:
        del turn.pauses[group]
        _save(turn)
    return len(lifted) if turn.number == 0 else 0


def _save(turn: Turn) -> None:
    if turn.pauses:
        turn.pause_sets.put(ONLY, turn.pauses)
    else:
        turn.pause_sets.delete(ONLY)
