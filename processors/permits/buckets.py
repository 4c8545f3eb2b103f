"""One key of a concurrency limit or throttle: it grants units, and keeps a queue.

A throttle's permit is returned with the time of its use, and is then *spent*: it counts against
the limit for one more period.

Invariants:
- A permit is granted only while held + spent + its cost <= limit, and the bucket is not on hold.
  A lowered limit takes none back.
- A ticket holds, waits or has lent here, and never two of those.
- An unused bucket has no row.
- A throttle's count outlives its runs, so its key is stored only as a hash, and in `crowded`.
"""

from tidegate.processors.agenda import due_of
from tidegate.processors.permits import counter, loans, queue, shares, stale_costs, terms
from tidegate.processors.rows import Bucket, Loan, Ticket
from tidegate.processors.tickets import is_returning, run_id_of
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas import commands as c
from tidegate.schemas.keys import control_of, key_of, kind_of, masked
from tidegate.schemas.starts import UNIT


def stored_at(address: str) -> str:
    """The key of a bucket's rows."""
    return masked(address) if kind_of(address) == "throttle" else address


def on_ask(turn: Turn, ask: c.AskPermit) -> None:
    address, charge = stored_at(ask.to), ask.charge or UNIT
    bucket = turn.buckets.get(address) or Bucket()
    bucket.limit, bucket.period_ms = ask.limit, ask.period_ms
    ticket = Ticket(ask.ticket, ask.workflow, ask.tenant, ask.limit, ask.period_ms)
    ticket.cost, ticket.others = charge.cost or 1, ask.others
    if is_returning(ask.rank):
        _take_back(turn, address, bucket, ask.ticket)
    terms.count(turn, bucket, ticket, 1)
    limit, _ = terms.of(turn, address, bucket)
    is_clear = not (bucket.waiting or bucket.loans or bucket.hold_ms)
    if is_clear and bucket.held + bucket.spent + ticket.cost <= limit:
        _grant(turn, address, bucket, ticket)
        turn.buckets.put(address, bucket)
        return
    ticket.rank, ticket.share, ticket.weight = ask.rank, charge.share, charge.weight
    ticket.tell, ticket.workers = ask.tell, ask.workers
    queue.add(turn, address, bucket, ticket, ask.to)
    if 0 < limit < ticket.cost:
        _set_apart(turn, address, bucket, ticket)
        _serve(turn, address, bucket)
    elif not _waits(turn, address, bucket, ask, ticket, limit):
        return
    run_id, control, key = run_id_of(ask.ticket), kind_of(address), key_of(ask.to)
    turn.note(run_id, "waiting", ask.workflow, control=control, key=key, limit=limit)


def _waits(
    turn: Turn, address: str, bucket: Bucket, ask: c.AskPermit, ticket: Ticket, limit: float
) -> bool:
    """Serve a ticket that has joined the queue, refuse it, or tell it that it waits."""
    if is_full := bucket.held >= limit and not bucket.spent:  # only a return can make room
        turn.buckets.put(address, bucket)
    is_served = not is_full and ticket.id in _serve(turn, address, bucket)
    if is_served and not loans.has(turn, address, bucket, ticket.id):
        return False
    if ask.droppable and _are_too_many(turn, address, bucket, ticket.share):
        on_return(turn, c.ReturnPermit(ask.to, ticket.id, ask.rank, None, ask.charge))
        turn.send(c.PermitRefused(ticket.id, ask.to))
        return False
    if ticket.tell and not is_served:
        first = queue.first(turn, address, bucket)
        turn.send(c.PermitQueued(ticket.id, first is not None and first.id == ticket.id))
    return not is_served


def _are_too_many(turn: Turn, address: str, bucket: Bucket, share: str | None) -> bool:
    """Those that have gone on to wait at another limit count too, but in no share."""
    if (most := terms.max_waiting(turn, address)) is None:
        return False
    if share is not None:
        return shares.waiting(turn, address, share) > most
    return bucket.waiting - bucket.oversize + bucket.loans > most


def _take_back(
    turn: Turn, address: str, bucket: Bucket, ticket: str, used_ms: int | None = None
) -> int | None:
    """End a ticket's hold or loan, and give its cost. None if it has neither."""
    if (loan := loans.remove(turn, address, bucket, ticket)) is not None:
        return loan.cost
    if (holder := counter.release(turn, address, bucket, ticket)) is None:
        return None
    terms.count(turn, bucket, holder, -1, used_ms)
    return holder.cost


def on_return(turn: Turn, command: c.ReturnPermit) -> None:
    address, ticket, used_ms = stored_at(command.to), command.ticket, command.used_ms
    if (bucket := turn.buckets.get(address)) is None:
        return
    if (cost := _take_back(turn, address, bucket, ticket, used_ms)) is not None:
        if used_ms is not None:
            counter.spend(turn, address, bucket, ticket, used_ms, cost)
    elif bucket.waiting:
        charge = command.charge or UNIT
        if waiter := queue.withdraw(turn, address, bucket, ticket, command.rank, charge):
            terms.count(turn, bucket, waiter, -1)
    _serve(turn, address, bucket)


def on_lend(turn: Turn, command: c.LendPermit) -> None:
    address = stored_at(command.to)
    bucket = turn.buckets.get(address) or Bucket()
    _take_back(turn, address, bucket, command.ticket)
    loan = Loan(command.waits_at, command.rank, command.cost)
    loans.add(turn, address, bucket, command.ticket, loan)
    _serve(turn, address, bucket)


def on_settle(turn: Turn, command: c.SettlePermit) -> None:
    address = stored_at(command.to)
    bucket = turn.buckets.get(address) or Bucket()
    if command.used_ms + terms.of(turn, address, bucket)[1] > turn.now_ms:
        counter.settle(turn, address, bucket, command.ticket, command.used_ms, command.cost)
        _serve(turn, address, bucket)


def on_hold(turn: Turn, command: c.HoldBucket) -> None:
    address = stored_at(command.to)
    bucket = turn.buckets.get(address) or Bucket()
    _set_hold(turn, address, bucket, max(bucket.hold_ms, command.until_ms))
    _serve(turn, address, bucket)


def _set_hold(turn: Turn, address: str, bucket: Bucket, until_ms: int) -> None:
    if change := bool(until_ms) - bool(bucket.hold_ms):
        turn.count("permits", control_of(address), "on_hold", change)
    bucket.hold_ms = until_ms


def on_serve(turn: Turn, command: c.ServeBucket) -> None:
    if bucket := turn.buckets.get(command.to):
        turn.cancel_timer(bucket.timer)
        bucket.timer = None
        _serve(turn, command.to, bucket)


def _grant(turn: Turn, address: str, bucket: Bucket, ticket: Ticket) -> None:
    """One that would only pass others on its way to their limit is granted on loan."""
    follows = bucket.loans and not is_returning(ticket.rank)
    if follows and (other := loans.followed_by(turn, address, ticket)):
        terms.count(turn, bucket, ticket, -1)
        loans.add(turn, address, bucket, ticket.id, Loan(other, ticket.rank, ticket.cost))
        turn.send(c.PermitGranted(ticket.id, lent=True))
    else:
        ticket.rank, ticket.share, ticket.others = "", None, ()  # a holder's row stays small
        ticket.workers = ""
        counter.hold(turn, address, bucket, ticket)
        turn.send(c.PermitGranted(ticket.id))


def _set_apart(turn: Turn, address: str, bucket: Bucket, ticket: Ticket) -> None:
    """A step's own numbers no longer bind, or no deploy could raise the limit for it."""
    terms.count(turn, bucket, ticket, -1)
    ticket.limit = None
    queue.set_apart(turn, address, bucket, ticket)
    stale_costs.doubt(turn, ticket)
    if ticket.tell:
        turn.send(c.PermitQueued(ticket.id, oversize=True))


def _serve(turn: Turn, address: str, bucket: Bucket) -> list[str]:
    """Grant permits while there is room, and set a timer for when there is more.

    It stores the bucket, and returns the tickets that it has served.
    """
    served: list[str] = []
    if bucket.waiting or bucket.spent or bucket.hold_ms:
        limit, period_ms = terms.of(turn, address, bucket)
        wake_ms = counter.expire(turn, address, bucket, period_ms)
        if bucket.hold_ms > turn.now_ms:
            wake_ms = bucket.hold_ms
        else:
            _set_hold(turn, address, bucket, 0)
            if not _serve_queue(turn, address, bucket, limit, served):
                wake_ms = turn.now_ms
            elif wake_ms is not None and wake_ms > turn.now_ms and not bucket.waiting:
                wake_ms = bucket.last_spent_ms + period_ms  # only to delete the row
        if wake_ms is not None and (bucket.timer is None or wake_ms < due_of(bucket.timer)):
            turn.cancel_timer(bucket.timer)
            bucket.timer = turn.set_timer(c.ServeBucket(address), wake_ms)
    if bucket.held or bucket.waiting or bucket.spent or bucket.loans or bucket.hold_ms:
        turn.buckets.put(address, bucket)
    else:
        turn.cancel_timer(bucket.timer)
        turn.buckets.delete(address)
    return served


def _serve_queue(turn: Turn, address: str, bucket: Bucket, limit: float, served: list[str]) -> bool:
    """False if there is more to do than one command may."""
    for _ in range(CHUNK):
        if bucket.oversize and queue.bring_back(turn, address, bucket, limit):
            continue
        if not limit or (first := queue.first(turn, address, bucket)) is None:
            return True
        if first.cost > limit:
            _set_apart(turn, address, bucket, first)
            limit, _ = terms.of(turn, address, bucket)
            continue
        room = limit - bucket.held - bucket.spent - first.cost
        if room < 0 or (bucket.loans and room < loans.ahead_of(turn, address, bucket, first)):
            stale_costs.doubt_first(turn, bucket, first)
            return True
        queue.take(turn, address, bucket, first)
        served.append(first.id)
        _grant(turn, address, bucket, first)
    return False
