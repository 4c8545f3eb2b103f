"""Finds the target of a control request, and hands the request to `ops`.

  idempotency key -> start id -> start -> run

A request enters at whichever of these it names, and each hop is a lookup that may send it on to
another partition. `Request.via` says what its address is. A request with no single target goes to
`gather`. Starts come by another topic, so a request may overtake its start. It then waits until all
input that was sent before it has been read, and only then is its target "not found".

Invariants:
- A request that has an id and changes state passes `replies.is_first` before it acts.
- A request that names a tenant finds nothing of another tenant's.
- A request that waits is stored: with its target, in a `Fate`, or as a deadline.
"""

from msgspec.structs import replace

from tidegate.processors.controls import identity
from tidegate.processors.requests import gather, ops, replies
from tidegate.processors.requests.replies import decline
from tidegate.processors.rows import Fate
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import GiveUpOnStart, MessageChecked, Open, Request
from tidegate.schemas.limits import MIB
from tidegate.schemas.stored import dump

KEEP_CANCEL_MS = 600_000
_MOST_EARLY = 1000
_MOST_EARLY_BYTES = 4 * MIB  # they share a row, which must fit in a record


def on_open(turn: Turn, command: Open) -> None:
    if replies.is_first(turn, command):
        on_request(turn, command.request)


def on_request(turn: Turn, request: Request) -> None:
    match request.via:
        case "run":
            _find_run(turn, request)
        case "identity" | "start":
            _find_start(turn, request)
        case "claim":
            _find_claim(turn, request)
        case _:
            gather.begin(turn, request)


def on_message_checked(turn: Turn, verdict: MessageChecked) -> None:
    request = verdict.request
    if request.via == "run" and (run := turn.runs.find(request.to)) and run.checking:
        run.checking -= 1
        turn.runs.save(run.id, run)
    if verdict.problem is None:
        on_request(turn, replace(request, checked=True))
    else:
        decline(turn, request, "rejected", verdict.problem)


def _not_found(turn: Turn, request: Request, more: str = "") -> None:
    decline(turn, request, "not_found", f"nothing is known of {request.subject!r}{more}")


def _find_run(turn: Turn, request: Request) -> None:
    run = turn.runs.find(request.to) or turn.ended.find(request.to)
    if run is not None:
        if request.tenant not in (None, run.tenant):
            _not_found(turn, request)
        elif (request.generation or 0) > run.generation:
            _not_found(turn, request, f" in generation {request.generation}")
        else:
            ops.on_run(turn, run, request)
    elif (job := turn.jobs.find(request.to)) is not None:  # named as the holder of a permit
        _find_start(turn, replace(request, to=job.items[0], via="start"))
    else:
        _not_found(turn, request)


def _find_start(turn: Turn, request: Request) -> None:
    row = turn.starts.get(request.to)
    fate = None if row else turn.fates.get(request.to)
    if row is not None:
        if request.tenant in (None, row.start.tenant) and (request.generation or 1) == 1:
            ops.on_start(turn, row, request)
        else:
            _not_found(turn, request)
    elif fate is None or fate.status in identity.UNCLAIMED:
        _await_start(turn, request, fate or Fate("expected"))
    elif fate.status == "elsewhere":
        turn.send(replace(request, to=fate.ref or "", via="start"))
    elif fate.run_id is None:
        _settled(turn, request, fate)
    elif request.item_only:
        ops.cancel_item(turn, request)
    else:
        _find_run(turn, replace(request, to=fate.run_id, via="run"))


def _settled(turn: Turn, request: Request, fate: Fate) -> None:
    if fate.status == "expected" or request.tenant not in (None, fate.tenant):
        _not_found(turn, request)
    else:
        ops.on_fate(turn, fate, request)


def _await_start(turn: Turn, request: Request, fate: Fate) -> None:
    """Keep a request whose start is unknown, since it may have overtaken that start."""
    if request.via != "identity":
        _settled(turn, request, fate)
        return
    early = [*(fate.requests or ()), request]
    if len(early) > _MOST_EARLY or len(dump(early)) > _MOST_EARLY_BYTES:
        reason = f"too many requests await start {request.subject!r}; send this one again later"
        decline(turn, request, "rejected", reason)
        return
    fate.requests = early
    turn.fates.put(request.to, fate)
    turn.set_deadline(GiveUpOnStart(request.to), turn.now_ms)


def on_give_up(turn: Turn, command: GiveUpOnStart) -> None:
    """Answer the oldest request that awaits a start. All input sent before it has been read."""
    fate = turn.fates.get(command.to)
    if fate is None or not fate.requests:
        return
    request = fate.requests.pop(0)
    turn.fates.put(command.to, fate)
    if request.op in ("cancel", "terminate") and fate.status == "expected":
        fate.cancel = replace(request, caller=None)
        identity.keep(turn, command.to, fate, KEEP_CANCEL_MS)
        _not_found(turn, request, "; if it comes within 10 minutes, it is cancelled")
        return
    _settled(turn, request, fate)
    unneeded = fate.status == "expected" and fate.cancel is None
    expired = fate.expires_ms is not None and fate.expires_ms <= turn.now_ms
    if not fate.requests and (unneeded or expired):
        turn.fates.delete(command.to)


def _find_claim(turn: Turn, request: Request) -> None:
    if (holder := turn.claims.get(request.to)) is not None:
        turn.send(replace(request, to=holder.ref, via="start"))
    elif request.waited:
        _not_found(turn, request)
    else:
        turn.set_deadline(replace(request, waited=True), turn.now_ms)
