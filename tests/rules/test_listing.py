"""The `list` op: filters and pages."""

import pytest

from tests.rules.rig import Rig, declare
from tidegate import Concurrency, Schedule


def listed(sim, kind, **filters):
    items, cursor = [], None
    while True:
        page = sim.list(kind, cursor=cursor, **filters).result
        assert len(page["items"]) <= filters.get("limit", 100)
        items += page["items"]
        if (cursor := page["cursor"]) is None:
            return items


def ids(items):
    return [it["start_id"] for it in items]


@pytest.fixture(scope="module")
def sim():
    """Key k<n> has a run and n waiting starts. Tenants alternate by key. Three runs have ended."""
    app = declare(concurrency=Concurrency(1, key="k"), schedule=Schedule("0 0 1 1 *"))
    with Rig(app, runs=1000, partitions=2) as sim:
        sim.go("h1", "h2", "h3", workflow="handler", runs=0)
        for n in range(25):
            sim.at(n + 1).go(*(f"k{n}-{it}" for it in range(n + 1)), k=f"k{n}", tenant="tu"[n % 2])
        sim.go("later", delay="1h")
        sim.pause("handler", by="ops", reason="repairs")
        yield sim


@pytest.mark.parametrize("limit", [7, 64, 1000])
def test_the_pages_hold_each_waiting_start_once(sim, limit):
    expected = [f"k{n}-{it}" for n in range(25) for it in range(1, n + 1)] + ["later"]
    assert sorted(ids(listed(sim, "waiting", limit=limit))) == sorted(expected)


def test_waiting_starts_are_filtered_by_control_workflow_and_tenant(sim):
    assert ids(listed(sim, "waiting", status="delay")) == ["later"]
    assert listed(sim, "waiting", workflow="handler") == []
    assert len(listed(sim, "waiting", tenant="u")) == sum(range(1, 25, 2))


def test_runs_come_newest_first_and_are_filtered(sim):
    found = ids(listed(sim, "runs", limit=4))
    assert found[:25] == [f"k{n}-0" for n in reversed(range(25))]
    assert (
        sorted(found[25:])
        == sorted(ids(listed(sim, "runs", status="succeeded")))
        == ["h1", "h2", "h3"]
    )
    assert len(listed(sim, "runs", status="running", tenant="t")) == 13
    assert listed(sim, "runs", status="live", workflow="handler") == []


def test_the_busiest_keys_come_first(sim):
    found = [(it["key"], it["waiting"], it["in_use"]) for it in listed(sim, "keys", limit=5)]
    assert found == [(f"k{n}", n, 1) for n in range(24, 0, -1)]
    assert len(listed(sim, "keys", tenant="u")) == 12


def test_pauses_schedules_and_counts_are_listed(sim):
    (pause,), (schedule,) = listed(sim, "pauses"), listed(sim, "schedules")
    assert (pause["workflow"], pause["by"], pause["reason"]) == ("handler", "ops", "repairs")
    assert schedule["next_at"] == 365 * 86_400_000
    counts = {
        (it["kind"], it.get("control") or it["state"]): it["count"] for it in listed(sim, "counts")
    }
    assert (counts["waiting", "concurrency"], counts["runs", "running"]) == (300, 25)


@pytest.mark.parametrize(
    "filters", [{"kind": "things"}, {"limit": 0}, {"limit": 1001}, {"status": "odd"}]
)
def test_a_wrong_filter_is_rejected_by_name(sim, filters):
    reply = sim.list(**filters)
    assert reply.status == "rejected"
    assert f"{next(iter(filters))} must be" in reply.reason


def test_a_rare_match_is_found_beyond_what_one_page_looks_at():
    with Rig(declare(), partitions=1, instant=False) as sim:
        sim.pause("w")
        sim.start_many("w", [{}] * 2500)
        sim.go(*"abcde", tenant="rare")
        assert sim.list("waiting", tenant="rare").result["cursor"] is not None
        assert sorted(ids(listed(sim, "waiting", tenant="rare"))) == list("abcde")
