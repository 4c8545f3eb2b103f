"""Keeps the input that intake could not take because only other nodes declare its name.

In the middle of a deploy, the node that has intake may lack a workflow or event that the other code
has. It then sends `Defer`, and the input waits here, unread. Whenever other declarations govern,
the input goes back to intake as an ask, and is either taken or deferred again. When its time is up
it goes back for the last time, and is refused like any input with an unknown name.

Invariants:
- A deferred input is in one row, or on its way to or from intake.
- Those of one name are on one partition, and go back in the order that they were sent.
"""

from tidegate.processors.placement import deferred_tally
from tidegate.processors.rows import Deferral
from tidegate.processors.tally import add
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import Deferred, load_ask
from tidegate.schemas.commands import Defer, Undefer
from tidegate.schemas.records import Receipt

_HANDOVER_MS = 1000  # for an outdated node to leave intake


def on_defer(turn: Turn, command: Defer) -> None:
    ask = load_ask(command.ask)
    assert isinstance(ask, Deferred)
    key = f"{command.to}\x1f{ask.sent_ms:012x}{turn.serial():012x}"
    due_ms = turn.now_ms + _HANDOVER_MS
    if command.fingerprint == turn.plan.fingerprint:  # or else its sender no longer governs
        due_ms = max(due_ms, ask.until_ms)
    timer = turn.set_timer(Undefer(key), due_ms)
    turn.deferrals.add(key, Deferral(ask, timer))
    turn.charge(len(command.ask))
    add(turn.meta.counts, deferred_tally(ask), 1)


def on_undefer(turn: Turn, command: Undefer) -> None:
    send_back(turn, command.to, turn.deferrals[command.to])


def send_back(turn: Turn, key: str, row: Deferral) -> None:
    _remove(turn, key, row)
    turn.ask(row.ask)


def cancel(turn: Turn, key: str, row: Deferral, reason: str) -> None:
    _remove(turn, key, row)
    if (ask := row.ask).start_id is not None:
        turn.publish(
            Receipt(
                start_id=ask.start_id,
                workflow=ask.workflow,
                status="cancelled",
                reason=reason,
                at=turn.now_ms,
                tenant=ask.tenant,
            )
        )


def _remove(turn: Turn, key: str, row: Deferral) -> None:
    turn.cancel_timer(row.timer)
    turn.deferrals.delete(key)
    turn.charge(len(row.ask.value))
    add(turn.meta.counts, deferred_tally(row.ask), -1)
