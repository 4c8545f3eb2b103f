import random
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import gateway
from tests.runs.support import failure, ledger, replace_worker
from tidegate import RunCancelled

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


@pytest.fixture
def shop():
    return load("order_saga")


def test_reindex_indexes_the_last_revision_and_no_deleted_document(simulate):
    sim = simulate(load("reindex").app)
    for rev in range(3):
        for doc in ("plan", "draft"):
            sim.start("reindex", {"tenant": "acme", "doc": doc, "rev": rev})
        sim.advance(0.2)
    sim.emit("doc.deleted", {"tenant": "acme", "doc": "draft"})
    sim.run_until_idle()
    assert [each.output for each in sim.outcomes()] == [["plan@2"]]


def test_a_large_order_is_charged_only_once_it_is_approved(simulate, shop):
    sim = simulate(shop.app)
    order = sim.start("place_order", {"id": "o1", "sku": "desk", "cents": 90_000})
    sim.advance("2d")
    assert (len(shop.reservations), shop.charges) == (1, {})
    sim.signal(order, "approval", {"by": "sales", "ok": True})
    assert order.result() == "parcel-o1"
    assert list(shop.charges.values()) == [90_000]


@pytest.mark.parametrize(
    ("sku", "ok", "error"),
    [
        ("desk", False, "NotApproved"),
        ("desk", None, "WaitTimeout"),
        ("piano", True, "StepExhausted"),
    ],
)
def test_an_order_that_falls_through_is_taken_back(simulate, shop, sku, ok, error):
    sim = simulate(shop.app)
    order = sim.start("place_order", {"id": "o1", "sku": sku, "cents": 90_000})
    if ok is not None:
        sim.signal(order, "approval", {"by": "sales", "ok": ok})
    assert failure(order).error_type == error
    assert (shop.reservations, shop.charges) == ({}, {})


def test_a_withdrawn_order_frees_its_stock(simulate, shop):
    sim = simulate(shop.app)
    order = sim.start("place_order", {"id": "o1", "sku": "desk", "cents": 90_000})
    sim.advance("1h")
    assert shop.reservations
    sim.emit("order.withdrawn", {"order_id": "o1"})
    with pytest.raises(RunCancelled):
        order.result()
    assert shop.reservations == {}


def test_manuals_share_the_throttle_and_a_failed_edition_costs_no_other(simulate):
    sim = simulate(load("fan_out").app)
    pages = list("abcdef")
    first = sim.start("translate", {"pages": pages, "into": ["de", "fr"]})
    second = sim.start("translate", {"pages": pages, "into": ["xx", "es"]})
    assert first.result().editions["fr"] == [f"[fr] {page}" for page in pages]
    assert (list(second.result().editions), list(second.result().failed)) == (["es"], ["xx"])
    calls = Counter(each.at // 2000 for each in ledger(sim, "step"))
    assert max(calls.values()) == 5 and len(calls) >= 4


def test_the_gateway_fills_its_quota_is_never_refused_and_spares_a_light_tenant():
    draw = random.Random(0).randint
    requests = [
        {"ms": n * 1000, "input": draw(1, 900), "output": draw(1, 400), "conversation": n}
        for n in range(400)
    ]
    exact, unfair = (gateway.play(requests, exact=True, fair=it) for it in (True, False))
    settled, unsettled = (gateway.play(requests, settles=it) for it in (True, False))
    assert {(it["served"], it["refused"]) for it in (exact, settled, unsettled)} == {(400, 0)}
    assert exact["quota_used"] > 0.97
    assert settled["quota_used"] > unsettled["quota_used"] + 0.1
    assert exact["light_p99_s"] < unfair["light_p99_s"] / 10


def test_the_gateways_tenants_back_off_together_and_then_share_by_tier(simulate):
    example = load("llm_gateway")
    sim, provider = simulate(example.app), example.provider
    provider.quota = 0
    sim.start("answer", {"org": "first", "tokens": 1})
    for tier in ("free", "pro"):
        sim.start_many("answer", [{"org": tier, "tier": tier, "tokens": 98_000}] * 40)
    sim.advance(1)
    refused, provider.quota = provider.refused, example.QUOTA
    sim.advance(3)
    assert (provider.refused, provider.used) == (refused, 0)
    sim.advance(30)
    served = Counter(each.tenant for each in sim.outcomes())
    assert served["pro"] in range(15, 18) and served["free"] in range(3, 6)


@pytest.mark.parametrize(
    ("turn", "ok", "note"),
    [(8, True, "deleted page-3"), (8, False, "ana refused"), (2, True, "nobody answered")],
)
def test_the_agent_shows_its_work_over_two_laps_and_deletes_only_if_approved(
    simulate, turn, ok, note
):
    example = load("agent")
    sim, asking = simulate(example.app), {"turn": 8, "doing": "asking to delete page-3"}
    handle, seen = sim.start("agent", {"goal": "tidy"}), []
    for status in handle.watch():
        seen.append(status.progress)
        if status == ("sleeping", asking) and len(ledger(sim, "awaiting")) == 1:
            assert "page-3" in example.pages
            replace_worker(sim)
            sim.signal(handle, "approval", {"turn": turn, "by": "ana", "ok": ok})
    assert handle.result() == f"tidy: {note}"
    assert ("page-3" in example.pages) == (note != "deleted page-3")
    turns = [each["turn"] for each in seen if each]
    assert turns == sorted(turns) and set(turns) == set(range(1, 10))
    assert len(ledger(sim, "continued")) == len(sim.admissions()) == 1
    assert sim.describe(handle).result["steps"][0]["name"] == "think 6"
