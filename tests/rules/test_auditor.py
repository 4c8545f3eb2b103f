"""The auditor passes a right history, and names each kind of fault that is planted in one."""

import pytest
from msgspec.structs import replace

from tests.support.auditor import Auditor
from tidegate import App, Batch, CancelOn, Concurrency, RateLimit, Singleton, Throttle
from tidegate.schemas.records import Admission, Outcome, Receipt, Reply


def declare(**controls):
    app = App("audited")
    app.event("gone", key="k")
    app.external("w", **controls)
    return app


def receipt(name, status, at=0, **fields):
    return Receipt(start_id=name, workflow="w", status=status, reason="", at=at, **fields)


def run(name, at, until, payload=None):
    same = {"run_id": f"run-{name}", "generation": 1, "workflow": "w", "start_id": name}
    payload = payload or {"k": name[0]}
    return [
        receipt(name, "admitted", at, run_id=same["run_id"]),
        Admission(**same, payload=payload, collapsed=1, waited_ms=0, reason="", at=at),
        Outcome(**same, key="", status="succeeded", admitted_at=at, at=until),
    ]


def audit(records, *, sent=None, instant=False, **controls):
    """Each start's key is its id's first letter. It is sent at 0, unless `sent` says when."""
    auditor = Auditor(declare(**controls), instant=instant)
    names = dict.fromkeys((it.start_id for it in records if type(it) is Receipt), 0)
    for name, at in (names | (sent or {})).items():
        auditor.sent("starts", {"workflow": "w", "id": name, "payload": {"k": name[0]}}, at)
    auditor.saw(*sorted(records, key=lambda it: it.at))
    return auditor


ONE = {"concurrency": Concurrency(1, key="k")}
A = run("a1", 0, 10)
FAULTS = {
    "has 2 receipts": audit([*A, receipt("a1", "cancelled")]),
    "has no receipt": audit(A, sent={"a2": 0}),
    "has 2 outcomes": audit([*A, A[2]]),
    "has 2 admissions": audit([*A, A[1]]),
    "has no outcome": audit(A[:2]),
    "has no admission": audit(A[:1]),
    "which has no receipt": audit([receipt("a1", "superseded", instead="a2")]),
    "2 runs at once": audit([*A, *run("a2", 9, 20)], **ONE),
    "singleton/w": audit([*A, *run("b1", 5, 5)], singleton=Singleton("skip")),
    "2 admissions in a window": audit([*A, *run("b1", 999, 999)], throttle=Throttle(1, 1)),
    "let 2 arrivals pass": audit(
        [*A, *run("b1", 5000, 5000)], sent={"b1": 999}, rate_limit=RateLimit(1, 1)
    ),
    "ran twice": audit([*A, *run("a2", 50, 60)], idempotency_key="k"),
    "over its limits": audit(run("a1", 0, 1, {"items": [1, 2, 3]}), batch=Batch(2, 1)),
    "mixes the batch keys": audit(
        run("a1", 0, 1, {"items": [{"k": 1}, {"k": 2}]}), batch=Batch(2, 1, key="k")
    ),
    "still waited at 10": audit([*A, *run("a2", 11, 20)], instant=True, **ONE),
    "still waited at 0": audit([*A, *run("b1", 10, 20)], instant=True, **ONE),
    "which had ended": audit([*A, receipt("a2", "skipped", 11, instead="a1")], instant=True),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named(fault):
    with pytest.raises(AssertionError, match=fault):
        FAULTS[fault].check()


@pytest.mark.parametrize("instant", [False, True])
def test_a_history_at_the_very_edge_of_its_limits_passes(instant):
    records = [*run("a1", 0, 1000), *run("b1", 0, 5), *run("a2", 1000, 2000)]
    limits = {"throttle": Throttle(2, 1), "rate_limit": RateLimit(3, 1), **ONE}
    assert audit(records, instant=instant, **limits).violations() == []


def test_slow_hops_and_any_order_of_records_are_no_fault_on_a_real_broker():
    auditor = audit([], sent={"a1": None, "a2": None}, **ONE)
    auditor.saw(*reversed([*A, *run("a2", 500, 600)]))
    assert auditor.violations() == []


def test_what_is_missing_is_no_fault_until_the_history_is_settled():
    assert audit(A[:2], sent={"a2": 0}).violations(settled=False) == []


def test_a_receipt_that_nobody_asked_for_is_a_fault():
    auditor = audit(A)
    auditor.saw(receipt("z", "cancelled"))
    assert auditor.violations() == ["workflow 'w' has 1 receipts for 0 starts without an id"]


@pytest.mark.parametrize(("deployed_at", "faults"), [(5, 0), (6, 1)])
def test_a_raised_limit_counts_from_its_deploy(deployed_at, faults):
    auditor = audit([*A, *run("a2", 5, 20)], **ONE)
    auditor.deployed(declare(concurrency=Concurrency(2, key="k")), deployed_at)
    assert len(auditor.violations()) == faults


def test_a_start_that_ran_after_its_cancel_on_event_is_a_fault():
    auditor = audit(run("a1", 10, 20), instant=True, cancel_on=CancelOn("gone", key="k"))
    auditor.sent("events", {"name": "gone", "payload": {"k": "a"}}, 5)
    assert any("after its cancel_on event" in each for each in auditor.violations())


def test_a_lost_reply_and_replies_that_differ_are_faults():
    auditor = audit([])
    for name in ("lost", "twice", "twice"):
        auditor.sent("controls", {"op": "cancel", "id": name})
    auditor.saw(*(Reply(request_id="twice", status=it, at=0) for it in ("confirmed", "not_found")))
    lost, differ = auditor.violations()
    assert "has 0 replies" in lost
    assert "replies that differ" in differ


@pytest.mark.parametrize(
    ("second", "first_ended", "twice"),
    [("p:2:kid", "cancelled", False), ("p:2:kid", "succeeded", True), ("p:2:x", "failed", True)],
)
def test_only_a_child_in_place_of_one_that_failed_may_share_its_key(second, first_ended, twice):
    records = [*run("p:1:kid", 0, 10), *run(second, 20, 30)]
    records[2], records[4] = (
        replace(records[2], status=first_ended),
        replace(records[4], reason="child"),
    )
    assert (
        any("ran twice" in it for it in audit(records, idempotency_key="k").violations()) == twice
    )
