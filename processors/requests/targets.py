"""Finds the target of a control request, and hands the request to `ops`.

  idempotency key -> start id -> start -> run
  singleton key -> its holder, a start or a run

A request enters at whichever of these it names, and each hop is a lookup that may send it on to
another partition. `Request.via` says what its address is. A request with no single target goes to
`gather`. Starts come by another topic, so a request may overtake its start. It then waits until all
input that was sent before it has been read, and looks among the starts that are `deferred`. Only
then is its target "not found".

A request comes to the address of an id or key without a tenant's tag. If it names no tenant, it
goes on to the one tenant that has the id or key.

Invariants:
- A request that has an id and changes state passes `replies.is_first` before it acts.
- A request that names a tenant finds nothing of another tenant's.
- A cancel or terminate stops no start that was sent after it, and no other start of a batch.
- A request that waits is stored: with its target, in a `Fate`, or as a deadline.
"""

from typing import TypeVar

from msgspec.structs import replace

from tidegate.processors.controls import identity
from tidegate.processors.history import bundles
from tidegate.processors.requests import deferred, erase, gather, ops, replies, schedules
from tidegate.processors.requests.replies import decline, decline_ambiguous
from tidegate.processors.rows import Fate, Run
from tidegate.processors.runs import undeclared
from tidegate.processors.tables import Table
from tidegate.processors.tickets import run_id_of
from tidegate.processors.turn import CHUNK, Turn
from tidegate.schemas.commands import GiveUpOnStart, MessageChecked, Open, Request
from tidegate.schemas.keys import TAG_MARK, UNTAGGED, covers, key_of, scoped, tag
from tidegate.schemas.limits import MIB
from tidegate.schemas.starts import is_before
from tidegate.schemas.stored import dump

R = TypeVar("R")
_MOST_EARLY = 1000
_MOST_EARLY_BYTES = 4 * MIB  # they share a row, which must fit in a record


def on_open(turn: Turn, command: Open) -> None:
    if replies.is_first(turn, command):
        on_request(turn, command.request)


def on_request(turn: Turn, request: Request) -> None:
    match request.via:
        case "run":
            _find_run(turn, request)
        case "identity":
            _find_identity(turn, request)
        case "start":
            _find_start(turn, request)
        case "claim" | "singleton":
            _find_holder(turn, request)
        case "deferred identity":
            _find_deferred(turn, request)
        case "deferred claim" | "deferred singleton":
            deferred.find_holder(turn, request)
        case "tenant":
            erase.begin(turn, request)
        case "schedule":
            schedules.at_id(turn, request)
        case "refused":
            decline(turn, request, "rejected", request.reason or "")
        case "limit" | "override" | "dormant":
            gather.change_limit(turn, request)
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
    if request.via == "run" and (run := turn.runs.find(request.to)):
        undeclared.wake(turn, run)


def _not_found(turn: Turn, request: Request, more: str = "") -> None:
    decline(turn, request, "not_found", f"nothing is known of {request.subject!r}{more}")


def _may_see(turn: Turn, request: Request, owner: str | None) -> bool:
    """Whether the request may act on this tenant's work. If not, it is declined."""
    if not covers(request.tenant, owner):
        _not_found(turn, request)
        return False
    if request.caller is not None and owner is not None:
        request.caller = replace(request.caller, about=tag(owner))
    return True


def _came_later(turn: Turn, request: Request, sent_ms: int, order: int = 0) -> bool:
    """Whether a start was sent after this cancel, which is then declined."""
    if request.sent_ms is None or is_before(sent_ms, order, request.sent_ms, request.order):
        return False
    _not_found(turn, request, " that was sent before this request")
    return True


def _find_run(turn: Turn, request: Request) -> None:
    if (run := bundles.find(turn, request.to)) is not None:
        if not _came_later(turn, request, run.sent_ms):
            _on_run(turn, run, request)
    elif (job := turn.jobs.find(request.to)) is not None:  # the holder of a permit or singleton
        _find_start(turn, replace(request, to=job.items[0], via="start"))
    else:
        _not_found(turn, request)


def _on_run(turn: Turn, run: Run, request: Request) -> None:
    if (request.generation or 0) > run.generation and covers(request.tenant, run.tenant):
        _not_found(turn, request, f" in generation {request.generation}")
    elif _may_see(turn, request, run.tenant):
        ops.on_run(turn, run, request)


def _find_identity(turn: Turn, request: Request) -> None:
    bare = request.to[:UNTAGGED]
    found = identity.owners(turn, bare) if request.tenant is None else [bare + tag(request.tenant)]
    if len(found) > 1:
        decline_ambiguous(turn, request)
    else:
        _find_start(turn, replace(request, to=found[0] if found else bare))


def _find_deferred(turn: Turn, request: Request) -> None:
    rows = deferred.candidates(turn, request)
    if not rows:
        turn.send(replace(request, to=request.back_to, via="identity"))
    elif len({each.ask.tenant for each in rows}) > 1:
        decline_ambiguous(turn, request)
    else:
        if request.caller is not None:
            request.caller = replace(request.caller, about=tag(rows[0].ask.tenant))
        deferred.on_starts(turn, rows, request)


def _find_start(turn: Turn, request: Request) -> None:
    row = turn.starts.get(request.to)
    fate = None if row else turn.fates.get(request.to)
    if row is not None:
        start = row.start
        if (request.generation or 1) != 1:
            _not_found(turn, request)
        elif _may_see(turn, request, start.tenant) and not _came_later(
            turn, request, start.sent_ms, start.order
        ):
            ops.on_start(turn, row, request)
    elif fate is None or fate.status in identity.UNCLAIMED:
        _await_start(turn, request, fate or Fate("expected"))
    elif fate.status == "elsewhere":
        turn.send(replace(request, to=fate.ref or "", via="start"))
    elif fate.run_id is None:
        _settled(turn, request, fate)
    elif request.item_only:
        ops.cancel_item(turn, request)
    else:
        _find_run_of(turn, request, fate, fate.run_id)


def _find_run_of(turn: Turn, request: Request, fate: Fate, run_id: str) -> None:
    """Go on from a start to the run that it became."""
    run = bundles.find(turn, run_id)
    assert run is not None
    if request.op in ops.STOPS and covers(request.tenant, run.tenant):
        if _came_later(turn, request, fate.at_ms or run.sent_ms):
            return
        is_live = run.state != "ended" or turn.jobs.find(run_id) is not None
        if is_live and (others := run.items - (not fate.cancelled)):
            reason = (
                f"{request.subject!r} is an item of run {run_id}, a batch with {others:,} more; "
                f"{request.op} that run to stop them all"
            )
            decline(turn, request, "rejected", reason)
            return
    _on_run(turn, run, replace(request, to=run_id, via="run"))


def _settled(turn: Turn, request: Request, fate: Fate) -> None:
    if fate.status == "expected":
        _not_found(turn, request)
    elif _may_see(turn, request, fate.tenant):
        ops.on_fate(turn, fate, request)


def _await_start(turn: Turn, request: Request, fate: Fate) -> None:
    """Keep a request whose start is unknown, since it may have overtaken that start."""
    if request.via != "identity" or request.waited:
        if request.via != "identity" or not deferred.looks(turn, request):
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
    if fate is None or fate.status not in identity.UNCLAIMED:
        return
    request = fate.requests.pop(0) if fate.requests else None
    turn.fates.put(command.to, fate)
    if request is not None:
        _find_identity(turn, replace(request, waited=True))
    expired = fate.expires_ms is not None and fate.expires_ms <= turn.now_ms
    if not fate.requests and (fate.status == "expected" or expired):
        turn.fates.delete(command.to)


def _at_key(table: Table[R], request: Request) -> list[R]:
    """The rows at a key: of the tenant that a request names, or else of the first few."""
    rows = [table.get(scoped(request.to, request.tenant))]
    if request.tenant is None:
        lead = request.to + TAG_MARK
        rows += [row for _, row in table.scan(lead, CHUNK, f"{lead}~")]
    return [row for row in rows if row is not None]


def _find_holder(turn: Turn, request: Request) -> None:
    if request.via == "claim":
        found = [(it.ref, "start") for it in _at_key(turn.claims, request) if it.holds]
    else:
        found = [(run_id_of(it.holder.ticket), "run") for it in _at_key(turn.singletons, request)]
    if len(found) > 1:
        decline_ambiguous(turn, request)
    elif found:
        turn.send(replace(request, to=found[0][0], via=found[0][1]))
    elif not request.waited:
        turn.set_deadline(replace(request, waited=True), turn.now_ms)
    elif not deferred.looks(turn, request):
        key = "idempotency" if request.via == "claim" else "singleton"
        reason = f"no start or run holds {key} key {request.subject!r}"
        if request.via == "singleton" and key_of(request.to) is None:
            reason = f"no start or run holds the singleton of {request.subject!r}"
        decline(turn, request, "not_found", reason)
