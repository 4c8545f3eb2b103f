"""A step's limit keeps its counts, and its name, through deploys."""

import pytest

from tests.runs.support import Link
from tidegate import App, Concurrency, Throttle

BURST, DAILY, TOKENS = Throttle(9, "1s"), Throttle(2, "1d"), Throttle(1000, "1d", cost="n")
HOURLY, WEEKLY = Throttle(3, "1h"), Throttle(9, "7d")
JOB = {"account": "a", "user": "u", "n": 300, "size": 300}


def account(job):
    return job["account"]


def account_of(job):
    return job["account"]


def user(job):
    return job["user"]


def by(field):
    return lambda job: job[field]


def daily(most, key=None, cost=None):
    return Throttle(most, "1d", key, cost=cost)


def sending(trace, throttles):
    app = App("a")

    @app.workflow
    async def flow(ctx, job: dict):
        await ctx.step("send", trace.do, "send", throttle=throttles)

    return app


@pytest.mark.parametrize(
    ("before", "after", "sent"),
    [
        ([BURST, DAILY], [DAILY], 2),
        ([BURST, DAILY], [DAILY, BURST], 2),
        ([DAILY], [BURST, DAILY], 2),
        ([DAILY], [WEEKLY, DAILY], 2),
        ([DAILY], [Throttle(2, "12h")], 2),
        ([WEEKLY, DAILY], [DAILY], 2),
        ([daily(2, account)], [daily(2, account_of)], 2),
        ([daily(2, account)], [daily(2, lambda job: job["account"])], 2),
        ([daily(2, account)], [daily(2, lambda job: job["account"].lower())], 2),
        ([daily(2, account)], [daily(2, "account")], 2),
        ([daily(2, "account")], [daily(2, "user")], 4),
        ([daily(9, account), daily(3, user)], [daily(3, user)], 3),
        ([daily(3, user)], [daily(9, account), daily(3, user)], 3),
        ([daily(3, account), daily(9, user)], [daily(3, lambda it: it["account"])], 3),
        ([daily(2, by("account")), daily(3, by("user"))], [daily(3, by("user"))], 3),
        ([daily(3, by("user"))], [daily(2, by("account")), daily(3, by("user"))], 3),
        ([DAILY, TOKENS], [TOKENS], 3),
        ([TOKENS], [daily(1000, cost="size")], 3),
        ([TOKENS, daily(4)], [daily(4)], 4),
        ([TOKENS], [daily(3)], 5),
    ],
)
def test_a_days_count_outlasts_a_deploy(simulate, trace, before, after, sent):
    sim = simulate(sending(trace, before))
    sim.start_many("flow", [JOB] * 2)
    sim.advance("1h")
    sim.deploy(sending(trace, after))
    sim.start_many("flow", [JOB] * 4)
    sim.advance("1h")
    assert len(trace.names) == sent


def test_a_longer_throttle_that_is_added_takes_no_other_ones_numbers(simulate, trace):
    sim = simulate(sending(trace, [DAILY]), start=0)
    sim.start_many("flow", [JOB] * 2)
    sim.advance("1h")
    sim.deploy(sending(trace, [WEEKLY, DAILY]))
    sim.start_many("flow", [JOB] * 4)
    sim.run_until_idle()
    assert [at / 86_400 for at in trace.times] == [0, 0, 1, 1, 2, 2]


def test_after_a_rollback_the_count_stays_with_the_period_that_was_last_used(simulate, trace):
    sim = simulate(sending(trace, [DAILY]))
    for throttles in ([DAILY], [HOURLY], [DAILY]):
        sim.deploy(sending(trace, throttles))
        sim.start_many("flow", [JOB] * 2)
        sim.advance("2d" if len(trace.names) < 4 else "1h")
        sim.run_until_idle()
    sim.deploy(sending(trace, [HOURLY, DAILY]))
    sim.start("flow", JOB)
    sim.advance("1m")
    assert len(trace.names) == 6


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_two_calls_of_one_function_share_the_limit_that_both_have(simulate, trace, order):
    app = App("a")

    @app.workflow
    async def flow(ctx, site: str):
        limits = [DAILY] if site == "a" else [WEEKLY, DAILY]
        await ctx.step(site, trace.do, site, throttle=limits)

    sim = simulate(app, start=0)
    sim.start_many(flow, list(order * 3))
    sim.run_until_idle()
    assert [at / 86_400 for at in trace.times] == [0, 0, 1, 1, 2, 2]


def test_two_calls_with_other_key_functions_do_not_share_a_limit(simulate, trace):
    app = App("a")

    @app.workflow
    async def flow(ctx, job: dict):
        await ctx.step("a", trace.do, "a", throttle=daily(1, account))
        await ctx.step("b", trace.do, "b", throttle=daily(5, user))

    sim = simulate(app)
    sim.start(flow, {"account": 7, "user": 7})
    sim.advance(1)
    assert trace.names == ["a", "b"]


def test_keys_that_come_from_the_bodys_variables_make_no_further_limits(simulate, trace):
    app = App("a")

    @app.workflow
    async def flow(ctx, pair: tuple[str, str]):
        payer, payee = pair
        limits = [Concurrency(1, lambda _: payer), Concurrency(1, lambda _: payee)]
        await ctx.step(f"pay {payer}", trace.do, payer + payee, 10, concurrency=limits)

    sim = simulate(app, start=0)
    for pair in ("ab", "ba", "bc", "cd"):
        sim.start(flow, tuple(pair))
        sim.advance(0)
    sim.run_until_idle()
    assert dict(zip(trace.names, trace.times, strict=True)) == {"ab": 0, "ba": 0, "cd": 0, "bc": 10}
    assert len(sim.list("limits", status="all").result["items"]) == 2


def test_all_partitions_agree_though_old_and_new_code_ask_at_once(simulate, trace):
    sim = simulate(sending(trace, [DAILY]), partitions=8)
    Link(sim, lambda: 0.01)
    sim.start_worker(sending(trace, [WEEKLY, DAILY]))
    sim.start_many("flow", [JOB] * 30)
    sim.advance("1h")
    assert len(trace.names) == 2


def test_an_override_stays_with_its_limit_and_its_name(simulate, trace):
    sim = simulate(sending(trace, [daily(1, account)]))
    sim.start("flow", JOB).result()
    sim.set_limit("throttle/flow.do(account())", 3)
    sim.deploy(sending(trace, [Throttle(9, "7d", account_of), daily(1, account_of)]))
    sim.restart_node()
    sim.start_many("flow", [JOB] * 5)
    sim.advance("1h")
    assert len(trace.names) == 3
    [item] = sim.list("limits").result["items"]
    assert (item["name"], item["declared"]) == ("throttle/flow.do(account())", 1)
