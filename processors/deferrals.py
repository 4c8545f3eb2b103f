"""Keeps the input that intake could not take because only other nodes declare its name.

In the middle of a deploy, the node that has intake may lack a workflow or event that the other code
has. It then sends `Defer`, and the input waits here, unread. Whenever other declarations govern,
the input goes back to intake as an ask, and is either taken or deferred again. When its time is up
it goes back for the last time, and is refused like any input with an unknown name.

While the input is *away*, its row stays, and intake's answer ends that. So requests can wait for
the answer (`requests.deferred`), and nodes can tell that later input of that name must wait.

Invariants:
- A deferred input has one row, from its first `Defer` until intake has taken it.
- Those of one name are on one partition, and go back in the order that they were sent.
- The requests that wait in a row are sent on before their start is.
"""

from msgspec.structs import replace

from tidegate.processors.placement import deferred_tally
from tidegate.processors.rows import Deferral
from tidegate.processors.tally import add
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import Deferred, load_ask
from tidegate.schemas.commands import Defer, Undefer
from tidegate.schemas.keys import identity, workflow_address

_HANDOVER_MS = 1000  # for an outdated node to leave intake
_AWAY_MS = 60_000  # after which nothing waits for intake's answer any more


def on_defer(turn: Turn, command: Defer) -> None:
    ask = load_ask(command.ask)
    assert isinstance(ask, Deferred)
    ask.row = ask.row or f"{command.to}\x1f{ask.sent_ms:012x}{turn.serial():012x}"
    if (earlier := turn.deferrals.get(ask.row)) is not None:
        remove(turn, earlier)
    due_ms = turn.now_ms + _HANDOVER_MS
    if command.fingerprint == turn.plan.fingerprint:  # or else its sender no longer governs
        due_ms = max(due_ms, ask.until_ms)
    turn.deferrals.put(ask.row, Deferral(ask, turn.set_timer(Undefer(ask.row), due_ms)))
    if ask.start_id is not None:
        turn.deferred_ids.put(_entry(ask), ask.row)
    turn.charge(len(command.ask))
    add(turn.meta.counts, deferred_tally(ask), 1)


def on_undefer(turn: Turn, command: Undefer) -> None:
    if (row := turn.deferrals.get(command.to)) is not None and row.away:
        remove(turn, row)
    elif row is not None and not command.taken:
        send_back(turn, command.to, row)


def send_back(turn: Turn, key: str, row: Deferral) -> None:
    if row.away:
        return
    _release_requests(turn, row)
    turn.ask(row.ask)
    turn.charge(len(row.ask.value))
    turn.cancel_timer(row.timer)
    timer = turn.set_timer(Undefer(key), turn.now_ms + _AWAY_MS)
    turn.deferrals.put(key, Deferral(replace(row.ask, value=b""), timer, away=True))


def remove(turn: Turn, row: Deferral) -> None:
    _release_requests(turn, row)
    turn.cancel_timer(row.timer)
    turn.deferrals.delete(row.ask.row)
    if row.ask.start_id is not None:
        turn.deferred_ids.delete(_entry(row.ask))
    turn.charge(len(row.ask.value))
    add(turn.meta.counts, deferred_tally(row.ask), -1)


def _release_requests(turn: Turn, row: Deferral) -> None:
    """They begin again at the start's id, where they await it."""
    for request in row.requests or ():
        turn.send(replace(request, to=request.back_to, via="identity", waited=False, back_to=""))


def with_id(turn: Turn, workflow: str, address: str, most: int) -> list[Deferral]:
    """The deferred starts whose id has this address without a tag, oldest first."""
    lead = workflow_address(workflow) + address
    return [turn.deferrals[key] for _, key in turn.deferred_ids.scan(lead, most, f"{lead}~")]


def _entry(ask: Deferred) -> str:
    age = ask.row.rpartition("\x1f")[2]
    return f"{ask.about}{identity(ask.workflow, ask.start_id or '')}{age}"
