"""Nodes and workers that are killed, frozen, stopped and added, on a real Kafka."""

import random
import shutil
import threading
import time
from collections import Counter

import pytest

from tests.support.fault_app import TIMER_S
from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate.infra.broker import Broker
from tidegate.topology.engine import pacing
from tidegate.topology.kafka import commit
from tidegate.topology.kafka.group import KafkaGroup
from tidegate.topology.kafka.log import KafkaLog
from tidegate.topology.ports import Interrupted


@pytest.fixture
def app(brokers, tmp_path):
    with Deployment(brokers, tmp_path) as deployment:
        yield deployment


def send_traffic(app, numbers):
    """Plain starts, starts that meet four controls, and a few events that cancel those."""
    rng = random.Random(numbers.start)
    starts = [
        {
            "workflow": rng.choice(["plain", "gated"]),
            "id": f"s{n}",
            "payload": {"key": f"k{rng.randrange(200)}", "text": str(rng.randrange(30)), "n": n},
        }
        for n in numbers
    ]
    app.send("starts", *starts)
    app.send("events", {"name": "dropped", "payload": {"key": f"k{rng.randrange(200)}"}})
    return [start["id"] for start in starts]


def test_twenty_thousand_starts_settle_once_when_a_node_loses_its_disk(app):
    app.node("a"), app.worker()
    victim = app.node("b")
    app.wait_for_nodes(2)
    ids = send_traffic(app, range(16_000))
    app.wait_for("receipts", 500)
    victim.kill()
    assert len(app.seen("receipts")) < len(ids)
    shutil.rmtree(app.settings("b").state_dir)
    app.node("b")
    ids += send_traffic(app, range(16_000, 20_000))
    app.assert_settled_once(ids)
    assert {"admitted", "superseded"} <= {receipt["status"] for receipt in app.seen("receipts")}

    replay = app.command("replay", "--state-dir", app.settings("c").state_dir, "--from", "commands")
    assert replay.wait() == 0, replay.output
    late = app.node("c")
    app.wait_for_nodes(3)
    app.send("starts", *({"workflow": "plain", "id": f"new{n}", "payload": {}} for n in range(50)))
    send_traffic(app, range(16_000, 20_000))  # the same records again
    app.start("plain", "last")
    app.assert_settled_once([*ids, *(f"new{n}" for n in range(50)), "last"])
    assert "rebuilding" not in late.output


def test_every_kind_of_timer_fires_once_on_a_node_with_an_empty_disk(app, tmp_path):
    owner, marks = app.node("a"), tmp_path / "marks"
    app.worker()
    app.wait_for_nodes(1)
    wait_until(lambda: app.members().workers, 60, "the worker")
    app.seen("receipts")  # its reader connects before the timers run
    app.start("outside", "delay", delay=TIMER_S)
    for workflow in ("debounced", "batched", "timed"):
        app.start(workflow, workflow)
    for start_id in ("first", "second"):
        app.start("throttled", f"throttled-{start_id}")
        app.start("impatient", f"impatient-{start_id}")
    app.start("sleepy", "sleep", seconds=TIMER_S, marks=str(marks))
    app.wait_for("ledger", type="step")
    app.wait_for("receipts", 4)
    owner.kill()
    assert len(app.all_of("receipts")) == 4
    assert app.all_of("outcomes") == []

    app.node("empty")
    app.wait_for("receipts", 9)
    app.wait_for("outcomes", 2)
    fates = Counter(receipt["status"] for receipt in app.all_of("receipts"))
    assert fates == {"admitted": 8, "expired": 1}
    outcomes = sorted((each["start_id"], each["status"]) for each in app.all_of("outcomes"))
    assert outcomes == [("sleep", "succeeded"), ("timed", "failed")]
    assert marks.read_text().split() == ["before", "after"]


def test_four_nodes_that_join_under_load_share_evenly_and_double_nothing(app):
    first = app.thread_node("seed").ready()
    app.worker()
    ids = send_traffic(app, range(4000))
    app.assert_settled_once(ids)
    first.stop()
    nodes = []
    for number in range(4):
        nodes.append(app.node(f"disk{number}"))
        send_traffic(app, range(4000))  # a partition that worked before its restore would run these
        ids += send_traffic(app, range(4000 + 500 * number, 4500 + 500 * number))
        time.sleep(1)  # the spacing is the scenario
    app.wait_for_nodes(4)
    ids += send_traffic(app, range(6000, 6100))
    app.assert_settled_once(ids)
    assert all(node.running for node in nodes)


def test_a_node_frozen_past_its_session_commits_nothing_when_it_wakes(app):
    sleeper = app.node("a")
    app.wait_for_nodes(1)
    for n in range(8):
        app.start("outside", f"s{n}", delay=TIMER_S)
    app.start("outside", "now")
    app.wait_for("receipts")
    sleeper.freeze()
    app.thread_node("b")
    app.wait_for("receipts", 9)
    sleeper.thaw()
    app.wait_for_nodes(2)
    assert len(app.all_of("receipts")) == 9
    assert sleeper.running


def test_a_turn_of_timers_alone_is_fenced(app, monkeypatch):
    """The node is never told that it lost its share, so only the broker can stop it."""
    zombie = app.thread_node("a").ready()
    app.start("outside", "later", delay=TIMER_S)
    app.start("outside", "now")
    app.wait_for("receipts")
    real, stale = KafkaGroup.assignment, {}

    def unaware(group):
        if not stale:
            stale[group] = real(group)
            group.leave()
        return stale.get(group) or real(group)

    monkeypatch.setattr(KafkaGroup, "assignment", unaware)
    wait_until(lambda: len(zombie.aborts) >= 2 and time.time() * 1000 > due_ms(app), 30, "refusals")
    assert "member" in zombie.aborts[-1].lower()
    assert [receipt["start_id"] for receipt in app.all_of("receipts")] == ["now"]
    app.thread_node("b")
    app.wait_for("receipts", start_id="later")
    assert len(app.all_of("receipts")) == 2


def due_ms(app):
    return app.seen("receipts")[0]["at"] + 1000 * (TIMER_S + 1)


@pytest.mark.parametrize("commits", [True, False])
@pytest.mark.parametrize(
    "bar", [None, "SLOW_RECORDS", "HEAVY_BYTES"], ids=["alone", "beside intake", "beside turns"]
)
def test_a_transaction_in_doubt_counts_once(app, monkeypatch, commits, bar):
    if bar:
        monkeypatch.setattr(pacing, bar, 1)
    node = app.thread_node().ready()
    real, calls = KafkaLog.commit, iter(range(10**6))

    def doubtful(log):
        if next(calls) not in (0, 2, 4):
            return real(log)
        if commits:
            real(log)
        raise Interrupted("the answer was lost")

    monkeypatch.setattr(KafkaLog, "commit", doubtful)
    for n in range(20):
        app.start("single", f"s{n}", key=f"k{n % 10}")
    app.wait_for("receipts", 10)
    finishes = [
        {"op": "finish", "run_id": admission["run_id"], "status": "succeeded"}
        for admission in app.wait_for("admissions", 10)
    ]
    app.send("controls", *finishes)
    app.wait_for("receipts", 20)
    assert len(app.all_of("admissions")) == len(app.all_of("receipts")) == 20
    assert len(app.all_of("outcomes")) == 10
    assert node.aborts.count("the answer was lost") == 3


def test_a_success_reported_while_all_nodes_are_down_beats_its_deadline(app):
    node = app.thread_node().ready()
    app.start("timed", "in-time")
    app.start("timed", "silent")
    app.wait_for("admissions", 2)
    [admission] = app.seen("admissions", start_id="in-time")
    node.stop()
    # The report waits behind a backlog, and so is read well after the partition is restored.
    backlog = [{"op": "describe", "run_id": admission["run_id"]}] * 20_000
    finish = {"op": "finish", "run_id": admission["run_id"], "status": "succeeded"}
    app.send("controls", *backlog, finish, key="one")
    wait_until(
        lambda: time.time() * 1000 > admission["at"] + 1000 * TIMER_S + 500, 30, "the deadline"
    )
    app.thread_node()
    outcomes = {each["start_id"]: each["status"] for each in app.wait_for("outcomes", 2)}
    assert outcomes == {"in-time": "succeeded", "silent": "failed"}


def test_a_node_that_stops_cleanly_leaves_its_group(app):
    leaving, staying = app.thread_node("a"), app.thread_node("b")
    app.wait_for_nodes(2)
    leaving.stop()
    group = app.topic("nodes")
    assert len(app.kafka.admin.describe_consumer_groups([group])[group].result(30).members) == 1
    app.wait_for_nodes(1)
    assert staying.node.vitals.partitions == [0, 1, 2, 3]


def test_a_commit_that_never_returns_is_given_up_and_cannot_count_later(app, monkeypatch):
    node = app.thread_node().ready()
    run, calls = commit.Commit._run, iter(range(10**6))
    released, returned = threading.Event(), threading.Event()

    def stuck_once(commit):
        if next(calls):
            return run(commit)
        released.wait()
        run(commit)
        returned.set()

    monkeypatch.setattr(commit.Commit, "_run", stuck_once)
    app.start("single", "only")
    app.wait_for("admissions")
    released.set()
    assert returned.wait(60)
    app.start("single", "last", key="another")
    app.wait_for("admissions", 2)

    assert [each["start_id"] for each in app.all_of("receipts")].count("only") == 1
    assert any("no answer" in reason for reason in node.aborts)


def test_a_node_killed_and_restarted_on_its_disk_is_the_same_member(app):
    slow = app.settings().state_dir.parent / "slow.properties"
    # A new member would wait out the old one.
    slow.write_text("tidegate.session.timeout.ms=120000\n")
    node = app.node("a", "--kafka-config", slow)
    app.wait_for_nodes(1)
    app.start("single", "holder")
    [admission] = app.wait_for("admissions")
    node.kill()
    app.node("a", "--kafka-config", slow)
    app.send("controls", {"op": "finish", "run_id": admission["run_id"], "status": "succeeded"})
    app.wait_for("outcomes", timeout=40)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_run_goes_on_when_its_worker_is_lost(app, tmp_path, fault):
    marks = tmp_path / "marks"
    marks.touch()
    lost = app.command("worker", "--lease", "5s")
    app.thread_node().ready()
    app.start("held", "a", marks=str(marks))
    wait_until(lambda: "hold" in marks.read_text(), 60, "the second step")
    [before] = app.members().workers
    getattr(lost, fault)()
    app.worker()
    wait_until(lambda: marks.read_text().count("hold") == 2, 60, "the other worker")
    with marks.open("a") as file:
        file.write("go\n")
    app.wait_for("outcomes", status="succeeded")
    if fault == "freeze":
        lost.thaw()
        wait_until(lambda: len(app.members().workers) == 2, 60, "the worker to come back")
        assert before.id not in [worker.id for worker in app.members().workers]
        lost.stop()
    assert marks.read_text().split() == ["before", "hold", "hold", "go", "after"]
    app.assert_settled_once(["a"])


def test_node_and_worker_outlast_a_brokers_death(tmp_path):
    with Broker(data_dir=tmp_path / "kafka") as broker, Deployment(broker.address, tmp_path) as app:
        node, worker = app.thread_node().ready(), app.command("worker", "--lease", "5s")
        wait_until(lambda: app.members().workers, 60, "the worker")
        ids = send_traffic(app, range(3000))
        app.wait_for("outcomes")
        broker.kill()
        wait_until(lambda: node.aborts and "stopped its bodies" in worker.output, 60, "the outage")
        broker.start()
        ids += send_traffic(app, range(3000, 3100))
        app.assert_settled_once(ids)
        assert node.error is None
        assert worker.running
