"""The only place where the stage of a start or a job changes.

A stage names what is being waited for. The empty stage means "not stored": before the first
wait, and after the last. So whatever never has to wait is never written.

A start only moves forward, and skips the stages that it has no need of. Its last is `job`: from
then on it is an item of a job, and the job's stage tells where it waits. A job moves forward too,
except that a pause takes it back from its permits or from validation, and a new cost to its
permits. It may stay at a stage: to ask the next limit of the same kind, or because its items have
changed. A restart may need validation at any point, and goes on from where it was.

Invariants:
- A start is in `starts`, and a job in `jobs`, exactly while it has a stage.
- The `waiting` tallies count each start once: at its own stage, or at its job's. A restart has
  no items, and counts as one.
"""

from tidegate.processors.permits.bids import asking
from tidegate.processors.rows import Job, JobStage, StartStage, Waiting, control_at
from tidegate.processors.turn import Turn

_START_MOVES: dict[StartStage, tuple[StartStage, ...]] = {
    "": ("job", "", "id", "cancel_on", "delay", "repeat", "debounce", "idempotency_key"),
    "id": ("cancel_on", ""),
    "cancel_on": ("delay", "repeat", "debounce", "idempotency_key", "job", ""),
    "delay": ("repeat", "debounce", "idempotency_key", "job", ""),
    "repeat": ("debounce", ""),
    "debounce": ("idempotency_key", "job", ""),
    "idempotency_key": ("job", ""),
    "job": ("", "job"),  # to another job, when a batch is split or a singleton's heir moves in
}
_UNCOUNTED = ("", "job")  # a job counts its own items

AT_PERMITS: tuple[JobStage, ...] = ("concurrency", "throttle")
_LAST_STAGES: tuple[JobStage, ...] = ("", *AT_PERMITS, "pause", "validation")
_JOB_MOVES: dict[JobStage, tuple[JobStage, ...]] = {
    "": (*_LAST_STAGES, "batch", "rate_limit", "singleton"),
    "batch": (*_LAST_STAGES, "batch", "rate_limit", "singleton"),
    "rate_limit": (*_LAST_STAGES, "rate_limit", "singleton"),
    "pause": (*_LAST_STAGES, "singleton"),
    "singleton": (*_LAST_STAGES, "singleton"),
    "concurrency": _LAST_STAGES,
    "throttle": _LAST_STAGES,
    "validation": (*_LAST_STAGES, "rate_limit", "singleton"),
}


def move_start(turn: Turn, row: Waiting, stage: StartStage) -> None:
    """Move a start to a stage, and store it. The empty stage deletes it."""
    start, was = row.start, row.stage
    assert stage in _START_MOVES[was], f"start {start.id!r} cannot go from {was!r} to {stage!r}"
    if was not in _UNCOUNTED:
        turn.count("waiting", start.workflow, control_at(was), -1)
    if stage not in _UNCOUNTED:
        turn.count("waiting", start.workflow, control_at(stage), 1)
    if not stage:
        if was:
            turn.starts.delete(start.ref)
    elif was:
        turn.starts.put(start.ref, row)
    else:
        turn.starts.add(start.ref, row)
    row.stage = stage
    if turn.on_wait is not None:
        bucket = start.route.debounce if stage == "debounce" else None
        control, counted = control_at(stage), stage not in _UNCOUNTED
        turn.on_wait(start.ref, start.workflow, control, bucket, counted, turn.now_ms)


def move_job(turn: Turn, job: Job, stage: JobStage) -> None:
    """Move a job to a stage, count its items there, and store it. The empty stage deletes it."""
    was = job.stage
    assert stage in _JOB_MOVES[was], f"job {job.id} cannot go from {was!r} to {stage!r}"
    if job.counted:
        turn.count("waiting", job.workflow, was, -job.counted)
    job.stage, job.counted = stage, (len(job.items) or 1) if stage else 0
    if stage:
        turn.count("waiting", job.workflow, stage, job.counted)
        turn.jobs.save(job.id, job)
    else:
        turn.jobs.remove(job.id)
    if turn.on_wait is not None:
        turn.on_wait(job.id, job.workflow, stage, bucket_of(job), job.counted, turn.now_ms)


def bucket_of(job: Job) -> str | None:
    """The address of the permit, batch or singleton that a job waits for, if it waits for one."""
    if job.stage in AT_PERMITS:
        return job.route.permits[asking(job)]
    return {"batch": job.route.batch, "singleton": job.route.singleton}.get(job.stage)
