"""The newest declarations govern, also what is already waiting; and so do new partition counts."""

import json

import pytest
from pydantic import BaseModel

from tests.rules.rig import Rig, declare
from tidegate import App, Batch, Concurrency, Debounce, RateLimit, Schedule, Singleton, Throttle
from tidegate.schemas.commands import Declare
from tidegate.schemas.keys import workflow_address

DAY = 86_400


def without_w(**settings):
    app = App("rules", **settings)
    app.external("handler")
    return app


def test_a_changed_limit_applies_to_what_waits_and_kills_nothing():
    with Rig(declare(concurrency=Concurrency(1)), runs=100) as sim:
        sim.go(*"abcdefghij")
        sim.at(10).deploy(declare(concurrency=Concurrency(3)))
        sim.at(20).deploy(declare(concurrency=Concurrency(1)))
        sim.at(120).deploy(declare())
        assert [at for _, at in sim.drain().ran()] == [0, 10, 10, 110] + [120] * 6
        assert {it.status for it in sim.outcomes()} == {"succeeded"}


def test_a_lowered_limit_binds_starts_that_had_passed_it_and_wait_at_the_next():
    def app(per_key):
        return declare(concurrency=[Concurrency(per_key, key="k"), Concurrency(3, pool="all")])

    with Rig(app(3), runs=10) as sim:
        sim.go("x", "y", "z", k="other")
        sim.go("a", "b", "c")
        sim.at(1).deploy(app(1))
        assert sim.drain().ran()[3:] == [("a", 10), ("b", 20), ("c", 30)]


@pytest.mark.parametrize(
    ("before", "after", "times"),
    [
        ({"throttle": Throttle(1, 100)}, {"throttle": Throttle(1, 20)}, [0, 20, 40]),
        ({"throttle": Throttle(1, 20)}, {"throttle": Throttle(1, 100)}, [0, 100, 200]),
        ({"throttle": Throttle(1, 100)}, {}, [0, 10, 10]),
        ({"debounce": Debounce(100)}, {"debounce": Debounce(20)}, [20]),
        ({"debounce": Debounce(100)}, {}, [10]),
        ({"batch": Batch(9, 100)}, {"batch": Batch(9, 20)}, [20]),
        ({"batch": Batch(9, 100)}, {"batch": Batch(2, 100)}, [10, 10]),
        ({"batch": Batch(9, 100)}, {}, [10, 10, 10]),
        ({"singleton": Singleton("cancel"), "cancel_grace": 99}, {}, [0, 10]),
    ],
)
def test_a_changed_control_applies_to_what_waits_and_a_removed_one_lets_it_go(before, after, times):
    with Rig(declare(**before), runs=None) as sim:
        sim.go("a", "b", "c")
        sim.at(10).deploy(declare(**after))
        assert [at for _, at in sim.drain().ran()] == times


def test_a_queued_batch_is_cut_to_a_smaller_size_and_keeps_its_order():
    with Rig(declare(batch=Batch(3, 5), concurrency=Concurrency(1)), runs=10) as sim:
        sim.go(*"abcdef")
        sim.at(1).go(*"ghi")
        sim.deploy(declare(batch=Batch(2, 5), concurrency=Concurrency(1)))
        assert ["".join(items) for items, _ in sim.drain().batches()] == [
            "abc",
            "de",
            "f",
            "gh",
            "i",
        ]


def test_a_start_timeout_and_a_rate_limit_keep_their_history():
    with Rig(declare(concurrency=Concurrency(1), rate_limit=RateLimit(2, 60)), runs=99) as sim:
        sim.go("a", "b")
        changed = {"start_timeout": 20, "rate_limit": RateLimit(3, 60)}
        sim.at(10).deploy(declare(concurrency=Concurrency(1), **changed))
        sim.go("c", "d")
        fates = sim.drain().fates()
        assert [fates[it] for it in "bcd"] == [("expired", 20), ("expired", 30), ("dropped", 10)]


def test_a_changed_key_applies_to_new_starts_only():
    with Rig(declare(concurrency=Concurrency(1, key="k")), runs=10) as sim:
        sim.go("a", "b")
        sim.deploy(declare(concurrency=Concurrency(1, key="id")))
        sim.go("c", "d")
        assert sim.drain().ran() == [("a", 0), ("c", 0), ("d", 0), ("b", 10)]


def test_declarations_of_an_older_node_change_nothing():
    with Rig(declare(concurrency=Concurrency(1)), runs=10) as sim:
        sim.node.effects.broadcast(Declare("", declare().catalog.plan(0)))
        sim.go("a", "b")
        assert sim.drain().ran() == [("a", 0), ("b", 10)]


def test_a_start_from_an_older_node_is_abandoned_if_only_that_node_knows_its_workflow():
    with Rig(without_w()) as sim:
        sim.auditor.deployed(declare(), 0)
        sim.node.deploy(declare().catalog, lambda plan: setattr(plan, "stamp_ms", 0))
        sim.send("starts", {"workflow": "w", "id": "s", "payload": {}})
        assert sim.at(2 * DAY).fates() == {"s": ("abandoned", DAY)}


def test_starts_of_a_workflow_that_stays_gone_are_abandoned_to_dead_letters():
    with Rig(declare(concurrency=Concurrency(1), on_failure="handler"), runs=10) as sim:
        sim.go("running", "queued")
        sim.go("delayed", delay="9d")
        sim.at(5).deploy(without_w())
        fates = sim.at(2 * DAY).drain().fates()
        assert fates["queued"] == fates["delayed"] == ("abandoned", DAY + 5)
        assert sim.ended() == [("running", "succeeded", 10)]
        assert [it["reason"] for it in sim.reports()] == ["abandoned"] * 2
        sim.deploy(declare())
        for letter in sim.records("dead-letters"):
            sim.send("starts", letter.value)
        assert {it.payload["id"] for it in sim.admissions()[-2:]} == {"queued", "delayed"}


def test_a_workflow_that_comes_back_in_time_loses_nothing():
    app = declare(debounce=Debounce(10))
    with Rig(app) as sim:
        sim.go("s")
        sim.deploy(without_w())
        sim.at(DAY - 1).deploy(app)
        assert sim.at(3 * DAY).fates() == {"s": ("admitted", DAY - 1)}


@pytest.mark.parametrize("restart_at", [20, 2 * DAY])
def test_the_restart_of_a_workflow_that_stays_gone_is_given_up(restart_at):
    with Rig(declare(finish_timeout=1), runs=5) as sim:
        sim.go("s")
        sim.at(10).deploy(without_w())
        sim.at(restart_at).restart("w", "s")
        assert sim.at(40 * DAY).leftovers() == []
        assert sim.ledger("restart_refused")[0].detail["status"] == "abandoned"


def test_a_waiting_start_whose_payload_no_longer_validates_is_abandoned():
    class Stricter(BaseModel):
        n: int

    with Rig(declare(batch=Batch(9, 60), on_failure="handler")) as sim:
        sim.go("good", n=1)
        sim.go("bad", n="one")
        sim.at(5).deploy(declare(Stricter, batch=Batch(9, 60)))
        assert sim.drain().fates() == {"bad": ("abandoned", 5), "good": ("admitted", 60)}
        (letter,) = sim.records("dead-letters")
        assert "not a valid Stricter" in letter.reason
        assert json.loads(letter.value)["payload"] == sim.reports()[0]["payload"]["items"][0]


def test_a_pause_outlasts_a_deploy_and_a_restart():
    with Rig(declare(concurrency=Concurrency(2)), runs=10) as sim:
        sim.pause("w")
        sim.go(*"abcde")
        sim.deploy(declare(concurrency=Concurrency(3)))
        sim.restart_node()
        assert sim.at(100).ran() == []
        sim.unpause("w")
        assert sorted(sim.ran()) == [("a", 100), ("b", 100), ("c", 100)]


def test_timers_find_their_workflow_after_a_repartition_in_the_middle_of_a_deploy():
    app = declare(schedule=Schedule("* * * * *"))
    with Rig(without_w(), instant=False) as sim:
        with sim.outage():
            sim.deploy(app)
            logs = sim.node.effects.commands
            home = next(
                it.number for it in sim.node.partitions if it.turn.owns(workflow_address("w"))
            )
            sim.node._apply(home, logs.pop(home))
            sim.jump(60).repartition(3)
            sim.deliver(50)
        assert sim.ran() == [("schedule:1970-01-01T00:01:00Z", 60)]
