"""Keeps signals in order on their way to a singleton's key, where a rate limit could swap them.

Rate limits at other partitions answer in any order. So a job with a signal *reserves* its place in
the key's *lobby* before it asks them. And a holder that lives at a rate limit's key returns its
unread posts some time after its release. So the key is *closed* until a command has been there and
back. A job that asks meanwhile waits in the lobby too.

Invariants:
- Jobs leave a lobby in the order in which they were made, unless they give up.
- Only a returned post can take a closed key.
"""

from tidegate.processors.tickets import run_id_of
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import ReserveSingleton, ServeLobby, TakeSingleton
from tidegate.schemas.keys import run_age


def _name(ticket: str) -> str:
    return run_age(run_id_of(ticket)) + ticket


def on_reserve(turn: Turn, reserve: ReserveSingleton) -> None:
    turn.lobbies.add(reserve.to, _name(reserve.ticket), reserve)


def holds_back(turn: Turn, take: TakeSingleton) -> bool:
    """True if the job must wait in the lobby for its answer."""
    if take.reserved:
        turn.lobbies.update(take.to, _name(take.holder.ticket), take)
        turn.send(ServeLobby(take.to))
    elif turn.closed_keys.get(take.to):
        turn.lobbies.add(take.to, _name(take.holder.ticket), take)
    else:
        return False
    return True


def leave(turn: Turn, address: str, ticket: str) -> None:
    """Take a job out of a lobby, if it is there, and let the next try."""
    if turn.lobbies.get(address, _name(ticket)) is not None:
        turn.lobbies.delete(address, _name(ticket))
        turn.send(ServeLobby(address))


def close(turn: Turn, address: str, ticket: str) -> None:
    """Close a key until all that was sent to the holder with this ticket has come back."""
    turn.closed_keys.put(address, True)
    turn.send(turn.relayed([ticket], ServeLobby(address, opens=True)))


def next_out(turn: Turn, command: ServeLobby) -> TakeSingleton | None:
    """Take the first job out of an open key's lobby, unless it has yet to ask."""
    if command.opens:
        turn.closed_keys.delete(command.to)
    first = None if turn.closed_keys.get(command.to) else turn.lobbies.first(command.to)
    if first is None or not isinstance(take := first[1], TakeSingleton):
        return None
    leave(turn, command.to, take.holder.ticket)
    return take
