"""A limit keeps its counts through deploys that change its declared name."""

import random
from functools import partial
from operator import itemgetter

import pytest

from tests.rules.rig import Rig, declare
from tidegate import App, Concurrency, RateLimit, Simulation, Throttle
from tidegate.schemas.commands import Declare

HOUR, DAY = 3600, 86_400


def account(job):
    return job["k"]


def account_of(job):
    """A docstring reads nothing."""
    return job.get("k")


def rewritten(job):
    return job["k"].strip()


def field(name):
    return lambda job: job[name]


def unaudited(app, **options):
    """The auditor tells limits by their declared names."""
    sim = Rig(app, **options)
    sim.auditor.check = lambda **_: None
    return sim


def times(sim):
    return [at for _, at in sim.drain().ran()]


@pytest.mark.parametrize(
    "after", [account_of, rewritten, lambda job: job["k"], itemgetter("k"), "k"]
)
def test_a_key_may_be_spelt_another_way(after):
    def app(key):
        limits = {"concurrency": Concurrency(1, key), "rate_limit": RateLimit(2, DAY, key)}
        return declare(**limits)

    with unaudited(app(account), runs=HOUR) as sim:
        sim.go("a")
        sim.at(10).deploy(app(after))
        sim.go("b", "c")
        assert (times(sim), sim.receipt("c").status) == ([0, HOUR], "dropped")


@pytest.mark.parametrize("key", [None, account])
@pytest.mark.parametrize("kind", [Throttle, RateLimit])
@pytest.mark.parametrize(
    ("before", "after"),
    [("sd", "d"), ("ds", "d"), ("sd", "ds"), ("d", "sd"), ("d", "ds"), ("shd", "dh"), ("sd", "hd")],
)
def test_five_a_day_holds_whatever_becomes_of_its_neighbours(before, after, kind, key):
    def app(letters):
        terms = {"s": (50, 1), "h": (20, HOUR), "d": (5, DAY)}
        limits = [kind(*terms[each], key) for each in letters]
        return declare(**{"throttle" if kind is Throttle else "rate_limit": limits})

    with unaudited(app(before)) as sim:
        sim.go(*"abcdefg")
        sim.at(2 * HOUR).deploy(app(after))
        sim.go(*"hij")
        sim.restart_node()
        sim.at(3 * HOUR).repartition(3)
        sim.go("k")
        assert len(sim.at(DAY - 1).ran()) == 5
        sim.at(DAY).go("l")
        assert len(sim.ran()) == (10 if kind is Throttle else 6)


@pytest.mark.parametrize(
    "reader", [field, itemgetter, lambda name: partial(lambda at, job: job[at], name)]
)
@pytest.mark.parametrize("after", [["to", "from"], ["to"], ["id", "to", "from"]])
def test_functions_of_one_name_are_told_apart_by_what_they_read(reader, after):
    def app(names):
        return declare(concurrency=[Concurrency(1, reader(each)) for each in names])

    with unaudited(app(["from", "to"]), runs=10) as sim:
        sim.go("a", **{"from": 1, "to": 2})
        sim.deploy(app(after))
        sim.go("same payee", **{"from": 3, "to": 2})
        sim.go("payer of a", **{"from": 4, "to": 1})
        assert sim.drain().ran() == [("a", 0), ("payer of a", 0), ("same payee", 10)]


def test_requests_and_tokens_are_not_taken_for_each_other():
    requests, tokens = Throttle(2, DAY), Throttle(1000, DAY, cost="n")
    with unaudited(declare(throttle=[requests, tokens])) as sim:
        sim.go("a", n=900)
        sim.deploy(declare(throttle=tokens))
        sim.go("b", n=100)
        sim.go("c", n=100)
        assert sim.at(HOUR).ran() == [("a", 0), ("b", 0)]
        sim.deploy(declare(throttle=requests))
        sim.go(*"def")
        assert times(sim) == [0, 0, HOUR, DAY, DAY, HOUR + DAY]  # "a" counts again


def test_a_new_limit_does_not_begin_with_the_counts_of_the_one_whose_name_it_takes():
    first, second = Concurrency(5, field("k")), Concurrency(1, field("other"))
    with unaudited(declare(concurrency=first), runs=10) as sim:
        sim.go("a", k="x")
        sim.deploy(declare(concurrency=[second, first]))
        sim.go("b", other="x")
        plan, name = sim.node.partitions[0].plan, "concurrency/w(<lambda>())"
        assert (plan.stored_name(f"{name}#2"), plan.declared_name(name)) == (name, f"{name}#2")
        assert times(sim) == [0, 0]


def test_a_workflow_that_goes_and_comes_back_keeps_its_counts():
    burst, daily = Throttle(9, 1), Throttle(1, DAY)
    with unaudited(declare(throttle=[burst, daily])) as sim:
        sim.go("a")
        for app in (declare(throttle=daily), App("rules"), declare(throttle=[daily, burst])):
            sim.deploy(app)
        sim.go("b")
        assert times(sim) == [0, DAY]


@pytest.mark.parametrize("governed_before", [False, True])
def test_a_start_that_older_code_routes_is_counted_as_that_code_meant(governed_before):
    payer, payee = Concurrency(1, field("from")), Concurrency(1, field("to"))
    old, new = declare(concurrency=[payer, payee]), declare(concurrency=[payee, payer])
    with unaudited(old if governed_before else new, runs=10) as sim:
        sim.deploy(new)
        sim.go("a", **{"from": 1, "to": 2})
        sim.node.deploy(old.catalog, lambda plan: setattr(plan, "stamp_ms", 0))
        sim.go("same payee", **{"from": 3, "to": 2})
        sim.go("payer of a", **{"from": 4, "to": 1})
        assert sim.drain().ran() == [("a", 0), ("payer of a", 0), ("same payee", 10)]


@pytest.mark.parametrize("late_at", [{0}, {1, 2}, {0, 3, 4}])
def test_partitions_agree_although_they_met_two_plans_in_different_orders(late_at):
    first, last = (declare(concurrency=Concurrency(1, it)) for it in (account, account_of))
    with unaudited(first, runs=10) as sim:
        plans = [declare().catalog.plan(100), last.catalog.plan(101)]
        for number in range(5):
            ordered = plans[::-1] if number in late_at else plans
            sim.node.effects.commands[number] += [Declare("", each) for each in ordered]
        sim.deploy(last)
        for key in "vwxyz":
            sim.go(f"{key}1", f"{key}2", k=key)
        assert len({tuple(it.plan.limits) for it in sim.node.partitions}) == 1
        assert times(sim) == [0] * 5 + [10] * 5


def test_a_child_that_needs_its_parents_slot_is_found_out_under_any_name():
    def app(key):
        made = App("rules")

        @made.workflow(concurrency=Concurrency(1, key))
        async def nested(ctx, job: dict):
            await ctx.sleep("nap", 10)
            await (await ctx.start_child("c", nested, job)).result()

        return made

    with Simulation(app(account), partitions=5) as sim:
        handle = sim.start("nested", {"k": "a"})
        sim.deploy(app(account_of))
        sim.advance(11)
        error = sim.describe(handle).result["outcome"]["error"]
        assert error["type"] == "WouldDeadlock" and "nested(account_of())" in error["message"]


@pytest.mark.parametrize("seed", range(12))
def test_limits_that_come_go_and_move_bind_as_if_each_had_a_name_of_its_own(seed):
    """A plain model of rate limits, whose keys are spelt anew at each deploy."""
    draw = random.Random(seed)
    terms = [(on, most, period) for on in "xy" for most, period in [(2, 7), (4, 31), (9, 101)]]
    passed = {each: [] for each in draw.sample(terms, 3)}

    def app():
        order = draw.sample(list(passed), len(passed))
        keys = [draw.choice([field(on), itemgetter(on), on]) for on, *_ in order]
        return declare(
            rate_limit=[RateLimit(*it[1:], key) for it, key in zip(order, keys, strict=True)]
        )

    with unaudited(app(), partitions=draw.randint(1, 5)) as sim:
        for now in range(0, 240, 2):
            sim.at(now)
            if draw.random() < 0.2:
                changed = draw.choice(terms)  # one that goes never returns
                if changed not in passed:
                    passed[changed] = []
                elif len(passed) > 2:
                    del passed[changed]
                    terms.remove(changed)
                sim.deploy(app())
            job = {"x": draw.randrange(2), "y": draw.randrange(2)}
            has_room = all(
                sum(at > now - period and key == job[on] for at, key in seen) < most
                for (on, most, period), seen in passed.items()
            )
            for (on, *_), seen in passed.items() if has_room else ():
                seen.append((now, job[on]))
            sim.go(str(now), **job)
            assert sim.receipt(str(now)).status == ("admitted" if has_room else "dropped"), now


def test_an_override_stays_with_its_limit_under_the_new_name():
    with unaudited(declare(throttle=[Throttle(9, 1), Throttle(5, DAY)])) as sim:
        sim.set_limit("throttle/w()#2", 1)
        sim.deploy(declare(throttle=Throttle(5, DAY)))
        sim.go("a", "b")
        assert len(sim.at(HOUR).ran()) == 1
        assert sim.reset_limit("throttle/w()").status == "confirmed"
        assert times(sim) == [0, HOUR]
