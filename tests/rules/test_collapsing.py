"""Start ids, delays, debounce, idempotency keys and batches."""

import pytest

from tests.rules.rig import Rig, declare
from tidegate import Batch, CancelOn, Concurrency, Debounce, RateLimit

HOUR, DAY = 3600, 86_400
ONE_SLOT = Concurrency(1)


@pytest.mark.parametrize("controls", [{}, {"debounce": Debounce(5, key="k")}])
def test_a_start_sent_again_is_ignored_whatever_its_key_or_stage(controls):
    with Rig(declare(**controls), runs=10) as sim:
        for at, key in enumerate("aabcdefghijklmnopq"):
            sim.at(at).go("s", k=key)
        assert [(it.start_id, it.status) for it in sim.drain().receipts()] == [("s", "admitted")]


def test_an_id_belongs_to_its_workflow():
    with Rig(declare()) as sim:
        sim.go("s")
        sim.go("s", workflow="handler")
        assert len(sim.admissions()) == 2


def test_equal_starts_without_an_id_are_each_a_start():
    with Rig(declare()) as sim:
        for _ in range(3):
            sim.send("starts", {"workflow": "w", "payload": {}})
        assert len(sim.drain().fates()) == 3


def test_a_start_is_held_until_its_time_or_the_end_of_its_delay():
    with Rig(declare()) as sim:
        sim.at(10).start("w", {}, id="delay", delay="400d")
        sim.start("w", {}, id="at", at="1970-01-01T00:01:00Z")
        sim.start("w", {}, id="past", at=5)
        assert sim.drain().ran() == [("past", 10), ("at", 60), ("delay", 10 + 400 * DAY)]
        assert [it.waited_ms for it in sim.admissions()] == [0, 0, 0]


def test_a_delayed_start_meets_the_controls_as_if_freshly_sent():
    app = declare(debounce=Debounce(2), rate_limit=RateLimit(1, 10), start_timeout=5)
    with Rig(app) as sim:
        sim.go("late", delay=20)
        sim.go("now")
        assert sim.drain().ran() == [("now", 2), ("late", 22)]


def test_a_burst_is_due_after_its_period_or_at_its_timeout():
    with Rig(declare(debounce=Debounce(5, timeout=10))) as sim:
        for at in (0, 4, 8, 9.999, 10.001):
            sim.at(at).go(str(at))
        assert sim.drain().ran() == [("9.999", 10), ("10.001", 15.001)]
        first = sim.admissions()[0]
        assert (first.payload["id"], first.collapsed, first.waited_ms) == ("9.999", 4, 10_000)
        assert (sim.receipt("4").status, sim.receipt("4").instead) == ("superseded", "8")


def test_a_debounce_of_hours_has_no_hidden_ceiling():
    with Rig(declare(debounce=Debounce("12h"))) as sim:
        for hour in range(3):
            sim.at(hour * HOUR).go(f"h{hour}")
        assert sim.drain().ran() == [("h2", 14 * HOUR)]


def test_of_a_thousand_revisions_in_one_poll_the_last_runs():
    with Rig(declare(debounce=Debounce(5, key="k"))) as sim:
        with sim.unread():
            sim.go(*(f"r{n}" for n in range(1000)))
        assert sim.drain().ran() == [("r999", 5)]


def test_at_one_instant_the_timer_comes_before_the_record():
    with Rig(declare(debounce=Debounce(5))) as sim:
        sim.go("first")
        sim.at(5).go("second")
        assert sim.drain().ran() == [("first", 5), ("second", 10)]


@pytest.mark.parametrize(("rank", "order"), [(1, ["new", "other"]), (0, ["other", "new"])])
def test_a_later_burst_takes_the_place_of_a_waiting_one_if_its_other_keys_match(rank, order):
    app = declare(debounce=Debounce(1, key="k"), concurrency=ONE_SLOT, priority="rank")
    with Rig(app, runs=100) as sim:
        sim.go("running", k="r", rank=1)
        sim.at(2).go("old", rank=1)
        sim.at(4).go("other", k="b", rank=1)
        sim.at(6).go("new", rank=rank)
        assert [name for name, _ in sim.drain().ran()] == ["running", *order]
        assert (sim.fates()["old"], sim.receipt("old").instead) == (("superseded", 7), "new")


def test_a_later_burst_may_repeat_the_idempotency_key_of_the_one_it_replaces():
    app = declare(debounce=Debounce(1, key="k"), idempotency_key="k", concurrency=ONE_SLOT)
    with Rig(app, runs=10) as sim:
        sim.go("running", k="r")
        for at, name in [(2, "old"), (4, "new"), (50, "again")]:
            sim.at(at).go(name)
        assert sim.drain().ran() == [("running", 1), ("new", 11)]
        assert sim.receipt("again").instead == "new"


def test_the_latest_burst_wins_even_if_an_earlier_claim_is_slow():
    app = declare(debounce=Debounce(1, key="k"), idempotency_key="v", concurrency=ONE_SLOT)
    with Rig(app, runs=100, partitions=7) as sim:
        sim.go("running", k="r", v="r")
        sim.at(2).go("first", v="x")
        sim.at(4).go("second", v="y")
        with sim.outage():
            sim.jump(5).node.fire_one()
            slow = dict(sim.node.effects.commands)
            assert [type(it).__name__ for log in slow.values() for it in log] == ["Claim"]
            sim.node.effects.commands.clear()
            sim.go("third", v="x")
            sim.node.settle()
            sim.jump(6).node.fire_one()
            for number, log in slow.items():
                sim.node.effects.commands[number][:0] = log
        assert [name for name, _ in sim.drain().ran()] == ["running", "third"]


@pytest.mark.parametrize(("keep", "last"), [("30d", "admitted"), (None, "duplicate")])
def test_an_idempotency_key_runs_once_for_as_long_as_runs_are_kept(keep, last):
    with Rig(declare(idempotency_key="k", settings={"keep_runs": keep})) as sim:
        for day, name in [(0, "first"), (29.9, "second"), (30.1, "third")]:
            sim.at(day * DAY).go(name)
        assert [it.status for it in sim.receipts()] == ["admitted", "duplicate", last]
        assert sim.receipt("second").instead == "first"


def test_a_start_that_never_ran_leaves_its_idempotency_key_free():
    with Rig(declare(idempotency_key="k", rate_limit=RateLimit(1, 10))) as sim:
        sim.go("other", k="b")
        sim.go("dropped")
        sim.at(10).go("again")
        assert sim.ran() == [("other", 0), ("again", 10)]


def test_full_batches_go_at_once_and_the_rest_at_the_timeout_all_in_order():
    with Rig(declare(batch=Batch(10, 5))) as sim:
        ids = [f"i{n}" for n in range(155)]
        with sim.unread():
            sim.go(*ids)
        expected = [(ids[at : at + 10], 0 if at < 150 else 5) for at in range(0, 155, 10)]
        assert sim.drain().batches() == expected
        assert sim.run_id("i19") == sim.admissions()[1].run_id


def test_a_lone_item_is_admitted_at_the_timeout_with_no_other_traffic():
    with Rig(declare(batch=Batch(10, 5))) as sim:
        sim.go("only")
        assert sim.drain().batches() == [(["only"], 5)]


def test_a_batch_closes_when_quiet_and_each_key_has_its_own():
    with Rig(declare(batch=Batch(10, 6, key="k", quiet=3))) as sim:
        sim.go("b", k="b")
        for at in (0, 2, 4):
            sim.at(at).go(f"a{at}")
        assert sim.drain().batches() == [(["b"], 3), (["a0", "a2", "a4"], 6)]


def test_batches_close_at_the_byte_limit_and_lose_nothing():
    with Rig(declare(batch=Batch(100, 5))) as sim:
        ids = [f"i{n}" for n in range(40)]
        sim.go(*ids, text="x" * 300 * 1024)
        assert [items for items, _ in sim.drain().batches()] == [
            ids[:13],
            ids[13:26],
            ids[26:39],
            ids[39:],
        ]


def test_debounce_idempotency_and_cancel_on_act_on_each_item_of_a_batch():
    app = declare(
        batch=Batch(10, 5, key="group"),
        debounce=Debounce(1, key="k"),
        idempotency_key="v",
        cancel_on=CancelOn("gone", key="k"),
    )
    with Rig(app) as sim:
        sim.go("old", "new", group=1, k="a", v=1)
        sim.go("elsewhere", group=2, k="a", v=2)
        sim.go("repeat", group=1, k="b", v=1)
        sim.go("deleted", group=1, k="c", v=3)
        sim.go("kept", group=1, k="d", v=4)
        sim.at(3).emit("gone", {"k": "c"})
        assert sorted(sim.drain().batches()) == [(["elsewhere"], 6), (["new", "kept"], 6)]
        statuses = [sim.receipt(it).status for it in ("old", "repeat", "deleted")]
        assert statuses == ["superseded", "duplicate", "cancelled"]


def test_a_batch_counts_once_against_the_controls_after_it():
    with Rig(
        declare(batch=Batch(2, 5), rate_limit=RateLimit(2, 60), concurrency=ONE_SLOT), runs=3
    ) as sim:
        sim.go(*"abcdef")
        assert sim.drain().batches() == [(["a", "b"], 0), (["c", "d"], 3)]
        assert sim.fates()["e"] == sim.fates()["f"] == ("dropped", 0)


def test_after_an_outage_a_backlog_collapses_more():
    with Rig(declare(debounce=Debounce(5))) as sim:
        with sim.outage():
            for at in (0, 10, 20):
                sim.jump(at).go(f"t{at}")
            sim.jump(100)
        assert sim.drain().ran() == [("t20", 105)]
