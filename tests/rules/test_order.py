"""What was sent first counts first, whichever is read first."""

from contextlib import nullcontext

import pytest

from tests.rules.rig import Rig, declare
from tidegate import Batch, CancelOn, Concurrency, Debounce
from tidegate.schemas.starts import is_before
from tidegate.topology.intake.records import InputPosition

GONE = CancelOn("gone", key="k")
PER_KEY = Concurrency(1, key="k")


@pytest.mark.parametrize("entry", [GONE, CancelOn("gone", match=lambda event, payload: True)])
def test_an_event_stops_the_start_before_it_and_not_the_one_after_it_at_one_instant(entry):
    with Rig(declare(cancel_on=entry)) as sim:
        with sim.unread():
            sim.go("before", delay=1)
            sim.emit("gone", {"k": "a"})
            sim.go("after", delay=1)
        assert sim.drain().fates() == {"before": ("cancelled", 0), "after": ("admitted", 1)}


def test_an_event_never_stops_the_start_that_it_made():
    with Rig(declare(on="gone", cancel_on=GONE), runs=60) as sim:
        for number in range(3):
            sim.emit("gone", {"k": "a", "n": number})
        assert [it.status for it in sim.drain().outcomes()] == ["cancelled"] * 2 + ["succeeded"]


def test_on_a_broker_offsets_order_the_events_of_a_millisecond_and_a_tying_start_is_earlier():
    def stops(event, start):
        orders = [InputPosition(it[0], 0, it[1], None, None, 7).order for it in (start, event)]
        return is_before(7, orders[0], 7, orders[1])

    assert [stops(("events", 5), ("events", at)) for at in (4, 5, 6)] == [True, False, False]
    assert stops(("events", 0), ("starts", 9)) and stops(("controls", 0), ("events", 9))


@pytest.mark.parametrize("op", ["cancel", "terminate"])
@pytest.mark.parametrize("target", [{"start_id": "s"}, {"idempotency_key": "a"}])
@pytest.mark.parametrize("controls", [{}, {"concurrency": PER_KEY}])
@pytest.mark.parametrize("start_is_read_first", [False, True])
def test_a_cancel_does_not_stop_a_start_that_was_sent_after_it(
    op, target, controls, start_is_read_first
):
    def cancel():
        sim.jump(1).send("controls", {"op": op, "id": "q", "workflow": "w", **target})

    with Rig(declare(idempotency_key="k", **controls), runs=60) as sim:
        with sim.outage():
            sends = [cancel, lambda: sim.jump(2).go("s")]
            for send in reversed(sends) if start_is_read_first else sends:
                send()
                sim.deliver(20)
            sim.jump(2)
        assert sim.drain().ended() == [("s", "succeeded", 62)]
        assert sim.records("replies")[0].status == "not_found"


def test_a_handle_stops_its_start_although_the_brokers_clocks_differ():
    with Rig(declare(), runs=60, instant=False) as sim:
        handle = sim.at(2).start("w", {})
        sim.jump(1).send("controls", {"op": "cancel", "workflow": "w", "start_id": handle.start_id})
        assert sim.ended() == [(handle.start_id, "cancelled", 2)]


@pytest.mark.parametrize("op", ["cancel", "terminate"])
def test_an_item_of_an_admitted_batch_is_stopped_only_as_the_last_that_lives(op):
    with Rig(declare(batch=Batch(2, 5), cancel_on=GONE), runs=60) as sim:
        first, _ = sim.go("a"), sim.go("b", k="b")
        reply = getattr(sim, op)(first)
        assert (reply.status, sim.run_id("a") in reply.reason) == ("rejected", True)
        sim.emit("gone", {"k": "b"})
        assert sim.ended() == []
        assert getattr(sim, op)(first).status == "confirmed"
        assert sim.ended() == [("a", "cancelled", 0)]


@pytest.mark.parametrize("old_still_waits", [False, True])
@pytest.mark.parametrize("delay", [None, 1])
def test_a_redelivered_start_pushes_no_new_one_out_of_its_burst(old_still_waits, delay):
    app = declare(debounce=Debounce(10, "k"), idempotency_key="rev", concurrency=PER_KEY)
    with Rig(app, runs=100 * old_still_waits) as sim:
        sim.go("holder", rev=0)
        sim.at(20).go("old", rev=1)
        sim.at(40).go("new", rev=2)
        sim.at(42).go("again", rev=1, delay=delay)
        sim.drain()
        assert (sim.receipt("again").status, sim.receipt("again").instead) == ("duplicate", "old")
        assert sim.receipt("new").status == "admitted"


@pytest.mark.parametrize(
    ("bursts", "ran"),
    [("121", "2"), ("12 31", "23"), ("112 1", "21"), ("1221", "2"), ("12 1 31", "213")],
)
@pytest.mark.parametrize("together", [False, True])
def test_nor_does_the_repeat_of_a_superseded_start_which_else_may_run(bursts, ran, together):
    with Rig(declare(debounce=Debounce(10, "k"), idempotency_key="rev")) as sim:
        for burst in bursts.split():
            with sim.unread() if together else nullcontext():
                last = [sim.start("w", {"k": "a", "rev": rev}) for rev in burst][-1]
            last.result()
        assert "".join(it.payload["rev"] for it in sim.drain().admissions()) == ran
        sim.advance("31d")
        assert sim.leftovers() == []


@pytest.mark.parametrize(
    "controls", [{}, {"concurrency": Concurrency(9)}, {"concurrency": Concurrency(1, key="id")}]
)
@pytest.mark.parametrize("own_ids", [False, True])
def test_of_two_starts_with_one_idempotency_key_the_first_runs_however_hops_race(controls, own_ids):
    for seed in range(15):
        with Rig(declare(idempotency_key="k", **controls), instant=False) as sim:
            with sim.unread():
                for name in (f"first-{seed}", f"second-{seed}"):
                    sim.start("w", {"k": seed, "id": name}, id=name if own_ids else None)
                sim.deliver(30, seed)
            assert [it.payload["id"] for it in sim.drain().admissions()] == [f"first-{seed}"]


def test_starts_that_name_each_other_or_nobody_as_earlier_still_settle():
    with Rig(declare(idempotency_key="k", concurrency=Concurrency(1, key="id"))) as sim:
        with sim.unread():
            for own, after in ("ab", "ba", "cc", "dx"):
                payload = {"k": 1, "id": own}
                sim.send("starts", {"workflow": "w", "id": own, "after": after, "payload": payload})
        assert (
            sorted(it.status for it in sim.drain().receipts()) == ["admitted"] + ["duplicate"] * 3
        )
