"""Several limits at once, costs, fair shares and max_waiting, for starts."""

from collections import Counter
from decimal import Decimal

import pytest
from pydantic import BaseModel

from tests.rules.rig import Rig, declare
from tidegate import App, Batch, Concurrency, Debounce, DeclarationError, Fair, RateLimit, Throttle


def ids(prefix, count):
    return [f"{prefix}{n}" for n in range(count)]


def times(sim):
    """Starts that have no key have no one home, so those of one instant come in any order."""
    return dict(sim.ran())


def order(sim, workflow="w"):
    return [name for name, _ in sim.ran(workflow)]


def send(sim, name, **payload):
    """As a producer that checks nothing."""
    sim.send("starts", {"workflow": "w", "id": name, "payload": payload})


# Several limits.


@pytest.mark.parametrize("doc", ["doc", ("k", "doc"), lambda it: it["doc"]])
def test_a_backlog_at_one_limit_uses_none_of_anothers_permits(doc):
    app = declare(throttle=Throttle(3, 60, "k"), concurrency=Concurrency(1, doc))
    with Rig(app, runs=3600) as sim:
        sim.go(*ids("big", 10), doc="big")
        sim.at(600).go("small", doc="small")
        assert sim.drain().fates()["small"] == ("admitted", 600)
        assert [it for it in order(sim) if it != "small"] == ids("big", 10)


def test_the_highest_priorities_go_next_whichever_limit_is_full():
    app = declare(throttle=Throttle(8, 3600), concurrency=Concurrency(3), priority="p")
    with Rig(app, runs=60) as sim:
        sim.go(*ids("routine", 30), p=0)
        sim.at(5).go(*ids("urgent", 4), p=5)
        at = times(sim.drain())
        assert [at[name] for name in ids("urgent", 4)] == [60, 60, 60, 120]
        assert sorted(ids("routine", 30), key=at.get) == ids("routine", 30)


def test_a_start_that_needs_two_busy_pools_is_not_starved():
    app, pools = App("rules"), [Concurrency(1, pool=name) for name in "ab"]
    app.external("w", concurrency=pools)
    app.external("a", concurrency=pools[0])
    app.external("b", concurrency=pools[1])
    with Rig(app, runs=10) as sim:
        sim.go("a", workflow="a")
        sim.at(5).go("b", workflow="b")
        sim.go("both")
        sim.go(*ids("a", 50), workflow="a")
        sim.go(*ids("b", 50), workflow="b")
        assert sim.drain().fates()["both"][1] <= 60


def test_a_backlog_stays_where_it_is_when_the_bottleneck_moves():
    """Each start costs a few commands, however many wait."""

    def commands_for_each(starts):
        app = declare(concurrency=Concurrency(2, "k"), throttle=Throttle(5, 10, pool="p"))
        with Rig(app, runs=3, instant=False) as sim:
            sim.go(*ids("s", starts))
            assert order(sim.drain()) == ids("s", starts)
            return len(sim.ledger("waiting")) / starts

    assert commands_for_each(200) <= 2


def test_a_fair_limit_is_fair_behind_one_that_is_not():
    app = declare(concurrency=Concurrency(5, "model"), throttle=Throttle(1, 10, fair="k"))
    with Rig(app, runs=1) as sim:
        sim.go(*ids("flood", 30), model="m")
        sim.at(1).go("light", k="b", model="m")
        assert sim.drain().fates()["light"][1] <= 20


# Costs.


@pytest.mark.parametrize("cost", ["n", lambda it: it["n"]])
def test_the_first_in_the_queue_is_not_overtaken_by_cheaper_ones(cost):
    with Rig(declare(concurrency=Concurrency(10, cost=cost)), runs=10) as sim:
        for name, n in [("a", 6), ("b", 6), ("c", 1), ("d", 3), ("e", 1)]:
            sim.go(name, n=n)
        assert times(sim.drain()) == {"a": 0, "b": 10, "c": 10, "d": 10, "e": 20}


def test_a_fixed_cost_counts_in_a_pool_beside_other_costs():
    app = App("rules")
    app.external("w", throttle=Throttle(10, 60, pool="p", cost=4))
    app.external("v", throttle=Throttle(10, 60, pool="p"))
    with Rig(app) as sim:
        sim.go("a", "b")
        sim.go("c", "d", "e", workflow="v")
        assert sim.drain().ran("v") == [("c", 0), ("d", 0), ("e", 60)]


def test_one_that_costs_more_than_the_limit_holds_nothing_and_goes_when_that_is_raised():
    def app(tokens):
        return declare(concurrency=Concurrency(1, "k"), throttle=Throttle(tokens, 60, cost="n"))

    with Rig(app(10), runs=1) as sim:
        sim.go("huge", n=11)
        sim.go("small", n=10)
        sim.at(100).deploy(app(11))
        assert sim.drain().ran() == [("small", 0), ("huge", 100)]


def test_one_that_a_lowered_limit_has_made_too_large_blocks_nobody():
    def app(tokens):
        return declare(concurrency=Concurrency(2, "k"), throttle=Throttle(tokens, 60, cost="n"))

    with Rig(app(10), runs=1) as sim:
        for name, n in [("first", 10), ("large", 8), ("larger", 9), ("small", 2)]:
            sim.go(name, n=n)
        sim.deploy(app(5))
        sim.at(100).deploy(app(10))
        assert sim.drain().ran() == [("first", 0), ("small", 60), ("large", 100), ("larger", 160)]


def test_waiting_starts_count_as_one_each_when_a_deploy_takes_the_cost_away():
    with Rig(declare(throttle=Throttle(1000, 60, cost="n")), instant=False) as sim:
        sim.go("a", "b", "c", "d", n=900)
        sim.deploy(declare(throttle=Throttle(2, 60)))
        assert times(sim.drain()) == {"a": 0, "b": 60, "c": 60, "d": 120}


@pytest.mark.parametrize("pool", [None, "p"])
def test_waiting_starts_are_charged_a_cost_that_a_deploy_adds(pool):
    with Rig(declare(throttle=Throttle(1, 60, pool=pool)), instant=False) as sim:
        sim.go("a", "b", "c", n=60)
        sim.go("priceless")
        sim.deploy(declare(throttle=Throttle(100, 60, pool=pool, cost="n")))
        assert times(sim.drain()) == {"a": 0, "b": 0, "c": 60}
        assert "throttle cost 'n' must be" in sim.receipt("priceless").reason


def test_live_runs_still_count_when_a_deploy_takes_their_slots_cost_away():
    with Rig(declare(concurrency=Concurrency(10, cost="n")), runs=10) as sim:
        sim.go("a", n=5)
        sim.deploy(declare(concurrency=Concurrency(1)))
        sim.go("b")
        assert times(sim.drain()) == {"a": 0, "b": 10}


def test_a_backlog_is_shared_once_a_deploy_makes_its_limit_fair():
    with Rig(declare(throttle=Throttle(1, 1)), instant=False) as sim:
        sim.go(*ids("flood", 20))
        sim.go("light", k="b")
        sim.deploy(declare(throttle=Throttle(1, 1, fair="k")))
        assert times(sim.drain())["light"] <= 2


def test_a_rate_limit_counts_units_and_drops_what_can_never_fit():
    with Rig(declare(rate_limit=RateLimit(10, 60, "k", cost="n"))) as sim:
        for at, n in enumerate([3, 4, 11, 6, 3]):
            sim.at(at).go(str(at), n=n)
        assert order(sim.drain()) == ["0", "1", "4"]
        assert "cost of 11 is over the whole limit" in sim.receipt("2").reason
        assert sim.receipt("2").retry_after_ms is None
        assert sim.receipt("3").retry_after_ms == 57_000


def test_a_rate_limit_gives_back_the_units_of_a_start_that_the_next_one_drops():
    limits = [RateLimit(10, 60, cost="n"), RateLimit(1, 60, "k")]
    with Rig(declare(rate_limit=limits)) as sim:
        sim.go("a", "again", n=5)
        sim.go("b", k="b", n=5)
        assert order(sim.drain()) == ["a", "b"]


def test_a_rate_limit_keeps_costs_over_many_pages():
    with Rig(declare(rate_limit=RateLimit(1500, 10_000, cost="n")), instant=False) as sim:
        for n in range(760):
            sim.at(n).go(str(n), n=1 if n < 300 else 3)
        assert len(sim.drain().ran()) == 700


@pytest.mark.parametrize("bad", [0, -1, 2.5, "3", None, True, 10**13, 10**400, [1]])
def test_a_bad_cost_rejects_the_start_by_name(bad):
    with Rig(declare(throttle=Throttle(10, 60, cost="n"))) as sim:
        send(sim, "a", n=bad)
        receipt = sim.drain().receipt("a")
        assert receipt.status == "rejected"
        assert "throttle cost 'n' must be a whole number from 1" in receipt.reason


@pytest.mark.parametrize("bad", [0, -1, "gold", None, True, 1e300])
def test_a_bad_weight_rejects_the_start_by_name(bad):
    with Rig(declare(concurrency=Concurrency(1, fair=Fair("k", "share")))) as sim:
        send(sim, "a", k="a", share=bad)
        assert "concurrency weight 'share' must be a positive" in sim.drain().receipt("a").reason


class Job(BaseModel):
    org: str = "a"
    price: Decimal = Decimal(1)


def test_a_whole_number_is_a_cost_whatever_its_type():
    with Rig(declare(Job, throttle=Throttle(4, 60, cost="price")), instant=False) as sim:
        send(sim, "a", price="3.00")
        send(sim, "b", price=2.0)
        assert sim.drain().ran() == [("a", 0), ("b", 60)]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"throttle": Throttle(9, 1, cost=0)}, "throttle cost must be a whole number from 1"),
        ({"throttle": Throttle(9, 1, cost=1.5)}, "throttle cost must be a whole number"),
        ({"throttle": Throttle(9, 1, cost="tokens")}, r"'tokens' is not a field of Job \(org, pr"),
        ({"rate_limit": RateLimit(9, 1, cost="org")}, "rate_limit cost 'org' is a str"),
        ({"concurrency": Concurrency(1, fair="team")}, "fair key 'team' is not a field"),
        ({"concurrency": Concurrency(1, fair=True)}, "fair key must be a field path"),
        ({"concurrency": Concurrency(1, fair=Fair(None))}, "fair key must be a field path"),
        ({"concurrency": Concurrency(1, fair=Fair("org", 0))}, "weight must be a positive"),
        ({"concurrency": Concurrency(1, max_waiting=-1)}, "max_waiting must be a whole number"),
        ({"batch": Batch(5, 1, cost="price")}, "cost and max_cost go together"),
        (
            {"batch": Batch(5, 1, "price"), "concurrency": Concurrency(1, fair="org")},
            "concurrency fair key 'org' is not among the batch key's",
        ),
    ],
)
def test_a_bad_declaration_is_refused_by_name(options, said):
    with pytest.raises(DeclarationError, match=said):
        declare(Job, **options)


def test_a_debounced_start_costs_what_the_one_that_runs_costs():
    app = declare(debounce=Debounce(1, "k"), throttle=Throttle(10, 60, cost="n"))
    with Rig(app) as sim:
        sim.go("first", k="z", n=5)
        sim.at(2).go("large", n=9)
        sim.at(10).go("small", n=5)
        assert sim.drain().ran() == [("first", 1), ("small", 11)]


# Batches.


def test_a_batch_closes_before_an_item_would_take_it_over_its_cost():
    with Rig(declare(batch=Batch(10, 5, cost="n", max_cost=10))) as sim:
        for name, n in zip("abcdef", [4, 5, 2, 8, 30, 1], strict=True):
            sim.go(name, n=n)
        assert sim.drain().batches() == [(["a", "b"], 0), (["c", "d"], 0), (["e"], 0), (["f"], 5)]


def test_a_batch_costs_the_sum_of_the_items_that_it_still_has():
    with Rig(declare(batch=Batch(2, 1), throttle=Throttle(10, 60, cost="n"))) as sim:
        sim.go("a", "b", n=3)
        handle = sim.go("c", "d", n=4)
        sim.at(10).cancel(handle)
        assert sim.drain().batches() == [(["a", "b"], 0), (["c"], 10)]


def test_a_batch_is_one_unit_of_a_limit_that_has_no_cost():
    with Rig(declare(batch=Batch(3, 1), concurrency=Concurrency(1, fair=lambda _: 1))) as sim:
        sim.go("a", "b", "c")
        assert sim.drain().batches() == [(["a", "b", "c"], 0)]


def test_a_waiting_batch_is_cut_to_a_lowered_cost():
    def app(most):
        batch = Batch(4, 1, cost="n", max_cost=most)
        return declare(batch=batch, concurrency=Concurrency(20, cost="n"))

    with Rig(app(20), runs=10, instant=False) as sim:
        sim.go("first", n=20)
        sim.go("a", "b", "c", "d", n=5)
        sim.deploy(app(10))
        assert sim.drain().batches()[1:] == [(["a", "b"], 10), (["c", "d"], 10)]


# Settling.


@pytest.mark.parametrize(("cost", "at"), [(2, 5), (0, 5), (6, 60), (None, 60)])
def test_a_refund_lets_others_in_at_once(cost, at):
    with Rig(declare(throttle=Throttle(10, 60, cost="n")), runs=None) as sim:
        sim.go("a", "b", n=8)
        sim.at(5).finish(sim.run_id("a"), cost=cost)
        assert sim.at(100).ran()[1] == ("b", at)


@pytest.mark.parametrize(("finished", "at"), [(5, 60), (60, 61)])
def test_an_overrun_delays_others_until_the_admissions_period_is_over(finished, at):
    with Rig(declare(throttle=Throttle(10, 60, cost="n")), runs=None) as sim:
        sim.go("a", n=1)
        sim.at(finished).finish(sim.run_id("a"), cost=500)
        sim.at(finished + 1).go("b", n=1)
        assert sim.at(200).ran()[1] == ("b", at)


# Fair shares.


def fair(**options):
    return declare(throttle=Throttle(1, 1, fair=Fair("k", "share"), **options), priority="p")


def test_shares_follow_their_weights_and_keep_their_own_order():
    with Rig(fair()) as sim:
        sim.go(*ids("a", 40), share=1, p=0)
        sim.go(*ids("b", 40), k="b", share=3, p=0)
        ran = order(sim.drain())
        assert Counter(name[0] for name in ran[1:41]) == {"a": 10, "b": 30}
        assert [name for name in ran if name[0] == "b"] == ids("b", 40)
        assert sim.ran()[-1][1] == 79  # a key alone gets everything


def test_a_key_that_was_idle_has_no_credit_and_no_debt():
    with Rig(fair()) as sim:
        sim.go(*ids("a", 20), share=1, p=0)
        sim.at(5).go(*ids("c", 100), k="c", share=1, p=0)
        sim.at(60).go(*ids("A", 10), share=1, p=0)
        sim.go(*ids("b", 10), k="b", share=1, p=0)
        assert Counter(name[0] for name in order(sim.drain())[61:76]) == {"A": 5, "b": 5, "c": 5}


def test_priority_goes_before_fairness_and_each_priority_is_shared():
    with Rig(fair()) as sim:
        sim.go(*ids("low", 4), share=1, p=0)
        sim.go(*ids("a", 3), share=1, p=1)
        sim.go(*ids("b", 3), k="b", share=1, p=1)
        sim.at(4.5).go("late", k="b", share=1, p=0)
        ran = order(sim.drain())
        assert Counter(name[0] for name in ran[1:5]) == {"a": 2, "b": 2}
        assert set(ran[7:9]) == {"low1", "late"}


def test_a_pools_members_that_are_not_fair_are_one_more_share():
    app = App("rules")
    app.external("w", throttle=Throttle(1, 1, pool="p", fair="k"))
    app.external("v", throttle=Throttle(1, 1, pool="p"))
    with Rig(app) as sim:
        sim.go(*ids("a", 5))
        handle = sim.go(*ids("plain", 50), workflow="v")
        sim.cancel(handle)
        assert sim.drain().ran()[-1][1] <= 9
        assert len(sim.ran("v")) == 49


# max_waiting.


def test_a_start_that_finds_so_many_waiting_at_its_key_is_dropped():
    with Rig(declare(concurrency=Concurrency(1, "k", max_waiting=2)), runs=10) as sim:
        sim.go("a", "b", "c", "d")
        sim.go("other", "others", k="b")
        sim.at(10).go("e", "f")
        dropped = {it.start_id: it.reason for it in sim.drain().receipts() if not it.run_id}
        assert dropped == dict.fromkeys("df", "max_waiting at key 'a' of concurrency/w(k)")


def test_with_no_room_to_wait_a_start_runs_at_once_or_not_at_all():
    with Rig(declare(throttle=Throttle(1, 10, max_waiting=0))) as sim:
        sim.go("a", "b")
        sim.at(10).go("c")
        assert sim.drain().ran() == [("a", 0), ("c", 10)]


def test_each_fair_share_has_its_own_max_waiting():
    with Rig(fair(max_waiting=2)) as sim:
        for n in range(6):
            sim.go(f"a{n}", share=1, p=-n)
        sim.go("b0", "b1", k="b", share=1, p=0)
        assert sorted(order(sim.drain())) == ["a0", "a1", "a2", "b0", "b1"]


@pytest.mark.parametrize("capped", ["concurrency", "throttle"])
def test_max_waiting_bounds_the_backlog_whichever_of_two_limits_has_it(capped):
    most = {kind: 3 if kind == capped else None for kind in ("concurrency", "throttle")}
    app = declare(
        concurrency=Concurrency(2, "k", max_waiting=most["concurrency"]),
        throttle=Throttle(1, 60, max_waiting=most["throttle"]),
    )
    with Rig(app, runs=1) as sim:
        sim.go(*ids("s", 20))
        assert order(sim.drain()) == ids("s", 4)


@pytest.mark.parametrize("most", [0, 2])
def test_max_waiting_counts_those_of_its_key_that_wait_at_a_later_limit(most):
    app = declare(concurrency=Concurrency(9, "k", max_waiting=most), throttle=Throttle(1, 60))
    with Rig(app, runs=1) as sim:
        sim.go(*ids("s", 6))
        assert order(sim.drain()) == ids("s", 1 + most)
        assert {at for status, at in sim.fates().values() if status == "dropped"} == {0}
