"""The items of `list` of kind `limits`. Those for all keys come first, in order of name."""

from tidegate.processors import limit_names
from tidegate.processors.limit_overrides import is_over
from tidegate.processors.requests.describe import Json
from tidegate.processors.rows import Override
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Request
from tidegate.schemas.keys import control_of

_FIRST = "!"  # sorts before every address


def for_all_keys(turn: Turn, request: Request) -> dict[str, Json]:
    """By sort key. With the status `all`, also the limits that have no such override."""
    if request.tenant is not None:
        return {}
    found: list[tuple[str, Override | None]] = []
    if request.status == "all":
        found += [(stored, None) for stored in (*turn.plan.limits, *turn.live_limits.of_steps)]
    found += [each for each in turn.live_limits.for_all.items() if not is_over(turn, each[1])]
    items = (_item(turn, *each) for each in found if limit_names.is_listed(turn, request, each[0]))
    return {_FIRST + item["name"]: item for item in items}  # an override replaces its limit


def for_one_key(turn: Turn, request: Request, address: str, override: Override) -> Json | None:
    if override.key is None or is_over(turn, override):
        return None
    if request.tenant is not None and not override.is_of(request.tenant):
        return None
    stored = control_of(address)
    return _item(turn, stored, override) if limit_names.is_listed(turn, request, stored) else None


def _item(turn: Turn, stored: str, override: Override | None) -> Json:
    if override is not None and limit_names.is_dormant(turn, stored, override):
        name, known = limit_names.dormant_name(turn, stored), None
    else:
        name, known = turn.plan.declared_name(stored), limit_names.find_stored(turn, stored)
    declared = known and known.limit
    return {
        "name": name,
        "key": override and override.key,
        "limit": override.limit if override else declared,
        "declared": declared,
        "period_ms": (known and known.period_ms) or None,
        "until": override and override.until_ms,
        "by": override and override.by,
        "reason": override and override.reason,
        "at": override and override.at_ms,
    }
