"""`set_limit` and `reset_limit`, and the end of an override's duration.

A request comes with the name that its sender gave, and goes on to the partition of the override's
row. A key's bucket is there too. A change for all keys then goes to every partition by `gather`,
always from that one address, so all partitions apply such changes in the same order.

Invariants:
- The reply comes once the change is in force everywhere.
- After each change, the queues that it bears on are served again.
- A dormant override stays until it is reset or replaced, for a rollback's sake.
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
        if (addressed := _addressed(turn, request)) is None:
            return None
        request = addressed
        if not turn.owns(request.to):
            turn.send(request)
            return None
    if request.via == "dormant" and not _is_dormant(turn, request.to):
        _decline_unknown(turn, request, request.subject or "")
        return None
    has_cost, declared = limit_overrides.units(turn, request.name or "")
    request = replace(request, has_cost=has_cost, declared=declared)
    if request.duration_ms is not None:
        request = replace(request, until_ms=min(turn.now_ms + request.duration_ms, LATEST_MS))
    if request.caller is not None:
        request.caller = replace(request.caller, about=tag(request.tenant or request.key))
    return _change(turn, request, "limit_set" if request.op == "set_limit" else "limit_reset")


def end(turn: Turn, command: OverrideOver) -> Request | None:
    """Lift an override whose duration is over. Returns what `begin` does."""
    key, control = turn.overrides[command.to].key, control_of(command.to)
    via = "dormant" if _is_dormant(turn, command.to) else "override"
    request = Request(bucket(control, key), "reset_limit", via, name=control, key=key)
    return _change(turn, request, "limit_expired")


def _addressed(turn: Turn, request: Request) -> Request | None:
    """The request, with its limit's stored name and its override's address. None if declined."""
    name = request.name or ""
    known = limit_names.find(turn, name)
    if known is None and request.op == "set_limit":
        _decline_unknown(turn, request, name)
        return None
    if known is None:
        via, stored = "dormant", name.removeprefix(limit_names.FORMER)
    elif request.key is not None and not known.takes_key:
        decline(turn, request, "rejected", f"{request.op}: {has_no_key(name)}")
        return None
    else:
        via, stored = "override", known.stored
    return replace(request, to=bucket(stored, request.key), via=via, name=stored)


def _is_dormant(turn: Turn, address: str) -> bool:
    override = turn.overrides.get(masked(address))
    return override is not None and limit_names.is_dormant(turn, control_of(address), override)


def _decline_unknown(turn: Turn, request: Request, name: str) -> None:
    decline(turn, request, "not_found", limit_names.unknown(name, limit_names.names(turn)))


def has_no_key(name: str) -> str:
    return f"limit {name!r} has no key; leave the key out"


def _change(turn: Turn, request: Request, entry_type: str) -> Request | None:
    override = _override(turn, request)
    if override is not None and override.until_ms is not None:
        override.timer = turn.set_timer(OverrideOver(masked(request.to)), override.until_ms)
    before = limit_overrides.store(turn, request.to, override)
    request = replace(request, was=before.limit if before else None)
    detail = result(turn, request)
    name = str(detail.pop("name"))
    turn.note(name, entry_type, None, **detail, by=request.by, reason=request.reason)
    if request.key is None:
        return request
    _serve(turn, request.to)
    confirm(turn, request)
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
        has_cost=request.has_cost,
        declared=request.declared,
    )


def _serve(turn: Turn, address: str) -> None:
    if kind_of(address) != "rate_limit":
        turn.send(ServeBucket(stored_at(address)))


def apply_to_all_keys(turn: Turn, request: Request) -> None:
    """One partition's part of a change for all keys."""
    limit_overrides.store_copy(turn, request.name or "", _override(turn, request))
    turn.later(Sweep(EVERYWHERE, "buckets", []))


def result(turn: Turn, request: Request) -> dict[str, object]:
    stored, is_dormant = request.name or "", request.via == "dormant"
    name = limit_names.dormant_name(turn, stored) if is_dormant else turn.plan.declared_name(stored)
    return {
        "name": name,
        "key": request.key,
        "limit": request.limit if request.op == "set_limit" else None,
        "until": request.until_ms,
        "was": request.was,
    }


def confirm(turn: Turn, request: Request) -> None:
    """Reply to a change that is in force. A reset that found nothing to lift says so."""
    found, reason = result(turn, request), None
    if request.op == "reset_limit" and request.was is None:
        scope = "for all keys" if request.key is None else "at that key"
        reason = f"limit {found['name']!r} had no override {scope}"
    answer(turn, request.caller, "confirmed", found, reason)


def erase(turn: Turn, address: str, override: Override) -> None:
    """Delete an erased tenant's override."""
    limit_overrides.store(turn, address, None)
    _serve(turn, bucket(control_of(address), override.key))
