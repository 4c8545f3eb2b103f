"""What waits meets the costs of today's code, and an override the units that it was set in."""

from random import Random

import pytest

from tests.runs.support import Link, failure, ledger
from tidegate import App, Batch, Concurrency, RateLimit, Throttle

POOL = "throttle/pool:api"


def minutely(most, cost=None, **options):
    return Throttle(most, "1m", cost=cost, **options)


def stepping(trace, seconds=0, options=None, **limits):
    app = App("a")

    @app.workflow(**options or {})
    async def flow(ctx, job: dict):
        await ctx.step("call", trace.do, job["id"], seconds, **limits)

    return app


def start(sim, count, workflow="flow"):
    for number in range(count):
        sim.start(workflow, {"id": number, "small": 10, "half": 50, "large": 95, "huge": 500})
        sim.advance(0.001)


def minutes(trace):
    return [int(at // 60) for at in trace.times]


@pytest.mark.parametrize("options", [{}, {"concurrency": Concurrency(9), "release_on_wait": True}])
@pytest.mark.parametrize("pool", [None, "api"])
@pytest.mark.parametrize(
    ("before", "after", "ran"),
    [
        ("half", "large", [0, 0, 1, 2, 3]),
        (50, 100, [0, 0, 1, 2, 3]),
        ("half", lambda job: job["half"] * 2, [0, 0, 1, 2, 3]),
        ("large", 1, [0] * 5),
        ("huge", "half", [0, 0, 1, 1, 2]),
    ],
)
def test_a_waiting_step_gets_the_new_cost_and_keeps_its_place(
    simulate, trace, before, after, ran, pool, options
):
    sim = simulate(stepping(trace, 0, options, throttle=minutely(100, before, pool=pool)), start=0)
    start(sim, 5)
    sim.advance(10)
    sim.deploy(stepping(trace, 0, options, throttle=minutely(100, after, pool=pool)))
    sim.advance("1h")
    assert minutes(trace) == ran
    if before != "huge":  # which wait apart, and come back as they are replayed
        assert trace.names == [0, 1, 2, 3, 4]


def test_a_step_that_was_too_dear_goes_on_once_its_limit_is_raised_or_removed(simulate, trace):
    for later in ({"throttle": minutely(1000, "huge")}, {}):
        sim = simulate(stepping(trace, throttle=minutely(100, "huge")), start=0)
        start(sim, 1)
        sim.advance(10)
        sim.deploy(stepping(trace, **later))
        sim.advance(1)
    assert minutes(trace) == [0, 0]


def test_a_waiting_step_meets_a_limit_that_a_deploy_adds(simulate, trace):
    sim = simulate(stepping(trace, 5, concurrency=Concurrency(1)), start=0)
    sim.start("flow", {"id": 0}).result()
    sim.set_limit("concurrency/flow.do()", 0)
    start(sim, 3)
    sim.advance(10)
    sim.deploy(stepping(trace, 5, concurrency=Concurrency(1), throttle=minutely(1)))
    sim.reset_limit("concurrency/flow.do()")
    sim.run_until_idle()
    assert minutes(trace) == [0, 0, 1, 2]


def test_the_old_code_may_stay_for_a_while_beside_the_new(simulate, trace):
    sim = simulate(stepping(trace, throttle=minutely(100, "huge")), start=0)
    [old] = sim._engine.workers
    start(sim, 6)
    sim.advance(10)
    sim.start_worker(stepping(trace, throttle=minutely(100, "small")))
    sim.advance(10)
    sim.stop_worker(old)
    sim.advance(10)
    assert minutes(trace) == [0] * 6


@pytest.mark.parametrize("deploy_at", [59.2, 59.4, 59.6, 59.8])
def test_a_grant_of_the_old_cost_that_crosses_the_new_ask_does_not_count(
    simulate, trace, deploy_at
):
    sim = simulate(stepping(trace, throttle=minutely(100, "half")), start=0)
    start(sim, 4)
    sim.advance(10)
    Link(sim, lambda: 0.3)
    sim.advance(deploy_at - sim.now)
    sim.deploy(stepping(trace, throttle=minutely(100, "large")))
    sim.run_until_idle()
    assert minutes(trace) == [0, 0, 1, 2]


@pytest.mark.parametrize("seed", range(8))
def test_drawn_deploys_never_let_more_through_and_leave_no_step_waiting(simulate, trace, seed):
    draw, spent = Random(seed), []

    def make(costs):
        cost, app = draw.choice(costs), App("a")
        others = [Throttle(9, "1h"), Throttle(3, "5s", lambda job: job["id"] % 2)]
        throttles = [minutely(100, cost, fair="id"), *draw.sample(others, draw.randrange(3))]
        slots = [Concurrency(2)] * draw.randrange(2)

        async def call(job):
            spent.append((trace.sim.now, job[cost]))
            await trace.do(job["id"], 3)

        @app.workflow(concurrency=Concurrency(8), release_on_wait=seed % 2 == 0)
        async def flow(ctx, job: dict):
            await ctx.step("call", call, job, throttle=throttles, concurrency=slots)

        return app

    sim = simulate(make(["small", "half", "huge"]), start=0)
    Link(sim, lambda: draw.random() / 5)
    for _ in range(5):
        start(sim, 4)
        sim.advance(draw.random() * 90)
        sim.deploy(make(["small", "half", "large", "huge"]))
    sim.deploy(make(["small", "half"]))
    sim.advance("1d")
    assert [it.status for it in sim.outcomes()] == ["succeeded"] * 20
    for since, _ in spent:  # the link delays a begin by less than 1 s
        assert sum(cost for at, cost in spent if since <= at < since + 59) <= 100


def failing(trace, **options):
    app = App("a")

    @app.workflow(**options)
    async def flow(ctx, job: dict):
        await ctx.step("call", trace.do, "call")
        raise ValueError("no")

    return app


def admitted(sim):
    return [it.at // 60_000 for it in sim.admissions()]


@pytest.mark.parametrize("waits_already", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "minute"),
    [("small", "large", 1), (None, "large", 1), ("large", 5, 0), ("large", None, 0)],
)
def test_a_restart_gets_the_new_cost(simulate, trace, before, after, minute, waits_already):
    def make(cost):
        return failing(trace, throttle=minutely(100, cost, pool="api"))

    sim = simulate(make(before), start=0)
    start(sim, 1)
    if before is None:
        start(sim, 9)
    sim.set_limit(POOL, 0)
    if not waits_already:
        sim.deploy(make(after))
    assert sim.restart(sim.admissions()[0].run_id).status == "confirmed"
    sim.deploy(make(after))
    sim.reset_limit(POOL)
    sim.advance("1h")
    assert (sim.admissions()[-1].generation, admitted(sim)[-1]) == (2, minute)


def test_a_batchs_restart_costs_the_new_sum_also_at_a_rate_limit(simulate, trace):
    def make(cost):
        app = App("a")
        app.external("flow", dict, batch=Batch(2, "1s"), rate_limit=RateLimit(110, "1m", cost=cost))
        return app

    sim = simulate(make("small"))
    start(sim, 2)
    sim.finish(run_id := sim.admissions()[0].run_id, "failed", error="no")
    sim.deploy(make("half"))
    assert "dropped" in sim.restart(run_id).reason
    sim.advance("1m")
    assert sim.restart(run_id).status == "confirmed"


def test_a_restart_whose_cost_is_bad_now_is_refused_and_can_be_sent_again(simulate, trace):
    sim = simulate(failing(trace, throttle=minutely(100, "small")))
    handle = sim.start("flow", {"small": 1})
    failure(handle)
    sim.deploy(failing(trace, throttle=minutely(100, "missing")))
    assert "throttle cost 'missing'" in sim.restart(handle).reason
    assert [it.detail["status"] for it in ledger(sim, "restart_refused")] == ["abandoned"]
    sim.deploy(failing(trace, throttle=minutely(100, "small")))
    assert sim.restart(handle).status == "confirmed"


def test_a_generation_that_follows_a_silent_executor_gets_the_new_cost(simulate):
    def make(cost):
        app = App("a")
        app.external("flow", dict, heartbeat_timeout="1m", concurrency=Concurrency(100, cost=cost))
        return app

    sim = simulate(make("small"), start=0)
    start(sim, 2)
    sim.deploy(make("large"))
    sim.advance(90)
    assert [it.generation for it in sim.admissions()] == [1, 1, 2]


def test_a_waiting_start_gets_the_new_cost_of_a_function_that_keeps_its_name(simulate, trace):
    sim = simulate(failing(trace, throttle=minutely(100, lambda job: job["half"])), start=0)
    start(sim, 4)
    sim.deploy(failing(trace, throttle=minutely(100, lambda job: job["half"] * 2)))
    sim.advance("1h")
    assert admitted(sim) == [0, 0, 1, 2]


REQUESTS, TOKENS = minutely(3, pool="api"), minutely(200, "half", pool="api")


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize(("gains", "override", "at_once"), [(True, 5, 4), (False, 1000, 3)])
def test_an_override_of_steps_is_dormant_in_other_units(
    simulate, trace, gains, override, at_once, key
):
    def make(has_cost):
        numbers = (200, "half") if has_cost else (3, None)
        return stepping(trace, throttle=minutely(*numbers, pool="api", key=lambda _: "k"))

    sim = simulate(make(not gains), start=0)
    start(sim, 1)
    sim.set_limit(POOL, override, key=key)
    sim.advance("1m")
    sim.deploy(make(gains))
    start(sim, 6)
    assert minutes(trace).count(1) == at_once
    [item] = sim.list("limits").result["items"]
    assert (item["name"], item["declared"]) == (f"former:{POOL}", None)
    sim.run_until_idle()
    sim.deploy(make(not gains))
    start(sim, 1)
    sim.advance("2m")
    assert [it["name"] for it in sim.list("limits").result["items"]] == [POOL]


def test_an_override_of_0_holds_in_any_units(simulate, trace):
    sim = simulate(stepping(trace, throttle=REQUESTS))
    start(sim, 1)
    sim.set_limit(POOL, 0)
    sim.deploy(stepping(trace, throttle=TOKENS))
    start(sim, 1)
    sim.advance("1h")
    assert len(trace.names) == 1


def test_an_override_stays_on_a_pool_in_which_only_some_steps_have_a_cost(simulate, trace):
    def make(most):
        app = stepping(trace, throttle=minutely(most, "small", pool="api"))

        @app.workflow
        async def plain(ctx, job: dict):
            await ctx.step("call", trace.do, "plain", throttle=minutely(most, pool="api"))

        return app

    sim = simulate(make(100))
    start(sim, 1, "plain")
    start(sim, 1)
    sim.set_limit(POOL, 500)
    for most in (100, 90, 200):
        sim.deploy(make(most))
        for workflow in ("plain", "flow", "plain"):
            sim.advance("2m")
            start(sim, 1, workflow)
            [item] = sim.list("limits").result["items"]
            assert (item["name"], item["declared"]) == (POOL, most)
