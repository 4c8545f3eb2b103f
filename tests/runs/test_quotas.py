"""Costs, settling, fair shares and holds for steps, and runs that free their slots to wait."""

import asyncio

import pytest

from tests.runs.support import failure, replace_worker, state
from tidegate import (
    Batch,
    Concurrency,
    Fair,
    Retry,
    RetryAfter,
    Singleton,
    Throttle,
    Unavailable,
)

TOKENS = Throttle(10, 60, pool="tokens", cost="n")


def start_each(sim, flow, *payloads):
    handles = []
    for payload in payloads:
        handles.append(sim.start(flow, payload))
        sim.advance(0.001)
    return handles


def seconds(trace):
    return [round(each) for each in trace.times]


def settling(app, trace, throttle=TOKENS, **settle):
    @app.workflow
    async def flow(ctx, job: dict):
        async def call():
            await trace.do(job.get("name", "call"), 5)
            if "used" in job:
                ctx.settle(job["used"], **settle)
            await asyncio.sleep(job.get("after", 0))

        await ctx.step("call", call, throttle=throttle)

    return flow


@pytest.mark.parametrize(("used", "at"), [(2, 5), (0, 5), (3, 60)])
def test_a_steps_refund_lets_others_in_at_once(app, simulate, trace, used, at):
    flow, sim = settling(app, trace), simulate(app)
    start_each(sim, flow, {"n": 8, "used": used}, {"n": 8})
    sim.run_until_idle()
    assert seconds(trace) == [0, at]


def test_a_steps_overrun_delays_others(app, simulate, trace):
    flow, sim = settling(app, trace), simulate(app)
    sim.start(flow, {"n": 1, "used": 10}).result()
    sim.start(flow, {"n": 1}).result()
    assert seconds(trace) == [0, 60]


def test_a_cost_is_not_settled_by_an_attempt_that_was_lost(app, simulate, trace):
    flow, sim = settling(app, trace), simulate(app)
    sim.start(flow, {"n": 8, "used": 0, "after": 10})
    sim.advance(7)
    replace_worker(sim)
    sim.run_until_idle()
    assert seconds(trace) == [0, 60]


@pytest.mark.parametrize(("pool", "at"), [("tokens", 60), (None, 5)])
def test_a_pool_picks_the_throttle_to_settle(app, simulate, trace, pool, at):
    both = [TOKENS, Throttle(10, 60, pool="other", cost="n"), Throttle(2, 60, pool="calls")]
    flow, sim = settling(app, trace, both, pool=pool), simulate(app)
    start_each(sim, flow, {"n": 8, "used": 0}, {"n": 8, "used": 0}, {"n": 1, "name": "third"})
    sim.run_until_idle()
    assert seconds(trace)[1:] == [at, 60]  # the one with no cost still counts calls


@pytest.mark.parametrize(
    ("throttle", "used", "pool", "said"),
    [
        (TOKENS, -1, None, "settles a cost that must be a whole number from 0"),
        (TOKENS, None, None, "not None"),
        (TOKENS, 1, "token", "took no pool 'token' with a cost=; it took 'tokens'"),
        (Throttle(1, 1), 1, None, "has nothing to settle"),
        (Throttle(1, 1, max_waiting=3), 1, None, "max_waiting is for a workflow's limits"),
        (Throttle(1, 1, cost="missing"), 1, None, "throttle cost 'missing' must be a whole"),
    ],
)
def test_what_a_step_cannot_mean_fails_its_run(app, simulate, trace, throttle, used, pool, said):
    flow = settling(app, trace, throttle, pool=pool)
    assert said in str(failure(simulate(app).start(flow, {"n": 1, "used": used})))
    assert len(trace.names) <= 1


def test_a_body_settles_its_runs_cost_and_a_replay_refunds_nothing_more(app, simulate, trace):
    @app.workflow(throttle=TOKENS)
    async def flow(ctx, job: dict):
        await ctx.step("a", trace.do, job["name"], 1)
        ctx.settle(2)
        await ctx.sleep("nap", 5)
        ctx.settle(4)
        await ctx.sleep("rest", 5)
        await ctx.sleep("more", 5)

    sim = simulate(app)
    sim.start(flow, {"name": "first", "n": 10})
    sim.advance(8)
    sim.start(flow, {"name": "fits", "n": 6})
    sim.advance(7.5)
    sim.start(flow, {"name": "waits", "n": 3})
    sim.run_until_idle()
    assert seconds(trace) == [0, 8, 60]


def test_a_batchs_step_costs_what_its_items_add_up_to(app, simulate, trace):
    @app.workflow(batch=Batch(2, 1))
    async def flow(ctx, jobs: list[dict]):
        await ctx.step("a", trace.do, "call", throttle=TOKENS)

    sim = simulate(app)
    start_each(sim, flow, *[{"n": 3}] * 4)
    sim.run_until_idle()
    assert seconds(trace) == [0, 60]


def test_steps_queue_by_priority_and_then_in_fair_shares(app, simulate, trace):
    @app.workflow(priority="p")
    async def flow(ctx, job: dict):
        one = Concurrency(1, pool="db", fair=Fair("org", lambda it: 1 + (it["org"] == "b")))
        await ctx.step("a", trace.do, job["org"], 10, concurrency=one)

    sim = simulate(app)
    start_each(sim, flow, *[{"org": org, "p": org == "!"} for org in "aaaaabbbb!"])
    sim.run_until_idle()
    assert trace.names[:2] == ["a", "!"]
    assert sorted(trace.names[2:8]) == list("aabbbb")


def test_a_step_that_waits_at_one_limit_holds_nothing_at_another(app, simulate, trace):
    @app.workflow
    async def flow(ctx, job: dict):
        limits = {"throttle": Throttle(3, 60, "org"), "concurrency": Concurrency(1, "doc")}
        await ctx.step("a", trace.do, job["doc"], 3600, **limits)

    sim = simulate(app)
    start_each(sim, flow, *[{"org": "a", "doc": doc} for doc in ["big"] * 6 + ["small"]])
    sim.run_until_idle()
    assert (trace.names[1], seconds(trace)[1]) == ("small", 0)


@pytest.mark.parametrize(
    ("error", "attempts", "at"),
    [
        (Unavailable(retry_after=30, hold=True), 3, 30),
        (Unavailable(retry_after="30", hold=True), 3, 30),
        (Unavailable(hold=True), 3, 8),
        (RetryAfter(30, hold=True), 3, 30),
        (RetryAfter(30, hold=True), 1, 30),
        (Unavailable(retry_after=30), 3, 2),
    ],
)
@pytest.mark.parametrize("owner", ["step", "run"])
def test_one_refusal_quiets_the_whole_pool(app, simulate, trace, error, attempts, at, owner):
    pool, call = {owner: Throttle(100, 1, pool="api")}, trace.raising(error)

    @app.workflow(throttle=pool.get("run"))
    async def refused(ctx):
        retry = Retry(attempts, initial=8)
        await ctx.step("a", call, throttle=pool.get("step"), retry=retry)

    @app.workflow(throttle=pool.get("run"))
    async def other(ctx):
        await ctx.step("a", trace.do, "other", throttle=pool.get("step"))

    sim = simulate(app)
    sim.start(refused)
    sim.advance(2)
    sim.start(other)
    sim.run_until_idle()
    assert trace.times[trace.names.index("other")] == at


def napping(app, trace, **limits):
    @app.workflow(release_on_wait=True, **(limits or {"concurrency": Concurrency(1)}))
    async def flow(ctx, job: dict):
        await ctx.step(
            "a", trace.do, job["name"], job.get("works", 0), undo=job.get("undo") and trace.undo
        )
        if job.get("naps"):
            await ctx.sleep("nap", job["naps"])
            await ctx.step("b", trace.do, f"{job['name']} again", 1)

    return flow


def test_a_run_frees_its_slot_while_it_waits_and_takes_it_again_first(app, simulate, trace):
    flow, sim = napping(app, trace, concurrency=Concurrency(1), priority="p"), simulate(app)
    jobs = [{"name": "a", "naps": 10}, {"name": "b", "works": 30}, {"name": "c"}]
    start_each(sim, flow, *[{"p": 0} | each for each in jobs])
    sim.advance(5)
    sim.start(flow, {"name": "urgent", "p": 9})
    sim.run_until_idle()
    assert trace.names == ["a", "b", "a again", "urgent", "c"]
    assert seconds(trace) == [0, 2, 32, 33, 33]


def test_a_waking_run_takes_its_cost_at_each_limit_and_no_throttle_again(app, simulate, trace):
    slots = [Concurrency(4, cost="n"), Concurrency(2, "org")]
    flow = napping(app, trace, concurrency=slots, throttle=Throttle(2, 1000))
    sim = simulate(app)
    jobs = [{"name": "a", "n": 3, "naps": 10}, {"name": "b", "n": 2, "works": 30}]
    start_each(sim, flow, *[{"org": "a"} | each for each in jobs])
    sim.run_until_idle()
    assert seconds(trace) == [0, 2, 32]


@pytest.mark.parametrize("when", [5, 20])
@pytest.mark.parametrize("undo", [None, True])
def test_a_run_that_is_cancelled_without_its_slot_leaves_nothing(app, simulate, trace, when, undo):
    flow, sim = napping(app, trace), simulate(app)
    jobs = [{"name": "a", "naps": 10, "undo": undo}, {"name": "b", "works": 30}, {"name": "c"}]
    first, *_ = start_each(sim, flow, *jobs)
    sim.advance(when)
    assert state(sim, first) == "sleeping"
    sim.cancel(first)
    sim.run_until_idle()
    assert trace.names == ["a", "b", *["undo a"] * bool(undo), "c"]
    assert seconds(trace)[-1] == 32


def test_awaiting_a_child_that_needs_the_same_slot_is_no_deadlock(app, simulate):
    @app.workflow(concurrency=Concurrency(1), release_on_wait=True)
    async def countdown(ctx, n: int) -> int:
        return n and 1 + await (await ctx.start_child("next", countdown, n - 1)).result()

    assert simulate(app).start(countdown, 3).result() == 3


def test_a_run_without_its_slot_keeps_its_singleton_key(app, simulate, trace):
    flow = napping(app, trace, concurrency=Concurrency(1), singleton=Singleton("skip"))
    sim = simulate(app)
    sim.start(flow, {"name": "a", "naps": 10})
    sim.advance(5)
    sim.start(flow, {"name": "b"})
    sim.run_until_idle()
    assert trace.names == ["a", "a again"]


def test_a_step_holds_no_permit_while_its_run_queues_for_a_slot(app, simulate, trace):
    """The slot's holder does not free it to wait, and needs the same permit."""
    slot, db = Concurrency(1, pool="slot"), Concurrency(1, pool="db")

    async def body(ctx, name: str):
        await ctx.step("a", trace.do, name, 10, concurrency=db)

    free = app.workflow("free")(body)
    releasing = app.workflow("releasing", concurrency=slot, release_on_wait=True)(body)
    keeping = app.workflow("keeping", concurrency=slot)(body)
    sim = simulate(app)
    for flow in (free, releasing, keeping, free, keeping):
        start_each(sim, flow, flow.name)
    sim.advance(100)
    assert trace.names == ["free", "free", "keeping", "releasing", "keeping"]
    assert seconds(trace) == [0, 10, 20, 30, 40]


def test_an_oversize_step_does_not_keep_its_limit_from_being_raised(app, simulate, trace):
    @app.workflow
    async def flow(ctx, job: dict):
        await ctx.step("a", trace.do, job["n"], throttle=Throttle(job["limit"], 60, cost="n"))

    sim = simulate(app)
    sim.start(flow, {"n": 100, "limit": 50})
    sim.advance(10)
    sim.start(flow, {"n": 200, "limit": 1000})
    sim.run_until_idle()
    assert (sorted(trace.names), seconds(trace)) == ([100, 200], [10, 10])
