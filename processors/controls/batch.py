"""Batching: collects the starts of one key into one job.

The first start opens a job, and later ones become its items. The batch closes when it is full, has
timed out, has been quiet for long enough, or has no room for the next payload or cost. Then the job
goes on to the other controls, and the next start opens a new one. `starts.route` drives this.

Invariants:
- A key has at most one open batch, which `batches` names.
- An open batch has one timer, and a closed one has none.
- All starts of a key have their home at that key, so no command is needed to collect them.
"""

import math

import msgspec
from msgspec.structs import replace

from tidegate.processors.rows import Job, Waiting
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import BatchDue
from tidegate.schemas.limits import BATCH_BYTES
from tidegate.schemas.starts import Charge

_OPENING, _CLOSING = b'{"items":[', b"]}"
_decode = msgspec.json.Decoder(dict[str, list[msgspec.Raw]]).decode


def payload(items: list[Waiting]) -> bytes:
    return b"".join([_OPENING, b",".join([each.start.payload for each in items]), _CLOSING])


def items_in(batch: bytes) -> list[bytes]:
    """The payloads of which `payload` made this one."""
    return [bytes(each) for each in _decode(batch)["items"]]


def size_of(row: Waiting) -> int:
    """Its context counts too, since the turn that admits a batch reads all its items."""
    return len(row.start.payload) + len(row.start.context or b"") + 1


def fits(size: int) -> bool:
    return size + len(_OPENING) + len(_CLOSING) <= BATCH_BYTES


def can_afford(turn: Turn, job: Job, row: Waiting) -> bool:
    """Whether one more item would keep a batch within `max_cost`. The first always does."""
    rule = turn.plan.workflows[job.workflow].batch
    cost = job.cost + row.start.route.batch_cost
    return not (rule and rule.max_cost and job.items) or cost <= rule.max_cost


def parts(turn: Turn, job: Job, items: list[Waiting]) -> list[list[Waiting]]:
    """A batch's items, cut to today's size and cost: one part, unless those were lowered."""
    rule = turn.plan.workflows[job.workflow].batch
    most, most_cost = (1, None) if rule is None else (rule.max_size, rule.max_cost)
    found: list[list[Waiting]] = []
    cost = 0
    for row in items:
        cost += row.start.route.batch_cost
        if not found or len(found[-1]) == most or (most_cost is not None and cost > most_cost):
            found.append([])
            cost = row.start.route.batch_cost
        found[-1].append(row)
    return found


def charges_of(items: list[Waiting]) -> dict[str, Charge] | None:
    """The first item's charges, with the sum of all items at each limit that has a cost."""
    if not (first := items[0].start.route.charges):
        return None
    charges = dict(first)
    for bucket, charge in first.items():
        if charge.cost is not None:
            cost = sum([row.start.route.charge_at(bucket).cost or 1 for row in items])
            charges[bucket] = replace(charge, cost=cost)
    return charges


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
    if rule is None or len(job.items) >= rule.max_size or job.cost >= (rule.max_cost or math.inf):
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
