"""`tidegate doctor` on a real broker. `test_managed_kafka.py` has its findings about replicas."""

import json
import socket
import uuid

import pytest
from click.testing import CliRunner

from tests.support import client_app
from tests.support.plain_kafka import PlainKafka
from tidegate.cli import tidegate
from tidegate.topology.kafka import clients, hanging, provision
from tidegate.topology.settings import Settings


@pytest.fixture
def name(monkeypatch):
    app = client_app.make_app(f"d{uuid.uuid4().hex[:8]}")
    monkeypatch.setattr(client_app, "app", app)
    return app.name


def findings(brokers, *flags):
    words = ["doctor", "tests.support.client_app:app", "--brokers", brokers, "--json", *flags]
    done = CliRunner().invoke(tidegate, list(map(str, words)), catch_exceptions=False)
    found = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.exit_code == (1 if found else 0)
    return {each["problem"]: each["remedy"] for each in found}


def test_a_sound_cluster_passes_and_gets_no_topic(brokers, name):
    kafka = PlainKafka(brokers)
    assert list(findings(brokers)) == [f"topic {name}-orders does not exist, so its source waits"]
    kafka.create(f"{name}-orders")
    assert findings(brokers) == {}
    assert list(kafka.topics(name)) == [f"{name}-orders"]


def test_every_problem_is_named_at_once_with_its_remedy(brokers, name, tmp_path):
    kafka = PlainKafka(brokers)
    kafka.create(f"{name}-orders")
    kafka.create(f"{name}.commands.1", 2, max_message_bytes="1024", retention_bytes="4096")
    kafka.create(f"{name}.changelog.1", 3, max_message_bytes="8388608")
    config = tmp_path / "config"
    config.write_text("tidegate.session.timeout.ms=5000\ntidegate.transaction.timeout.ms=999000")
    found = findings(brokers, "--kafka-config", config)
    expected = {
        "max.message.bytes=1024": "message.timestamp.type=LogAppendTime,max.message.bytes=8388608",
        "retention.bytes=4096": "--add-config retention.bytes=",
        "3 partitions": "tidegate repartition",
        "cleanup.policy=delete": "cleanup.policy=compact",
        "group.min.session.timeout.ms": "tidegate.session.timeout.ms=6000",
        f"transactional id {name}.doctor": "transaction.max.timeout.ms",
    }
    assert len(found) == len(expected), "\n".join(found)
    for problem, remedy in expected.items():
        assert any(problem in key and remedy in value for key, value in found.items()), found


def test_a_transaction_that_stays_open_is_named_with_its_partition(brokers, name, monkeypatch):
    kafka, settings = PlainKafka(brokers), Settings(brokers, partitions=2)
    kafka.create(f"{name}-orders")
    provision.ensure_topics(clients.connect(settings), name, settings)
    producer = kafka.producer(transactional_id=name, transaction_timeout_ms=120_000)
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(f"{name}.outcomes", b"{}", partition=1)
    producer.flush(30)
    with monkeypatch.context() as patch:
        patch.setattr(hanging, "patience_ms", lambda _: 500)
        ((problem, remedy),) = findings(brokers).items()
    assert f"{name}.outcomes partition 1" in problem
    assert "kafka-transactions.sh" in remedy
    producer.abort_transaction(30)
    assert findings(brokers) == {}


def test_a_registry_that_is_away_is_a_finding(brokers, name, monkeypatch):
    monkeypatch.setattr("tidegate.topology.kafka.checkup._PATIENCE_SECONDS", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert any(url in each for each in findings(brokers, "--schema-registry", url))


def test_a_cluster_that_is_away_is_a_finding(name, monkeypatch):
    monkeypatch.setattr("tidegate.topology.kafka.clients.connect.__defaults__", (0.5,))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ((problem, remedy),) = findings(f"127.0.0.1:{closed.getsockname()[1]}").items()
    assert "cannot reach Kafka" in problem
    assert "--brokers" in remedy


def test_flags_that_come_too_late_and_a_brief_retention_are_named(brokers, name):
    PlainKafka(brokers).create(f"{name}-orders")
    settings = Settings(brokers, partitions=1, topic_config={"commands:retention.ms": "1000"})
    provision.ensure_topics(clients.connect(settings), name, settings)
    words = ["doctor", "tests.support.client_app:app", "--brokers", brokers]
    late = ["--partitions", "6", "--topic-config", "starts:compression.type=zstd"]
    said = CliRunner().invoke(tidegate, words + late).output
    assert f"topic {name}.commands.1 has retention.ms=1000" in said
    assert f"--bootstrap-server {brokers} --alter --topic {name}.commands.1 " in said
    assert "--partitions 6 has no effect" in said
    assert "--topic-config compression.type=zstd has no effect" in said
    assert "no effect" not in CliRunner().invoke(tidegate, words).output


def test_a_login_at_a_port_without_sasl_is_blamed_on_the_protocol(brokers, name, tmp_path):
    config = tmp_path / "config"
    login = "sasl.mechanism=PLAIN\nsasl.username=u\nsasl.password=change-me"
    config.write_text(f"security.protocol=SASL_PLAINTEXT\n{login}")
    ((problem, remedy),) = findings(brokers, "--kafka-config", config).items()
    assert "takes no SASL login" in problem
    assert "security.protocol" in remedy
