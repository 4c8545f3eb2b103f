"""A body that waits for several names at once gets the oldest message first."""

import asyncio
import random
from contextlib import suppress

import pytest

from tests.runs.support import Killer, Link, ledger
from tidegate import Singleton, WaitTimeout

SIGNALS = dict.fromkeys("abcz", int)


async def first_of(ctx, names, timeout="1m"):
    waits = [asyncio.create_task(ctx.wait_for_signal(it, timeout=timeout)) for it in names]
    done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for each in pending:
        each.cancel()
    return done.pop().result()


def declare(app, *, steps=True, most=99, continues=False, timeout="1m"):
    @app.workflow(signals=SIGNALS, singleton=Singleton("skip"))
    async def racer(ctx, got: list[int]) -> list[int]:
        with suppress(WaitTimeout):
            for n in range(most):
                got.append(await first_of(ctx, "abc", timeout))
                if steps:
                    await ctx.step(f"handle {n}", str, got[-1])
            if continues:
                await ctx.continue_as_new(got)
        return got


def got(sim):
    sim.run_until_idle()
    return [n for it in sim.outcomes() for n in it.output]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("steps", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"most": 1}, {"most": 3, "continues": True}], ids=["stays", "ends", "continues"]
)
def test_messages_of_all_names_are_read_in_one_order(app, simulate, options, steps, seed):
    dice = random.Random(seed)
    declare(app, steps=steps, **options)
    sim = simulate(app)
    Link(sim, lambda: dice.choice([0, 0.3]))
    for n in range(30):
        sim.start("racer", [], signal=(dice.choice("abc"), n))
        sim.advance(dice.choice([0, 0, 0, 0, 0.2, 5]))
    assert got(sim) == list(range(30)) and not sim.records("dead-letters")


@pytest.mark.parametrize("timeout", [0, "1m"])
def test_signals_from_before_admission_keep_their_order_past_one_that_is_not_awaited(
    app, simulate, timeout
):
    declare(app, timeout=timeout)
    sim = simulate(app)
    Link(sim, lambda: 0.3)
    handle = sim.start("racer", [], signal=("c", 0), delay=10)
    for n, name in enumerate("zbbabcca"):
        sim.signal(handle, name, n)
    assert got(sim) == list(range(8))


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
@pytest.mark.parametrize("position", range(9))
def test_the_order_outlasts_a_worker(app, simulate, moment, position):
    declare(app)
    sim = simulate(app)
    Killer(sim, moment, position)
    handle = sim.start("racer", [], delay=1)
    for n, name in enumerate("bbaca"):
        sim.signal(handle, name, n)
    assert got(sim) == list(range(5))


@pytest.mark.parametrize("timeout", [0, None])
def test_a_name_that_is_no_longer_awaited_holds_up_no_other(app, simulate, timeout):
    @app.workflow(signals=SIGNALS)
    async def gathers(ctx, _: None) -> list[int | None]:
        waits = [ctx.wait_for_signal(it, timeout=timeout if it == "a" else 0) for it in "abb"]
        found = await asyncio.gather(*waits, return_exceptions=True)
        return [None if isinstance(it, WaitTimeout) else it for it in found]

    sim = simulate(app)
    Link(sim, lambda: 0.3)
    handle = sim.start(gathers, delay=1)
    for n, name in enumerate("aab"):
        sim.signal(handle, name, n)
    assert handle.result() == [0, 2, None] and len(ledger(sim, "signal_unread")) == 1
