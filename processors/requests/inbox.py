"""Keeps the signals and updates that a start or run has not taken yet, in order under each name.

The owner's row holds `counts`, the number of messages under each name. Callers store that row.
A large payload is kept in `bulk`, under the message's `cursor`, so that a whole inbox can be moved
or dropped without reading it.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tidegate.processors import tally
from tidegate.processors.requests.replies import answer
from tidegate.processors.turn import INLINE_BYTES, Turn
from tidegate.schemas.commands import Request
from tidegate.schemas.keys import PLACE


def name_of(request: Request) -> str:
    return f"{request.op}:{request.name}"


def _group(owner: str, name: str) -> str:
    return f"{owner}\x1f{name}"


def add(turn: Turn, owner: str, counts: dict[str, int], request: Request, was: str = "") -> None:
    """Add a message at the end, or put it back where it `was`."""
    serial = was.zfill(12) if was else f"{turn.serial():012x}"
    if request.value is not None and len(request.value) > INLINE_BYTES:
        turn.charge(len(request.value))
        turn.bulk.add(key := f"{owner[:PLACE]}{serial}", request.value)
        request = replace(request, value=None, cursor=key)
    turn.inboxes.add(_group(owner, name_of(request)), serial, request)
    tally.add(counts, name_of(request), 1)


def first(turn: Turn, owner: str, name: str) -> Request:
    """The oldest message of this name, with its payload."""
    _, request = _first(turn, owner, name)
    return replace(request, value=turn.bulk[request.cursor]) if request.cursor else request


def drop_first(turn: Turn, owner: str, counts: dict[str, int], name: str) -> str:
    """Gives the place that it had."""
    serial, _ = _first(turn, owner, name)
    _drop_payload(turn, _take(turn, owner, counts, name))
    return serial


def _first(turn: Turn, owner: str, name: str) -> tuple[str, Request]:
    found = turn.inboxes.first(_group(owner, name))
    assert found is not None
    return found


def _take(turn: Turn, owner: str, counts: dict[str, int], name: str) -> Request:
    serial, request = _first(turn, owner, name)
    turn.charge()
    turn.inboxes.delete(_group(owner, name), serial)
    tally.add(counts, name, -1)
    return request


def _take_all(turn: Turn, owner: str, counts: dict[str, int]) -> Iterator[Request]:
    for name, count in list(counts.items()):
        for _ in range(count):
            yield _take(turn, owner, counts, name)


def _drop_payload(turn: Turn, request: Request) -> None:
    if request.cursor:
        turn.bulk.delete(request.cursor)


def move(
    turn: Turn, owner: str, counts: dict[str, int], heir: str, heir_counts: dict[str, int]
) -> dict[str, int]:
    """Move all of an owner's messages to `heir`, and return the heir's counts."""
    for request in _take_all(turn, owner, counts):
        add(turn, heir, heir_counts, request)
    return heir_counts


def refuse_all(turn: Turn, owner: str, counts: dict[str, int], reason: str) -> None:
    """Drop all messages. Updates are rejected; signals, confirmed already, go on the ledger."""
    for request in _take_all(turn, owner, counts):
        _drop_payload(turn, request)
        if request.op == "update":
            answer(turn, request.caller, "rejected", reason=f"update {request.name!r}: {reason}")
        else:
            subject = request.subject or owner
            turn.note(subject, "signal_unread", request.workflow, name=request.name, reason=reason)
