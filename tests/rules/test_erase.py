"""`erase` leaves nothing of a tenant, and touches nothing else."""

import pytest

from tests.rules.rig import Rig, declare
from tests.support.tenant_app import fill, make_app
from tidegate import Concurrency, InvalidInput, RateLimit, RunCancelled, Simulation, Throttle

ERASE = {"op": "erase", "id": "erase", "tenant": "acme"}


def rows_with(sim, text):
    node = sim._engine.node
    node.flush()
    rows = [row for backing in node.backings for row in backing.rows.items()]
    return sorted(key for key, value in rows if text.encode() in key + value)


@pytest.mark.parametrize("partitions", [1, 5])
def test_no_row_holds_the_tenants_data_or_name_and_a_neighbour_keeps_all_of_its(partitions):
    with Simulation(make_app("a"), partitions=partitions) as sim:
        fill(sim, "acme", "doomed")
        fill(sim, "zen", "spared")
        sim.send("starts", {"workflow": "queued", "id": "doomed", "tenant": "acme"})  # rejected
        sim.advance(1)
        assert {chr(key[0]) for key in rows_with(sim, "doomed")} >= set("sfjdbcokKqeEur=$nwmaTDZ")
        before = rows_with(sim, "spared")
        reply = sim.erase("acme", by="desk")
        counts = {"cancelled": 7, "terminated": 6, "runs": 10, "events": 1, "pauses": 1}
        counts["schedules"] = 0
        assert (reply.status, reply.result) == ("confirmed", counts)
        assert rows_with(sim, "doomed") == rows_with(sim, "acme") == []
        assert rows_with(sim, "spared") == before
        [noted] = [it for it in sim.records("ledger") if it.type == "erased"]
        assert (noted.subject, noted.detail) == ("acme", {"by": "desk", "reason": None, **counts})
        sim.advance("40d")
        assert rows_with(sim, "doomed") == []


def test_its_slots_go_to_the_neighbours_and_its_ids_and_keys_are_free():
    with Rig(declare(concurrency=Concurrency(1), idempotency_key="id"), runs=60) as sim:
        running, _ = sim.go("a", tenant="acme"), sim.go("b", tenant="acme")
        sim.go("z", tenant="zen")
        sim.send("controls", {"op": "result", "id": "r", "workflow": "w", "start_id": "a"})
        sim.at(1).erase("acme")
        assert sim.ran() == [("a", 0), ("z", 1)]
        assert (sim.receipt("b").status, sim.receipt("b").reason) == ("cancelled", "erase")
        assert sim.records("replies")[0].result["reason"] == "erase"
        assert sim.describe(running).status == "not_found"
        sim.go("a", tenant="acme")
        assert sim.drain().ran()[-1] == ("a", 61)


@pytest.mark.parametrize(
    ("controls", "fate"),
    [
        ({"throttle": Throttle(1, 60, "k")}, ("admitted", 60)),
        ({"rate_limit": RateLimit(1, 60, "k")}, ("dropped", 0)),
    ],
)
def test_it_lets_nobody_past_a_limit(controls, fate):
    with Rig(declare(**controls)) as sim:
        sim.go("a", tenant="acme")
        sim.erase("acme")
        sim.go("z", tenant="zen")
        assert sim.drain().fates()["z"] == fate


def test_a_start_that_comes_meanwhile_is_rejected_and_a_second_erase_finds_nothing():
    with Rig(declare(concurrency=Concurrency(1, "k")), runs=60, instant=False) as sim:
        with sim.unread():
            sim.send("controls", ERASE)
            sim.deliver(100)
            sim.go("late", tenant="acme")
        assert "being erased" in sim.receipt("late").reason
        assert set(sim.erase("acme").result.values()) == {0}
        sim.advance("8d")
        assert sim.leftovers() == []


@pytest.mark.parametrize("seed", range(12))
def test_it_ends_alike_whatever_races_with_it(seed):
    app = declare(concurrency=Concurrency(2, "k"), idempotency_key="id", on="gone")
    with Rig(app, runs=60, budget=3, instant=False) as sim:
        with sim.unread():
            for number in range(300 if seed == 0 else 8):
                sim.go(f"doomed-{number}", tenant="acme", k=number % 3)
                sim.emit("gone", {"k": number % 3, "id": f"doomed+{number}"}, tenant="acme")
                sim.go(f"z{number}", tenant="zen", k=number % 3)
            sim.deliver(10 * seed, seed)
            sim.send("controls", ERASE)
            sim.deliver(10 * seed, seed)
            if seed % 2:
                sim.repartition(seed % 7 + 1)
        assert [it.status for it in sim.records("replies")] == ["confirmed"]
        assert rows_with(sim, "doomed") == []
        assert {it.status for it in sim.drain().outcomes() if it.tenant == "zen"} == {"succeeded"}


def test_an_erase_that_is_sent_again_acts_once_also_after_another():
    with Rig(declare(), runs=60) as sim:
        sim.erase("acme", id="first"), sim.erase("acme", id="second")
        sim.go("a", tenant="acme"), sim.go("z", tenant="zen")
        sim.erase("acme", id="first"), sim.erase("zen", id="first")
        assert sim.ended() == [("z", "cancelled", 0)]


def test_a_parent_with_no_tenant_hears_that_its_child_was_erased():
    app = declare(tenant="org")

    @app.workflow
    async def parent(ctx):
        try:
            await (await ctx.start_child("child", "w", {"org": "acme"})).result()
        except RunCancelled as stopped:
            return stopped.reason

    with Simulation(app) as sim:
        handle = sim.start(parent)
        sim.erase("acme")
        assert handle.result() == "erase"


def test_it_needs_a_tenant_and_takes_no_narrower_target():
    with Rig(declare(), runs=60) as sim:
        sim.go("s", tenant="acme")
        for bad in (None, "", 42):
            with pytest.raises(InvalidInput, match="tenant must be text"):
                sim.erase(bad)
        for number, fields in enumerate([{"tenant": None}, {"tenant": ""}, {"workflow": "w"}]):
            sim.send("controls", ERASE | fields | {"id": str(number)})
        assert [it.status for it in sim.records("replies")] == ["rejected"] * 3
        assert sim.ended() == []
