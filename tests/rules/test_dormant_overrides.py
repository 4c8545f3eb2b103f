"""Overrides whose limit a deploy has removed, replaced or given other units."""

import pytest

from tests.rules.rig import declare
from tests.rules.test_limit_identity import times, unaudited
from tests.rules.test_live_limits import listed
from tidegate import App, Concurrency, RateLimit, Throttle

NAME, FORMER = "throttle/w()", "former:throttle/w()"


def limits(sim):
    return listed(sim, "name", "declared", "limit", status="all")


@pytest.mark.parametrize("key", [None, "a"])
@pytest.mark.parametrize(
    ("control", "make"),
    [
        ("throttle", lambda most, **cost: Throttle(most, 60, key="k", **cost)),
        ("throttle", lambda most, **cost: Throttle(most, 60, key="k", pool="p", **cost)),
        ("rate_limit", lambda most, **cost: RateLimit(most, 60, key="k", **cost)),
        ("concurrency", lambda most, **cost: Concurrency(most, key="k", **cost)),
    ],
)
def test_an_override_of_requests_does_not_limit_tokens(control, make, key):
    with unaudited(declare(**{control: make(10)})) as sim:
        ((name, _, _),) = limits(sim)
        sim.set_limit(name, 20, key=key)
        sim.deploy(declare(**{control: make(100_000, cost="n")}))
        sim.go("a", k="a", n=500)
        assert sim.receipt("a").status == "admitted"
        assert set(limits(sim)) == {(name, 100_000, 100_000), (f"former:{name}", None, 20)}
        assert sim.reset_limit(f"former:{name}", key=key).result["was"] == 20
        assert limits(sim) == [(name, 100_000, 100_000)]


def test_an_override_of_tokens_does_not_limit_requests_until_a_rollback():
    tokens = declare(throttle=Throttle(2, 60, cost="n"))
    with unaudited(tokens) as sim:
        sim.set_limit(NAME, 500)
        sim.deploy(declare(throttle=Throttle(2, 60)))
        sim.go("a", "b", "c", n=1)
        assert len(sim.ran()) == 2
        sim.deploy(tokens)
        assert (limits(sim), len(sim.ran())) == ([(NAME, 2, 500)], 3)


def test_a_closed_limit_stays_closed_in_other_units():
    with unaudited(declare(throttle=Throttle(10, 60))) as sim:
        sim.set_limit(NAME, 0)
        sim.deploy(declare(throttle=Throttle(1000, 60, cost="n")))
        sim.go("a", n=5)
        assert (limits(sim), sim.ran()) == ([(NAME, 1000, 0)], [])


def test_a_pool_keeps_its_override_when_a_member_with_no_cost_joins():
    def app(*costs):
        made = App("pooled")
        for n, cost in enumerate(costs):
            made.external(f"w{n}", dict, throttle=Throttle(1000, 60, pool="p", cost=cost))
        return made

    with unaudited(app("n")) as sim:
        sim.set_limit("throttle/pool:p", 500)
        sim.deploy(app("n", None))
        assert limits(sim) == [("throttle/pool:p", 1000, 500)]


@pytest.fixture
def replaced():
    with unaudited(declare(throttle=Throttle(1000, 60, cost="n"))) as sim:
        sim.set_limit(NAME, 500, duration="1h")
        sim.deploy(declare(throttle=Throttle(2, 60)))
        yield sim


def test_a_dormant_override_is_listed_and_reset_apart_from_the_limit_that_has_its_name(replaced):
    sim = replaced
    assert limits(sim) == [(FORMER, None, 500), (NAME, 2, 2)]
    sim.set_limit(NAME, 3)
    assert limits(sim) == [(FORMER, None, 500), (NAME, 2, 3)]
    assert sim.set_limit(FORMER, 1).status == "not_found"
    assert sim.reset_limit(FORMER).result["name"] == FORMER
    for unlisted in (FORMER, f"{NAME}#2", f"{FORMER}#2", "former:"):
        assert sim.reset_limit(unlisted).status == "not_found"
    assert limits(sim) == [(NAME, 2, 3)]
    sim.go(*"abcd")
    assert times(sim) == [0, 0, 0, 60]


def test_a_dormant_override_expires_under_its_listed_name(replaced):
    replaced.advance("2h")
    assert [it.subject for it in replaced.ledger("limit_expired")] == [FORMER]
    assert limits(replaced) == [(NAME, 2, 2)]


@pytest.mark.parametrize("key", [None, "a"])
def test_a_reset_says_whether_there_was_an_override(key):
    with unaudited(declare(throttle=Throttle(2, 60, key="k"))) as sim:
        sim.set_limit("throttle/w(k)", 0, key=key)
        first, second = (sim.reset_limit("throttle/w(k)", key=key) for _ in range(2))
        assert (first.status, first.result["was"], first.reason) == ("confirmed", 0, None)
        assert (second.status, second.result["was"]) == ("confirmed", None)
        assert "had no override" in second.reason
