"""Publishes starts as dead letters, from which an operator can send them again."""

from msgspec import Raw

from tidegate.processors.turn import Turn
from tidegate.schemas.commands import ReleaseClaim
from tidegate.schemas.records import SignalRecord, StartRecord, raw, start_letter
from tidegate.schemas.starts import RoutedStart


def publish(turn: Turn, start: RoutedStart, why: str, reason: str) -> None:
    """Its retry has a new id, unless it was rejected: that leaves the id free."""
    start_id = start.id if why == "rejected" else f"{start.id[:900]}:retry"
    record = StartRecord(start.workflow, Raw(start.payload), start_id, tenant=start.tenant)
    if context := raw(start.context):
        record.context = context
    if (signal := start.signal) is not None:
        record.signal = SignalRecord(signal.name, Raw(signal.payload))
        if start.route.claim is not None:  # or the retry would be a duplicate of a skipped start
            turn.send(ReleaseClaim(start.route.claim, signal.first or start.ref))
    turn.publish(start_letter(f"{why}-{start.ref}-{start.sent_ms}", record, reason, turn.now_ms))


def publish_unread(turn: Turn, start: RoutedStart, cause: str) -> None:
    """Give up a start whose signal no run will read."""
    assert start.signal is not None
    if not turn.is_closed(start.tenant):
        reason = f"signal {start.signal.name!r} of start {start.id!r} was not read: {cause}"
        turn.note(start.id, "signal_unread", start.workflow, name=start.signal.name, reason=cause)
        publish(turn, start, "unread", reason)
