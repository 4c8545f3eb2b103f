"""Takes due deadlines, and deletes history that has expired."""

from collections.abc import Iterator

from tidegate.processors.events import join
from tidegate.processors.history import bundles
from tidegate.processors.starts import fates
from tidegate.processors.turn import CHUNK, SHARE, Turn
from tidegate.schemas.commands import Command, FireDeadlines, Forget
from tidegate.schemas.keys import PLACE


def take_deadlines(turn: Turn, fire: FireDeadlines) -> Iterator[Command]:
    """Remove and yield the commands of some deadlines that `fire` covers. A timer goes on.

    If many are due, each other workflow's first goes too, so that one's do not delay all.
    """
    agenda, most = turn.deadline_agenda, turn.work + SHARE
    turn.cancel_timer(turn.meta.firing)  # this one covers what an earlier one has left
    turn.meta.firing = None
    for _ in range(CHUNK):
        if (handle := agenda.due(fire.upto_ms)) is None:
            return
        if turn.work >= most:
            break
        yield agenda.take(handle)
    yield from map(agenda.take, agenda.others_due(fire.upto_ms))
    if agenda.due(fire.upto_ms):
        turn.meta.firing = turn.set_timer(fire, turn.now_ms)


def on_forget(turn: Turn, command: Forget) -> None:
    """Expire the rows that `Turn.forget` named. A long list goes on in a later command."""
    most = turn.work + SHARE
    for at, key in enumerate(command.keys):
        if turn.work >= most:
            turn.later(Forget(command.to, command.table, command.keys[at:]))
            return
        turn.charge()
        match command.table:
            case "ended":
                bundles.forget(turn, key[PLACE:])
            case "fates":
                _forget_fate(turn, key)
            case "events":
                join.expire(turn, *key.split("\x00"))
            case "event_ids":
                turn.event_ids.delete(key)
            case "seen_requests":
                turn.seen_requests.delete(key)


def _forget_fate(turn: Turn, ref: str) -> None:
    """Delete an expired fate, unless its id was used again or requests wait on it."""
    fate = turn.fates.get(ref)
    if fate and not fate.requests and fate.expires_ms and fate.expires_ms <= turn.now_ms:
        fates.forget(turn, ref, fate)
