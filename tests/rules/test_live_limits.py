"""`set_limit` and `reset_limit`. The auditor knows only declared limits, so these check by hand."""

import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from pydantic import BaseModel

from tests.rules.rig import Rig, declare
from tidegate import Concurrency, InvalidInput, RateLimit, Throttle

SLOTS = "concurrency/w(k)"
KEYS = "abcdefgh"  # on several partitions


def rig(payload=dict, **controls):
    return Rig(declare(payload, **controls), runs=None)


@pytest.fixture
def sim():
    made = rig(concurrency=Concurrency(1, key="k"))
    yield made
    assert made.unsaved_rows() == []
    made.close()


def flood(sim, keys=KEYS, each=4, wave=""):
    for key in keys:
        sim.go(*(f"{key}{wave}{n}" for n in range(each)), k=key)


def admitted(sim, keys=KEYS):
    return [sum(start_id[0] == key for start_id, _ in sim.ran()) for key in keys]


def listed(sim, *fields, **filters):
    found, cursor = [], None
    while True:
        page = sim.list("limits", cursor=cursor, **filters).result
        found += [tuple(item[name] for name in fields) for item in page["items"]]
        if (cursor := page["cursor"]) is None:
            return found


def send(sim, **record):
    """As another language would, past the Python client's checks."""
    sim._engine.feed("controls", "any", json.dumps({"id": "raw", **record}).encode())
    sim._engine.settle()
    return sim.records("replies")[-1]


def test_a_keys_override_beats_one_for_all_which_beats_the_declaration(sim):
    flood(sim)
    assert sim.set_limit(SLOTS, 3, key="b").status == "confirmed"
    assert admitted(sim) == [1, 3, 1, 1, 1, 1, 1, 1]
    sim.set_limit(SLOTS, 1, key="c")
    sim.set_limit(SLOTS, 2)
    assert admitted(sim) == [2, 3, 1, 2, 2, 2, 2, 2]
    sim.reset_limit(SLOTS, key="c")
    assert admitted(sim, "c") == [2]
    sim.reset_limit(SLOTS)
    flood(sim, "z")
    assert admitted(sim, "z") == [1]
    assert listed(sim, "key", "limit") == [("b", 3)]


def test_at_zero_nothing_passes_and_no_run_stops(sim):
    flood(sim, each=2)
    sim.set_limit(SLOTS, 0)
    assert sim.outcomes() == [] and sim.records("cancellations") == []
    for key in KEYS:
        sim.finish(sim.run_id(f"{key}0"))
    flood(sim, "z")
    assert admitted(sim, KEYS + "z") == [1] * 8 + [0]
    sim.reset_limit(SLOTS)
    assert admitted(sim, KEYS + "z") == [2] * 8 + [1]


@pytest.mark.parametrize("key", [None, "c"])
def test_an_override_ends_with_its_duration_and_leaves_nothing(key):
    sim = Rig(declare(concurrency=Concurrency(1, key="k")))
    reply = sim.set_limit(SLOTS, 0, key=key, duration="1h", by="ana", reason="down")
    assert reply.result == {"name": SLOTS, "key": key, "limit": 0, "until": 3_600_000, "was": None}
    flood(sim, "c", each=1)
    sim.advance("90d")
    assert sim.ran() == [("c0", 3600)]
    (entry,), (end,) = sim.ledger("limit_set"), sim.ledger("limit_expired")
    said = {"key": key, "limit": 0, "until": 3_600_000, "was": None}
    assert (entry.subject, entry.detail) == (SLOTS, said | {"by": "ana", "reason": "down"})
    assert (end.at, end.detail["key"], end.detail["was"]) == (3_600_000, key, 0)
    assert listed(sim, "name") == [] and sim.leftovers() == []


@pytest.mark.parametrize("key", [None, "c"])
def test_a_second_override_replaces_the_first_with_its_duration(sim, key):
    sim.set_limit(SLOTS, 5, key=key, duration=10)
    sim.set_limit(SLOTS, 2, key=key)
    flood(sim.at(20), "c")
    assert admitted(sim, "c") == [2] and sim.ledger("limit_expired") == []


def test_a_request_sent_again_does_not_undo_a_later_one(sim):
    first = sim.set_limit(SLOTS, 0, key="a", id="once")
    sim.reset_limit(SLOTS, key="a")
    assert sim.set_limit(SLOTS, 0, key="a", id="once").result == first.result
    assert listed(sim, "key") == []


def test_a_throttle_keeps_what_was_spent_when_its_limit_changes():
    sim = rig(throttle=Throttle(1, 60, key="k", pool="api"))
    flood(sim, "ab", each=5)
    sim.at(10).set_limit("throttle/pool:api", 3, key="a", duration=55)
    times = [(start_id, at) for start_id, at in sim.at(125).ran()]
    assert [at for it, at in times if it[0] == "a"] == [0, 10, 10, 60, 120]
    assert [at for it, at in times if it[0] == "b"] == [0, 60, 120]
    assert sim.list("keys").result["items"][0]["limit"] == 1


def test_a_rate_limit_drops_by_its_override():
    sim = rig(rate_limit=RateLimit(1, 60, key="k"))
    sim.set_limit("rate_limit/w(k)", 3, key="a")
    sim.set_limit("rate_limit/w(k)", 0, key="b")
    flood(sim, "abc")
    assert admitted(sim, "abc") == [3, 0, 1]
    assert sim.receipt("b0").status == "dropped"


def test_a_raised_limit_lets_in_a_start_that_cost_more_than_all_of_it():
    sim = rig(concurrency=Concurrency(10, cost="n"))
    sim.go("big", n=50)
    assert sim.ran() == []
    sim.at(5).set_limit("concurrency/w()", 50)
    assert sim.ran() == [("big", 5)]


def test_overrides_survive_restarts_deploys_and_repartitioning(sim):
    sim.set_limit(SLOTS, 2, duration=100)
    sim.set_limit(SLOTS, 3, key="b", duration=200)
    sim.restart_node()
    sim.deploy(declare(concurrency=Concurrency(4, key="k")))
    sim.repartition(7)
    flood(sim, each=5)
    assert admitted(sim) == [2, 3, 2, 2, 2, 2, 2, 2]
    assert {"kind": "overrides", "control": SLOTS, "count": 2} in sim.list("counts").result["items"]
    sim.at(100).repartition(3)
    assert admitted(sim) == [4, 3, 4, 4, 4, 4, 4, 4]
    assert admitted(sim.at(200)) == [4] * 8


@pytest.mark.parametrize("hops", range(0, 16, 2))
def test_changes_that_a_repartition_interrupts_end_alike_everywhere(sim, hops):
    with sim.unread():
        for limit in (3, 0, 2):
            record = {"op": "set_limit", "id": f"to{limit}", "name": SLOTS, "limit": limit}
            sim._engine.feed("controls", "any", json.dumps(record).encode())
        sim.deliver(hops, seed=hops)
        sim.repartition(4)
    flood(sim)
    assert admitted(sim) == [2] * 8
    assert sorted(it.request_id for it in sim.records("replies")) == ["to0", "to2", "to3"]


def test_the_override_of_a_removed_limit_holds_nobody_and_can_be_reset(sim):
    sim.set_limit(SLOTS, 0)
    flood(sim, "a")
    sim.deploy(declare())
    assert admitted(sim, "a") == [4]
    assert listed(sim, "name", "declared") == [(SLOTS, None)]
    assert sim.set_limit(SLOTS, 1).status == "not_found"
    assert sim.reset_limit(SLOTS).status == "confirmed"
    assert listed(sim, "name") == []


class Reading(BaseModel):
    id: str
    org: int
    day: datetime
    price: Decimal


DAY = datetime(2030, 5, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "key",
    [
        (7, DAY, Decimal("1.5")),
        ["7", DAY.astimezone(timezone(timedelta(hours=2))), 1.5],
        (7, "2030-05-01T12:00:00Z", "1.50"),
        '["7","2030-05-01T12:00:00+00:00","1.5"]',
    ],
)
def test_a_key_is_read_as_the_payloads_is(key):
    sim = rig(Reading, concurrency=Concurrency(1, key=("org", "day", "price")))
    sim.go("a", "b", "c", org=7, day=DAY, price=Decimal("1.500"))
    (queue,) = sim.list("keys").result["items"]
    assert sim.set_limit(queue["limit_name"], 2, key=key).result["key"] == queue["key"]
    assert len(sim.ran()) == 2


@pytest.mark.parametrize("keys", [(None, "k"), ("k", None), ("k", ("k", "id"))])
def test_a_repeat_gets_the_same_reply_from_code_that_reads_its_key_otherwise(keys):
    before, after = (declare(concurrency=Concurrency(1, key=it, pool="p")) for it in keys)
    request = {"op": "set_limit", "id": "q", "name": "concurrency/pool:p", "key": "a", "limit": 2}
    with Rig(before) as sim:
        sim.send("controls", request)
        sim.deploy(after)
        sim.send("controls", request)
        first, second = ((it.status, it.reason) for it in sim.records("replies"))
        assert first == second and first[0] == ("confirmed" if keys[0] else "rejected")


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        ({"name": "concurrency/w(kk)"}, "not_found", "are: concurrency/w(k), "),
        ({"name": "tokens"}, "not_found", "throttle/pool:api"),
        ({"op": "reset_limit", "name": "x", "limit": None}, "not_found", "throttle/pool:api"),
        ({"name": None}, "rejected", "name must be text"),
        ({"name": "throttle/pool:api", "key": "a"}, "rejected", "has no key"),
        ({"name": "rate_limit/w(k,id)", "key": "a"}, "rejected", "one part for each of k, id"),
        ({"key": []}, "rejected", "but this has 0"),
        ({"key": [None]}, "rejected", "key is null"),
        ({"key": "k" * 2000}, "rejected", "over the limit of 1 KiB"),
        ({"limit": -1}, "rejected", "limit must be a whole number from 0"),
        ({"limit": None}, "rejected", "limit must be a whole number from 0"),
        ({"limit": 2**63}, "rejected", "limit"),
        ({"limit": 1.5}, "rejected", "limit"),
        ({"duration": "soon"}, "rejected", "duration 'soon' is not a duration"),
        ({"duration": 0}, "rejected", "duration must be at least 1 ms"),
        ({"duration": 1_900_000_000}, "rejected", "looks like a time"),
        ({"tenant": "acme"}, "rejected", "as key, not as tenant"),
        ({"op": "reset_limit"}, "rejected", "takes no limit"),
        ({"op": "finish", "run_id": "r", "status": "failed", "cost": -1}, "rejected", "cost must"),
    ],
)
def test_bad_requests_are_refused_and_change_nothing(fields, status, said):
    sim = rig(
        concurrency=Concurrency(1, key="k"),
        throttle=Throttle(5, 1, pool="api"),
        rate_limit=RateLimit(5, 1, key=("k", "id")),
    )
    reply = send(sim, **{"op": "set_limit", "name": SLOTS, "limit": 2} | fields)
    assert reply.status == status and said in reply.reason
    assert listed(sim, "name") == [] and sim.ledger("limit_set") == []


@pytest.mark.parametrize(
    ("limit", "how", "said"),
    [
        (-1, {}, "limit must be"),
        (True, {}, "limit must be"),
        ("5", {}, "limit must be"),
        (1, {"duration": "6M"}, "duration '6M'"),
        (1, {"key": object()}, "key is of type object"),
    ],
)
def test_a_client_refuses_bad_arguments_before_it_sends(sim, limit, how, said):
    with pytest.raises(InvalidInput, match=f"set_limit: {said}"):
        sim.set_limit(SLOTS, limit, **how)


def test_list_pages_through_overrides_and_can_add_the_declared_limits():
    sim = rig(concurrency=Concurrency(1, key="k"), throttle=Throttle(5, 60, pool="api"))
    for number in range(40):
        sim.set_limit(SLOTS, number, key=number)
    sim.set_limit("throttle/pool:api", 9, by="ana")
    fields = ("name", "key", "limit", "declared", "period_ms", "by")
    overrides = listed(sim, *fields, limit=7)
    assert overrides[0] == ("throttle/pool:api", None, 9, 5, 60_000, "ana")
    assert sorted(overrides[1:]) == sorted((SLOTS, str(n), n, 1, None, None) for n in range(40))
    every = listed(sim, *fields, status="all", limit=1)
    assert every == [(SLOTS, None, 1, 1, None, None), *overrides]
    assert listed(sim, "key", tenant="7") == [("7",)]
    assert listed(sim, "name", workflow="handler", status="all") == []


def test_erase_deletes_the_overrides_of_its_tenant_only():
    limits = [Concurrency(1, key="k"), Concurrency(9, key=("id", "k"))]
    sim = rig(tenant="k", concurrency=limits)
    sim.set_limit(SLOTS, 2)
    for tenant in ("acme", "other"):
        sim.set_limit(SLOTS, 5, key=tenant, duration="1d")
    sim.set_limit("concurrency/w(id,k)", 5, key=("other", "acme"))
    sim.set_limit("concurrency/w(id,k)", 5, key=("bystander", "other"))
    sim.erase("acme")
    left = {key for (key,) in listed(sim, "key")}
    assert left == {None, "other", '["bystander","other"]'}
    # Only the erase's own request id may still name it.
    assert [row for row in sim.leftovers() if "acme" in repr(row)] == []


@pytest.mark.parametrize(("cost", "next_at"), [(None, 60), (40, 1), (0, 1), (41, 60)])
def test_finish_settles_an_external_runs_estimate(cost, next_at):
    sim = rig(throttle=Throttle(100, 60, cost="n"))
    sim.go("first", n=90)
    sim.go("second", n=60)
    assert sim.at(1).finish(sim.run_id("first"), cost=cost).status == "confirmed"
    assert sim.at(100).ran() == [("first", 0), ("second", next_at)]


@pytest.mark.parametrize("hops", [1, 2, 4])
def test_a_pause_that_a_repartition_interrupts_undoes_no_later_unpause(sim, hops):
    with sim.unread():
        for op in ("pause", "unpause"):
            sim._engine.feed("controls", "w", json.dumps({"op": op, "workflow": "w"}).encode())
        sim.deliver(hops, seed=hops)
        sim.repartition(4)
    assert sim.list("pauses").result["items"] == []
