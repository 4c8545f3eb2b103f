"""What a node does with topics, disks, clocks and records that are not as they should be."""

import resource
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from tests.support.fault_app import Job, make_app
from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate.schemas.limits import INPUT_BYTES, RECORD_BYTES
from tidegate.schemas.stored import FORMAT, dump
from tidegate.topology.kafka import clients, inquiries, layouts, provision
from tidegate.topology.node import SystemClock
from tidegate.topology.repartition import repartition
from tidegate.topology.replay import rows_of
from tidegate.topology.store import RocksStore
from tidegate.topology.topics import Layout


@pytest.fixture
def app(brokers, tmp_path):
    with Deployment(brokers, tmp_path, partitions=2) as deployment:
        yield deployment


def alter(app, short, **config):
    entries = [
        ConfigEntry(name.replace("_", "."), value, incremental_operation=AlterConfigOpType.SET)
        for name, value in config.items()
    ]
    change = ConfigResource("topic", app.topic(short), incremental_configs=entries)
    app.kafka.admin.incremental_alter_configs([change])[change].result(30)
    wanted = {entry.name: entry.value for entry in entries}.items()
    wait_until(lambda: wanted <= config_of(app, short).items(), 30, "the new settings")


def config_of(app, short):
    return provision.read_configs(app.kafka.admin, [app.topic(short)])[app.topic(short)]


def hold_and_queue(app, disk="a"):
    """Leaves one run that holds a slot, and one start that waits for it."""
    node = app.thread_node(disk).ready()
    app.start("single", "holder")
    app.start("single", "waiter")
    app.start("single", "other", key="other")
    app.wait_for("admissions", 2)
    node.stop()


def assert_queue_goes_on(app):
    [holder] = app.seen("admissions", start_id="holder")
    app.send("controls", {"op": "finish", "run_id": holder["run_id"], "status": "succeeded"})
    app.wait_for("admissions", start_id="waiter")
    assert len(app.all_of("admissions")) == 3


def test_a_restore_ends_with_the_committed_rows_whatever_the_changelog_ends_in(secured, tmp_path):
    with Deployment(secured.unguarded, tmp_path, partitions=6) as app:
        app.create_topics()
        changelog = app.topic("changelog.1")
        alter(app, "changelog.1", segment_ms="100", min_cleanable_dirty_ratio="0.0")
        plain = app.kafka.producer()
        writer = app.kafka.producer(transactional_id=app.topic("writer"))
        dead = app.kafka.producer(transactional_id=app.topic("dead"), transaction_timeout_ms=4000)
        writer.init_transactions(30), dead.init_transactions(30)

        def write(producer, partition, *values, key=b"~row"):
            for value in values:
                producer.produce(changelog, dump(value), key, partition)
            producer.flush(30)

        def transact(partition, value, end):
            writer.begin_transaction()
            write(writer, partition, value)
            end(30)

        def compacted():
            write(plain, 2, "last")
            kept = app.kafka.read(changelog)
            return dump("old") not in [each.value() for each in kept]

        write(plain, 1, "only")
        write(plain, 2, "kept", key=b"~other")
        write(plain, 2, "old", "old", "last")
        transact(3, "committed", writer.commit_transaction)
        transact(4, "committed", writer.commit_transaction)
        transact(4, "aborted", writer.abort_transaction)
        wait_until(compacted, 90, "compaction")
        dead.begin_transaction()
        write(dead, 5, "left open")
        transact(5, "behind an open one", writer.commit_transaction)

        app.thread_node().ready().stop()
        origin = provision.origin_of(inquiries.describe(app.kafka.admin, [changelog])[changelog])
        store = RocksStore(app.settings().state_dir / "rocksdb", origin)
        found = [
            [value for key, value in rows_of(store.backing(number)) if key.startswith(b"~")]
            for number in range(6)
        ]
        store.close()
        expected = [[], ["only"], ["kept", "last"], ["committed"], ["committed"]]
        expected.append(["behind an open one"])
        assert found == [[dump(value) for value in values] for values in expected]


def test_lost_input_is_named_and_stops_the_node_until_it_is_accepted(app):
    app.create_topics()
    starts = [{"workflow": "outside", "id": f"s{n}", "payload": {}} for n in range(5)]
    app.send("starts", *starts, partition=1)
    cut = TopicPartition(app.topic("starts"), 1, 3)
    app.kafka.admin.delete_records([cut])[cut].result(30)

    refused = app.node()
    assert refused.wait() != 0
    said = " ".join(refused.output.split())
    assert f"offsets 0 to 2 of {app.topic('starts')} partition 1" in said
    assert "--accept-lost-input" in said and "Traceback" not in said
    assert app.all_of("receipts") == []

    lenient = app.thread_node(accept_lost_input=True)
    assert {each["start_id"] for each in app.wait_for("receipts", 2)} == {"s3", "s4"}
    lenient.stop()
    app.thread_node().ready()
    [gap] = [entry for entry in app.all_of("ledger") if entry["type"] == "input_lost"]
    assert gap["detail"] == {"topic": "starts", "partition": 1, "from": 0, "to": 2}


def test_the_expiry_of_all_that_was_read_is_no_loss(app):
    node = app.thread_node().ready()
    starts = [b'{"workflow": "single", "id": "%s", "payload": {}}' % s for s in (b"a", b"b")]
    app.kafka.write_transactions(app.topic("starts"), [(starts, True), (starts, False)])
    [holder] = app.wait_for("admissions")
    wait_until(lambda: node.node.vitals.lag and not any(node.node.vitals.lag.values()), 30, "idle")
    topics = [app.topic("starts"), app.topic("commands.1")]
    everything = [TopicPartition(topic, number, -1) for topic in topics for number in range(2)]

    def all_committed():
        reader = clients.consumer(app.settings(), app.topic("nodes"))
        ends = [reader.get_watermark_offsets(each, 30)[1] for each in everything]
        return ends == [max(0, each.offset) for each in reader.committed(everything, 30)]

    wait_until(all_committed, 30, "offsets past the markers")
    node.stop()
    for deleted in app.kafka.admin.delete_records(everything).values():
        deleted.result(30)
    app.thread_node("empty").ready()
    app.send("controls", {"op": "finish", "run_id": holder["run_id"], "status": "succeeded"})
    app.wait_for("admissions", 2)


@pytest.mark.parametrize("victim", ["CURRENT", "*.sst"])
def test_a_corrupt_store_is_rebuilt(app, victim, caplog):
    hold_and_queue(app)
    for path in (app.settings().state_dir / "rocksdb").glob(victim):
        data = path.read_bytes()
        path.write_bytes(bytes(byte ^ 0x55 for byte in data[:200]) + data[200:])
    app.thread_node().ready()
    assert_queue_goes_on(app)
    assert "rebuil" in caplog.text


def test_a_store_of_another_changelog_is_rebuilt(app, brokers, tmp_path, caplog):
    hold_and_queue(app, "own")
    with Deployment(brokers, tmp_path, partitions=2) as other:
        other.thread_node("shared").ready().stop()
    app.thread_node("shared").ready()
    assert_queue_goes_on(app)
    assert "belongs to another" in caplog.text


def test_a_disk_that_takes_no_more_stops_the_node_and_loses_nothing(app):
    hold_and_queue(app)
    limit = (4096, 4096)  # a file's size: writes beyond it fail, as on a full disk
    full = app.node(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert full.wait() != 0
    assert "free some disk space" in " ".join(full.output.split())
    app.thread_node().ready()
    assert_queue_goes_on(app)


def test_two_nodes_cannot_share_a_state_directory(app):
    app.thread_node().ready()
    assert "give each its own --state-dir" in app.thread_node().failure()


def test_added_partitions_stop_the_node_and_repartition_is_the_way_out(app):
    hold_and_queue(app)
    commands = app.topic("commands.1")
    app.kafka.admin.create_partitions([NewPartitions(commands, 3)])[commands].result(30)
    wait_until(lambda: len(app.kafka.topics()[commands].partitions) == 3, 30, "the partition")
    assert "tidegate repartition APP --partitions 3" in app.thread_node().failure()
    repartition(app.name, app.settings(), 3)
    app.thread_node().ready()
    assert_queue_goes_on(app)


def test_wrong_topic_settings_are_named_with_the_right_ones(app):
    app.create_topics()
    for short, name, wrong, right in [
        ("changelog.1", "cleanup.policy", "delete", "compact"),
        ("commands.1", "cleanup.policy", "compact", "delete"),
        ("starts", "message.timestamp.type", "CreateTime", "LogAppendTime"),
        ("outcomes", "max.message.bytes", "1000000", str(RECORD_BYTES)),
    ]:
        alter(app, short, **{name: wrong})
        failure = app.thread_node().failure()
        assert f"{app.topic(short)} has {name}={wrong}" in failure
        assert f"{name}={right}" in failure
        alter(app, short, **{name: right})


def test_retention_is_set_at_creation_and_changed_later(app):
    app.thread_node(retention={"ledger": 60_000, "commands": None}).ready().stop()
    assert config_of(app, "ledger")["retention.ms"] == "60000"
    app.thread_node(retention={"ledger": 120_000}).ready()
    kept = [config_of(app, each)["retention.ms"] for each in ("ledger", "commands.1", "starts")]
    assert kept == ["120000", "-1", str(7 * 86_400_000)]


def test_a_deleted_changelog_is_not_quietly_made_anew(app):
    app.create_topics()
    changelog = app.topic("changelog.1")
    app.kafka.admin.delete_topics([changelog])[changelog].result(30)
    wait_until(lambda: changelog not in app.kafka.topics(), 30, "the deletion")
    assert "held the app's state" in app.thread_node().failure()


def test_a_newer_format_is_refused(app):
    app.create_topics()
    app.send("commands.1", bytes([FORMAT + 1]) + dump([])[1:], partition=0)
    assert "upgrade Tidegate" in app.thread_node().failure()
    layouts.write_layout(app.name, app.settings(), Layout(FORMAT + 1, 1, 2, 2))
    assert f"topic {app.topic('meta')}" in app.thread_node().failure()


@pytest.mark.parametrize(("hours", "word"), [(1, "ahead of"), (-1, "behind")])
def test_a_clock_far_from_the_brokers_stops_the_node_before_any_turn(app, monkeypatch, hours, word):
    node = app.thread_node().ready()
    app.start("outside", "later", delay="30m")
    app.start("outside", "now")
    app.wait_for("receipts")
    monkeypatch.setattr(SystemClock, "now_ms", lambda _: int((time.time() + hours * 3600) * 1000))
    assert f"clock is 1h {word} the broker's" in node.failure()
    assert word in app.thread_node().failure()
    assert len(app.all_of("receipts")) == 1


def test_damaged_and_huge_records_stop_no_partition(app):
    app.create_topics()
    junk = [b"", b"\x01\xc1", b'{"workflow": "outside"}']
    for short in ("commands.1", "asks", "members", "changelog.1"):
        app.send(short, *(junk[::2] if short == "changelog.1" else junk), key="junk", partition=0)
    app.send("starts", b"x" * (RECORD_BYTES - 1000), key="one")
    node = app.thread_node()
    for n in range(6):
        app.start("single", f"s{n}", key=f"k{n}", text="x" * 500_000)
    app.wait_for("admissions", 6)
    letters = app.wait_for("dead-letters", 7)
    assert sorted(each["topic"] for each in letters) == ["asks"] * 3 + ["commands"] * 3 + ["starts"]
    assert max(len(each["value"] or "") for each in letters) < 2 * INPUT_BYTES
    assert node.aborts == []


class FlakyRegistry(BaseHTTPRequestHandler):
    schema = (
        rb'{"schema": "{\"type\": \"record\", \"name\": \"S\", \"fields\": ['
        rb"{\"name\": \"workflow\", \"type\": \"string\"},"
        rb'{\"name\": \"payload\", \"type\": \"string\"}]}"}'
    )

    def do_GET(self):
        self.server.asked += 1
        body = self.schema if self.server.up else b'{"error_code": 503, "message": "down"}'
        self.send_response(200 if self.server.up else 503)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_a_registry_that_is_down_delays_one_partition_and_dead_letters_nothing(app):
    with ThreadingHTTPServer(("127.0.0.1", 0), FlakyRegistry) as registry:
        registry.up, registry.asked = False, 0
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        app.thread_node(schema_registry=f"http://127.0.0.1:{registry.server_port}").ready()
        plain = {"workflow": "outside", "payload": {}}
        framed = b"\0\0\0\0\x07" + b"\x0eoutside\x04{}"
        app.send("starts", {**plain, "id": "before"}, framed, {**plain, "id": "after"}, partition=0)
        wait_until(lambda: registry.asked, 30, "a look-up")
        app.send("starts", {**plain, "id": "elsewhere"}, partition=1)
        assert {each["start_id"] for each in app.wait_for("receipts", 2)} == {"before", "elsewhere"}
        registry.up = True
        assert [each["status"] for each in app.wait_for("receipts", 4)] == ["admitted"] * 4
        assert app.all_of("dead-letters") == []
        registry.shutdown()


def test_old_code_leaves_intake_to_new_code_even_after_a_restart(app):
    newer = make_app(app.name)
    newer.external("added", Job)
    old = app.thread_node("old").ready()
    app.thread_node("new", newer).ready()
    app.wait_for_nodes(2)
    old.stop()
    app.thread_node("old").ready()
    for partition in range(2):
        app.send("starts", {"workflow": "added", "payload": {}}, partition=partition)
    assert [each["status"] for each in app.wait_for("receipts", 2)] == ["admitted"] * 2


def test_an_idle_app_runs_no_transaction(app):
    node = app.thread_node().ready()
    app.start("outside", "a")
    app.wait_for("receipts")
    history = []

    def quiet_for_three_heartbeats():
        history.append((app.members().nodes[0].sent_ms, node.commits))
        return len({sent_ms for sent_ms, commits in history if commits == node.commits}) > 3

    wait_until(quiet_for_three_heartbeats, 30, "the node to fall idle")
