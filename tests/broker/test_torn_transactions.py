"""Transactions whose markers disagree, and offsets that Kafka forgets, on a real Kafka.

A test writes the stray markers itself. `python -m tests.chaos.transactions` has Kafka do it.
"""

import threading

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from tests.support.latin_headers import write_with_latin_headers
from tests.support.markers import end_open_transactions
from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate.schemas.errors import ConfigError
from tidegate.topology.kafka import log, provision
from tidegate.topology.kafka.commit import Commit
from tidegate.topology.ports import Interrupted
from tidegate.topology.repartition import repartition
from tidegate.topology.replay import replay


@pytest.fixture
def app(brokers, tmp_path):
    with Deployment(brokers, tmp_path, partitions=2) as deployment:
        yield deployment


def tear_next_admission(app, monkeypatch, committed, then=lambda: None):
    """Commit it only in these topics, and leave the rest for the next producer to abort."""
    real, torn = Commit._commit, threading.Event()
    brokers = app.settings().brokers

    def tearing(commit):
        commit._producer.flush(30)
        if torn.is_set() or not app.kafka.read(app.topic("admissions"), "read_uncommitted"):
            return real(commit)
        places = [(app.topic(short), number) for short in committed for number in range(2)]
        assert sum(end_open_transactions(brokers, *place, commit=True) for place in places)
        then()
        torn.set()
        raise Interrupted("the coordinator died")

    monkeypatch.setattr(Commit, "_commit", tearing)
    return torn


def assert_queue_goes_on(app):
    [holder] = app.wait_for("admissions", start_id="holder")
    app.start("single", "waiter")
    app.send("controls", {"op": "finish", "run_id": holder["run_id"], "status": "succeeded"})
    app.wait_for("admissions", start_id="waiter")
    for short in ("receipts", "admissions"):
        assert sorted(each["start_id"] for each in app.all_of(short)) == ["holder", "waiter"]


@pytest.mark.parametrize("committed", ["receipts", "changelog.1"])
def test_what_was_torn_off_is_written_again(app, monkeypatch, caplog, committed):
    app.thread_node().ready()
    tear_next_admission(app, monkeypatch, [committed])
    app.start("single", "holder")
    assert_queue_goes_on(app)
    assert "Kafka tore transaction" in caplog.text
    assert replay(app.name, app.settings("replayed"), "commands").rows


def test_a_tear_outlasts_its_node_and_holds_back_a_repartition(app, monkeypatch):
    node = app.thread_node().ready()
    torn = tear_next_admission(app, monkeypatch, ["receipts"], then=node._stop.set)
    app.start("single", "holder")
    assert torn.wait(60)
    node.stop()
    with pytest.raises(ConfigError, match="start a node, which repairs it"):
        repartition(app.name, app.settings(), 3)
    app.thread_node("empty")
    assert_queue_goes_on(app)


def test_a_hang_is_named_and_work_goes_on_after_its_remedy(app, monkeypatch, caplog):
    monkeypatch.setattr(log, "patience_ms", lambda _: 1500)
    app.create_topics()
    stray = app.kafka.producer(transactional_id=app.topic("stray"))
    stray.init_transactions(30)
    stray.begin_transaction()
    stray.produce(app.topic("outcomes"), b"{}", partition=1)
    stray.flush(30)

    node = app.thread_node()
    remedy = f"abort --topic {app.topic('outcomes')} --partition 1 --start-offset 0"
    wait_until(lambda: remedy in (node.node.problem or ""), 60, "the hang to be named")
    assert remedy in caplog.text and not node.node.ready.is_set()

    end_open_transactions(app.settings().brokers, app.topic("outcomes"), 1, commit=False)
    assert node.ready().node.problem is None


def test_offsets_that_the_group_has_forgotten_are_neither_lost_nor_read_again(app):
    node = app.thread_node().ready()
    for number in range(2):  # with no ids, so that a second reading would show
        app.send("starts", *[{"workflow": "outside", "payload": {}}] * 2, partition=number)
    app.wait_for("receipts", 4)
    node.stop()
    cut = TopicPartition(app.topic("starts"), 0, -1)
    app.kafka.admin.delete_records([cut])[cut].result(30)
    group = app.topic("nodes")
    app.kafka.admin.delete_consumer_groups([group])[group].result(30)

    node = app.thread_node("empty").ready()
    assert app.kafka.committed(group, app.topic("starts")) == [2, 2]

    node.stop()  # an operator's offset still counts
    app.send(
        "starts", *({"workflow": "outside", "id": i, "payload": {}} for i in "ab"), partition=1
    )
    skip = ConsumerGroupTopicPartitions(group, [TopicPartition(app.topic("starts"), 1, 3)])
    app.kafka.admin.alter_consumer_group_offsets([skip])[group].result(30)
    app.thread_node("empty")
    app.wait_for("receipts", start_id="b")
    assert len(app.all_of("receipts")) == 5


@pytest.mark.parametrize("unread", [False, True])
def test_commands_that_expire_after_a_kill_are_lost_only_if_some_were_unread(
    app, monkeypatch, unread
):
    monkeypatch.setattr("tidegate.topology.engine.loop.Engine.finish", lambda _: None)
    monkeypatch.setattr("tidegate.topology.engine.work.Work.commit_past_markers", lambda *_: None)
    node = app.thread_node().ready()
    app.start("single", "holder")
    app.wait_for("admissions")
    if unread:
        with monkeypatch.context() as patch:
            patch.setattr("tidegate.topology.engine.work.Work.take_turns", lambda *_, **__: None)
            patch.setattr("tidegate.topology.engine.shortcut.divert", lambda *_, **__: None)
            app.start("single", "unread")
            group, starts = app.topic("nodes"), app.topic("starts")
            wait_until(lambda: sum(app.kafka.committed(group, starts)) == 2, 30, "intake")
            node.stop()
    node.stop()
    everything = [TopicPartition(app.topic("commands.1"), number, -1) for number in range(2)]
    wait_until(lambda: app.kafka.read(app.topic("commands.1")), 30, "the last markers")
    app.kafka.write_transactions(app.topic("commands.1"), [([b"left open by the kill"], False)])
    for deleted in app.kafka.admin.delete_records(everything).values():
        deleted.result(30)

    node = app.thread_node("empty")
    if unread:
        assert "input was lost" in node.failure()
    else:
        assert_queue_goes_on(app)


def test_a_header_whose_name_is_not_utf8_ends_no_node(app, brokers):
    app.create_topics()
    for n in range(200):  # so that Python has specialised the call that reads headers
        app.start("outside", f"s{n}")
    app.thread_node()
    app.wait_for("receipts", 200)
    start = b'{"workflow": "outside", "id": "latin", "payload": {}}'
    write_with_latin_headers(brokers, app.topic("starts"), start, [("café", b"1"), ("b", b"2")])
    app.wait_for("receipts", start_id="latin", status="admitted")


def test_a_changelog_that_keeps_deletes_for_ever_is_restored(app, monkeypatch):
    real = provision.read_configs

    def as_redpanda(*given):
        return {name: it | {"delete.retention.ms": "-1"} for name, it in real(*given).items()}

    monkeypatch.setattr(provision, "read_configs", as_redpanda)
    node = app.thread_node().ready()
    app.start("single", "holder")
    app.wait_for("admissions")
    node.stop()
    assert replay(app.name, app.settings("replayed")).rows
    app.thread_node("empty")
    assert_queue_goes_on(app)


def test_a_transaction_that_overfills_the_producers_queue_commits(app, monkeypatch):
    monkeypatch.setattr(log, "_QUEUE_KBYTES", 600)
    app.create_topics()
    for n in range(8):
        app.start("single", f"s{n}", key=f"k{n}", text="x" * 400_000)
    node = app.thread_node()
    app.wait_for("admissions", 8)
    assert node.aborts == []
