"""Whatever users pile up, a turn stays small, all of it gets done, and other workflows go on."""

import json
from collections import Counter

import pytest

from tests.rules.rig import Rig, declare
from tidegate import Batch, CancelOn
from tidegate.processors.partition import BUDGET
from tidegate.schemas.effects import Effects
from tidegate.schemas.limits import KIB, MIB
from tidegate.schemas.records import Reply
from tidegate.schemas.stored import dump, envelopes
from tidegate.topology.engine.turns import TurnInput, run_turn
from tidegate.topology.ports import Fetched

LARGE = "x" * 300 * KIB


class Rounds:
    """Works off a rig's unread commands as a node does: each partition takes a turn in a round."""

    def __init__(self, sim):
        self._sim, self._node = sim, sim.node
        self._logs = [[] for _ in sim.node.partitions]
        self.most_bytes = 0  # that one turn sent and stored
        self.replies = Counter()  # by request id and size; the replies are not kept
        sim.node.flush()

    def one(self):
        """False if there was nothing to do."""
        node, worked = self._node, False
        node._emit()
        for number in list(node.effects.commands):
            packed = envelopes(node.effects.commands.pop(number))
            self._logs[number] += [Fetched(0, None, each, 0, None) for each in packed]
        for partition, log in zip(node.partitions, self._logs, strict=True):
            due_ms = partition.due_ms()
            if log or (due_ms is not None and due_ms <= node.now_ms):
                self._turn(partition, log)
                worked = True
        node._emit()
        return worked

    def all(self):
        while self.one():
            pass
        self._node.load(self._node.backings)
        return self

    def _turn(self, partition, log):
        node, effects = self._node, Effects(len(self._logs))
        result = run_turn(partition, TurnInput(node.now_ms, log, 0, None, lambda: False), effects)
        del log[: result.taken]
        node.backings[partition.number].write(result.rows)
        replies = [it for it in effects.records if isinstance(it, Reply)]
        self.replies.update((it.request_id, len(it.result) > len(LARGE)) for it in replies)
        size = sum(len(it.result) for it in replies) + sum(len(it or b"") for _, it in result.rows)
        size += len(dump([effects.commands, effects.asks]))
        self.most_bytes = max(self.most_bytes, size)
        effects.records = [it for it in effects.records if not isinstance(it, Reply)]
        node.effects.extend(effects)


def ask(sim, op, request_id, **fields):
    record = {"op": op, "id": request_id, **fields}
    sim.node.feed("controls", None, json.dumps(record).encode())


def names(count):
    return [f"s{n}" for n in range(count)]


def with_bystander(**controls):
    app = declare(**controls)
    app.external("other", finish_timeout=10, cancel_grace=0)
    return app


def test_each_caller_of_a_batch_gets_its_large_result_in_some_turn():
    with Rig(declare(batch=Batch(301, 5)), runs=None) as sim:
        sim.go(*names(300))
        with sim.unread():
            for name in names(300):
                ask(sim, "result", name, workflow="w", start_id=name)
        sim.go("last")
        with sim.unread():
            sim._engine.feed("controls", None, _finish(sim.run_id("s0")))
            rounds = Rounds(sim).all()

    assert rounds.replies == Counter((name, True) for name in names(300))
    assert rounds.most_bytes < 10 * MIB


def _finish(run_id):
    report = {"op": "finish", "run_id": run_id, "status": "succeeded", "output": LARGE}
    return json.dumps(report).encode()


def test_one_record_that_asks_for_a_large_result_300_times_takes_several_turns():
    with Rig(declare(), runs=None) as sim:
        sim.go("a")
        sim.finish(sim.run_id("a"), output=LARGE)
        with sim.unread():
            for name in names(300):
                ask(sim, "result", name, run_id=sim.run_id("a"))
            rounds = Rounds(sim).all()

    assert list(rounds.replies.items()) == [((name, True), 1) for name in names(300)]
    assert rounds.most_bytes < 2 * BUDGET * 4 * KIB + MIB


@pytest.mark.parametrize("partitions", [1, 5])
def test_a_large_event_is_offered_to_many_a_share_at_a_time(partitions):
    seen = []
    match = CancelOn("news", match=lambda event, start: seen.append(start["id"]))
    app = declare()
    app.event("news")
    app.external("picky", cancel_on=match)
    with Rig(app, runs=None, partitions=partitions) as sim:
        sim.go(*names(150), workflow="picky")
        with sim.unread():
            sim.emit("news", {"text": LARGE})
            rounds = Rounds(sim).all()

    assert sorted(seen) == sorted(names(150))
    assert rounds.most_bytes < 10 * MIB


@pytest.mark.parametrize("partitions", [1, 4])
def test_another_workflow_goes_on_while_one_event_cancels_thousands(partitions):
    app = with_bystander(cancel_on=CancelOn("gone", key="k"))
    with Rig(app, runs=None, partitions=partitions) as sim:
        sim.go(*names(2500), delay=100)
        with sim.unread():
            sim.emit("gone", {"k": "a"})
            rounds = Rounds(sim)
            rounds.one()
            sim.go(*"abcdefgh", workflow="other")
            rounds.one()
            assert len(sim.ran("other")) == 8 and len(sim.fates()) < 2000
            rounds.all()

        assert sim.fates() == dict.fromkeys(names(2500), ("cancelled", 0))


def test_another_workflows_timer_passes_thousands_that_are_due_and_those_keep_their_order():
    with Rig(with_bystander(), runs=None, partitions=1) as sim:
        sim.go(*names(3000), delay=5)
        sim.go("late", delay=6)
        sim.go("a", workflow="other", delay=7)
        with sim.outage():
            rounds = Rounds(sim.jump(8))
            rounds.one()
            assert sim.ran("other") == [("a", 8)] and len(sim.ran()) < 3000
            rounds.all()

        assert [name for name, _ in sim.ran()] == [*names(3000), "late"]


def test_another_workflows_deadline_passes_those_that_are_due():
    with Rig(with_bystander(finish_timeout=5, cancel_grace=0), runs=None, partitions=1) as sim:
        sim.go(*names(500))
        sim.go("a", workflow="other")
        with sim.outage():
            sim.jump(11).node.fire_one()
            sim.node._emit()
            assert sim.ended("other") == [("a", "failed", 11)] and len(sim.ended()) < 100

        assert len(sim.advance(1) or sim.ended()) == 500
