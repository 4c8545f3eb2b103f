import logging
import socket

import pytest
from confluent_kafka import KafkaError, KafkaException

from tidegate.schemas.errors import BrokerUnavailable, ConfigError
from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings


def test_users_tune_clients_but_cannot_weaken_them(monkeypatch):
    monkeypatch.setattr(clients, "_Producer", dict)
    monkeypatch.setattr(clients, "Consumer", dict)
    theirs = {
        "tidegate.linger.ms": "20",
        "tidegate.acks": "0",
        "acks": "1",
        "enable.idempotence": "false",
        "isolation.level": "read_uncommitted",
        "group.id": "theirs",
        "partitioner": "consistent",
        "schema.registry.url": "http://registry.invalid",
        "bootstrap.servers": "kafka.invalid:1",
    }
    producer = clients.producer(Settings(kafka_config=theirs))
    assert (producer["linger.ms"], producer["bootstrap.servers"]) == ("20", "kafka.invalid:1")
    assert (producer["enable.idempotence"], producer["partitioner"]) == (True, "murmur2_random")
    assert not {"acks", "schema.registry.url"} & set(producer)
    consumer = clients.consumer(Settings(kafka_config=theirs), "ours")
    assert (consumer["isolation.level"], consumer["group.id"]) == ("read_committed", "ours")


OTHER_PROGRAMS = {
    "socket.timeout.ms": "30000",
    "linger.ms": "5000",
    "queue.buffering.max.ms": "5000",
    "session.timeout.ms": "45000",
    "heartbeat.interval.ms": "15000",
    "transaction.timeout.ms": "900000",
    "max.poll.interval.ms": "3000",
    "fetch.min.bytes": "1000000",
    "fetch.max.bytes": "100000",
    "receive.message.max.bytes": "100000",
    "queued.max.messages.kbytes": "2000000",
    "queue.buffering.max.kbytes": "10",
    "retry.backoff.ms": "500",
    "on_delivery": print,
}


def test_another_programs_pace_changes_no_client(monkeypatch):
    monkeypatch.setattr(clients, "_Producer", dict)
    monkeypatch.setattr(clients, "Consumer", dict)

    def properties(config):
        settings = Settings(kafka_config={**config, "compression.type": "zstd"})
        made = clients.producer(settings), clients.consumer(settings, "ours")
        return [{**each, "logger": None, "error_cb": None} for each in made]

    assert properties(OTHER_PROGRAMS) == properties({})
    assert properties(OTHER_PROGRAMS)[0]["compression.type"] == "zstd"


def test_an_unknown_property_is_named():
    with pytest.raises(ConfigError, match=r"sasl\.usrname.*--kafka-config"):
        clients.producer(Settings(kafka_config={"sasl.usrname": "me"}))


def test_a_build_without_kerberos_names_the_way_out():
    with pytest.raises(ConfigError, match=r"no GSSAPI.*sasl\.mechanism.*--no-binary"):
        clients.admin(Settings(kafka_config={"security.protocol": "SASL_SSL"}))


def test_an_issuers_outage_is_logged_and_tried_again(monkeypatch, caplog):
    def oauth_cb(_):
        raise OSError("the issuer is down")

    def without_a_token(properties):  # as confluent-kafka fails, after 10 s
        with pytest.raises(OSError, match="issuer"):
            properties["oauth_cb"](None)
        code = KafkaError.SASL_AUTHENTICATION_FAILED
        raise KafkaException(KafkaError(code, "OAuth token not set within 10 seconds timeout"))

    monkeypatch.setattr(clients, "_Producer", without_a_token)
    with pytest.raises(clients.NoAnswer, match="oauth_cb gave no token"):
        clients.producer(Settings(kafka_config={"oauth_cb": oauth_cb}))
    assert "the issuer is down" in caplog.text


def test_secrets_reach_no_log(monkeypatch, caplog):
    monkeypatch.setattr(clients, "_Producer", dict)
    settings = Settings(kafka_config={"sasl.password": "hunter2"})
    clients.producer(settings)["logger"].log(logging.ERROR, "%s [%s] %s", "SASL", "p", "hunter2")
    assert "SASL" in caplog.text
    assert "hunter2" not in caplog.text + repr(settings)


def test_an_unreachable_broker_is_one_message():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(BrokerUnavailable, match=f"cannot reach Kafka at {address} .*refused"):
            clients.connect(Settings(address), seconds=0.5)


@pytest.mark.parametrize(
    "wrong", [{"partitions": 0}, {"retention": {"changelog": 1}}, {"retention": {"start": 1}}]
)
def test_wrong_settings_are_named(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        Settings(**wrong)


@pytest.mark.parametrize("name", ["ssl.ca.location", "ssl.certificate.location"])
def test_a_certificate_file_that_is_missing_or_wrong_is_named(tmp_path, name):
    path = tmp_path / "ca.pem"
    settings = Settings(kafka_config={"security.protocol": "SSL", name: str(path)})
    with pytest.raises(ConfigError, match=f"{name} is '{path}', which does not exist"):
        clients.admin(settings)
    path.write_text("no certificate")
    with pytest.raises(ConfigError, match=f"{name} is '{path}', which cannot be loaded"):
        clients.admin(settings)


def test_the_fatal_error_of_one_client_is_not_logged_as_critical(monkeypatch, caplog):
    monkeypatch.setattr(clients, "_Producer", dict)
    logger = clients.producer(Settings())["logger"]
    for code in (KafkaError.FENCED_INSTANCE_ID, KafkaError.PRODUCER_FENCED):
        logger.log(logging.CRITICAL, "%s [%s] %s", "FATAL", "c", KafkaError(code).str())
    (record,) = [it for it in caplog.records if it.levelno > logging.DEBUG]
    assert record.levelname == "WARNING"
    assert "group.instance.id" not in record.message
