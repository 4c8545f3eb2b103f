"""Moves one virtual clock for all the tasks of a test that wait on it.

One task drives the engine. It moves the clock no further than the earliest limit of any waiter, and
only once the test's other tasks have had their turn: one of them may be about to send the signal
that a run waits for. While a step is in flight it keeps going without waiters, as a worker would.
"""

import asyncio
import time
from contextlib import closing
from typing import TypeVar

from tidegate.simulation.engine import SimulationEngine
from tidegate.simulation.loop import POLL_S
from tidegate.simulation.waiting import ClockWait, Waiting

T = TypeVar("T")

_TURN_S = 0.25  # of real time after a call begins or ends, for a task that sleeps briefly
_MOST_PASSES = 100  # of the test's loop in a row, since one of its tasks may never rest


class SharedClock:
    def __init__(self, engine: SimulationEngine) -> None:
        self._engine = engine
        self._waiters: dict[asyncio.Future[None], ClockWait] = {}
        self._driver: asyncio.Task[None] | None = None
        self._failure: Exception | None = None  # raised while nobody waited
        self._renew_turn()

    async def run(self, waiting: Waiting[T]) -> T:
        """Take a call to its end."""
        with closing(waiting):
            while True:
                try:
                    wait = next(waiting)
                except StopIteration as end:
                    result: T = end.value
                    return result
                await self._wait(wait)

    async def _wait(self, wait: ClockWait) -> None:
        if self._engine.working:  # a step calls, so this cannot block
            self._engine.block_until(wait)
            return
        if self._failure is not None and not self._engine.closed:
            failure, self._failure = self._failure, None
            raise failure
        loop = asyncio.get_running_loop()
        self._waiters[waiter := loop.create_future()] = wait
        self._renew_turn()
        if self._driver is None or self._driver.done() or self._driver.get_loop() is not loop:
            self._driver = loop.create_task(self._drive(), name="tidegate-simulation")
        try:
            await waiter
        finally:
            self._waiters.pop(waiter, None)

    async def _drive(self) -> None:
        try:
            while self._waiters or self._engine.in_step:
                await self._turn()
        except Exception as error:
            waiters = [each for each in self._waiters if not each.done()]
            self._failure = None if waiters else error
            for waiter in waiters:
                waiter.set_exception(error)

    async def _turn(self) -> None:
        engine = self._engine
        held = engine.work_off()
        if self._release(over_ms=None if held else engine.now_ms):
            await asyncio.sleep(0)
        elif held or not self._waiters:
            await self._look_again()
        elif not await self._let_others_act():
            hopeful = [it for it in self._waiters.values() if not it.futile()]
            limits = [it.until_ms for it in hopeful if it.until_ms is not None]
            if not hopeful or not (engine.move(min(limits, default=None)) or limits):
                self._resume(list(self._waiters))  # nothing more can happen

    def _release(self, over_ms: int | None) -> bool:
        """Resume the waiters that are done, and those whose limit is not after `over_ms`."""
        ready = [
            waiter
            for waiter, (until_ms, done, _) in self._waiters.items()
            if waiter.done()
            or done()
            or (over_ms is not None and until_ms is not None and until_ms <= over_ms)
        ]
        self._resume(ready)
        return bool(ready)

    def _resume(self, waiters: list["asyncio.Future[None]"]) -> None:
        for waiter in waiters:
            del self._waiters[waiter]
            self._renew_turn()
            if not waiter.done():
                waiter.set_result(None)

    def _renew_turn(self) -> None:
        self._turn_ends_at, self._passes = time.monotonic() + _TURN_S, 0

    async def _look_again(self) -> None:
        await asyncio.sleep(POLL_S)
        if not self._engine.loop.is_closed():
            self._engine.loop.wait_for_io(0)

    async def _let_others_act(self) -> bool:
        """False if no other task can run, or will within this turn.

        Only asyncio's own loops show their queues. Any other gets the most passes each time.
        """
        loop = asyncio.get_running_loop()
        left_s = self._turn_ends_at - time.monotonic()
        if getattr(loop, "_ready", True) and self._passes < _MOST_PASSES:
            self._passes += 1
            await asyncio.sleep(0)
            return True
        timers = (it for it in getattr(loop, "_scheduled", ()) if not it.cancelled())
        if left_s > 0 and any(it.when() <= loop.time() + left_s for it in timers):
            self._passes = 0
            await asyncio.sleep(POLL_S)
            return True
        # Also lets a real timeout round the wait fire, however long the clock has to move.
        if left_s < -_TURN_S:
            self._turn_ends_at, self._passes = time.monotonic(), 0
            await asyncio.sleep(0)
            return True
        return False
