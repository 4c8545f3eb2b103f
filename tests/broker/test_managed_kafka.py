"""Brokers that behave as managed services are said to, and a cluster that has lost one."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import pytest

from tests.support import client_app, token_app
from tests.support.brokers import Cluster
from tests.support.plain_kafka import PlainKafka
from tests.support.policies import POLICY, policy_in_brokers
from tests.support.processes import Process, ThreadNode
from tests.support.scraping import get
from tests.support.served_app import thread_worker
from tests.support.waiting import wait_until
from tidegate import Client, ConfigError
from tidegate.infra.broker import Broker
from tidegate.infra.ports import LOOPBACK, free_port
from tidegate.infra.settings import QUICK_JVM
from tidegate.topology.kafka import clients, inquiries, lookups, provision
from tidegate.topology.kafka.checkup import check_up
from tidegate.topology.settings import Settings


def lay_out(name, settings):
    """As a node does, which tries again while the brokers learn of new topics."""
    create = partial(provision.ensure_topics, clients.connect(settings), name, settings)
    return inquiries.persist(create, threading.Event(), "Kafka")


def config_of(name, settings):
    return provision.read_configs(clients.connect(settings), [name])[name]


def problems(name, settings):
    return "\n".join(map(str, check_up(name, settings).findings))


def test_every_role_runs_with_default_settings_where_a_policy_refuses_them_and_tokens_log_in(
    tmp_path,
):
    port, inner, controller, console = (free_port() for _ in range(4))
    served = f"CLIENT://{LOOPBACK}:{port},INNER://{LOOPBACK}:{inner}"
    properties = {
        **POLICY,
        "listeners": f"{served},CONTROLLER://{LOOPBACK}:{controller}",
        "advertised.listeners": served,
        "listener.security.protocol.map": (
            "CLIENT:SASL_PLAINTEXT,INNER:PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "inter.broker.listener.name": "INNER",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.client.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
    }
    broker = Broker(
        port,
        data_dir=tmp_path / "kafka",
        properties=properties,
        jvm_flags=QUICK_JVM,
        controller_port=controller,
    )
    # Another program's properties, each of which once stopped or slowed a node.
    shared = tmp_path / "shared.properties"
    shared.write_text("socket.timeout.ms=30000\nlinger.ms=5000\nsession.timeout.ms=45000\n")
    environment = {
        "TIDEGATE_TEST_APP": "serverless",
        "TIDEGATE_TEST_KEY": client_app.KEY,
        "TIDEGATE_BROKERS": broker.address,
        "TIDEGATE_KAFKA_CONFIG": str(shared),
    }
    processes = {}

    def launch(command, *flags):
        arguments = [command, "tests.support.token_app:app", *flags]
        processes[command] = Process(arguments, tmp_path / f"{command}.log", environment)
        cleanup.callback(processes[command].kill)
        return processes[command]

    def outputs():
        return {name: each.output for name, each in processes.items()}

    with policy_in_brokers(tmp_path), broker, ExitStack() as cleanup:
        kafka = PlainKafka(f"{LOOPBACK}:{inner}")
        kafka.create("serverless-orders")
        kafka.write("serverless-orders", [b'{"n": 1}'])
        launch("node", "--state-dir", tmp_path)
        launch("worker"), launch("sources"), launch("console", "--port", console)
        wait_until(lambda: "takes up to" in processes["worker"].output, 120, outputs)
        doctor = launch("doctor")
        with Client(token_app.make_app("serverless"), broker.address) as client:
            assert client.start("double", {"n": 2}).result(90).n == 4
            outcomes = client.outcomes(timeout=60)
            assert {next(outcomes).output["n"] for _ in range(2)} == {2, 4}

            def followed():
                client.unpause("double")
                return '"unpaused"' in str(get(console, "/api/activity"))

            wait_until(followed, 60, outputs)
        assert doctor.wait() == 0, doctor.output
        assert "Found no problem" in doctor.output
        assert "refuses our retention.bytes, segment.bytes, segment.ms" in processes["node"].output
        assert "stopped its bodies" not in processes["worker"].output

        plain = Settings(f"{LOOPBACK}:{inner}", partitions=1)
        lay_out("confluent", plain)
        assert config_of("confluent.changelog.1", plain)["segment.bytes"] == "52428800"
        lay_out("serverless", replace(plain, retention={"ledger": 60_000}))
        wait_until(lambda: config_of("serverless.ledger", plain)["retention.ms"] == "60000")
        assert "will not create hubs." in problems("hubs", plain)
        with pytest.raises(ConfigError, match=r"will not create hubs.*max\.message\.bytes=8388608"):
            lay_out("hubs", plain)
        with pytest.raises(ConfigError, match=r"segment\.ms=5"):  # what was chosen is never dropped
            lay_out("serverless-2", replace(plain, topic_config={"segment.ms": "5"}))


@pytest.mark.timeout(480)  # it starts four brokers, which a busy machine feels most
def test_three_brokers_keep_work_safe_and_answer_when_one_is_lost(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "tidegate.topics")
    quick = {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 400}
    stock = {"min.insync.replicas": 1}
    with policy_in_brokers(tmp_path), Cluster(tmp_path, POLICY | quick | stock) as cluster:
        settings = Settings(cluster.address, tmp_path, partitions=1)

        # Without min.insync.replicas, these brokers could lose what they have acknowledged.
        assert "refuse min.insync.replicas" in problems("serverless", settings)
        for _ in range(2):
            with pytest.raises(ConfigError, match=r"min\.insync\.replicas=1.*--topic-config"):
                lay_out("serverless", settings)
        lay_out("serverless", replace(settings, topic_config={"min.insync.replicas": None}))
        assert "min.insync.replicas=1" in caplog.text

        lay_out("thin", replace(settings, replication_factor=1))
        lay_out("thin", settings)
        assert "replication factor of 1 where there could be 3" in caplog.text
        assert "kafka-reassign-partitions.sh" in problems("thin", settings)

        spread = replace(settings, partitions=3)
        lay_out("confluent", spread)
        assert problems("confluent", spread) == ""
        shards = [("confluent.starts", number) for number in range(3)]

        def ends(admin):
            with suppress(inquiries.NoAnswer):  # while the new leader takes over
                inquiries.describe(admin, ["confluent.starts"])
                provision.read_configs(admin, ["confluent.starts"])
                return lookups.ends(admin, shards)

        def ask(admin):
            return wait_until(lambda: ends(admin), 45, "an answer before the metadata's refresh")

        producer = PlainKafka(cluster.address).producer()
        for number in range(3):  # each broker leads one partition
            producer.produce("confluent.events", b"replicated", partition=number)
        assert producer.flush(60) == 0

        with ThreadPoolExecutor(12) as pool:
            # Each has a broker of its own choice, so some have the one that is lost.
            admins = list(pool.map(clients.connect, [settings] * 12))
            list(pool.map(ask, admins))
            lost = cluster.leader_of("confluent.starts")
            lost.kill()
            wait_until(lambda: len(cluster._metadata().brokers) == 2, 60, "the broker's fencing")
            assert list(pool.map(ask, admins)) == [dict.fromkeys(shards, 0)] * 12
        assert "replicas that are down or behind" in problems("confluent", spread)

        app = client_app.make_app("confluent-late")
        node = ThreadNode(app.catalog, settings).ready()
        with thread_worker(app, settings), Client(app, cluster.address) as client:
            assert client.start("double", {"n": 2}).result(60).n == 4
        node.stop()
        topics = PlainKafka(cluster.address).topics("confluent-late.")
        assert {len(each.partitions[0].replicas) for each in topics.values()} == {3}
        assert config_of("confluent-late.starts", settings)["min.insync.replicas"] == "2"

        lost.start()
        cluster.wait_until_whole()
        kept = PlainKafka(cluster.address).read("confluent.events")
        assert [each.value() for each in kept] == [b"replicated"] * 3
