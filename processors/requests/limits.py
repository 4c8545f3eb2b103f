"""`set_limit` and `reset_limit`, and the end of an override's duration.

A request comes with the name that its sender gave, and goes on to the partition of the override's
row. A key's bucket is there too. A change for all keys then goes to every partition by `gather`,
always from that one address, so all partitions apply such changes in the same order.

Invariants:
- The reply comes once the change is in force everywhere.
- After each change, the queues that it bears on are served again.
- An override of a limit that is no longer declared stays until it is reset, for a rollback's sake.
"""

from msgspec.structs import replace

from tidegate.processors import limit_names, limit_overrides
from tidegate.processors.permits.buckets import stored_at
from tidegate.processors.requests.replies import answer, decline
from tidegate.processors.rows import Override
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import OverrideOver, Request, ServeBucket, Sweep
from tidegate.schemas.keys import EVERYWHERE, bucket, control_of, kind_of, masked, tag
from tidegate.schemas.limits import LATEST_MS

OPS = ("set_limit", "reset_limit")


def begin(turn: Turn, request: Request) -> Request | None:
    """Act on a request, or send it on. Returns it if every partition has yet to apply it."""
    if request.via == "limit":
        if (stored := _stored_name(turn, request)) is None:
            return None
        request = replace(request, to=bucket(stored, request.key), via="override", name=stored)
        if not turn.owns(request.to):
            turn.send(request)
            return None
    if request.duration_ms is not None:
        request = replace(request, until_ms=min(turn.now_ms + request.duration_ms, LATEST_MS))
    if request.caller is not None:
        request.caller = replace(request.caller, about=tag(request.tenant or request.key))
    return _change(turn, request, "limit_set" if request.op == "set_limit" else "limit_reset")


def end(turn: Turn, command: OverrideOver) -> Request | None:
    """Lift an override whose duration is over. Returns what `begin` does."""
    key, control = turn.overrides[command.to].key, control_of(command.to)
    request = Request(bucket(control, key), "reset_limit", "override", name=control, key=key)
    return _change(turn, request, "limit_expired")


def _stored_name(turn: Turn, request: Request) -> str | None:
    """The stored name of the limit that a request names. If it has none, it is declined."""
    name = request.name or ""
    known = limit_names.find(turn, name)
    if known is None:
        if request.op == "reset_limit" and turn.overrides.get(masked(bucket(name, request.key))):
            return name
        decline(turn, request, "not_found", limit_names.unknown(name, limit_names.names(turn)))
    elif request.key is not None and not known.takes_key:
        decline(turn, request, "rejected", f"{request.op}: {has_no_key(name)}")
    else:
        return known.stored
    return None


def has_no_key(name: str) -> str:
    return f"limit {name!r} has no key; leave the key out"


def _change(turn: Turn, request: Request, entry_type: str) -> Request | None:
    override = _override(turn, request)
    if override is not None and override.until_ms is not None:
        override.timer = turn.set_timer(OverrideOver(masked(request.to)), override.until_ms)
    before = limit_overrides.store(turn, request.to, override)
    detail = result(turn, request) | {"was": before and before.limit}
    name = str(detail.pop("name"))
    turn.note(name, entry_type, None, **detail, by=request.by, reason=request.reason)
    if request.key is None:
        return request
    _serve(turn, request.to)
    answer(turn, request.caller, "confirmed", result(turn, request))
    return None


def _override(turn: Turn, request: Request) -> Override | None:
    if request.op != "set_limit":
        return None
    return Override(
        request.limit,
        request.key,
        turn.now_ms,
        request.until_ms,
        request.by,
        request.reason,
        request.tenant,
    )


def _serve(turn: Turn, address: str) -> None:
    if kind_of(address) != "rate_limit":
        turn.send(ServeBucket(stored_at(address)))


def apply_to_all_keys(turn: Turn, request: Request) -> None:
    """One partition's part of a change for all keys."""
    limit_overrides.store_copy(turn, request.name or "", _override(turn, request))
    turn.later(Sweep(EVERYWHERE, "buckets", []))


def result(turn: Turn, request: Request) -> dict[str, object]:
    return {
        "name": turn.plan.declared_name(request.name or ""),
        "key": request.key,
        "limit": request.limit if request.op == "set_limit" else None,
        "until": request.until_ms,
    }


def erase(turn: Turn, address: str, override: Override) -> None:
    """Delete an erased tenant's override."""
    limit_overrides.store(turn, address, None)
    _serve(turn, bucket(control_of(address), override.key))
