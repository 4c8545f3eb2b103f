"""Settles a start: writes its receipt, and keeps its fate.

A waiting start ends in `admit` or in `refuse`. Both publish the receipt, delete the `Waiting` row,
and store a `Fate` under the same key. The fate keeps the start's id taken, and tells later requests
what became of the start. It is forgotten with its run, or `keep_runs` after a refusal.

Invariants:
- A start is settled once, and is then at no gate, in no burst, and has no timer.
- Requests and messages that waited on it pass to its run, or are answered.
- A refused start gives up its subscriptions at once. So it does its idempotency key, unless its
  signal goes on as a post.
- The signal of a start that was accepted and never runs is on the ledger as unread.
"""

from msgspec.structs import replace

from tidegate.processors.controls import debounce, identity
from tidegate.processors.events import join
from tidegate.processors.history import counts
from tidegate.processors.requests import inbox
from tidegate.processors.requests.replies import answer
from tidegate.processors.rows import Fate, Run, Waiting
from tidegate.processors.starts import gate, letters
from tidegate.processors.starts.stages import move_start
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import Submit
from tidegate.schemas.commands import (
    ChildEnded,
    Ending,
    Post,
    ReleaseClaim,
    ReleaseId,
    Request,
    Resend,
    SlotEnded,
    SlotRestarted,
)
from tidegate.schemas.keys import workflow_address
from tidegate.schemas.records import Receipt, ReceiptStatus
from tidegate.schemas.starts import ChildOf, ReportOf, RoutedStart, SlotOf
from tidegate.schemas.stored import dump

_RESEND_SKIPPED_MS = 10_000
_MOST_RUN_WAITERS = 4000
_DEAD_LETTERS = ("abandoned", "rejected")  # whoever refuses a start so publishes one
_TURNED_AWAY = ("dropped", "duplicate")  # the receipt tells the sender that nothing was accepted
_CLOSED = "its tenant is being erased; send it again once that is done"


def refuse(
    turn: Turn,
    row: Waiting,
    status: ReceiptStatus,
    reason: str,
    instead: tuple[str, str] | None = None,
    retry_after_ms: int | None = None,
) -> None:
    """Settle a start that will not run. `instead` is the id and address of one that stands in."""
    start = row.start
    leave(turn, row)
    counts.add_refusal(turn, start.workflow, status)
    instead_id, instead_ref = instead or (None, None)
    turn.publish(
        Receipt(
            start_id=start.id,
            workflow=start.workflow,
            status=status,
            instead=instead_id,
            retry_after_ms=retry_after_ms,
            reason=reason,
            at=turn.now_ms,
            tenant=start.tenant,
        )
    )
    fate = Fate(status, None, start.identity, None, start.id, start.workflow, start.tenant)
    fate.reason, fate.at_ms, fate.instead, fate.ref = reason, turn.now_ms, instead_id, instead_ref
    if start.signal is not None and status == "skipped":
        fate.claim = start.route.claim
        turn.send(Post(start.route.singleton or "", start))
    elif row.claiming and start.route.claim:
        leaves_trace = status == "superseded" and start.route.debounce is not None
        fate.claim = start.route.claim if leaves_trace else None
        turn.send(ReleaseClaim(start.route.claim, start.ref, leaves_trace))
    if _leaves_unread(start, status):
        if inbox.brings_post(turn, start):
            letters.publish_unread(turn, start, f"the start was {status}")
        else:
            inbox.refuse(turn, start.ref, inbox.signal_of(start), f"the start was {status}")
    identity.keep(turn, start.ref, fate, turn.plan.keeps_ms(start.workflow))
    if start.watches:
        join.unwatch(turn, start)
    if row.inbox:
        inbox.refuse_all(turn, start.ref, row.inbox, f"the start was {status}")
    for request in row.waiters or ():
        turn.send(replace(request, to=start.ref, via="start"))
    if isinstance(start.origin, ReportOf) and status in ("dropped", "skipped"):
        _resend(turn, start, start.origin, retry_after_ms or _RESEND_SKIPPED_MS)
    elif start.origin is not None:
        tell_origin(turn, start, Ending(start.id, status, reason))


def _leaves_unread(start: RoutedStart, status: ReceiptStatus) -> bool:
    """Whether a refused start has a signal that nothing else accounts for."""
    if start.signal is None or status == "skipped" or status in _DEAD_LETTERS:
        return False
    return start.signal.first is not None or status not in _TURNED_AWAY


def is_taken(turn: Turn, start: RoutedStart, fate: Fate | None) -> bool:
    """Whether another start has the address of one that arrives. `fate` is the row there."""
    return turn.starts.get(start.ref) is not None or (
        fate is not None and fate.status not in identity.UNCLAIMED
    )


def ignore(turn: Turn, start: RoutedStart) -> None:
    """Drop a start whose id is taken. A parent or schedule that sent it is told not to wait."""
    tell_origin(turn, start, Ending(start.id, "duplicate", "its id was used before"))


def turn_away(
    turn: Turn, start: RoutedStart, status: ReceiptStatus = "rejected", reason: str = _CLOSED
) -> None:
    """Refuse a start because its tenant is erased, and keep nothing of it."""
    turn.publish(
        Receipt(
            start_id=start.id,
            workflow=start.workflow,
            status=status,
            reason=reason,
            at=turn.now_ms,
            tenant=start.tenant,
        )
    )
    tell_origin(turn, start, Ending(start.id, status, reason))


def supersede(turn: Turn, row: Waiting, by: Waiting, reason: str) -> None:
    refuse(turn, row, "superseded", reason, (by.start.id, by.start.ref))


def admit(turn: Turn, row: Waiting, run: Run, reason: str) -> None:
    """Settle a start that has become an item of `run`."""
    start = row.start
    if row.stage or row.expiry_timer:
        leave(turn, row)
    turn.publish(
        Receipt(
            start_id=start.id,
            workflow=start.workflow,
            status="admitted",
            run_id=run.id,
            reason=reason,
            at=turn.now_ms,
            tenant=start.tenant,
        )
    )
    fate = Fate("admitted", run.id, start.identity, start.route.claim)
    if run.items > 1:
        fate.at_ms = start.sent_ms  # the run has only its first item's
    if start.watches or start.origin:
        fate.start = start if join.needs_payloads(start) else replace(start, payload=b"")
        if start.signal is not None:
            fate.start = replace(fate.start, signal=None)
        run.linked = True
    turn.fates.put(start.ref, fate)
    if row.waiters:
        _pass_on_waiters(turn, row.waiters, run)
    if row.inbox:
        run.inbox = inbox.move(turn, start.ref, row.inbox, run.id, run.inbox or {})


def _pass_on_waiters(turn: Turn, waiters: list[Request], run: Run) -> None:
    """Move a start's `result` requests to its run, up to a limit.

    A batch gathers those of all its items, and the run's row must fit in a Kafka record.
    """
    kept = run.waiters = run.waiters or []
    for request in waiters:
        if request.op == "watch":
            turn.send(replace(request, to=run.id, via="run"))
        elif len(kept) < _MOST_RUN_WAITERS:
            kept.append(Request(run.id, request.op, "run", request.caller))
        else:
            answer(turn, request.caller, "rejected", reason="too many await this result; ask again")


def leave(turn: Turn, row: Waiting) -> None:
    """Remove a waiting start's row and timers, and take it from its gate and burst.

    The caller takes it out of its job.
    """
    gate.leave(turn, row)
    move_start(turn, row, "")
    turn.cancel_timer(row.delay_timer)
    turn.cancel_timer(row.expiry_timer)
    if row.start.route.debounce:
        debounce.leave(turn, row.start.route.debounce, row.start.ref)


def tell_origin(turn: Turn, start: RoutedStart, ending: Ending) -> None:
    """Tell the parent or schedule that made a start how it ended."""
    if isinstance(start.origin, ChildOf):
        ending = replace(ending, start_id=start.id)
        turn.send(ChildEnded(start.origin.run_id, start.origin.name, ending))
    elif isinstance(start.origin, SlotOf):
        calendar = start.origin.calendar or workflow_address(start.workflow)
        reason = ending.reason if ending.status == "rejected" else None
        turn.send(SlotEnded(calendar, start.origin.slot_ms, ending.status, reason))


def tell_restart(turn: Turn, start: RoutedStart) -> None:
    """Tell the schedule that made a start that its run is not over after all."""
    if isinstance(start.origin, SlotOf):
        calendar = start.origin.calendar or workflow_address(start.workflow)
        turn.send(SlotRestarted(calendar, start.origin.slot_ms, start.workflow))


def _resend(turn: Turn, start: RoutedStart, report: ReportOf, after_ms: int) -> None:
    """Submit a refused failure report again later. It needs a new id: the old is settled."""
    again = ReportOf(report.first_id, report.attempt + 1)
    start_id = f"{again.first_id}:{again.attempt}"
    ask = Submit(
        start.ref, start.workflow, start_id, start.payload, again, start.tenant, start.context
    )
    turn.set_timer(Resend(start.ref, dump(ask)), turn.now_ms + after_ms)


def forget(turn: Turn, ref: str, fate: Fate) -> None:
    """Delete a fate, which frees the start's id and its idempotency key."""
    turn.fates.delete(ref)
    if fate.identity:
        turn.send(ReleaseId(fate.identity, ref))
    if fate.claim:
        turn.send(ReleaseClaim(fate.claim, ref))
