"""One run makes every kind of call, and its worker is killed, drained or slowed at every point."""

import asyncio
import random
from collections import Counter

import pytest

from tests.runs.support import Killer, Link, ledger
from tidegate import App, Concurrency, Retry, Throttle, WaitTimeout

UNDOABLE = ["first", "left", "right", "last"]


class World:
    """`executed` has each execution of a step; `again` those that came after its record."""

    def __init__(self, make, ending, seed):
        self.rng = random.Random(seed)
        self.executed, self.again, self.values = [], [], set()
        self.sim = make(self._app(ending), partitions=self.rng.choice([1, 3]))

    def recorded(self):
        steps = [each.detail for each in ledger(self.sim, "step")]
        return [("undo " if it["kind"] == "undo" else "") + it["name"] for it in steps]

    async def do(self, name):
        self.executed.append(name)
        if name in self.recorded():
            self.again.append(name)
        await asyncio.sleep(self.rng.choice([0, 0.5, 3]))
        if name == "declined":
            raise LookupError(name)
        if name == "flaky" and not ledger(self.sim, "retry"):
            raise OSError
        return name

    def _app(self, ending):
        app = App("a", max_crashes=100)
        pinged, nap = app.event("pinged", int), self.rng.choice([1, 60])

        def step(ctx, name, **options):
            undo = (lambda result: self.do(f"undo {result}")) if name in UNDOABLE else None
            return ctx.step(name, self.do, name, undo=undo, **options)

        @app.workflow
        async def child(ctx, n: int) -> int:
            return n + 1

        @app.workflow(signals={"go": int, "never": int}, updates={"set": int})
        async def flow(ctx):
            values = (ctx.now(), ctx.uuid())
            got = [await step(ctx, "first")]
            self.values.add(values)
            got += await asyncio.gather(
                step(ctx, "left", concurrency=Concurrency(1, pool="p")),
                step(ctx, "right", concurrency=Concurrency(1, pool="p")),
                step(ctx, "flaky", retry=Retry(initial=nap), throttle=Throttle(1, 5, pool="t")),
                ctx.sleep("nap", nap),
            )
            with pytest.raises(LookupError):
                await step(ctx, "declined", errors=LookupError)
            got.append(await ctx.wait_for_signal("go"))
            got.append(await ctx.wait_for_update("set", lambda n: n * 2))
            with pytest.raises(WaitTimeout):
                await ctx.wait_for_signal("never", timeout=nap)
            await ctx.emit("one", pinged, 1)
            await ctx.emit("two", pinged, 2)
            got.append(await ctx.wait_for_event(pinged, match=lambda n: n == 2))
            got.append(await (await ctx.start_child("child", child, 4)).result())
            await ctx.wait_for_budget("budget", lambda: self.sim.now > 500, recheck=300)
            await ctx.sleep_until("until", "1970-01-01T00:20:00Z")
            got.append(await step(ctx, "last"))
            if ending == "failed":
                raise ValueError("undo it all")
            await ctx.sleep("end", 3600)
            return got

        @app.workflow(on=pinged)
        async def listener(ctx, n: int):
            return n

        return app

    def start(self):
        self.handle = self.sim.start("flow", id="s", delay=1)
        target = {"workflow": "flow", "start_id": "s"}
        self.sim.signal(self.handle, "go", 7)
        self.sim.send("controls", {"op": "update", "id": "u", "name": "set", "payload": 4} | target)

    def outcome(self):
        self.sim.run_until_idle("1d")
        [outcome] = [each for each in self.sim.outcomes() if each.workflow == "flow"]
        assert self.again == [] and len(self.values) <= 1
        assert max(Counter(self.recorded()).values(), default=1) == 1
        assert ledger(self.sim, "replay_diverged") == []
        return outcome

    def assert_all_undone(self):
        recorded = self.recorded()
        undone = [name for name in recorded if name.startswith("undo")]
        assert undone == [f"undo {name}" for name in reversed(recorded) if name in UNDOABLE]

    def assert_whole(self, ending):
        outcome = self.outcome()
        assert outcome.status == ending
        if ending == "succeeded":
            assert outcome.output == ["first", "left", "right", "flaky", None, 7, 8, 2, 5, "last"]
        else:
            assert set(UNDOABLE) <= set(self.recorded())
            self.assert_all_undone()
        others = [(it.workflow, it.output) for it in self.sim.outcomes() if it.workflow != "flow"]
        assert sorted(others) == [("child", 5), ("listener", 1), ("listener", 2)]
        assert [it.result for it in self.sim.records("replies") if it.request_id == "u"] == [8]


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
@pytest.mark.parametrize(("ending", "seed"), [("succeeded", 1), ("failed", 2), ("cancelled", 5)])
def test_a_kill_at_any_position_changes_no_outcome_and_repeats_no_recorded_step(
    simulate, seed, ending, moment
):
    for position in range(200):
        world = World(simulate, ending, seed)
        killer = Killer(world.sim, moment, position)
        world.start()
        if ending == "cancelled":
            world.sim.advance_to(2000)
            world.sim.cancel(world.handle)
        world.assert_whole(ending)
        if killer.left >= 0:
            break
    assert 15 < position < 199


@pytest.mark.parametrize("cancels", [False, True])
def test_kills_drains_and_cancels_at_random_over_a_slow_link(simulate, cancels):
    for seed in range(40):
        try:
            disturb(simulate, seed, cancels)
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error


def disturb(make, seed, cancels):
    rng = random.Random(seed)
    ending = rng.choice(["succeeded", "failed"])
    world = World(lambda app, **how: make(app, capacity=rng.choice([1, 9]), **how), ending, seed)
    sim = world.sim
    Link(sim, lambda: rng.choice([0, 0, 0.1, 1, 2.5]))
    world.start()
    cancel_turn = rng.randrange(20) if cancels else None
    for turn in range(20):
        sim.advance(rng.choice([0.5, 1, 2, 5, 20]))
        if turn == cancel_turn:
            sim.cancel(world.handle)
        fault = rng.choice([sim.kill_worker, sim.stop_worker, sim.restart_node, None, None])
        if fault is not None:
            fault()
            sim.start_worker()
    if not cancels:
        world.assert_whole(ending)
    elif sim.receipts()[0].status == "admitted":
        assert world.outcome().status == "cancelled"
        world.assert_all_undone()
