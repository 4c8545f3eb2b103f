"""Replay and repartition, on a real Kafka."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.stored import dump
from tidegate.topology.kafka import layouts
from tidegate.topology.repartition import repartition
from tidegate.topology.replay import DigestsDiffer, replay


@pytest.fixture
def app(brokers, tmp_path):
    with Deployment(brokers, tmp_path) as deployment:
        yield deployment


def sizes(app):
    wanted = {
        TopicPartition(name, number): OffsetSpec.latest()
        for name, topic in app.kafka.topics(app.topic("")).items()
        for number in topic.partitions
    }
    ends = app.kafka.admin.list_offsets(wanted)
    return {(where.topic, where.partition): end.result(30).offset for where, end in ends.items()}


def test_the_commands_give_the_changelogs_digest_or_replay_says_why_not(app):
    node = app.thread_node().ready()
    worker = app.worker()
    for n in range(60):
        workflow = ("single", "gated", "sleepy")[n % 3]
        app.start(workflow, f"s{n}", key=f"k{n % 5}", n=n, seconds=0.1)
    app.wait_for("outcomes", 20, workflow="sleepy")
    worker.stop()
    node.stop()
    before, told = sizes(app), []
    restored = replay(app.name, app.settings("x"), progress=lambda *what: told.append(what))
    assert restored.rows > 60
    assert told[-1][1] == told[-1][2] > 0
    assert replay(app.name, app.settings("y"), "commands") == restored
    assert sizes(app) == before

    app.send("changelog.1", dump("no command wrote this"), key="~row", partition=0)
    with pytest.raises(DigestsDiffer, match=restored.digest):
        replay(app.name, app.settings("y"), "commands")
    cut = TopicPartition(app.topic("commands.1"), 2, 1)
    app.kafka.admin.delete_records([cut])[cut].result(30)
    with pytest.raises(ConfigError, match=r"start of .*commands\.1 is gone: partition 2"):
        replay(app.name, app.settings("y"), "commands")


def test_repartition_keeps_all_that_waits_runs_and_sleeps_even_if_killed(app, tmp_path):
    marks, naps = tmp_path / "marks", tmp_path / "naps"
    marks.touch()
    node, worker = app.thread_node().ready(), app.worker()
    for n in range(30):
        app.start("single", f"s{n}", key=f"k{n % 10}")
    app.start("held", "running", marks=str(marks))
    wait_until(lambda: "hold" in marks.read_text(), 60, "the running step")
    with pytest.raises(ConfigError, match="stop all nodes first"):
        repartition(app.name, app.settings("x"), 7)
    app.start("sleepy", "sleeping", seconds=6, marks=str(naps))
    app.start("outside", "delayed", delay=6)
    app.wait_for("ledger", 2, type="step")
    node.stop()
    with marks.open("a") as file:
        file.write("go\n")  # the step's result is now a command that no node has read
    wait_until(lambda: "after" in marks.read_text(), 60, "the body to go ahead of its home")
    app.start("plain", "unread")

    killed = app.command("repartition", "--partitions", 5, "--state-dir", tmp_path / "x")

    def marked():
        return layouts.read_layout(app.kafka.admin, app.name, app.settings()).moving_to

    wait_until(marked, 60, "the repartition to begin")
    killed.kill()
    assert "run `tidegate repartition` again" in app.thread_node().failure()
    moved = repartition(app.name, app.settings("x"), 7)
    assert (moved.before, moved.partitions) == (4, 7)
    assert moved.rows > 30 and moved.commands > 0
    assert app.topic("changelog.1") in moved.unused_topics
    assert repartition(app.name, app.settings("x"), 7).rows == 0

    nodes = [app.thread_node("a"), app.thread_node("b")]
    app.wait_for_nodes(2, partitions=7)
    app.start("single", "s0", key="k0")  # its id is still known
    for count in (10, 20, 30):
        running = app.wait_for("admissions", count, workflow="single")
        assert len(running) == count
        finishes = [
            {"op": "finish", "run_id": each["run_id"], "status": "succeeded"} for each in running
        ]
        app.send("controls", *finishes)
    [delayed] = app.wait_for("admissions", start_id="delayed")
    app.send("controls", {"op": "finish", "run_id": delayed["run_id"], "status": "succeeded"})
    app.assert_settled_once(
        [*(f"s{n}" for n in range(30)), "running", "sleeping", "delayed", "unread"]
    )
    assert marks.read_text().split() == ["before", "hold", "go", "after"]
    assert naps.read_text().split() == ["before", "after"]
    assert worker.running
    for each in nodes:
        each.stop()
    assert replay(app.name, app.settings("y"), "commands").partitions == 7
