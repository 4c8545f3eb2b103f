"""The ids and keys that format 1 stored keep their owners, and nobody else's are taken."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from tests.formats.tenant_story import PARTITIONS, Booking, go, make_app
from tests.rules.rig import Rig
from tidegate.processors.rehoming import rehome
from tidegate.topology.memory import MemoryBacking
from tidegate.topology.upgrade import format_1


@pytest.fixture
def sim():
    stored = json.loads(Path(__file__).with_name("format_1_tenants.json").read_text())
    olds = [MemoryBacking() for _ in stored]
    for old, rows in zip(olds, stored, strict=True):
        old.write([tuple(map(b64decode, row)) for row in rows])
    app, state = make_app(tenant="k"), format_1.State(olds)
    moved = state.readdressed([], app.catalog)
    placed = list(rehome(state.backings, moved.unread, PARTITIONS, moved.rows_in))
    sim = Rig(app, runs=None, partitions=PARTITIONS, start=12)
    sim.take_over(placed, PARTITIONS)
    sim.deploy(app)
    sim.start_worker()
    yield sim
    sim.close()


def said(sim, workflow):
    found = [it for it in sim.receipts() if it.workflow == workflow]
    return [(it.tenant, it.start_id, it.status, it.instead) for it in found]


@pytest.mark.parametrize("workflow", ["plain", "keyed"])
@pytest.mark.parametrize(
    ("start_id", "owner"), [("ended", "acme"), ("live", "acme"), ("nobody's", None)]
)
def test_an_id_is_still_its_owners_and_free_for_the_others(sim, workflow, start_id, owner):
    assert sim.describe(workflow, start_id).result["tenant"] == owner
    for tenant in ("acme", "zen", None):
        go(sim, workflow, start_id, tenant, k=f"{tenant}'s own")
    others = [each for each in ("acme", "zen", None) if each != owner]
    assert said(sim, workflow) == [(tenant, start_id, "admitted", None) for tenant in others]
    assert sim.handle(workflow, "ended", tenant="acme").result() == "acme's"


def test_an_idempotency_key_is_still_its_owners(sim):
    go(sim, "keyed", "again", "acme", "ended")
    go(sim, "keyed", "again", "zen", "ended")
    assert [it[2:] for it in said(sim, "keyed")] == [("duplicate", "ended"), ("admitted", None)]
    assert sim.describe("keyed", idempotency_key="live", tenant="acme").result["start_id"] == "live"


def test_a_key_whose_text_has_changed_is_still_taken(sim):
    for hour in ("09", "10"):
        booking = Booking(begins=f"2030-05-01T{hour}:00:00Z", price="9.9")
        sim.start("booked", booking, id=hour, tenant="acme")
    assert [it[2:] for it in said(sim, "booked")] == [("duplicate", "utc"), ("duplicate", "east")]


def test_a_shared_burst_is_split_and_a_batch_takes_only_its_tenants_items(sim):
    go(sim, "debounced", "new", "zen")
    for tenant in ("zen", "acme"):
        go(sim, "batched", "new", tenant)
    sim.advance("2h")
    assert said(sim, "debounced") == [("zen", "latest", "superseded", "new")]
    assert sim.describe("debounced", "earlier").result["state"] == "waiting"
    batches = [it for it in sim.admissions() if it.workflow == "batched"]
    assert [(it.tenant, len(it.payload["items"])) for it in batches] == [("acme", 2), ("zen", 1)]


def test_the_items_of_a_batch_that_mixed_tenants_go_to_those_that_their_payloads_name(sim):
    for start_id in ("zen", "again"):
        go(sim, "mixed", start_id, "zen", "zen")
    assert said(sim, "mixed") == [("zen", "again", "duplicate", "zen")]


def test_a_singleton_is_its_holders_and_another_tenants_heir_goes_on(sim):
    assert said(sim, "single") == [("zen", "heir", "admitted", None)]
    go(sim, "single", "new", "zen", "held")
    assert sim.records("cancellations") == []
    go(sim, "single", "new", "acme", "held")
    assert sim.describe("single", "holder").result["stopping"] == "singleton"


def test_limits_keep_their_counts(sim):
    go(sim, "limited", "third", "zen")
    assert sim.list("keys", workflow="limited").result["items"][0]["key"] == "a"
    sim.advance("2h")
    assert sim.fates("limited") == {"third": ("dropped", 12), "throttled": ("admitted", 3611)}


def test_messages_request_ids_and_subscriptions_still_belong_to_their_starts(sim):
    again = sim.signal("signalled", "signalled", "go", 8, id="signal", tenant="acme")
    assert (again.status, sim.handle("signalled", "signalled").result()) == ("confirmed", 7)
    assert sim.ledger("signal_unread") == []
    sim.emit("gone", {"k": "a"}, tenant="zen")
    assert said(sim, "watched") == []
    sim.emit("gone", {"k": "a"}, tenant="acme")
    assert said(sim, "watched") == [("acme", "watched", "cancelled", None)]


@pytest.mark.parametrize("erased", [False, True])
def test_all_of_it_expires_or_can_be_erased(sim, erased):
    if erased:
        assert [sim.erase(tenant).status for tenant in ("acme", "zen")] == ["confirmed"] * 2
        assert {it["tenant"] for it in sim.list("runs").result["items"]} == {None}
    sim.advance("90d")
    sim.stop_worker()
    assert sim.leftovers() == []


def test_ended_runs_move_to_history_whole_and_are_indexed_counted_and_forgotten_in_time(sim):
    def rows(code):
        return [key for each in sim.stored() for key in each.rows if key[:1] == code]

    items = sim.list(status="succeeded", tenant="acme").result["items"]
    assert sorted((it["workflow"], it["start_id"]) for it in items) == [
        (workflow, "ended") for workflow in ("keyed", "plain")
    ]
    counts = sim.list("counts", since=0, workflow="plain").result["items"]
    assert {"kind": "ended", "workflow": "plain", "state": "succeeded", "count": 1} in counts
    sim.advance(1)
    assert rows(b"x") == [] and len(rows(b"=")) == len(rows(b"$")) >= 2
    for item in items:
        found = sim.describe(item["run_id"]).result
        assert (found["payload"], found["outcome"]["output"]) == ({"k": "ended"}, "acme's")
    sim.advance("30d")
    assert [sim.describe(it["run_id"]).status for it in items] == ["not_found"] * 2
    assert sim.list(status="succeeded", until=12_000).result["items"] == []
