"""Batching: collects the starts of one key into one job.

The first start opens a job, and later ones become its items. The batch closes when it is full, has
timed out, has been quiet for long enough, or has no room for the next payload. Then the job goes on
to the other controls, and the next start opens a new one. `starts.route` drives this.

Invariants:
- A key has at most one open batch, which `batches` names.
- An open batch has one timer, and a closed one has none.
- All starts of a key have their home at that key, so no command is needed to collect them.
"""

from tidegate.processors.rows import Job, Waiting
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import BatchDue
from tidegate.schemas.limits import BATCH_BYTES

_OPENING, _CLOSING = b'{"items":[', b"]}"


def payload(items: list[Waiting]) -> bytes:
    return b"".join([_OPENING, b",".join([each.start.payload for each in items]), _CLOSING])


def size_of(row: Waiting) -> int:
    return len(row.start.payload) + 1


def fits(size: int) -> bool:
    return size + len(_OPENING) + len(_CLOSING) <= BATCH_BYTES


def max_size(turn: Turn, job: Job) -> int:
    rule = turn.plan.workflows[job.workflow].batch
    return 1 if rule is None else rule.max_size


def collecting(turn: Turn, address: str) -> Job | None:
    """The open batch of a key, if it has one."""
    job_id = turn.batches.get(address)
    return None if job_id is None else turn.jobs.find(job_id)


def open_batch(turn: Turn, address: str, job: Job) -> None:
    job.opened_ms = job.last_ms = turn.now_ms
    turn.batches.put(address, job.id)
    arm(turn, job)


def due_ms(turn: Turn, job: Job) -> int:
    rule = turn.plan.workflows[job.workflow].batch
    if rule is None or len(job.items) >= rule.max_size:
        return turn.now_ms
    return rule.due_ms(job.opened_ms, job.last_ms)


def arm(turn: Turn, job: Job) -> None:
    """Set the batch's timer. Later items do not move it: if it fires early, it is set again."""
    turn.cancel_timer(job.timer)
    at_ms = max(turn.now_ms, due_ms(turn, job))
    job.timer = turn.set_timer(BatchDue(job.id), at_ms, workflow=job.workflow)
    turn.jobs.save(job.id, job)


def close(turn: Turn, job: Job) -> None:
    assert job.route.batch is not None
    turn.cancel_timer(job.timer)
    job.timer = None
    turn.batches.delete(job.route.batch)
