"""Bodies drawn from a seed, which give as their result all that they did and saw, in order."""

import asyncio
import random
from itertools import count

from tidegate import App, PermanentError, Retry, StepExhausted, WaitTimeout, current_step

_LEAVES = (
    "step",
    "step",
    "step",
    "flaky",
    "failing",
    "undoable",
    "sleep",
    "signal",
    "event",
    "ids",
)
_BRANCHES = ("sequence", "gather", "race", "wait", "as_completed", "group", "locked", "queue")
NAMED = ("step", "flaky", "failing", "undoable", "sleep")
_CYCLE_MS = 512  # each call ends at a millisecond of its own in this cycle, so that none tie


def draw(seed):
    """A tree of (kind, number, children)."""
    rng, numbers = random.Random(seed), count(1)

    def node(depth):
        if depth == 3 or (depth and rng.random() < 0.45):
            return rng.choice(_LEAVES), next(numbers), []
        return (
            rng.choice(_BRANCHES),
            next(numbers),
            [node(depth + 1) for _ in range(rng.randint(2, 3))],
        )

    return node(0)


def nodes(tree):
    return [tree, *(each for child in tree[2] for each in nodes(child))]


class Play:
    """One run of a drawn body. A call that is begun again ends when it first would have."""

    def __init__(self, simulate, tree):
        self.tree, self.effects, self._ends = tree, [], {}
        self.sim = simulate(self.app(), partitions=1)

    def start(self):
        self.handle = self.sim.start("flow")
        self._sent = 0

    def advance(self, turns):
        """A signal and an event come in each turn."""
        for _ in range(turns):
            self._sent += 1
            self.sim.advance_to(self._sent * _CYCLE_MS / 1000)
            self.sim.signal(self.handle, "go", self._sent)
            self.sim.advance("1ms")
            self.sim.emit("ping", self._sent)

    def result(self):
        while not self.sim.outcomes() and self._sent < 200:
            self.advance(1)
        return self.handle.result()

    def app(self, renamed=None, removed=None):
        app = App("drawn", max_crashes=100)
        app.event("ping", int)

        @app.workflow(signals={"go": int})
        async def flow(ctx):
            body = _Body(self, ctx, renamed, removed)
            await body.run(self.tree)
            return body.log

        return app

    def end_of(self, number, attempt=0):
        cycle = round(self.sim.now * 1000) // _CYCLE_MS + 1 + number * 7 % 3
        return self._ends.setdefault((number, attempt), cycle * _CYCLE_MS + 2 + number * 37 % 500)

    async def work(self, number, kind, attempt):
        self.effects.append(number)
        await asyncio.sleep(self.end_of(number, attempt) / 1000 - self.sim.now)
        if kind == "failing":
            raise PermanentError(number)
        if kind == "flaky" and attempt == 1:
            raise OSError(number)
        return number


class _Body:
    def __init__(self, play, ctx, renamed, removed):
        self._play, self._ctx, self._renamed, self._removed = play, ctx, renamed, removed
        self._lock, self.log = asyncio.Semaphore(1), []

    async def run(self, node):
        kind, number, children = node
        if number == self._removed:
            return None
        self.log.append(f"{number} begins")
        try:
            got = await (
                getattr(self, f"_{kind}")(children) if children else self._leaf(kind, number)
            )
        except asyncio.CancelledError:
            self.log.append(f"{number} is cancelled at {self._ctx.uuid()}")
            raise
        except (StepExhausted, WaitTimeout) as error:
            got = type(error).__name__
        self.log.append(f"{number} gives {got}")
        return number

    async def _leaf(self, kind, number):
        ctx, name = self._ctx, f"{'renamed' if number == self._renamed else 'call'} {number}"
        if kind == "sleep":
            return await ctx.sleep_until(name, self._play.end_of(number))
        if kind == "signal":  # which of two waits gets which signal is for the home to say
            return await ctx.wait_for_signal("go", timeout=None) > 0
        if kind == "event":
            return await ctx.wait_for_event("ping", match=lambda n: (n + number) % 3, timeout=None)
        if kind == "ids":
            return [ctx.uuid(), ctx.now()]

        async def work():
            return await self._play.work(number, kind, current_step().attempt)

        undo = print if kind == "undoable" else None
        return await ctx.step(name, work, retry=Retry(initial=_CYCLE_MS / 1000), undo=undo)

    async def _sequence(self, children):
        return [await self.run(each) for each in children]

    async def _gather(self, children):
        return await asyncio.gather(*map(self.run, children))

    async def _race(self, children):
        branches = [asyncio.gather(self.run(each)) for each in children]
        done, pending = await asyncio.wait(branches, return_when=asyncio.FIRST_COMPLETED)
        for each in pending:
            each.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
        return done.pop().result()

    async def _wait(self, children):
        done, _ = await asyncio.wait({asyncio.create_task(self.run(each)) for each in children})
        return [each.result() for each in done]

    async def _as_completed(self, children):
        return [await each for each in asyncio.as_completed([self.run(it) for it in children])]

    async def _group(self, children):
        """The last branch to be started ends the others."""

        async def last():
            await self.run(children[-1])
            raise LookupError

        try:
            async with asyncio.TaskGroup() as group:
                for each in children[:-1]:
                    group.create_task(self.run(each))
                group.create_task(last())
        except* LookupError:
            pass

    async def _locked(self, children):
        """Only leaves take the lock, which a branch could need again."""

        async def one(child):
            if child[2]:
                return await self.run(child)
            async with self._lock:
                return await self.run(child)

        return await asyncio.gather(*map(one, children))

    async def _queue(self, children):
        queue, got = asyncio.Queue(1), []

        async def consume():
            while True:
                got.append(await self.run(await queue.get()))
                queue.task_done()

        consumers = [asyncio.create_task(consume()) for _ in range(2)]
        try:
            for each in children:
                await queue.put(each)
            await queue.join()
        finally:
            for each in consumers:
                each.cancel()
        return got
