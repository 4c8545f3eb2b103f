"""Keeps the signals and updates that a start or run has not taken yet, in order under each name.

The owner's row holds `counts`, the number of messages under each name. Callers store that row.
"""

from tidegate.processors import tally
from tidegate.processors.requests.replies import answer
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Request


def name_of(request: Request) -> str:
    return f"{request.op}:{request.name}"


def _group(owner: str, name: str) -> str:
    return f"{owner}\x1f{name}"


def add(turn: Turn, owner: str, counts: dict[str, int], request: Request) -> None:
    turn.inboxes.add(_group(owner, name_of(request)), f"{turn.serial():012x}", request)
    tally.add(counts, name_of(request), 1)


def take(turn: Turn, owner: str, counts: dict[str, int], name: str) -> Request:
    first = turn.inboxes.first(_group(owner, name))
    assert first is not None
    turn.inboxes.delete(_group(owner, name), first[0])
    tally.add(counts, name, -1)
    return first[1]


def take_all(turn: Turn, owner: str, counts: dict[str, int]) -> list[Request]:
    names = [name for name, count in counts.items() for _ in range(count)]
    return [take(turn, owner, counts, name) for name in names]


def move(
    turn: Turn, owner: str, counts: dict[str, int], heir: str, heir_counts: dict[str, int]
) -> dict[str, int]:
    """Move all of an owner's messages to `heir`, and return the heir's counts."""
    for request in take_all(turn, owner, counts):
        add(turn, heir, heir_counts, request)
    return heir_counts


def refuse_all(turn: Turn, owner: str, counts: dict[str, int], reason: str) -> None:
    """Drop all messages. Updates are rejected; signals, confirmed already, go on the ledger."""
    for request in take_all(turn, owner, counts):
        if request.op == "update":
            answer(turn, request.caller, "rejected", reason=f"update {request.name!r}: {reason}")
        else:
            subject = request.subject or owner
            turn.note(subject, "signal_unread", request.workflow, name=request.name, reason=reason)
