"""What runs do. Each attempt of a step has a result of its own, so that a repeat shows."""

import asyncio
from contextlib import suppress
from itertools import count

from tests.cluster.messages import FIRST_MESSAGE, HANDLE
from tidegate import (
    Concurrency,
    InvalidStep,
    NotAdmitted,
    PermanentError,
    Retry,
    RunCancelled,
    RunFailed,
    SizeLimitExceeded,
    Throttle,
    Unavailable,
    WaitTimeout,
)
from tidegate.schemas import limits
from tidegate.schemas.tasks import UNDO

PLOTS = (
    *("quick", "quick", "steps", "sleep", "gather", "retry", "fail", "undo", "permits"),
    *("signal", "update", "event", "child", "budget", "large", "wide", "quota", "chain"),
    *("laps", "entity"),
)
_RETRY = Retry(max_attempts=3, initial=0.2)
LARGE_BYTES = 70_000  # four do not fit in one envelope


class Bodies:
    def __init__(self, world, checks):
        self._world, self._checks = world, checks
        self._results = count(1)
        self.batched = set()  # the workflows whose payload is a list

    async def run(self, ctx, item):
        await getattr(self, f"_{item.plot}")(ctx, item)
        return item.rank

    async def step(self, ctx, name, ms=0, failure=None, undoable=False, **options):
        async def attempt() -> int:
            self._checks.step_begins(ctx, name)
            if ms:
                ctx.progress(f"in {name}")
                await asyncio.sleep(ms / 1000)
                ctx.progress(f"after {name}")
            if failure and (failure is PermanentError or self._world.chance(0.6)):
                raise failure(name)
            return next(self._results)

        def undo(result):
            self._checks.step_begins(ctx, name + UNDO)
            self._checks.step_gave(ctx, name, result)

        result = await ctx.step(
            name, attempt, retry=_RETRY, undo=undo if undoable else None, **options
        )
        self._checks.step_gave(ctx, name, result)

    async def _quick(self, ctx, item):
        pass

    async def _steps(self, ctx, item):
        await self.step(ctx, "a", item.ms)
        await self.step(ctx, "b")

    async def _chain(self, ctx, item):
        """It goes ahead of its home where it may: in a row, side by side, and not in a race."""
        for n in range(4):
            await self.step(ctx, f"a{n}", item.ms % 7)
        await asyncio.gather(self.step(ctx, "b", item.ms % 5), self.step(ctx, "c"))
        nap = asyncio.create_task(ctx.sleep("nap", 0.02))
        await self.step(ctx, "d", item.ms % 40)
        self._checks.step_gave(ctx, "race", nap.done())
        await nap
        await ctx.sleep("rest", 3)

    async def _sleep(self, ctx, item):
        await self.step(ctx, "a")
        await ctx.sleep("nap", item.ms / 500)
        await self.step(ctx, "b")

    async def _gather(self, ctx, item):
        await asyncio.gather(
            self.step(ctx, "a", item.ms), self.step(ctx, "b"), ctx.sleep("nap", 0.3)
        )

    async def _retry(self, ctx, item):
        await self.step(ctx, "a", failure=OSError)

    async def _fail(self, ctx, item):
        await self.step(ctx, "a")
        await self.step(ctx, "b", failure=PermanentError)

    async def _undo(self, ctx, item):
        await self.step(ctx, "a", undoable=True)
        await self.step(ctx, "b", item.ms, undoable=True)
        await ctx.sleep("nap", item.ms / 1000)
        await self.step(ctx, "c", failure=PermanentError if item.rank else None)

    async def _permits(self, ctx, item):
        slots, calls = Concurrency(2, pool="step-slots"), Throttle(3, 1, pool="step-calls")
        await self.step(ctx, "a", item.ms, OSError, concurrency=slots, throttle=calls)

    async def _quota(self, ctx, item):
        """Its step is refused now and then. It settles the step's cost, and the run's."""

        async def call() -> None:
            self._checks.step_begins(ctx, "call")
            if self._world.chance(0.3):
                raise Unavailable(retry_after=0.3, hold=True)
            ctx.settle(item.rank * 2)

        tokens = Throttle(4, 1, pool="step-tokens", cost=1 + item.rank, fair="tenant")
        await ctx.step(
            "call", call, throttle=tokens, concurrency=Concurrency(1, "tenant"), retry=_RETRY
        )
        self._checks.auditor.settled[ctx.run_id].append(item.rank * 2)
        with suppress(InvalidStep):  # its workflow has no throttle with a cost
            ctx.settle(item.rank * 2)

    async def _signal(self, ctx, item):
        with suppress(WaitTimeout):
            await self._handle(ctx, await ctx.wait_for_signal("go", timeout=3))
        await self.step(ctx, "a")

    async def _handle(self, ctx, message):
        if message >= FIRST_MESSAGE:
            self._checks.messages.read.add(message)
            await self.step(ctx, f"{HANDLE}{message}")

    async def _entity(self, ctx, item):
        """It ends when idle. In half of them, the wait that then loses may have taken a message."""
        for turn in range(2):
            waits = [ctx.wait_for_signal("go", timeout=item.ms / 1000)]
            waits += [ctx.sleep(f"idle{turn}", item.ms / 2000)] if item.ms % 2 else []
            signal, *_ = tasks = [asyncio.create_task(each) for each in waits]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not signal.done() or signal.exception():
                return
            await self._handle(ctx, signal.result())
        await self._go_on(ctx, item)

    async def _laps(self, ctx, item):
        """Each lap uses the same names, and leaves a step, a wait and a child open."""
        if ctx.lap == 3:
            await self._undo(ctx, item)
            return
        await self.step(ctx, "a", undoable=bool(item.rank))
        await ctx.start_child("kid", "child", item.model_copy(update={"plot": "steps"}))
        left_open = [self.step(ctx, "b", item.ms), ctx.wait_for_event("ping", timeout=None)]
        await asyncio.gather(*left_open, self._go_on(ctx, item, 0.3))

    async def _go_on(self, ctx, item, seconds=0):
        if seconds:
            await ctx.sleep("nap", seconds)
        await ctx.continue_as_new([item] if ctx.workflow in self.batched else item)

    async def _update(self, ctx, item):
        await ctx.wait_for_update("set", abs, timeout=3)

    async def _event(self, ctx, item):
        await ctx.emit("say", "ping", item)
        with suppress(WaitTimeout):
            await ctx.wait_for_event("ping", key=f"d{item.rank}", timeout=2)

    async def _child(self, ctx, item):
        policy = ("cancel", "terminate", "abandon")[item.rank]
        task = item.model_copy(update={"plot": "undo" if item.ms % 2 else "steps"})
        child = await ctx.start_child("kid", "child", task, on_parent_close=policy)
        if item.ms % 3:
            with suppress(NotAdmitted, RunFailed, RunCancelled):
                await child.result()

    async def _budget(self, ctx, item):
        with suppress(WaitTimeout):
            await ctx.wait_for_budget("money", lambda: self._world.chance(0.5), 1, timeout=3)

    async def _large(self, ctx, item):
        """Where the journal's limit is small, the home must refuse some of these."""

        async def step(name):
            async def attempt() -> str:
                self._checks.step_begins(ctx, name)
                return str(next(self._results)).rjust(LARGE_BYTES)

            try:
                result = int(await ctx.step(name, attempt))
            except SizeLimitExceeded:
                result = "refused"
            self._checks.step_gave(ctx, name, result)
            return result != "refused"

        kept = sum(await asyncio.gather(*map(step, "abcde")))
        if kept * LARGE_BYTES > limits.JOURNAL_BYTES:
            self._world.broken.append(f"run {ctx.run_id}: its journal has {kept} large results")
        await ctx.sleep("nap", item.ms / 1000)

    async def _wide(self, ctx, item):
        """Many children at once, and many waits that one event ends."""

        async def child(n):
            task = item.model_copy(update={"plot": "fail" if n % 3 else "quick", "doc": f"d{n}"})
            with suppress(NotAdmitted, RunFailed, RunCancelled):
                await (await ctx.start_child(f"kid{n}", "child", task)).result()

        async def wait():
            with suppress(WaitTimeout):
                await ctx.wait_for_event("ping", timeout=2)

        waits, children = [wait() for _ in range(6)], map(child, range(2 + 2 * item.rank))
        await asyncio.gather(*waits, *children, ctx.emit("say", "ping", item))
