"""Rate limits, singletons, concurrency, throttles and priority."""

import pytest

from tests.rules.rig import Rig, declare
from tidegate import App, Batch, Concurrency, RateLimit, Singleton, Throttle


def test_a_rate_limit_is_an_exact_sliding_window_in_which_drops_use_no_allowance():
    with Rig(declare(rate_limit=RateLimit(5, "1d"))) as sim:
        for at in (0, 1, 2, 3, 4, 5, 86_400, 86_400.5):
            sim.at(at).go(str(at))
        dropped = {it.start_id: it.retry_after_ms for it in sim.receipts() if it.run_id is None}
        assert dropped == {"5": 86_395_000, "86400.5": 500}


def test_a_start_that_one_rate_limit_drops_uses_no_allowance_of_another():
    with Rig(declare(rate_limit=[RateLimit(2, 60), RateLimit(1, 60, key="k")])) as sim:
        sim.go("a1", "a2", "a3")
        sim.go("b", k="b")
        sim.go("c", k="c")
        assert sim.ran() == [("a1", 0), ("b", 0)]


def test_a_rate_limit_of_thousands_is_exact():
    with Rig(declare(rate_limit=RateLimit(1200, 1.5))) as sim:
        for ms in range(2000):
            sim.at(ms / 1000).go(str(ms))
        dropped = [int(it.start_id) for it in sim.receipts() if it.status == "dropped"]
        assert dropped == list(range(1200, 1500))


def test_a_rate_limit_judges_a_backlog_by_when_it_was_sent():
    with Rig(declare(rate_limit=RateLimit(1, 10))) as sim:
        sim.go("t0")
        with sim.outage():
            for at in (5, 10, 15, 20):
                sim.jump(at).go(f"t{at}")
            sim.jump(1000)
        assert [name for name, _ in sim.drain().ran()] == ["t0", "t10", "t20"]


def test_a_rate_limit_remembers_arrivals_for_as_long_as_a_batch_can_take():
    app = declare(batch=Batch(2, "1h"), rate_limit=RateLimit(1, 10))
    with Rig(app) as sim:
        sim.go("a", "b")
        sim.at(1).go("slow")
        assert sim.drain().fates()["slow"] == ("dropped", 3601)


def test_of_two_producers_on_all_partitions_a_singleton_runs_one():
    with Rig(declare(singleton=Singleton("skip")), runs=10, partitions=12) as sim:
        with sim.unread():
            for n in range(50):
                record = {"workflow": "w", "payload": {}, "id": f"{'pq'[n % 2]}{n}"}
                sim.send("starts", record, key=f"key-{n}")
        ((winner, _),) = sim.drain().ran()
        assert [it.instead for it in sim.receipts() if it.status == "skipped"] == [winner] * 49


def test_cancelling_an_ended_run_does_not_free_the_singleton_of_the_next():
    with Rig(declare(singleton=Singleton("skip", key="k")), runs=None) as sim:
        a = sim.go("A")
        sim.at(1).finish(sim.run_id("A"), "failed")
        sim.at(2).go("B")
        assert sim.at(3).cancel(a).status == "already_terminal"
        sim.at(4).go("C")
        assert (sim.receipt("C").status, sim.receipt("C").instead) == ("skipped", "B")


def test_a_singleton_is_held_while_its_start_waits_for_a_slot():
    with Rig(
        declare(singleton=Singleton("skip", key="k"), concurrency=Concurrency(1)), runs=5
    ) as sim:
        sim.go("running", k="r")
        sim.go("waiting", "second")
        assert sim.drain().fates()["second"] == ("skipped", 0)


def test_a_new_start_takes_over_a_singleton_only_when_the_old_run_has_stopped():
    with Rig(declare(singleton=Singleton("cancel", key="k")), runs=None) as sim:
        sim.go("A")
        sim.at(1).go("B")
        sim.at(2).go("C")
        assert [(it.reason, it.at) for it in sim.records("cancellations")] == [("singleton", 1000)]
        sim.at(7).finish(sim.run_id("A"), "cancelled")
        assert sim.ran() == [("A", 0), ("C", 7)]
        assert (sim.receipt("B").status, sim.receipt("B").instead) == ("superseded", "C")
        assert sim.ledger("evicted")[0].detail == {"by": "B"}


@pytest.mark.parametrize("homes", [{}, {"rate_limit": RateLimit(9, 1, key="id")}])
def test_a_new_start_takes_the_place_in_the_queue_of_a_waiting_holder(homes):
    app = declare(singleton=Singleton("cancel", key="k"), concurrency=Concurrency(1), **homes)
    with Rig(app, runs=10) as sim:
        for at, (name, key) in enumerate([("run", "r"), ("old", "a"), ("b", "b"), ("new", "a")]):
            sim.at(at).go(name, k=key)
        assert sim.drain().ran() == [("run", 0), ("new", 10), ("b", 20)]
        assert (sim.receipt("old").instead, sim.admissions()[1].collapsed) == ("new", 2)


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("before", [{}, {"idempotency_key": "id"}])
def test_one_slot_is_first_in_first_out(key, before):
    with Rig(declare(concurrency=Concurrency(1, key=key), **before), runs=1) as sim:
        ids = [f"s{n}" for n in range(150)]
        with sim.unread():
            sim.go(*ids)
            sim.deliver(300)
        assert sim.drain().ran() == [(name, at) for at, name in enumerate(ids)]


def work_for_another_key(backlog):
    limits = [Concurrency(1, key="k"), Concurrency(10, pool="all")]
    with Rig(declare(concurrency=limits), runs=100, instant=False) as sim:
        sim.start_many("w", [{"k": "a"}] * backlog)
        sim.at(1).restart_node()
        sim.go("b", k="b")
        assert sim.fates()["b"] == ("admitted", 1)
        tables = [it for each in sim.node.partitions for it in each.turn.tables().values()]
        return sum(len(it._cache) for it in tables)


def test_a_backlog_on_one_key_neither_delays_another_nor_adds_to_the_rows_it_reads():
    assert work_for_another_key(10_000) == work_for_another_key(10)


def test_the_narrowest_limit_is_taken_first_however_they_are_written():
    limits = [Concurrency(3), Concurrency(2, key="tenant"), Concurrency(1, key=("tenant", "k"))]
    with Rig(declare(concurrency=limits), runs=10) as sim:
        for name in ("ta1", "ta2", "ta3", "tb1", "tc1", "td1", "ua1", "ub1"):
            sim.start("w", {"tenant": name[0], "k": name[1]}, id=name)
        assert sim.ran() == [("ta1", 0), ("tb1", 0), ("ua1", 0)]
        assert len(sim.drain().ran()) == 8


def test_pools_are_shared_and_cannot_deadlock_whatever_their_written_order():
    app, pools = App("pools"), [Concurrency(1, pool="x"), Concurrency(1, pool="y")]
    app.external("w", concurrency=pools, throttle=Throttle(2, 10, pool="calls"))
    app.external("v", concurrency=pools[::-1], throttle=Throttle(2, 10, pool="calls"))
    with Rig(app, runs=1) as sim:
        with sim.unread():
            sim.go("w1", "w2")
            sim.go("v1", "v2", workflow="v")
        assert [it.at for it in sim.drain().admissions()] == [0, 1000, 10_000, 11_000]


def test_a_throttle_lets_its_limit_through_in_each_period():
    with Rig(declare(throttle=Throttle(4, 60))) as sim:
        sim.go(*"abcdefgh")
        sim.at(60).go(*"ijkl")
        assert [at for _, at in sim.drain().ran()] == [0] * 4 + [60] * 4 + [120] * 4


def test_a_throttle_counts_from_admission_and_not_from_the_wait_for_a_slot():
    with Rig(declare(throttle=Throttle(1, 10), concurrency=Concurrency(1))) as sim:
        sim.go("a", runs=25)
        sim.go("b", "c")
        assert sim.drain().ran() == [("a", 0), ("b", 25), ("c", 35)]


def test_a_cancelled_start_gives_its_throttle_permit_back_at_once():
    with Rig(declare(throttle=Throttle(2, 60), concurrency=Concurrency(1)), runs=5) as sim:
        sim.go("a", "b", "c")
        sim.cancel("w", "b")
        assert sim.drain().ran() == [("a", 0), ("c", 5)]


def test_a_backlog_passes_a_throttle_no_faster_after_an_outage():
    with Rig(declare(throttle=Throttle(1, 10))) as sim:
        sim.go("a", "b", "c")
        with sim.outage():
            sim.jump(100)
        assert sim.drain().ran() == [("a", 0), ("b", 100), ("c", 110)]


def test_a_higher_priority_passes_those_that_wait_at_a_throttle():
    with Rig(declare(throttle=Throttle(1, 10), priority="p")) as sim:
        sim.go("low1", "low2", "low3", p=0)
        sim.at(5).go("high", p=1)
        assert sim.drain().ran() == [("low1", 0), ("high", 10), ("low2", 20), ("low3", 30)]


def test_priorities_are_any_numbers_and_may_come_from_a_function():
    app = declare(concurrency=Concurrency(1), priority=lambda it: it["p"])
    with Rig(app, runs=1) as sim:
        for priority in (7, -1e9, 0.5, -0.5, 0, 1e12, "high"):
            sim.go(str(priority), p=priority)
        assert [float(name) for name, _ in sim.drain().ran()] == [7, 1e12, 0.5, 0, -0.5, -1e9]
        assert "priority" in sim.receipt("high").reason


def test_an_outcome_carries_the_first_key_the_tenant_and_the_context():
    with Rig(
        declare(rate_limit=RateLimit(9, 1, key="r"), concurrency=Concurrency(1, key="k"))
    ) as sim:
        sim.start("w", {"r": 42, "k": "a"}, tenant="t", context={"trace": 1})
        sim.go("plain", workflow="handler")
        keyed, plain = sim.outcomes()
        assert (keyed.key, keyed.tenant, keyed.context) == ("42", "t", {"trace": 1})
        assert plain.key == plain.run_id
