"""Deadlines, relays and the expiry of history."""

from tidegate.processors.events import join
from tidegate.processors.runs import lifecycle
from tidegate.processors.starts import fates
from tidegate.processors.store import ONLY
from tidegate.processors.turn import CHUNK, Turn, due_of
from tidegate.schemas.commands import Command, FireDeadlines, Forget, Relay
from tidegate.schemas.effects import load_command


def take_deadline(turn: Turn, fire: FireDeadlines) -> Command | None:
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
    """Unless the id has been used again, or is being asked about."""
    fate = turn.fates.get(ref)
    if fate and not fate.requests and fate.expires_ms and fate.expires_ms <= turn.now_ms:
        fates.forget(turn, ref, fate)
