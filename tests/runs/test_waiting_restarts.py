"""A restart that waits is listed like a start, and a stop says what it found."""

import pytest

from tidegate import App, Concurrency, Simulation
from tidegate.cli.listing import print_work
from tidegate.cli.requests import stopped


@pytest.fixture
def sim():
    app = App("shop")
    app.external("render", dict, concurrency=Concurrency(1, key="doc"), labels={"doc": "doc"})
    with Simulation(app) as sim:
        yield sim


def waiting_restart(sim, doc, **how):
    run_id = sim.describe(sim.start("render", {"doc": doc}, **how)).result["run_id"]
    sim.finish(run_id, "failed")
    sim.start("render", {"doc": doc}, **how)
    assert sim.restart(run_id).status == "confirmed"
    return run_id


def listed(sim, **filters):
    found, cursor = [], None
    while True:
        page = sim.list("waiting", cursor=cursor, **filters).result
        found += [item.get("run_id") or item["start_id"] for item in page["items"]]
        if (cursor := page["cursor"]) is None:
            return sorted(found)


@pytest.mark.parametrize("limit", [1, 3, 100])
def test_the_list_of_waiting_has_all_that_is_counted_once(sim, limit):
    restarts = [waiting_restart(sim, doc) for doc in "abcdefg"]
    starts = [sim.start("render", {"doc": doc}, id=doc).start_id for doc in "abcde"]
    assert listed(sim, limit=limit) == sorted(restarts + starts)
    counts = sim.list("counts").result["items"]
    assert sum(each["count"] for each in counts if each["kind"] == "waiting") == 12


def test_filters_find_a_waiting_restart(sim, capsys):
    one, other = waiting_restart(sim, "a", tenant="acme"), waiting_restart(sim, "b")
    assert listed(sim, tenant="acme") == listed(sim, key="a") == [one]
    assert listed(sim, labels={"doc": "b"}, status="concurrency") == [other]
    assert listed(sim, status="pause") == []
    print_work(sim.list("waiting", key="a").result["items"], as_json=False)
    assert f"restart of {one}" in (text := capsys.readouterr().out)
    assert "concurrency at key 'a'" in text


def test_a_stop_says_what_it_found(sim):
    def said(op, **target):
        reply = getattr(sim, op)(**target)
        return reply.result, stopped("Stopped", target, reply)

    run_id = sim.describe(sim.start("render", {"doc": "a"}, id="first")).result["run_id"]
    sim.start("render", {"doc": "a"}, id="second")
    assert said("cancel", workflow="render", start_id="second")[0] == {
        "run_id": None,
        "state": "cancelled",
    }
    assert said("cancel", workflow="render", start_id="first") == (
        {"run_id": run_id, "state": "stopping"},
        f"It had been admitted. Run {run_id} is asked to stop.",
    )
    assert said("terminate", run_id=run_id)[1] == f"Stopped run {run_id}."
    restart = waiting_restart(sim, "b")
    assert "stays failed" in said("cancel", run_id=restart)[1]
    assert listed(sim) == []
