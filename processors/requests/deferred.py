"""What requests and `erase` do to starts that are deferred. See `deferrals`.

A request whose start is unknown looks here, and then once more where it came from, since the start
may have arrived meanwhile. Nobody has read a deferred start's payload. So its keys are
unknown, and so is its tenant unless its record names one.

Invariants:
- No cancel is told "not found" of a start that is deferred.
- A start that was deferred when its tenant was erased never runs.
"""

from msgspec.structs import replace

from tidegate.processors import deferrals
from tidegate.processors.requests import describe, ops, watches
from tidegate.processors.requests.replies import decline
from tidegate.processors.rows import Deferral, Waiting
from tidegate.processors.starts import fates
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.asks import Deferred, Submit, load_ask
from tidegate.schemas.commands import Request, Withdraw
from tidegate.schemas.keys import NO_TENANT, UNTAGGED, covers, identity, tag, workflow_address
from tidegate.schemas.limits import MIB
from tidegate.schemas.starts import Route, RoutedStart, is_before
from tidegate.schemas.stored import dump

_MOST_REQUESTS = 100
_MOST_REQUEST_BYTES = MIB  # they share the start's row


def looks(turn: Turn, request: Request) -> bool:
    """Send a request that has found nothing to look here. False if it has looked."""
    if request.back_to or request.workflow is None:
        return False
    via, back_to = f"deferred {request.via}", request.to
    turn.send(replace(request, to=workflow_address(request.workflow), via=via, back_to=back_to))
    return True


def find_holder(turn: Turn, request: Request) -> None:
    workflow, via = request.workflow or "", request.via.removeprefix("deferred ")
    if request.op in ops.STOPS and turn.counts_any("waiting", workflow, "deploy"):
        reason = (
            f"starts of {workflow!r} wait for a node that declares it, so their keys "
            f"are not known yet; name the start by its id, or {request.op} it after the deploy"
        )
        decline(turn, request, "rejected", reason)
    else:
        turn.send(replace(request, to=request.back_to, via=via))


def candidates(turn: Turn, request: Request) -> list[Deferral]:
    """The starts that a request may mean. Several of one tenant are repeats of the first."""
    rows = deferrals.with_id(turn, request.workflow or "", request.back_to[:UNTAGGED], CHUNK)
    rows = [it for it in rows if (request.generation or 1) == 1 and _was_sent(it.ask, request)]
    own = [it for it in rows if covers(request.tenant, it.ask.tenant)]
    if own or request.op == "describe":
        return own
    return [it for it in rows if it.ask.tenant is None and request.tenant != NO_TENANT]


def _was_sent(ask: Deferred, request: Request) -> bool:
    return request.sent_ms is None or is_before(ask.sent_ms, 0, request.sent_ms, request.order)


def on_starts(turn: Turn, rows: list[Deferral], request: Request) -> None:
    """Act on the `candidates` of one tenant."""
    ask = rows[0].ask
    away = next((it for it in rows if it.away), None)
    is_watch = request.op == "watch" and not request.cursor and covers(request.tenant, ask.tenant)
    if request.op == "describe":
        describe.without_run(turn, request, describe.deferred_summary(ask))
    elif is_watch and watches.tell(turn, request, describe.deferred_summary(ask)):
        pass
    elif request.op in ops.STOPS and away is None and covers(request.tenant, ask.tenant):
        start = _as_start(ask)
        turn.send(Withdraw(start.ref, start, request.reason or request.op, request))
        for row in rows:
            deferrals.remove(turn, row)
    else:
        _keep(turn, away or rows[0], request)


def _keep(turn: Turn, row: Deferral, request: Request) -> None:
    """Keep a request until intake has read its start."""
    requests = [*(row.requests or ()), request]
    if len(requests) > _MOST_REQUESTS or len(dump(requests)) > _MOST_REQUEST_BYTES:
        reason = f"too many requests await start {request.subject!r}; send this one again later"
        decline(turn, request, "rejected", reason)
    else:
        row.requests = requests
        turn.deferrals.put(row.ask.row, row)


def _as_start(ask: Deferred) -> RoutedStart:
    """As much of a start as it takes to settle it."""
    start_id = ask.start_id or ""
    ref = identity(ask.workflow, start_id, ask.tenant)
    start = RoutedStart(ref, start_id, ask.workflow, b"", ask.sent_ms, "", Route())
    start.tenant = ask.tenant
    if ask.topic == "asks" and isinstance(submit := load_ask(ask.value), Submit):
        start.origin = submit.origin
    return start


def on_withdraw(turn: Turn, command: Withdraw) -> None:
    start, request = command.start, command.request
    fate = turn.fates.get(start.ref)
    if request is None:
        fates.turn_away(turn, start, "cancelled", command.reason)
    elif fates.is_taken(turn, start, fate):
        fates.ignore(turn, start)
        turn.send(replace(request, to=start.ref, via="start"))
    else:
        row = Waiting(start, start.sent_ms, turn.now_ms, waiters=fate.requests if fate else None)
        fates.refuse(turn, row, "cancelled", command.reason)
        ops.record(turn, request, start.id, start.workflow)


def erase(turn: Turn, tenant: str, row: Deferral, reason: str) -> bool:
    """Delete a tenant's deferred input. Mark any that may be its own, for intake to drop if so.

    False if it is not known to be the tenant's. `row` must not be away.
    """
    ask = row.ask
    if ask.tenant is None and tag(tenant) not in ask.erased:
        ask.erased += (tag(tenant),)
        turn.deferrals.put(ask.row, row)
    if ask.tenant != tenant:
        return False
    deferrals.remove(turn, row)
    if ask.start_id is not None:
        fates.turn_away(turn, _as_start(ask), "cancelled", reason)
    return True
