"""Ended runs: their indexes, labels and counts, and how long they are kept."""

import random
from datetime import timedelta
from itertools import product
from uuid import UUID

import pytest
from pydantic import BaseModel

from tests.rules.rig import Rig, declare
from tests.rules.test_listing import ids
from tidegate import App, Batch, Concurrency, DeclarationError

LABELS = {"colour": "colour", "size": lambda it: it["size"]}


def pages(sim, limit=100, **filters):
    found, cursor = [], None
    while True:
        reply = sim.list("runs", cursor=cursor, limit=limit, **filters)
        assert reply.status == "confirmed", reply.reason
        found.append(ids(reply.result["items"]))
        if (cursor := reply.result["cursor"]) is None:
            return found


def runs(sim, **filters):
    return [each for page in pages(sim, **filters) for each in page]


def end(sim, start_id, status="succeeded"):
    sim.finish(sim.run_id(start_id), status=status)


def ended_counts(sim, **window):
    items = sim.list("counts", **window).result["items"]
    return {(it["workflow"], it["state"]): it["count"] for it in items if it["kind"] == "ended"}


@pytest.fixture(scope="module")
def history():
    """120 runs that began together and ended a second apart, in another order. Latest first."""
    draw, facts = random.Random(7), []
    app = declare(concurrency=Concurrency(1000, key="k"), labels=LABELS)
    with Rig(app, runs=None, partitions=3) as sim:
        for n in range(120):
            fact = {"id": f"s{n}", "tenant": draw.choice([None, "acme", "zen"])}
            fact |= {"k": draw.choice("abc"), "status": draw.choice(["succeeded", "failed"])}
            fact |= {"colour": draw.choice(["red", "blue"]), "size": draw.randrange(4)}
            sim.go(fact["id"], **{name: fact[name] for name in ("tenant", "k", "colour", "size")})
            facts.append(fact)
        draw.shuffle(facts)
        for second, fact in enumerate(facts, 1):
            end(sim.at(second), fact["id"], fact["status"])
            fact["at"] = second
        sim.repartition(5)
        yield sim, facts[::-1]


def test_any_filters_give_the_runs_that_fit_by_their_ends_in_full_pages(history):
    sim, facts = history
    labels = [{}, {"colour": "red"}, {"colour": "blue", "size": 3}]
    choices = product([None, "failed"], [None, "acme"], [None, "b"], labels, [(0, 999), (30, 90)])
    for status, tenant, key, wanted, (since, until) in choices:
        given = {"status": status, "tenant": tenant, "k": key, **wanted}
        expected = [
            fact["id"]
            for fact in facts
            if since <= fact["at"] < until
            and all(value in (None, fact[name]) for name, value in given.items())
        ]
        window = {"since": since * 1000, "until": until * 1000}
        found = pages(sim, 7, status=status, tenant=tenant, key=key, labels=wanted, **window)
        assert found == [expected[at : at + 7] for at in range(0, len(expected) or 1, 7)], given


def test_a_time_may_be_a_date_or_so_long_ago(history):
    sim, facts = history
    latest = [each["id"] for each in facts[:11]]
    for since in ("10s", timedelta(seconds=10), "1970-01-01T01:01:50+01:00"):
        assert runs(sim, since=since) == latest


@pytest.mark.parametrize(
    ("filters", "reason"),
    [
        ({"since": "yesterday"}, "since "),
        ({"since": "1s", "until": "1m"}, "until is before since"),
        ({"cursor": "junk"}, "the cursor is not one"),
        ({"cursor": "0"}, "the cursor is not one"),
        ({"labels": {"no name": 1}}, "a label's name is"),
        ({"labels": {f"n{it}": 1 for it in range(17)}}, "at most 16"),
        ({"kind": "pauses", "key": "a"}, "a list of pauses has no filter key"),
        ({"kind": "counts", "until": "1s"}, "counts need since"),
    ],
)
def test_a_filter_that_cannot_be_served_is_rejected(history, filters, reason):
    reply = history[0].list(**filters)
    assert reply.status == "rejected" and reason in reply.reason


def test_a_rare_run_is_on_the_first_page_however_many_others_there_are():
    with Rig(declare(labels={"k": "k"}), partitions=1, instant=False) as sim:
        sim.go("rare", k="rare", tenant="acme", runs=0)
        sim.go("live", k="rare", tenant="acme", runs=1000)
        sim.at(1).start_many("w", [{"k": "usual"}] * 2500)
        sim.at(2)
        assert pages(sim, tenant="acme") == pages(sim, labels={"k": "rare"}) == [["live", "rare"]]


def test_a_run_that_ends_between_two_pages_is_not_missed():
    with Rig(declare(), runs=None) as sim:
        for second, name in enumerate("abc"):
            sim.at(second).go(name)
        first = sim.list(limit=1).result
        end(sim, "a")
        rest = sim.list(cursor=first["cursor"]).result
        assert ids(first["items"] + rest["items"]) == ["c", "b", "a"]


class Order(BaseModel):
    id: UUID
    total: int
    rush: bool = False
    coupon: str | None = None


def test_a_label_is_found_by_its_value_or_as_it_is_typed_in_a_terminal():
    app, order = App("rules"), Order(id=UUID(int=10), total=7, rush=True)
    app.external("w", Order, labels={name: name for name in Order.model_fields})
    with Rig(app) as sim:
        sim.start("w", order, id="a")
        sim.start("w", Order(id=UUID(int=11), total=70, coupon="ü=1, x"), id="b")
        for labels in (
            {"id": order.id, "total": 7, "rush": True},
            {"id": str(order.id).upper(), "total": "7", "rush": "true"},
        ):
            assert runs(sim, labels=labels) == ["a"]
        assert runs(sim, labels={"coupon": "ü=1, x"}) == ["b"]
        labels = {"id": str(order.id), "total": "7", "rush": "true"}
        assert sim.describe("w", "a").result["labels"] == labels


def test_a_batch_is_found_by_any_items_label_while_it_waits_runs_and_afterwards():
    with Rig(declare(batch=Batch(5, 10), labels={"order": "id"}), runs=10) as sim:
        sim.go("a", "b")
        assert ids(sim.list("waiting", labels={"order": "b"}).result["items"]) == ["b"]
        for second in (15, 25):
            sim.at(second)
            assert [runs(sim, labels={"order": it}) for it in "abc"] == [["a"], ["a"], []]
        sim.advance("31d")
        assert sim.leftovers() == []


def test_a_batch_matches_if_one_item_has_all_the_labels_and_says_if_others_do_not():
    def found(**labels):
        return [it.get("partly", False) for it in sim.list(labels=labels).result["items"]]

    with Rig(declare(batch=Batch(2, 10), labels={"order": "id", **LABELS}), runs=10) as sim:
        sim.go("a", colour="red", size=1)
        sim.go("b", colour="blue", size=1)
        assert (found(size=1), found(order="b", colour="blue")) == ([False], [True])
        assert found(order="b", colour="red") == []
        sim.at(20)
        assert (found(order="b", colour="blue"), found(order="b", colour="red")) == ([True], [])
        assert found(size=1) == [False]


def test_a_batchs_waiting_restart_is_found_by_any_items_label_and_says_if_others_lack_it():
    def found(**labels):
        items = sim.list("waiting", labels=labels).result["items"]
        return [it.get("partly", False) for it in items]

    with Rig(declare(batch=Batch(2, 10), labels={"order": "id", "k": "k"}), runs=None) as sim:
        sim.go("a", "b")
        end(sim, "a", "failed")
        sim.pause("w")
        sim.restart(run_id=sim.run_id("a"))
        assert [found(order=it) for it in "abc"] == [[True], [True], []]
        assert found(k="a") == [False]
        assert sim.cancel("w", "a").status == "rejected"


def test_a_missing_field_is_no_label_and_a_function_that_raises_rejects_the_start():
    labels = {"absent": "absent.id", "inverse": lambda it: 1 // it["n"]}
    with Rig(declare(labels=labels)) as sim:
        sim.go("a", n=1)
        assert sim.describe("w", "a").result["labels"] == {"inverse": "1"}
        sim.go("b", n=0)
        assert sim.receipt("b").status == "rejected"
        assert "label 'inverse'" in sim.receipt("b").reason


@pytest.mark.parametrize("labels", [["id"], {"two words": "id"}, {"id": "typo"}, {"id": None}])
def test_labels_that_make_no_sense_are_refused_when_declared(labels):
    with pytest.raises(DeclarationError, match="label"):
        App("rules").external("w", Order, labels=labels)


def test_a_restarted_run_is_listed_once_and_each_end_is_counted():
    with Rig(declare(labels={"k": "k"}), runs=None) as sim:
        handle = sim.go("a")
        end(sim, "a", "failed")
        sim.at(1).restart(handle)
        assert (runs(sim, status="failed"), runs(sim, labels={"k": "a"})) == ([], ["a"])
        sim.finish(sim.run_id("a"), generation=2)
        assert (runs(sim, status="succeeded"), runs(sim, labels={"k": "a"})) == (["a"], ["a"])
        assert ended_counts(sim, since=0) == {("w", "failed"): 1, ("w", "succeeded"): 1}


def test_counts_go_by_the_minute_and_outlast_the_runs_and_a_repartition():
    with Rig(declare(keep_runs="1s")) as sim:
        for second in (0, 59, 60, 3599, 3600, 80_000):
            sim.at(second).go(f"s{second}")
        sim.at(86_400).repartition(2)
        assert runs(sim) == []
        for since, until, count in [(0, 86_400, 6), (0, 60, 2), (60, 3600, 2), (3600, 3660, 1)]:
            found = ended_counts(sim, since=since * 1000, until=until * 1000)
            assert found == {("w", "succeeded"): count}
        assert ended_counts(sim, since="1h") == {}


def test_old_counts_go():
    with Rig(declare(), partitions=1) as sim:
        for day in range(40):
            sim.at(day * 86_400).go(f"s{day}")
        assert len([key for key in sim.stored()[0].rows if key[:1] == b"+"]) == 2 * 32
        assert "counted for 31 days" in sim.list("counts", since="32d").reason


@pytest.mark.parametrize(("own", "kept_s"), [("1m", 60), ("2h", 7200)])
def test_a_workflows_keep_runs_overrides_the_apps(own, kept_s):
    def kept(workflow):
        return sim.describe(workflow, "a").status == "confirmed", runs(sim, workflow=workflow)

    with Rig(declare(settings={"keep_runs": "1h"}, keep_runs=own, labels={"k": "k"})) as sim:
        sim.go("a")
        sim.go("a", workflow="handler")
        for workflow, until_s in sorted([("w", kept_s), ("handler", 3600)], key=lambda it: it[1]):
            assert sim.at(until_s - 1) and kept(workflow) == (True, ["a"])
            assert sim.at(until_s + 600) and kept(workflow) == (False, [])
        assert sim.leftovers() == []
