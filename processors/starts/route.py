"""Takes a start from its arrival until it is an item of a job.

  id -> cancel_on -> delay -> repeat -> debounce -> idempotency key -> batch -> job

All of this happens at the start's home. Each function below does one part and calls the next,
unless the start must wait. Then the start is stored with its stage, and a timer or an answer takes
it up again. It skips what its workflow does not declare. `jobs` has the rest of its way.

Invariants:
- A start whose id is taken gets no receipt, and changes nothing.
- Any other start waits, or has exactly one receipt.
- A start is subscribed to its `cancel_on` events, and has met the requests that came before it,
  before any control sees it.
- A start whose idempotency key came before pushes no other out of a burst.
"""

from tidegate.processors import limit_identity, source_repeats
from tidegate.processors.controls import batch, debounce, identity, pause
from tidegate.processors.events import join
from tidegate.processors.requests import targets
from tidegate.processors.rows import Claimant, Job, Waiting
from tidegate.processors.starts import fates, gate, jobs, stopping
from tidegate.processors.starts.stages import move_job, move_start
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.keys import key_of
from tidegate.schemas.starts import ChildOf


def on_arrive(turn: Turn, command: c.Arrive) -> None:
    start = limit_identity.on_arrival(turn.plan, command.start)
    fate = turn.fates.get(start.ref)
    repeated = source_repeats.came_before(turn, start.ref, command.mark)
    if repeated or fates.is_taken(turn, start, fate):
        fates.ignore(turn, start)
        return
    turn.charge(start.size)
    row = Waiting(start, start.sent_ms, turn.now_ms)
    if turn.is_closed(start.tenant):
        fates.turn_away(turn, start)
    elif start.identity is not None:  # intake has sent its claim
        row.pending = 1
        gate.passes(turn, row, "id")
    elif (early := identity.take_requests(turn, start.ref, fate)) or start.watches:
        row.pending = 1
        gate.passes(turn, row, "cancel_on")
        _begin(turn, row, early)
    elif gate.passes(turn, row, "cancel_on"):
        _delay(turn, row)


def on_id_claimed(turn: Turn, verdict: c.IdClaimed) -> None:
    row = turn.starts.get(verdict.to)
    if row is None and verdict.fresh:  # it was a repeat, or was set aside, so free the id again
        identity.free_rejected(turn, verdict.identity, verdict.to)
        for request in verdict.requests or ():
            targets.on_request(turn, request)
    if row is None or row.stage != "id":
        return
    start = row.start
    if verdict.owner != start.ref:
        fates.leave(turn, row)
        fates.ignore(turn, start)
    elif verdict.fresh:
        move_start(turn, row, "cancel_on")
        _begin(turn, row, verdict.requests or [])
    else:  # the claim of a start that has just been forgotten, and whose release is on its way
        turn.send(c.ClaimId(start.identity or "", start.ref))


def _begin(turn: Turn, row: Waiting, early: list[c.Request]) -> None:
    """Go on with a start whose id is its own: subscribe it, and apply the early requests."""
    row.pending += join.watch(turn, row.start, row.start.sent_ms)
    for request in early:
        targets.on_request(turn, request)
    if row.stage:
        gate.answered(turn, row)


def on_answered(turn: Turn, command: c.Command) -> None:
    """Count an answer that a start awaits at its gate."""
    if row := turn.starts.get(command.to):
        gate.answered(turn, row)


def on_open_gate(turn: Turn, command: c.OpenGate) -> None:
    if row := gate.next_out(turn, command.to):
        {"idempotency_key": _join_job, "repeat": _unless_repeat}.get(row.stage, _delay)(turn, row)


def _delay(turn: Turn, row: Waiting) -> None:
    start = row.start
    if pause.is_abandoned(turn, start.workflow):
        stopping.abandon_gone(turn, row)
    elif start.due_ms is None:
        _check_repeat(turn, row)
    else:
        row.arrived_ms = start.due_ms
        over = c.DelayOver(start.ref)
        row.delay_timer = turn.set_timer(over, start.due_ms, workflow=start.workflow)
        move_start(turn, row, "delay")


def on_delay_over(turn: Turn, command: c.DelayOver) -> None:
    row = turn.starts[command.to]
    row.delay_timer, row.first_ms = None, turn.now_ms
    _check_repeat(turn, row)


def _check_repeat(turn: Turn, row: Waiting) -> None:
    """Before a start joins a burst, ask whether its idempotency key is taken."""
    start = row.start
    if start.route.debounce is None or start.route.claim is None:
        _debounce(turn, row)
        return
    row.pending, row.claiming = row.pending + 1, True
    child = isinstance(start.origin, ChildOf)
    turn.send(c.Claim(start.route.claim, start.ref, start.id, child=child, peek=True))
    gate.passes(turn, row, "repeat")


def _unless_repeat(turn: Turn, row: Waiting) -> None:
    first, row.repeats = row.repeats, None
    if first is not None and debounce.is_redelivery(turn, row, first):
        fates.refuse(turn, row, "duplicate", "idempotency_key", (first.start_id, first.ref))
    else:
        _debounce(turn, row)


def _debounce(turn: Turn, row: Waiting) -> None:
    address = row.start.route.debounce
    if address is not None:
        move_start(turn, row, "debounce")
        if previous := debounce.join(turn, address, row):
            fates.supersede(turn, previous, row, "debounce")
    stopping.arm_expiry(turn, row)
    if address is None:
        _claim(turn, row)


def on_burst_due(turn: Turn, due: c.BurstDue) -> None:
    if row := debounce.winner(turn, due):
        _claim(turn, row)


def _claim(turn: Turn, row: Waiting) -> None:
    """Claim the start's idempotency key, if it has one."""
    start, claim = row.start, row.start.route.claim
    if claim is None:
        _join_job(turn, row)
        return
    row.claiming = True
    earlier = debounce.earlier(turn, start.route.debounce) if start.route.debounce else None
    if earlier is not None and earlier.start.route.claim == claim:
        # It replaces the key's holder. Waiting for an answer would let that holder run first.
        turn.send(c.Claim(claim, start.ref, start.id, heir_of=earlier.start.ref))
        _join_job(turn, row)
        return
    row.pending += 1
    gate.passes(turn, row, "idempotency_key")
    if start.after is None:
        on_may_claim(turn, c.MayClaim(start.ref))
    else:
        turn.send(c.AwaitClaim(start.after, start.ref))


def on_may_claim(turn: Turn, command: c.MayClaim) -> None:
    row = turn.starts.get(command.to)
    if row is not None and row.stage == "idempotency_key" and (claim := row.start.route.claim):
        start = row.start
        turn.send(c.Claim(claim, start.ref, start.id, child=isinstance(start.origin, ChildOf)))


def on_claimed(turn: Turn, verdict: c.Claimed) -> None:
    row = turn.starts.get(verdict.to)
    if row is None or row.stage not in ("repeat", "idempotency_key"):
        return
    if verdict.instead is None or verdict.instead_ref is None:
        gate.answered(turn, row)
    elif row.stage == "repeat":  # it is judged once those ahead of it have joined their bursts
        row.repeats = Claimant(verdict.instead_ref, verdict.instead, verdict.holds)
        gate.answered(turn, row)
    else:
        row.claiming = False
        fates.refuse(
            turn, row, "duplicate", "idempotency_key", (verdict.instead, verdict.instead_ref)
        )


def _join_job(turn: Turn, row: Waiting) -> None:
    """Put a start into a job: that of the debounced start it replaces, a batch, or its own."""
    route = row.start.route
    if route.debounce is not None:
        earlier = debounce.earlier(turn, route.debounce)
        if earlier is not None and earlier.first_ms > row.first_ms:  # it overtook this one's claim
            earlier.collapsed += row.collapsed
            turn.starts.put(earlier.start.ref, earlier)
            fates.supersede(turn, row, earlier, "debounce")
            return
        debounce.remember(turn, route.debounce, row)
        if earlier is not None and _replace(turn, earlier, row):
            return
    if route.batch is None:
        jobs.enter(turn, row)
    else:
        _collect(turn, route.batch, row)


def _replace(turn: Turn, earlier: Waiting, row: Waiting) -> bool:
    """Supersede the winner of an earlier burst. True if the start has taken its place."""
    job = turn.jobs.find(earlier.job or "")
    assert job is not None
    row.collapsed += earlier.collapsed
    at = jobs.take_item(job, earlier)
    fates.supersede(turn, earlier, row, "debounce")
    same = _has_room(turn, job, row) and row.start.route.queues_like(earlier.start.route)
    if same:
        jobs.add_item(turn, job, row, at)
    jobs.items_changed(turn, job)
    return same


def _has_room(turn: Turn, job: Job, row: Waiting) -> bool:
    fits = batch.fits(job.size + batch.size_of(row)) and batch.can_afford(turn, job, row)
    return fits and jobs.may_hold(turn, job, row)


def _collect(turn: Turn, address: str, row: Waiting) -> None:
    """Add a start to its key's open batch, or to a new one."""
    job = batch.collecting(turn, address)
    if job is not None and not _has_room(turn, job, row):
        jobs.close_batch(turn, job)
        job = None
    if job is None:
        job = jobs.new_job(turn, row)
        batch.open_batch(turn, address, job)
        turn.note(job.id, "waiting", job.workflow, control="batch", key=key_of(address))
    jobs.add_item(turn, job, row)
    job.last_ms = turn.now_ms
    move_job(turn, job, "batch")
    if batch.due_ms(turn, job) <= turn.now_ms:
        jobs.close_batch(turn, job)


def on_batch_due(turn: Turn, due: c.BatchDue) -> None:
    job = turn.jobs.find(due.to)
    assert job is not None
    if batch.due_ms(turn, job) > turn.now_ms:
        batch.arm(turn, job)
    else:
        jobs.close_batch(turn, job)
