"""Serves the requests that need every partition: list, pause, unpause, release_budget, and the
changes of a limit for all its keys.

The partition at the request's address sends `Gather` to all, merges their answers in a `Gathering`
row, and replies when the last has come. A workflow's pauses and unpauses all begin at one address,
so every partition applies them in the same order.
"""

from msgspec.structs import replace

from tidegate.processors.controls import pause
from tidegate.processors.requests import limits, listing, pages
from tidegate.processors.requests.replies import answer, decline
from tidegate.processors.rows import Gathering
from tidegate.processors.runs import waits
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Gather, Gathered, OverrideOver, Regather, Request
from tidegate.schemas.keys import EVERYWHERE, PLACE
from tidegate.schemas.limits import MIB
from tidegate.schemas.stored import dump

_MOST_PAUSE_BYTES = MIB  # all pauses share a row, which must fit in a record


def begin(turn: Turn, request: Request) -> None:
    if request.op in ("pause", "unpause"):
        if request.workflow not in turn.plan.workflows:
            decline(turn, request, "not_found", f"unknown workflow {request.workflow!r}")
            return
        if request.op == "pause" and request.tenant and len(dump(turn.pauses)) > _MOST_PAUSE_BYTES:
            reason = "too many tenants are paused; unpause some, or pause the whole workflow"
            decline(turn, request, "rejected", reason)
            return
        detail = {"by": request.by, "reason": request.reason, "tenant": request.tenant}
        turn.note(request.workflow, f"{request.op}d", request.workflow, **detail)
    _open(turn, request)


def change_limit(turn: Turn, request: Request) -> None:
    if (for_all := limits.begin(turn, request)) is not None:
        _open(turn, for_all)


def on_override_over(turn: Turn, command: OverrideOver) -> None:
    if (for_all := limits.end(turn, command)) is not None:
        _open(turn, for_all)


def _open(turn: Turn, request: Request) -> None:
    _ask_all(turn, f"{request.to[:PLACE]}{turn.serial():012x}", request)


def on_regather(turn: Turn, command: Regather) -> None:
    """Ask all partitions again, because their number has changed."""
    _ask_all(turn, command.to, turn.gatherings[command.to].request)


def _ask_all(turn: Turn, address: str, request: Request) -> None:
    turn.gatherings.put(address, Gathering(request, turn.partitions))
    turn.effects.broadcast(Gather(EVERYWHERE, address, replace(request, caller=None)))


def on_gather(turn: Turn, command: Gather) -> None:
    request, page = command.request, pages.Page()
    if request.op == "list":
        found = pages.load_page(command.found) if command.found else None
        page, goes_on = listing.page(turn, request, found)
        if goes_on:
            turn.later(replace(command, found=dump(page)))
            return
    elif request.op == "release_budget":
        released, cursor = waits.release_budget(turn, request, command.cursor)
        if cursor is not None:
            turn.later(replace(command, cursor=cursor, count=command.count + released))
            return
        page.counts = {"released": command.count + released}
    elif request.op in limits.OPS:
        limits.apply_to_all_keys(turn, request)
    else:
        pause.apply(turn, request)
    turn.send(Gathered(command.gathering, dump(page)))


def on_gathered(turn: Turn, command: Gathered) -> None:
    gathering = turn.gatherings[command.to]
    request = gathering.request
    page = pages.load_page(command.part)
    if gathering.merged is not None:
        page = pages.merge(pages.load_page(gathering.merged), page, request)
    gathering.missing -= 1
    if gathering.missing:
        gathering.merged = dump(page)
        turn.gatherings.put(command.to, gathering)
        return
    turn.gatherings.delete(command.to)
    if request.op in limits.OPS:
        limits.confirm(turn, request)
    elif request.op == "list":
        answer(turn, request.caller, "confirmed", listing.result(turn, page, request))
    else:
        answer(turn, request.caller, "confirmed", page.counts or None)
