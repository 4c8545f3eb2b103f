"""Weighs a transaction while it is being filled, so that it ends when it has gathered enough."""

from collections.abc import Sequence

import msgspec

from tidegate.schemas.effects import Effects
from tidegate.schemas.limits import MIB
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.ports import Clock

ENOUGH_BYTES = 16 * MIB
WEIGH_EVERY_MS = 5  # too short to gather much, and longer than most transactions take to fill
_AT_ONCE = 16  # few, since each may be large

_encode = msgspec.msgpack.Encoder().encode


class Scales:
    """Each thing is weighed once. It is encoded for that, since it may share its parts."""

    def __init__(self, transaction: Transaction, clock: Clock) -> None:
        self._transaction, self._clock = transaction, clock
        self._weighed: dict[int, int] = {}  # how many items of each list, by the list's id
        self._bytes = 0
        self._due_ticks_ms = clock.ticks_ms() + WEIGH_EVERY_MS

    def stops(self, until_ticks_ms: int) -> bool:
        """Whether the transaction has enough bytes, or that time has come."""
        if (ticks_ms := self._clock.ticks_ms()) >= until_ticks_ms:
            return True
        if ticks_ms >= self._due_ticks_ms and self._bytes < ENOUGH_BYTES:
            self._weigh(self._transaction.effects)
            self._due_ticks_ms = ticks_ms + WEIGH_EVERY_MS
        return self._bytes >= ENOUGH_BYTES

    def _weigh(self, effects: Effects) -> None:
        lists: list[Sequence[object]] = [effects.records, effects.asks]
        lists += [*effects.commands.values(), *effects.notices.values()]
        for items in lists:
            for at in range(self._passed(items), len(items), _AT_ONCE):
                self._bytes += len(_encode(items[at : at + _AT_ONCE]))
        for rows in self._transaction.rows.values():
            self._bytes += sum([len(value or b"") for _, value in rows[self._passed(rows) :]])

    def _passed(self, items: Sequence[object]) -> int:
        before, self._weighed[id(items)] = self._weighed.get(id(items), 0), len(items)
        return before
