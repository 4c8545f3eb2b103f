"""Takes due deadlines, forwards relayed commands, and deletes history that has expired."""

from tidegate.processors.events import join
from tidegate.processors.runs import lifecycle
from tidegate.processors.starts import fates
from tidegate.processors.store import ONLY
from tidegate.processors.turn import CHUNK, Turn, due_of
from tidegate.schemas.commands import Command, FireDeadlines, Forget, Relay
from tidegate.schemas.effects import load_command


def take_deadline(turn: Turn, fire: FireDeadlines) -> Command | None:
    """Remove and return the earliest deadline's command, if `fire` covers its time."""
    first = turn.deadlines.first(ONLY)
    if first is None or due_of(first[0]) > fire.upto_ms:
        return None
    turn.deadlines.delete(ONLY, first[0])
    return first[1]


def on_relay(turn: Turn, relay: Relay) -> None:
    if relay.path:
        turn.send(Relay(relay.path[0], relay.path[1:], relay.command))
    else:
        turn.send(load_command(relay.command))


def on_forget(turn: Turn, command: Forget) -> None:
    """Expire the rows that `Turn.forget` named. A long list goes on in a later command."""
    most = turn.work + 16 * CHUNK
    for at, key in enumerate(command.keys):
        if turn.work >= most:
            turn.later(Forget(command.to, command.table, command.keys[at:]))
            return
        turn.charge()
        match command.table:
            case "ended":
                lifecycle.forget(turn, key)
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
