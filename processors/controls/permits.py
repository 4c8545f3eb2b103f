"""Concurrency limits and throttles: a key has `limit` permits, and a queue in order of rank.

A key's state is its `Bucket`. `AskPermit` is granted at once if there is room and no queue.
`ReturnPermit` gives a permit back, or leaves the queue. A throttle's permit is returned with the
time of its use, and is then *spent*: it counts against the limit for one more period.

Invariants:
- A permit is granted only while held + spent < limit. A lowered limit takes none back.
- Holders are a set of tickets, so a second return of one ticket does nothing.
- `held` counts the tickets in `Bucket.holders` and in the table `holders`. `waiting` counts the
  rows in `queue`, and `spent` those in `spent`.
- A bucket is in `crowded` exactly while it has a queue. An unused bucket has no row.
- A throttle's count outlives its runs, so its key is stored only as a hash, and in `crowded`.
"""

import math

from tidegate.processors.agenda import due_of
from tidegate.processors.rows import Bucket, Terms, Ticket
from tidegate.processors.tickets import run_id_of
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.commands import AskPermit, PermitGranted, ReturnPermit, ServeBucket
from tidegate.schemas.keys import control_of, key_of, kind_of, masked

OWN_HOLDERS = 16  # holders kept in the bucket's own row, which is written at every change anyway


def stored_at(address: str) -> str:
    """The key of a bucket's rows."""
    return masked(address) if kind_of(address) == "throttle" else address


def terms(turn: Turn, address: str, bucket: Bucket) -> tuple[float, int]:
    """The limit and period that apply to a bucket now. A removed control has no limit.

    Steps bring their own numbers. Where those differ, the strictest apply to all.
    """
    if bucket.limit is not None:
        if binding := _binding(turn, bucket):
            return min(it.limit for it in binding), max(it.period_ms for it in binding)
        return bucket.limit, bucket.period_ms
    rule = turn.plan.limit(control_of(address))
    return (math.inf, 0) if rule is None else (rule.limit, rule.period_ms)


def _binding(turn: Turn, bucket: Bucket) -> list[Terms]:
    """The numbers of the steps that hold, await or have lately spent a permit here."""
    return [each for each in bucket.asked or () if each.tickets or each.until_ms > turn.now_ms]


def _count_terms(
    turn: Turn, bucket: Bucket, ticket: Ticket, change: int, used_ms: int | None = None
) -> None:
    """Count a step's ticket in or out, under the limit and period that it asked for."""
    if ticket.limit is None:
        return
    asked = bucket.asked = _binding(turn, bucket)
    same = (it for it in asked if (it.limit, it.period_ms) == (ticket.limit, ticket.period_ms))
    if (own := next(same, None)) is None:
        asked.append(own := Terms(ticket.limit, ticket.period_ms))
    own.tickets += change
    if used_ms is not None:
        own.until_ms = max(own.until_ms, used_ms + own.period_ms)


def holders(turn: Turn, address: str, bucket: Bucket, most: int) -> list[Ticket]:
    rest = turn.holders.scan(address, most) if bucket.held > len(bucket.holders) else ()
    return [*bucket.holders.values(), *(ticket for _, ticket in rest)][:most]


def on_ask(turn: Turn, ask: AskPermit) -> None:
    address = stored_at(ask.to)
    bucket = turn.buckets.get(address) or Bucket()
    bucket.limit, bucket.period_ms = ask.limit, ask.period_ms
    ticket = Ticket(ask.ticket, ask.workflow, ask.tenant, ask.limit, ask.period_ms)
    _count_terms(turn, bucket, ticket, 1)
    limit, _ = terms(turn, address, bucket)
    if not bucket.waiting and bucket.held + bucket.spent < limit:
        _grant(turn, address, bucket, ticket)
        turn.buckets.put(address, bucket)
        return
    if not bucket.waiting:
        turn.crowded.put(address, ask.to)
    bucket.waiting += 1
    turn.queue.add(address, ask.rank + ask.ticket, ticket)
    if bucket.held >= limit and not bucket.spent:  # only a returned permit can make room
        turn.buckets.put(address, bucket)
    else:
        _serve(turn, address, bucket)
        if turn.queue.get(address, ask.rank + ask.ticket) is None:
            return
    run_id, control, key = run_id_of(ask.ticket), kind_of(address), key_of(ask.to)
    turn.note(run_id, "waiting", ask.workflow, control=control, key=key, limit=limit)


def on_return(turn: Turn, command: ReturnPermit) -> None:
    address, ticket = stored_at(command.to), command.ticket
    bucket = turn.buckets.get(address)
    if bucket is None:
        return
    if holder := _take_back(turn, address, bucket, ticket):
        _count_terms(turn, bucket, holder, -1, command.used_ms)
        if command.used_ms is None:
            turn.count("permits", control_of(address), "", -1)
        else:
            turn.spent.add(address, f"{command.used_ms:012x}{ticket}", command.used_ms)
            bucket.spent += 1
            bucket.last_spent_ms = max(bucket.last_spent_ms, command.used_ms)
    elif waiter := turn.queue.get(address, command.rank + ticket):
        _count_terms(turn, bucket, waiter, -1)
        _dequeue(turn, address, bucket, command.rank + ticket)
    _serve(turn, address, bucket)


def on_serve(turn: Turn, command: ServeBucket) -> None:
    if bucket := turn.buckets.get(command.to):
        turn.cancel_timer(bucket.timer)
        bucket.timer = None
        _serve(turn, command.to, bucket)


def _grant(turn: Turn, address: str, bucket: Bucket, ticket: Ticket) -> None:
    bucket.held += 1
    if len(bucket.holders) < OWN_HOLDERS:
        bucket.holders[ticket.id] = ticket
    else:
        turn.holders.add(address, ticket.id, ticket)
    turn.count("permits", control_of(address), "", 1)
    turn.send(PermitGranted(ticket.id))


def _take_back(turn: Turn, address: str, bucket: Bucket, ticket: str) -> Ticket | None:
    """Remove a ticket from the holders and return it. None if it holds no permit."""
    if (holder := bucket.holders.pop(ticket, None)) is None:
        if (holder := turn.holders.get(address, ticket)) is None:
            return None
        turn.holders.delete(address, ticket)
    bucket.held -= 1
    return holder


def _dequeue(turn: Turn, address: str, bucket: Bucket, name: str) -> None:
    turn.queue.delete(address, name)
    bucket.waiting -= 1
    if not bucket.waiting:
        turn.crowded.delete(address)


def _serve(turn: Turn, address: str, bucket: Bucket) -> None:
    """Grant permits to the queue while there is room, and set a timer for when there is more."""
    if not (bucket.waiting or bucket.spent):
        _save(turn, address, bucket)
        return
    limit, period_ms = terms(turn, address, bucket)
    wake_ms = _expire(turn, address, bucket, period_ms) if bucket.spent else None
    granted = 0
    while bucket.waiting and bucket.held + bucket.spent < limit:
        if granted == CHUNK:
            wake_ms = turn.now_ms
            break
        first = turn.queue.first(address)
        assert first is not None
        _dequeue(turn, address, bucket, first[0])
        _grant(turn, address, bucket, first[1])
        granted += 1
    if wake_ms is not None and not bucket.waiting and wake_ms > turn.now_ms:
        wake_ms = bucket.last_spent_ms + period_ms  # nobody waits, so wake only to delete the row
    if wake_ms is not None and (bucket.timer is None or wake_ms < due_of(bucket.timer)):
        turn.cancel_timer(bucket.timer)
        bucket.timer = turn.set_timer(ServeBucket(address), wake_ms)
    _save(turn, address, bucket)


def _save(turn: Turn, address: str, bucket: Bucket) -> None:
    if bucket.held or bucket.waiting or bucket.spent:
        turn.buckets.put(address, bucket)
    else:
        turn.cancel_timer(bucket.timer)
        turn.buckets.delete(address)


def _expire(turn: Turn, address: str, bucket: Bucket, period_ms: int) -> int | None:
    """Free the spent permits whose period is over. Returns when to do so again, if ever."""
    for _ in range(CHUNK):
        first = turn.spent.first(address)
        assert first is not None
        name, used_ms = first
        if used_ms + period_ms > turn.now_ms:
            return used_ms + period_ms
        turn.spent.delete(address, name)
        turn.count("permits", control_of(address), "", -1)
        turn.charge()
        bucket.spent -= 1
        if not bucket.spent:
            return None
    return turn.now_ms
