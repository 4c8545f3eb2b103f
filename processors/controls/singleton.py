"""Singleton: at most one job or run at a time for each key.

A job that finds its key free becomes the *holder*. Otherwise, in mode `skip` it is refused. In mode
`cancel` it becomes the *heir*: the holder and any earlier heir are evicted, and the heir gets the
key when the holder releases it.

Invariants:
- A key has one holder and at most one heir. A free key has no row.
- While the control is declared, an heir goes on only after the holder has released the key.
- A release by any other ticket does nothing.
"""

from tidegate.processors.rows import Slot
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import (
    Evict,
    ReleaseSingleton,
    RenameHolder,
    SingletonRefused,
    SingletonTaken,
    TakeSingleton,
)


def on_take(turn: Turn, take: TakeSingleton) -> None:
    newcomer = take.holder
    mode = turn.plan.workflows[newcomer.workflow].singleton
    slot = turn.slots.get(take.to)
    if slot is None:
        turn.slots.put(take.to, Slot(newcomer))
        turn.send(SingletonTaken(newcomer.ticket))
    elif mode is None:
        turn.send(SingletonTaken(newcomer.ticket))
    elif mode == "skip":
        turn.send(SingletonRefused(newcomer.ticket, slot.holder))
    else:
        if slot.heir is not None:
            turn.send(Evict(slot.heir.ticket, newcomer))
        turn.send(Evict(slot.holder.ticket, newcomer))
        slot.heir = newcomer
        turn.slots.put(take.to, slot)


def on_release(turn: Turn, release: ReleaseSingleton) -> None:
    slot = turn.slots.get(release.to)
    if slot is None:
        return
    if slot.heir is not None and slot.heir.ticket == release.ticket:
        turn.slots.put(release.to, Slot(slot.holder))
    elif slot.holder.ticket == release.ticket:
        if slot.heir is None:
            turn.slots.delete(release.to)
        else:
            turn.slots.put(release.to, Slot(slot.heir))
            turn.send(SingletonTaken(slot.heir.ticket, release.age, release.collapsed))


def on_rename(turn: Turn, rename: RenameHolder) -> None:
    """Note a job's new first start, which the receipts of skipped starts will name."""
    slot = turn.slots.get(rename.to)
    if slot is not None and slot.holder.ticket == rename.holder.ticket:
        turn.slots.put(rename.to, Slot(rename.holder, slot.heir))
    elif slot is not None and slot.heir is not None and slot.heir.ticket == rename.holder.ticket:
        turn.slots.put(rename.to, Slot(slot.holder, rename.holder))


def dissolve(turn: Turn, address: str, slot: Slot) -> None:
    """Let a key's heir go on at once, because the singleton is no longer declared."""
    if slot.heir is not None:
        turn.send(SingletonTaken(slot.heir.ticket))
        turn.slots.put(address, Slot(slot.holder))
