"""Hands results to a body's branches in the journal's order, so a replay wins the same races."""

import asyncio
import heapq
from collections.abc import Callable

from tidegate.schemas.tasks import Entry
from tidegate.worker.host import once_settled


class Handout:
    def __init__(self, entries: dict[str, Entry], changed: Callable[[], None]) -> None:
        self._entries, self._changed = entries, changed
        self.parallel = False  # results can race; until then each is handed out at once
        self.active = False
        self._awaited: dict[str, asyncio.Future[None]] = {}
        self._ready: list[tuple[int, str]] = []
        self._behind: list[asyncio.Future[None]] = []

    @property
    def blocked(self) -> bool:
        """Some call waits for what is not in the journal."""
        return any(name not in self._entries for name in self._awaited)

    def arrived(self, entry: Entry) -> None:
        if not self.parallel:
            self.wake(entry.name)
            return
        heapq.heappush(self._ready, (entry.seq, entry.name))
        if entry.name not in self._awaited:
            self._go_on_later()  # the branch that recorded it may be about to ask
        elif not self.active:
            self._go_on()

    def wake(self, name: str) -> None:
        if not self._woke(name):
            self._changed()

    async def wait(self, name: str) -> None:
        while (other := self._awaited.get(name)) is not None and not other.done():
            await asyncio.wait([other])  # two branches await one child
            if not other.cancelled():
                return
        future = self._awaited[name] = asyncio.get_running_loop().create_future()
        if name in self._entries:
            heapq.heappush(self._ready, (self._entries[name].seq, name))
            self._go_on_later()
        else:
            self._changed()
        try:
            await future
        finally:
            if self._awaited.get(name) is future:
                del self._awaited[name]

    async def caught_up(self) -> None:
        """Wait until the body has been given every recorded result that it asks for."""
        self._behind.append(future := asyncio.get_running_loop().create_future())
        self._go_on_later()
        await future

    def close(self) -> None:
        for future in [*self._awaited.values(), *self._behind]:
            future.cancel()

    def _woke(self, name: str) -> bool:
        future = self._awaited.pop(name, None)
        if future is None or future.done():
            return False
        future.set_result(None)
        return True

    def _go_on(self) -> None:
        """Hand out the earliest awaited result, and let the body act on it before the next."""
        self.active = False
        while self._ready:
            name = heapq.heappop(self._ready)[1]
            if name in self._entries and self._woke(name):
                self._go_on_later()
                return
        if not self._behind:
            self._changed()
            return
        behind, self._behind = self._behind, []
        for future in behind:
            if not future.done():
                future.set_result(None)
        self._go_on_later()

    def _go_on_later(self) -> None:
        if not self.active:
            self.active = True
            once_settled(self._go_on)
