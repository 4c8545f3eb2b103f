"""Settling, holds, overrides and freed slots each equal a plain model of them.

Times are milliseconds, drawn so that no two things happen at one instant.
"""

import asyncio
import heapq
import random

import pytest

from tidegate import Concurrency, Retry, RetryAfter, Throttle

LIMIT, PERIOD, IDLE = 10, 5000, 2000


def draw_jobs(seed):
    draw = random.Random(seed).randint
    times = sorted(draw(1, 20_000) for _ in range(14))
    return [
        {"at": at, "n": draw(1, 6), "takes": draw(100, 3000), "naps": draw(2500, 6000)}
        | {"used": draw(0, 9), "hold": draw(0, 1) * draw(1, 4000), "limit": draw(6, 14)}
        for at in times
    ]


def throttled(jobs, option):
    """When each job's step begins."""
    events = [(job["at"], "come", n) for n, job in enumerate(jobs)]
    began, units, queue, limit, closed_until = {}, {}, [], LIMIT, 0
    while events:
        now, what, n = heapq.heappop(events)
        if what == "come":
            queue.append(n)
            limit = jobs[n]["limit"] if option == "limit" else limit
        elif what == "end" and option == "used":
            units[n] = jobs[n]["used"]
        elif what == "end" and option == "hold":
            closed_until = max(closed_until, now + jobs[n]["hold"])
            heapq.heappush(events, (closed_until, "look", n))
        while queue and closed_until <= now:
            counted = sum(units[it] for it in began if began[it] + PERIOD > now)
            if counted + jobs[first := queue[0]]["n"] > limit:
                break
            began[first], units[first] = now, jobs[queue.pop(0)]["n"]
            heapq.heappush(events, (now + jobs[first]["takes"], "end", first))
            heapq.heappush(events, (now + PERIOD, "look", first))
    return began


def releasing(jobs):
    """When each job has the one slot, for the first time and after its nap."""
    events = [(job["at"], "come", n) for n, job in enumerate(jobs)]
    began, woken, new, is_free = {}, [], [], True
    while events:
        now, what, n = heapq.heappop(events)
        is_free |= what == "free"
        {"come": new, "wake": woken}.get(what, []).append(n)
        if is_free and (woken or new):
            is_first, is_free = not woken, False
            began[n := (woken or new).pop(0), is_first] = now
            ends = now + jobs[n]["takes"]
            heapq.heappush(events, (ends + IDLE * is_first, "free", n))
            if is_first:
                heapq.heappush(events, (ends + jobs[n]["naps"], "wake", n))
    return began


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("option", ["used", "hold", "limit"])
def test_a_throttle_that_is_settled_held_or_set_equals_its_model(app, simulate, option, seed):
    began, jobs = {}, draw_jobs(seed)

    @app.workflow
    async def flow(ctx, job: dict):
        async def call():
            began[job["number"]] = round(sim.now * 1000)
            await asyncio.sleep(job["takes"] / 1000)
            if option == "used":
                ctx.settle(job["used"])
            if option == "hold":
                raise RetryAfter(job["hold"] / 1000, hold=True)

        tokens = Throttle(LIMIT, PERIOD / 1000, pool="p", cost="n")
        await ctx.step("call", call, throttle=tokens, retry=Retry(max_attempts=1))

    sim = simulate(app, start=0)
    for number, job in enumerate(jobs):
        sim.advance_to(job["at"] / 1000)
        if option == "limit" and number:  # before the first, nobody knows the step's limit
            sim.set_limit("throttle/pool:p", job["limit"])
        sim.start(flow, job | {"number": number})
    sim.run_until_idle()
    jobs[0]["limit"] = LIMIT
    assert began == throttled(jobs, option)


@pytest.mark.parametrize("seed", range(5))
def test_a_slot_that_is_freed_to_wait_equals_its_model(app, simulate, seed):
    began, jobs = {}, draw_jobs(seed)

    async def work(job, is_first):
        began[job["number"], is_first] = round(sim.now * 1000)
        await asyncio.sleep(job["takes"] / 1000)

    @app.workflow(concurrency=Concurrency(1), release_on_wait=True)
    async def flow(ctx, job: dict):
        await ctx.step("first", work, job, True)
        await ctx.sleep("nap", job["naps"] / 1000)
        await ctx.step("second", work, job, False)

    sim = simulate(app, start=0)
    for number, job in enumerate(jobs):
        sim.advance_to(job["at"] / 1000)
        sim.start(flow, job | {"number": number})
    sim.run_until_idle()
    assert began == releasing(jobs)
