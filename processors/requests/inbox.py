"""Keeps the signals and updates that a start or run has not taken yet, in order under each name.

The owner's row holds `counts`, the number of messages under each name. Callers store that row.
A large payload is kept in `bulk`, under the message's `cursor`, so that a whole inbox can be moved
or dropped without reading it. So is the start of a post (see `starts.posts`), until it is read.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tidegate.processors import tally
from tidegate.processors.requests.replies import answer
from tidegate.processors.rows import Run
from tidegate.processors.turn import INLINE_BYTES, Turn
from tidegate.schemas.commands import Caller, Request
from tidegate.schemas.keys import PLACE, SERIAL_AT
from tidegate.schemas.starts import RoutedStart
from tidegate.schemas.stored import Loader, dump
from tidegate.schemas.tasks import Entry

ENDED = "the run ended first"
_load_start: Loader[RoutedStart] = Loader(RoutedStart)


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


def signal_of(start: RoutedStart) -> Request:
    assert start.signal is not None
    message = Request(start.ref, "signal", "start", workflow=start.workflow, subject=start.id)
    message.name, message.value, message.checked = start.signal.name, start.signal.payload, True
    return message


def brings_post(turn: Turn, start: RoutedStart) -> bool:
    """Whether a start's signal is a post. Otherwise it is an ordinary signal for its own run."""
    assert start.signal is not None
    return bool(start.signal.first) or turn.plan.workflows[start.workflow].singleton == "skip"


def own_serial(run_id: str) -> str:
    """The place of the signal that a run's own start brings. Its job's id was made before all."""
    return run_id[SERIAL_AT:].removesuffix("x").zfill(12)


def add_post(
    turn: Turn, owner: str, counts: dict[str, int], start: RoutedStart, serial: str = ""
) -> None:
    """Add a start's signal, and keep the start."""
    message, serial = replace(signal_of(start), is_post=True), serial or f"{turn.serial():012x}"
    turn.charge(start.size)
    if not turn.plan.workflows[start.workflow].external:  # as in a what-if, where no body reads
        turn.bulk.add(_start_key(owner, serial), dump(start))
    add(turn, owner, counts, message, serial)


def _start_key(owner: str, serial: str) -> str:
    return f"{owner[:PLACE]}{serial}s"


def take_start(turn: Turn, owner: str, serial: str) -> RoutedStart | None:
    """Remove the start that is kept for a message. None if it is no post, or has been read."""
    if (kept := turn.bulk.get(key := _start_key(owner, serial))) is None:
        return None
    turn.charge(len(kept))
    turn.bulk.delete(key)
    return _load_start(kept)


def is_unread_post(turn: Turn, run: Run, entry: Entry) -> bool:
    return entry.is_post and turn.bulk.get(_start_key(run.id, entry.cursor)) is not None


def put_back(turn: Turn, run: Run, entry: Entry, caller: Caller | None = None) -> None:
    """Return a message that a wait took, and its body did not get, to the place that it had."""
    message = Request(run.id, entry.kind, "run", caller, workflow=run.workflow, checked=True)
    message.name = entry.name.partition(":")[2].rpartition("#")[0]
    message.value, message.is_post = entry.value, entry.is_post
    run.inbox = run.inbox or {}
    add(turn, run.id, run.inbox, message, entry.cursor)


def first(turn: Turn, owner: str, name: str) -> Request:
    """The oldest message of this name, with its payload."""
    _, request = _first(turn, owner, name)
    return replace(request, value=turn.bulk[request.cursor]) if request.cursor else request


def drop_first(turn: Turn, owner: str, counts: dict[str, int], name: str) -> str:
    """Gives the place that it had."""
    serial, request = _take(turn, owner, counts, name)
    _drop_payload(turn, request)
    return serial


def _first(turn: Turn, owner: str, name: str) -> tuple[str, Request]:
    found = turn.inboxes.first(_group(owner, name))
    assert found is not None
    return found


def _take(turn: Turn, owner: str, counts: dict[str, int], name: str) -> tuple[str, Request]:
    serial, request = _first(turn, owner, name)
    turn.charge()
    turn.inboxes.delete(_group(owner, name), serial)
    tally.add(counts, name, -1)
    return serial, request


def place_of_first(turn: Turn, owner: str, name: str) -> str:
    """Places sort in the order of arrival, whatever the messages' names."""
    return _first(turn, owner, name)[0]


def take_oldest(turn: Turn, owner: str, counts: dict[str, int]) -> tuple[str, Request]:
    """Remove the first message of any name. Gives its place, and itself without a large payload."""
    name = min(counts, key=lambda it: place_of_first(turn, owner, it))
    serial, request = _take(turn, owner, counts, name)
    _drop_payload(turn, request)
    return serial, request


def _take_all(turn: Turn, owner: str, counts: dict[str, int]) -> Iterator[tuple[str, Request]]:
    for name, count in list(counts.items()):
        for _ in range(count):
            yield _take(turn, owner, counts, name)


def _drop_payload(turn: Turn, request: Request) -> None:
    if request.cursor:
        turn.bulk.delete(request.cursor)


def move(
    turn: Turn, owner: str, counts: dict[str, int], heir: str, heir_counts: dict[str, int]
) -> dict[str, int]:
    """Move all of a start's messages to its run, and return the run's counts.

    They keep their places, but those from before the run's id was made go behind its own signal.
    """
    for serial, request in _take_all(turn, owner, counts):
        add(turn, heir, heir_counts, request, max(serial, own_serial(heir) + serial))
    return heir_counts


def refuse_all(turn: Turn, owner: str, counts: dict[str, int], reason: str) -> None:
    for _, request in _take_all(turn, owner, counts):
        _drop_payload(turn, request)
        refuse(turn, owner, request, reason)


def refuse(turn: Turn, owner: str, request: Request, reason: str) -> None:
    """An update is rejected. A signal, which was confirmed already, goes on the ledger."""
    if request.op == "update":
        answer(turn, request.caller, "rejected", reason=f"update {request.name!r}: {reason}")
    else:
        subject = request.subject or owner
        turn.note(subject, "signal_unread", request.workflow, name=request.name, reason=reason)
