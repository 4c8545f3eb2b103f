"""Replies to requests, so that one with an id acts once and always gets the same reply.

A request that changes state goes first to the address of its id, where a `SeenRequest` row notes
it. Its answer returns there, and is kept for a day. A repeat gets that answer, at once or when it
comes. Any other request is answered directly. Each tenant has its own request ids.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from tidegate.processors.rows import SeenRequest
from tidegate.processors.turn import SHARE, Turn
from tidegate.schemas.commands import Answer, Caller, Open, Request
from tidegate.schemas.keys import PLACE, unscoped
from tidegate.schemas.limits import cut
from tidegate.schemas.notes import without_notes
from tidegate.schemas.records import AMBIGUOUS, Reply, ReplyStatus, WatchReply

KEEP_IDS_MS = 24 * 3_600_000


def is_first(turn: Turn, command: Open) -> bool:
    """Whether this request id is new. A repeat is answered here, and must not act."""
    caller, seen = command.request.caller, turn.seen_requests.get(command.to)
    assert caller is not None
    if seen is None and caller.tenant and (bare := turn.seen_requests.get(unscoped(command.to))):
        seen = bare if bare.shared else None
    if seen is None:
        turn.seen_requests.put(command.to, SeenRequest())
    elif seen.answer is None:
        seen.repeats += 1
        turn.seen_requests.put(unscoped(command.to) if seen.shared else command.to, seen)
    else:
        _publish(turn, caller.id, replace(seen.answer, tenant=caller.tenant))
    return seen is None


def answer(
    turn: Turn,
    caller: Caller | None,
    status: ReplyStatus,
    result: Any = None,
    reason: str | None = None,
) -> None:
    """Reply to a caller, if there is one."""
    if caller is None:
        return
    text = None if result is None else msgspec.json.encode(result)
    command = Answer(caller.seen_at or "", status, text, reason and cut(reason))
    command.tenant, command.about = caller.tenant, caller.about
    if caller.seen_at is None:
        _publish(turn, caller.id, command, WatchReply if caller.watching else Reply)
    else:
        turn.charge(len(text or b""))
        turn.send(command)


def decline(turn: Turn, request: Request, status: ReplyStatus, reason: str) -> None:
    """Refuse a request. If it has no caller to tell, the refusal goes on the ledger."""
    if request.caller is not None:
        answer(turn, request.caller, status, reason=reason)
    elif not request.item_only:
        detail = {"op": request.op, "status": status, "reason": cut(reason)}
        turn.note(request.subject or request.op, "request_declined", request.workflow, **detail)


def decline_ambiguous(turn: Turn, request: Request) -> None:
    reason = (
        f"{request.subject!r} is ambiguous, since several tenants have it; give tenant= or "
        "--tenant, with empty text for work that has none"
    )
    if request.caller is None:
        decline(turn, request, "rejected", reason)
    answer(turn, request.caller, "rejected", AMBIGUOUS, reason)


def on_answer(turn: Turn, command: Answer) -> None:
    """Keep a request's first answer, and reply to it and its repeats. Many go on by timer."""
    seen, most = turn.seen_requests.get(command.to), turn.work + SHARE
    if seen is None:
        return
    if seen.answer is None:
        seen.answer, seen.repeats = replace(command, tenant=None), seen.repeats + 1
        turn.forget("seen_requests", command.to, turn.now_ms + KEEP_IDS_MS)
    while seen.repeats and turn.work < most:
        seen.repeats -= 1
        _publish(turn, unscoped(command.to)[PLACE:], replace(seen.answer, tenant=command.tenant))
    turn.seen_requests.put(command.to, seen)
    if seen.repeats:
        turn.later(Answer(command.to, command.status, tenant=command.tenant))


def _publish(turn: Turn, request_id: str, command: Answer, kind: type[Reply] = Reply) -> None:
    turn.charge(len(command.result or b""))
    turn.publish(
        kind(
            request_id=request_id,
            status=command.status,
            result=without_notes(command.result),
            reason=command.reason,
            at=turn.now_ms,
            tenant=command.tenant,
        )
    )
