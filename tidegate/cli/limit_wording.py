"""Why a start, step or run waits at a concurrency limit or throttle, in sentences."""

from collections.abc import Callable
from typing import Any

from tidegate.cli.terminal import counted
from tidegate.schemas.durations import duration_text

Json = dict[str, Any]
MOST_NAMED = 5


def queued(wait: Json, key: str, when: Callable[[int], str]) -> list[str]:
    """The first goes on from a colon. `key` says where, and `when` words a time to come."""
    lines = [_cause(wait, key, when(wait["until"]) if wait["until"] else "soon")]
    queue = f"its queue there is {wait['waiting']:,} long"
    if wait["max_waiting"] is not None:
        each = "" if wait["share"] is None else " in each share"
        queue += f" (max_waiting is {wait['max_waiting']:,}{each})"
    lines.append(f"The limit is {wait['limit_name']}, and {queue}.")
    if wait["share"] is not None:
        share = f"Its fair share {wait['share']!r} has weight {wait['weight']:g}"
        lines.append(f"{share}, and {wait['waiting_in_share']:,} waiting.")
    if override := wait["override"]:
        scope = "for this key" if override["key"] is not None else "for all keys"
        by = f" by {override['by']}" if override["by"] else ""
        reason = f" ({override['reason']})" if override["reason"] else ""
        end = f"ends {when(at)}" if (at := override["until"]) else "lasts until reset"
        numbers = f"from {override['declared']:,} to {wait['limit']:,}"
        lines.append(f"It was set {numbers} {scope}{by}{reason}, which {end}.")
    return lines


def _cause(wait: Json, key: str, due: str) -> str:
    limit, cost = wait["limit"], wait["cost"]
    is_throttle = wait["control"] == "throttle"
    what = f"the concurrency limit of {limit:,}{key}"
    if is_throttle:
        what = f"the throttle of {limit:,} per {duration_text(wait['period_ms'] or 0)}{key}"
    match wait["cause"]:
        case "closed":
            return f"{what} lets nothing pass."
        case "oversize":
            return (
                f"it costs {cost:,}, which is more than the whole of {what}. It holds nothing, "
                "blocks nobody, and waits until that limit is raised."
            )
        case "hold":
            return f"{what} is on hold, since a step was told to back off. The hold ends {due}."
        case "other_limit":
            others = f"{wait['waiting_elsewhere']:,} ahead of it"
            return f"{what} has room, but it waits behind {others} at another limit that it needs."
        case "queue":
            return f"{what} has room for it, but not for the one that is first in the queue."
    if cost is not None:
        used = f"it costs {cost:,}, and {what} has {wait['in_use']:,} in use"
        return f"{used}. Units come back {due}." if is_throttle else f"{used} by {holders(wait)}."
    if is_throttle:
        return f"{what} is used up, and next admits {due}."
    slots = "the only concurrency slot" if limit == 1 else f"all {limit:,} concurrency slots"
    return f"{slots}{key} {'is' if limit == 1 else 'are'} held by {holders(wait)}."


def holders(wait: Json) -> str:
    found = wait.get("holders") or []
    named = [f"run {each['run_id']} of {each['workflow']}" for each in found[:MOST_NAMED]]
    if wait.get("cost") is not None:  # then `in_use` does not count runs
        named += ["other runs"] if found[MOST_NAMED:] else []
    elif (others := max(wait.get("in_use", 0), len(found)) - len(named)) > 0:
        named.append(counted(others, "other run"))
    return " and ".join(filter(None, [", ".join(named[:-1]), *named[-1:]])) or "another run"
