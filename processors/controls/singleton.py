"""Singleton: at most one job or run at a time for each key.

A job that finds its key free becomes the *holder*. Otherwise, in mode `skip` it is refused. In mode
`cancel` it becomes the *heir*: the holder and any earlier heir are evicted, and the heir gets the
key when the holder releases it.

Invariants:
- A key has one holder and at most one heir. A free key has no row.
- While the control is declared, an heir goes on only after the holder has released the key.
- A release by any other ticket only takes it out of the `lobby`.
"""

from tidegate.processors.controls import lobby
from tidegate.processors.rows import SingletonKey
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import (
    Evict,
    ReleaseSingleton,
    RenameHolder,
    ServeLobby,
    SingletonRefused,
    SingletonTaken,
    TakeSingleton,
)


def on_take(turn: Turn, take: TakeSingleton) -> None:
    if not lobby.holds_back(turn, take):
        _answer(turn, take)


def on_serve_lobby(turn: Turn, command: ServeLobby) -> None:
    if take := lobby.next_out(turn, command):
        _answer(turn, take)


def _answer(turn: Turn, take: TakeSingleton) -> None:
    newcomer = take.holder
    mode = turn.plan.workflows[newcomer.workflow].singleton
    row = turn.singletons.get(take.to)
    if row is None:
        turn.singletons.put(take.to, SingletonKey(newcomer))
        turn.send(SingletonTaken(newcomer.ticket))
    elif mode is None:
        turn.send(SingletonTaken(newcomer.ticket))
    elif mode == "skip":
        turn.send(SingletonRefused(newcomer.ticket, row.holder))
    else:
        if row.heir is not None:
            turn.send(Evict(row.heir.ticket, newcomer))
        turn.send(Evict(row.holder.ticket, newcomer))
        row.heir = newcomer
        turn.singletons.put(take.to, row)


def on_release(turn: Turn, release: ReleaseSingleton) -> None:
    row = turn.singletons.get(release.to)
    if row is not None and row.heir is not None and row.heir.ticket == release.ticket:
        turn.singletons.put(release.to, SingletonKey(row.holder))
    elif row is None or row.holder.ticket != release.ticket:
        lobby.leave(turn, release.to, release.ticket)
    elif row.heir is None:
        turn.singletons.delete(release.to)
        if row.posts_away:
            lobby.close(turn, release.to, release.ticket)
    else:
        turn.singletons.put(release.to, SingletonKey(row.heir))
        turn.send(SingletonTaken(row.heir.ticket, release.age, release.collapsed))


def on_rename(turn: Turn, rename: RenameHolder) -> None:
    """Note a job's new first start, which the receipts of skipped starts will name."""
    row = turn.singletons.get(rename.to)
    if row is not None and row.holder.ticket == rename.holder.ticket:
        turn.singletons.put(rename.to, SingletonKey(rename.holder, row.heir))
    elif row is not None and row.heir is not None and row.heir.ticket == rename.holder.ticket:
        turn.singletons.put(rename.to, SingletonKey(row.holder, rename.holder))


def dissolve(turn: Turn, address: str, row: SingletonKey) -> None:
    """Let a key's heir go on at once, because the singleton is no longer declared."""
    if row.heir is not None:
        turn.send(SingletonTaken(row.heir.ticket))
        turn.singletons.put(address, SingletonKey(row.holder))
