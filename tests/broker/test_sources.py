"""The `sources` process alone. What a node makes of its repeats is in test_sources_end_to_end."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest
from confluent_kafka import TopicPartition

from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate.infra.broker import Broker
from tidegate.infra.settings import QUICK_JVM
from tidegate.topology.topics import acls

SCRIPT = Path(__file__).parents[1] / "support" / "source_app.py"


def orders(numbers):
    return [json.dumps({"n": n, "customer": n % 7}) for n in numbers]


class Rig:
    def __init__(self, config, folder):
        self.kafka = PlainKafka(config)
        self.name = f"s{uuid.uuid4().hex[:8]}"
        self.topic = f"{self.name}-orders"
        self.group = f"{self.name}.sources.orders.{self.topic}"
        self.folder = folder / "cwd"
        self.folder.mkdir()
        self.log = folder / "sources.log"
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        print(self.log.read_text() if self.log.exists() else "")

    def create(self, partitions=1, **starts_config):
        self.kafka.create(self.topic, partitions)
        self.create_own(**starts_config)

    def create_own(self, **starts_config):
        self.kafka.create(f"{self.name}.starts", **starts_config)
        self.kafka.create(f"{self.name}.events")
        self.kafka.create(f"{self.name}.dead-letters")
        self.kafka.create(f"{self.name}.bookmarks", cleanup_policy="compact")

    def start(self, config=None, **env):
        command = [sys.executable, SCRIPT, json.dumps(config or self.kafka.config)]
        with self.log.open("a") as log:
            env = {**os.environ, "TIDEGATE_TEST_APP": self.name, **env}
            self.processes.append(subprocess.Popen(command, env=env, cwd=self.folder, stderr=log))
        return self.processes[-1]

    def command(self, *flags, **env):
        """The same app, under the command and its flags."""
        brokers = ["--brokers", self.kafka.config["bootstrap.servers"]]
        command = [sys.executable, "-m", "tidegate", "sources", SCRIPT, *brokers, *flags]
        with self.log.open("a") as log:
            env = {**os.environ, "TIDEGATE_TEST_APP": self.name, **env}
            self.processes.append(subprocess.Popen(command, env=env, cwd=self.folder, stderr=log))
        return self.processes[-1]

    def delete_before(self, offset, partition=0):
        """As retention does."""
        for done in self.kafka.admin.delete_records(
            [TopicPartition(self.topic, partition, offset)]
        ).values():
            done.result(30)

    def stop(self, process):
        process.terminate()
        assert process.wait(20) == 0
        assert "Traceback" not in self.log.read_text()

    def records(self, topic):
        return [json.loads(each.value()) for each in self.kafka.read(f"{self.name}.{topic}")]

    def numbers(self):
        return [each["payload"]["n"] for each in self.records("starts")]

    def committed(self):
        return self.kafka.committed(self.group, self.topic)

    def wait_for(self, numbers):
        wait_until(lambda: set(numbers) <= set(self.numbers()), 60, "the starts")


@pytest.fixture
def rig(brokers, tmp_path):
    with Rig(brokers, tmp_path) as made:
        yield made


def test_a_source_waits_for_its_topics_and_reads_all_that_a_real_topic_holds(rig):
    process = rig.start(BROKER_URL="nonsense")
    wait_until(lambda: f"waiting for the topic {rig.topic}" in rig.log.read_text())
    assert not rig.kafka.topics(rig.name)
    rig.create()
    for number, compression in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        padded = orders([number])[0] + " " * 1000  # or it is not worth compressing
        rig.kafka.write(rig.topic, [padded], compression_type=compression)
    transactions = [(orders([4, 5]), True), (orders([-1, -2]), False), (orders([6]), True)]
    rig.kafka.write_transactions(rig.topic, transactions)
    producer = rig.kafka.producer()
    producer.produce(rig.topic, None, "k", headers=[("a", b"1"), ("a", None)])
    producer.produce(rig.topic, b"\xff not JSON")
    producer.produce(rig.topic, orders([7])[0])
    producer.flush(30)

    wait_until(lambda: rig.committed() == [15], what="a commit past markers and the error")
    assert rig.numbers() == list(range(8))
    [event], [letter] = rig.records("events"), rig.records("dead-letters")
    assert event["payload"] == {"gone": "k", "headers": "[('a', b'1'), ('a', None)]"}
    assert (letter["topic"], letter["offset"]) == (rig.topic, 13)
    assert letter["reason"].startswith("source 'orders': UnicodeDecodeError")

    assert not [c for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
    rig.stop(process)
    assert "10 records, 8 starts, 1 events, 1 dead-letters" in rig.log.read_text()
    assert len(rig.kafka.topics(rig.name)) == 5
    assert not list(rig.folder.iterdir())


def test_now_is_when_a_source_first_ran_and_a_clean_stop_repeats_nothing(rig):
    rig.create(partitions=2)
    rig.kafka.write(rig.topic, orders([-1]))
    process = rig.start(TEST_SINCE="now")
    wait_until(lambda: "reads" in rig.log.read_text())
    rig.stop(process)
    rig.kafka.write(rig.topic, orders(range(10_000)))
    process = rig.start(TEST_SINCE="now")
    wait_until(rig.numbers)
    rig.stop(process)
    process = rig.start(TEST_SINCE="now")
    rig.wait_for(range(10_000))
    assert sorted(rig.numbers()) == list(range(10_000))


def test_nothing_is_committed_behind_a_send_that_kafka_refuses(rig):
    rig.create(max_message_bytes="2000")
    rig.kafka.write(rig.topic, [json.dumps({"customer": 1, "n": "x" * 5000}), *orders([1])])
    assert rig.start().wait(60) == 1
    assert f"could not write to {rig.name}.starts" in rig.log.read_text()
    assert "Traceback" not in rig.log.read_text()
    assert rig.committed() == [0]


def test_processes_that_join_leave_and_die_lose_nothing_and_repeat_only_ids(rig):
    rig.create(partitions=4)
    producer, written = rig.kafka.producer(), []

    def flow():
        for number in range(len(written), len(written) + 200):
            producer.produce(rig.topic, orders([number])[0], str(number))
            written.append(number)
        producer.flush(30)

    def members(count):
        flow()
        found = rig.kafka.admin.describe_consumer_groups([rig.group])[rig.group]
        shares = [] if found.exception() else found.result().members
        return len([each for each in shares if each.assignment.topic_partitions]) == count

    first = rig.start()
    wait_until(lambda: members(1))
    second, _ = rig.start(), rig.start()
    wait_until(lambda: members(3))
    second.terminate()
    wait_until(lambda: members(2))
    first.kill()
    wait_until(lambda: members(1), 30, "a takeover well before Faust's own 60 s")
    rig.wait_for(written)
    assert len({(each["id"], each["payload"]["n"]) for each in rig.records("starts")}) == len(
        written
    )


def test_a_source_outlasts_an_outage_and_can_be_stopped_during_one(tmp_path):
    with (
        Broker(data_dir=tmp_path / "broker", jvm_flags=QUICK_JVM) as broker,
        Rig(broker.address, tmp_path) as rig,
    ):
        rig.create()
        rig.kafka.write(rig.topic, orders(range(10_000)))
        process = rig.start()
        wait_until(rig.numbers)
        broker.kill()
        broker.start()
        rig.kafka.write(rig.topic, orders([10_000]))
        rig.wait_for(range(10_001))
        wait_until(lambda: rig.committed() == [10_001])
        broker.kill()
        rig.stop(process)


def test_the_printed_acls_suffice_and_a_refusal_is_named(secured, tmp_path):
    with Rig(secured.admin_config, tmp_path) as rig:
        rig.create()
        rig.kafka.write(rig.topic, orders([1]))
        config = secured.add_user(rig.name)
        assert rig.start({**config, "sasl.password": "not-this-one"}).wait(90) == 1
        assert "refused the user name or password" in rig.log.read_text()
        *on_topics, on_bookmarks, on_groups = acls(rig.name, "sources", [rig.topic])
        for acl in on_topics:
            secured.allow(rig.name, acl.resource, acl.name, *acl.operations, pattern=acl.pattern)
        assert rig.start(config).wait(90) == 1
        assert "an ACL on a consumer group is missing" in rig.log.read_text()

        secured.allow(rig.name, on_groups.resource, on_groups.name, *on_groups.operations)
        assert rig.start(config).wait(90) == 1
        assert f"see the topic {rig.name}.bookmarks: an ACL on a topic" in rig.log.read_text()

        secured.allow(rig.name, on_bookmarks.resource, on_bookmarks.name, *on_bookmarks.operations)
        process = rig.start(config, TEST_LOG="DEBUG")
        wait_until(lambda: rig.committed() == [1])
        assert rig.numbers() == [1]
        process.kill()
        assert config["sasl.password"] not in rig.log.read_text()
