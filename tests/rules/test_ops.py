"""Requests: their targets, replies, tenants and repeated ids."""

from itertools import permutations

import pytest

from tests.rules.rig import Rig, declare
from tidegate import (
    App,
    Concurrency,
    Debounce,
    NotAdmitted,
    RateLimit,
    RunCancelled,
    RunFailed,
    Singleton,
    Throttle,
)

PER_KEY = Concurrency(1, key="k")
TARGETS = {
    "run_id": lambda sim: {"run_id": sim.run_id("s")},
    "start_id": lambda sim: {"workflow": "w", "start_id": "s"},
    "idempotency_key": lambda sim: {"workflow": "w", "idempotency_key": ["a", 1]},
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["cancel", "terminate"])
def test_each_kind_of_target_finds_the_run_for_its_own_tenant_only(op, target):
    with Rig(declare(concurrency=PER_KEY, idempotency_key=("k", "n")), runs=60) as sim:
        sim.go("s", n=1, tenant="t")
        act, named = getattr(sim, op), TARGETS[target](sim)
        assert act(**named, tenant="other").status == "not_found"
        assert act(**named, generation=2).status == "not_found"
        assert sim.outcomes() == []
        assert act(**named, tenant="t", by="ops", reason="enough").status == "confirmed"
        assert act(**named).status == "already_terminal"
        assert [(it.status, it.reason) for it in sim.outcomes()] == [("cancelled", "enough")]
        assert sim.ledger(f"{op}_requested")[0].detail == {"by": "ops", "reason": "enough"}


@pytest.mark.parametrize("op", ["cancel", "terminate", "describe"])
@pytest.mark.parametrize(
    "target",
    [
        {"run_id": "nonsense"},
        {"run_id": "0" * 24},
        {"workflow": "w", "start_id": "s"},
        {"workflow": "unknown", "start_id": "s"},
        {"workflow": "w", "idempotency_key": "v"},
    ],
)
def test_an_unknown_target_is_not_found_and_leaves_nothing(op, target):
    with Rig(declare()) as sim:
        assert getattr(sim, op)(**target).status == "not_found"
        assert sim.at(2 * 86_400).leftovers() == []


def test_terminate_waits_for_no_executor_but_still_tells_it():
    with Rig(declare(concurrency=PER_KEY), runs=None) as sim:
        sim.go("a", "b")
        sim.at(1).terminate("w", "a")
        assert (sim.ended(), sim.ran()[1]) == ([("a", "cancelled", 1)], ("b", 1))
        assert len(sim.records("cancellations")) == 1


@pytest.mark.parametrize("controls", [{}, {"concurrency": PER_KEY}])
@pytest.mark.parametrize("tenant", [None, "t"])
def test_a_cancel_that_overtakes_its_start_still_stops_it(controls, tenant):
    with Rig(declare(**controls)) as sim:
        with sim.outage():
            cancel = {"op": "cancel", "id": "q", "workflow": "w", "start_id": "a"}
            sim.jump(2).send("controls", cancel)
            sim.deliver(10)
            sim.jump(1).go("a", tenant=tenant)
            sim.jump(2)
        assert sim.records("replies")[0].status == "confirmed"
        assert sim.fates() == {"a": ("cancelled", 2)}


def test_a_repeated_request_acts_once_and_gets_the_same_reply():
    with Rig(declare(), runs=60) as sim:
        sim.go("s")
        assert [sim.cancel("w", "s", id="q").status for _ in range(2)] == ["confirmed"] * 2
        sim.pause("w", id="p")
        sim.unpause("w")
        sim.restart_node()
        assert sim.pause("w", id="p").status == "confirmed"
        assert sim.list("pauses").result["items"] == []
        assert len(sim.ledger("cancel_requested")) == len(sim.ledger("paused")) == 1


def test_a_request_repeated_before_its_reply_is_answered_each_time():
    with Rig(declare()) as sim:
        with sim.unread():
            for _ in range(3):
                sim.send("controls", {"op": "pause", "id": "q", "workflow": "w"})
        assert [it.status for it in sim.records("replies")] == ["confirmed"] * 3
        assert len(sim.ledger("paused")) == 1


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"op": "explode"}, "unknown op 'explode'"),
        ({}, "op"),
        ({"op": "cancel"}, "needs a run_id"),
        ({"op": "cancel", "run_id": 7}, "run_id"),
        ({"op": "cancel", "run_id": "r", "generation": 0}, "counts from 1"),
        ({"op": "finish", "run_id": "r", "status": "done"}, "status must be"),
        ({"op": "heartbeat", "run_id": "r"}, "executor"),
        ({"op": "pause"}, "workflow"),
    ],
)
def test_a_malformed_request_is_rejected_or_without_an_id_a_dead_letter(record, reason):
    with Rig(declare()) as sim:
        sim.send("controls", {**record, "id": "q"})
        sim.send("controls", record)
        (reply,), (letter,) = sim.records("replies"), sim.records("dead-letters")
        assert (reply.status, reply.reason) == ("rejected", letter.reason)
        assert reason in reply.reason


def test_a_request_without_an_id_that_cannot_act_goes_on_the_ledger():
    with Rig(declare()) as sim:
        sim.send("controls", {"op": "finish", "run_id": "r", "status": "failed"})
        assert sim.ledger("request_declined")[0].detail["status"] == "not_found"


def test_the_first_finish_stands():
    with Rig(declare(), runs=None) as sim:
        sim.go("s")
        assert sim.finish(sim.run_id("s"), output={"n": 1}).status == "confirmed"
        assert sim.finish(sim.run_id("s"), "failed").status == "already_terminal"
        assert [(it.status, it.output) for it in sim.outcomes()] == [("succeeded", {"n": 1})]


def test_finish_and_heartbeat_are_refused_for_a_run_with_a_body():
    app = App("bodies")

    @app.workflow
    async def w(ctx, payload): ...

    with Rig(app) as sim:
        sim.go("s")
        assert sim.finish(sim.run_id("s")).status == "rejected"
        assert sim.heartbeat(sim.run_id("s"), "me").status == "rejected"


def test_the_first_executor_owns_the_run_and_learns_of_a_cancel():
    with Rig(declare(), runs=None) as sim:
        sim.go("s")
        run_id = sim.run_id("s")
        assert sim.heartbeat(run_id, "one").result["stop"] is False
        assert sim.heartbeat(run_id, "two").status == "rejected"
        sim.cancel(run_id, reason="enough")
        assert sim.heartbeat(run_id, "one").result == {"stop": True, "reason": "enough"}


def test_a_silent_executor_loses_the_run_to_a_next_generation_that_keeps_its_slot():
    with Rig(declare(heartbeat_timeout=10, concurrency=PER_KEY), runs=None) as sim:
        sim.go("s", "next")
        run_id = sim.run_id("s")
        sim.at(5).heartbeat(run_id, "one")
        assert sim.at(16).finish(run_id).status == "already_terminal"
        assert sim.heartbeat(run_id, "two", generation=2).status == "confirmed"
        sim.at(20).finish(run_id, generation=2)
        assert sim.ran() == [("s", 0), ("s", 15), ("next", 20)]
        assert sim.ended() == [("s", "failed", 15), ("s", "succeeded", 20)]


def test_paused_starts_keep_collapsing_and_evict_nobody():
    app = declare(debounce=Debounce(1, key="k"), singleton=Singleton("cancel", key="k"))
    with Rig(app, runs=100) as sim:
        sim.go("live")
        sim.at(2).pause("w")
        sim.go("old")
        sim.at(5).go("new")
        assert (sim.at(50).ended(), sim.fates()["old"]) == ([], ("superseded", 6))
        sim.unpause("w")
        assert (sim.ended(), sim.ran()[1]) == ([("live", "cancelled", 50)], ("new", 50))


def test_paused_starts_block_no_pool_and_come_back_in_order():
    app, pool = App("pools"), Concurrency(2, pool="a")
    app.external("w", concurrency=[pool, Concurrency(1, pool="b")], priority="p")
    app.external("v", concurrency=pool)
    with Rig(app, runs=10) as sim:
        sim.go("live", "w1", "w2", p=0)
        sim.go("v1", workflow="v")
        sim.at(1).pause("w")
        sim.go("urgent", p=1)
        assert sim.ran("v") == [("v1", 0)]
        sim.at(50).unpause("w")
        assert sim.drain().ran() == [("live", 0), ("urgent", 50), ("w1", 60), ("w2", 70)]


def test_a_pause_with_a_tenant_holds_only_that_tenant():
    with Rig(declare()) as sim:
        sim.pause("w", tenant="t")
        sim.go("t", tenant="t")
        sim.go("u", tenant="u")
        sim.at(1).unpause("w", tenant="u")
        sim.at(2).unpause("w", tenant="t")
        assert sim.ran() == [("u", 0), ("t", 2)]
        assert sim.pause("unknown").status == "not_found"


@pytest.mark.parametrize("order", list(permutations([None, "t", "u"])))
def test_an_unpause_ends_only_the_pause_that_it_names(order):
    with Rig(declare()) as sim:
        for tenant in order:
            sim.pause("w", tenant=tenant)
        for tenant in "tuv":
            sim.go(tenant, tenant=tenant)
        for second, tenant in enumerate(order, 1):
            sim.at(second).unpause("w", tenant=tenant)
            left = sim.list("pauses").result["items"]
            assert {each["tenant"] for each in left} == set(order[second:])
        lifted = {tenant: second for second, tenant in enumerate(order, 1)}
        assert dict(sim.ran()) == {it: max(lifted[None], lifted.get(it, 0)) for it in "tuv"}


def test_describe_names_every_holder_of_a_wide_limit_as_they_come_and_go():
    with Rig(declare(concurrency=Concurrency(40)), runs=10) as sim:
        for n in range(80):
            sim.at(n / 100).go(str(n))
        handle = sim.go("last")
        for at, first in ((1, 0), (10.245, 25)):
            holders = sim.at(at).describe(handle).result["waiting_for"]["holders"]
            expected = [sim.run_id(str(n)) for n in range(first, first + 40)]
            assert sorted(each["run_id"] for each in holders) == sorted(expected)
        assert len(sim.drain().ended()) == 81


def test_describe_names_the_control_key_limit_and_holders_of_a_wait():
    with Rig(declare(concurrency=PER_KEY), runs=10) as sim:
        sim.go("holder", tenant="t")
        handle = sim.go("s", tenant="u")
        found = sim.describe("w", "s").result
        wait = found["waiting_for"]
        assert (found["state"], found["payload"]["id"]) == ("waiting", "s")
        assert (wait["control"], wait["key"], wait["limit"]) == ("concurrency", "a", 1)
        assert wait["holders"] == [{"run_id": sim.run_id("holder"), "workflow": "w"}]
        assert sim.describe(handle).result["waiting_for"]["holders"] == []
        assert sim.at(10).describe(handle).result["state"] == "running"
        assert sim.at(20).describe(handle).result["outcome"]["status"] == "succeeded"


def test_describe_says_until_when_a_start_waits_or_why_it_never_ran():
    with Rig(declare(debounce=Debounce(5, key="k"), throttle=Throttle(1, 60))) as sim:
        sim.go("old", "first")
        handle = sim.at(1).go("s", k="b")
        assert sim.describe(handle).result["waiting_for"]["until"] == 6000
        assert sim.at(7).describe(handle).result["waiting_for"]["until"] == 65_000
        found = sim.describe("w", "old").result
        assert (found["state"], found["instead"]) == ("superseded", "first")


def test_a_result_follows_the_start_that_stands_in_also_after_the_end():
    with Rig(declare(debounce=Debounce(1)), runs=None) as sim:
        old = sim.go("old")
        sim.go("mid", "new")
        with pytest.raises(TimeoutError):
            old.result(timeout=5)
        sim.finish(sim.run_id("new"), output=42)
        assert old.result() == 42


def test_a_result_raises_by_how_the_start_ended():
    with Rig(declare(rate_limit=RateLimit(2, 60), finish_timeout=5), runs=60) as sim:
        failed, cancelled, dropped = (sim.go(it) for it in "abc")
        sim.cancel(cancelled)
        for handle, error in {
            failed: RunFailed,
            cancelled: RunCancelled,
            dropped: NotAdmitted,
        }.items():
            with pytest.raises(error):
                handle.result()
