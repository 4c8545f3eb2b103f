import os
import signal
import socket
import subprocess
import sys
import uuid

import psutil
import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from tests.support.registry import Registry
from tests.support.waiting import wait_until
from tidegate.infra.broker import Broker
from tidegate.schemas.errors import BrokerUnavailable, ConfigError

PARENT = """
import os, sys, threading
from tidegate.infra.broker import Broker

broker = Broker(data_dir=sys.argv[1])
starter = threading.Thread(target=broker.start)
starter.start()
starter.join()
if os.fork():
    print(broker.pid, broker.address, flush=True)
sys.stdin.read()
"""


def at(address):
    return {"bootstrap.servers": address, "log_level": 0}


def create_topic(config):
    topic = f"local-{uuid.uuid4().hex}"
    admin = AdminClient(config)
    admin.list_topics(timeout=30)  # a first request may be lost with the bootstrap connections
    admin.create_topics([NewTopic(topic, 1)])[topic].result(30)
    return topic


def commit(config, topic, value):
    producer = Producer({**config, "transactional.id": topic})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, value)
    producer.commit_transaction(60)


def read(config, topic, count):
    consumer = Consumer({**config, "group.id": topic, "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, 0, 0)])
    values = [record.value() for record in consumer.consume(count, 60)]
    consumer.close()
    return values


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_shared_broker_serves_transactions(brokers):
    topic = create_topic(at(brokers))
    commit(at(brokers), topic, b"one")
    assert read(at(brokers), topic, 1) == [b"one"]


@pytest.mark.parametrize(
    ("version", "end"), [("4.2.2", Broker.kill), ("4.4.0", Broker.kill), ("3.9.2", Broker.stop)]
)
def test_a_data_directory_keeps_its_records_and_its_release(tmp_path, monkeypatch, version, end):
    monkeypatch.setenv("TIDEGATE_KAFKA_VERSION", "" if version == "4.2.2" else version)
    folder = tmp_path / "dätä \\ dir"
    with Broker(data_dir=folder) as first:
        jvm = psutil.Process(first.pid)
        assert f"kafka_2.13-{version}.jar" in " ".join(jvm.cmdline())
        listening = [c.laddr.ip for c in jvm.net_connections() if c.status == psutil.CONN_LISTEN]
        assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
        topic = create_topic(at(first.address))
        commit(at(first.address), topic, b"kept")
        end(first)  # a kill usually comes before Kafka has written the commit marker
    monkeypatch.delenv("TIDEGATE_KAFKA_VERSION")
    if version == "4.4.0":
        (folder / "kafka.version").unlink()  # as Tidegate's first release left it
    with Broker(data_dir=folder) as second:
        jvm = psutil.Process(second.pid)
        assert f"kafka_2.13-{version}.jar" in " ".join(jvm.cmdline())
        assert read(at(second.address), topic, 1) == [b"kept"]
    assert has_ended(jvm)


def test_a_broker_restarts_at_its_address_and_guards_its_directory(tmp_path):
    with Broker(data_dir=tmp_path) as broker:
        topic = create_topic(at(broker.address))
        with pytest.raises(ConfigError, match="in use by another broker"):
            Broker(data_dir=tmp_path).start()
        former_pid = broker.pid
        broker.restart()
        assert broker.pid != former_pid
        assert topic in AdminClient(at(broker.address)).list_topics(timeout=30).topics

        os.kill(broker.pid, signal.SIGKILL)
        with pytest.raises(BrokerUnavailable, match="ended with status -9"):
            broker.wait()


def test_the_jvm_outlives_the_starting_thread_but_not_a_killed_parent_that_forked(tmp_path):
    command = [sys.executable, "-c", PARENT, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid, address = parent.stdout.readline().decode().split()
        jvm = psutil.Process(int(pid))
        assert AdminClient(at(address)).list_topics(timeout=30).brokers
        parent.kill()
        wait_until(lambda: has_ended(jvm), 10, "the JVM to end")


def test_a_busy_port_is_refused_by_number(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as rival:
        port = rival.getsockname()[1]
        with pytest.raises(ConfigError, match=f"port {port} is already in use"):
            Broker(port, data_dir=tmp_path).start()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "kafka").mkdir()
    (tmp_path / "kafka" / "notes.txt").write_text("mine")
    with pytest.raises(ConfigError, match="something other than Kafka's data"):
        Broker(data_dir=tmp_path).start()
    assert (tmp_path / "kafka" / "notes.txt").read_text() == "mine"


def test_a_setting_that_kafka_refuses_is_named(tmp_path):
    with pytest.raises(BrokerUnavailable, match=r"num\.io\.threads"):
        Broker(data_dir=tmp_path, properties={"num.io.threads": "many"}).start()


def test_a_secured_broker_allows_only_what_acls_name(secured):
    topic = create_topic(secured.admin_config)
    user = {**secured.add_user("ada"), "log_level": 0}
    with pytest.raises(KafkaException) as refused:
        commit(user, topic, b"refused")
    assert refused.value.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED

    secured.allow("ada", "TOPIC", topic, "WRITE")
    secured.allow("ada", "TRANSACTIONAL_ID", topic, "WRITE")
    commit(user, topic, b"allowed")
    assert read(secured.admin_config, topic, 1) == [b"allowed"]


def test_the_registry_serves_confluents_client(tmp_path):
    with Registry(tmp_path) as registry:
        writer, reader = (SchemaRegistryClient({"url": registry.url}) for _ in range(2))
        schema_id = writer.register_schema("numbers-value", Schema('"long"', "AVRO"))
        assert reader.get_schema(schema_id).schema_str == '"long"'
