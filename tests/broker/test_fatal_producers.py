"""librdkafka ends a producer for good, as when its broker has lost writes that it acknowledged."""

import asyncio
import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from confluent_kafka import KafkaError, KafkaException

from tests.support.client_app import Job, make_app
from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate import BrokerUnavailable, Client
from tidegate.infra.broker import Broker
from tidegate.infra.settings import QUICK_JVM
from tidegate.sources.outbox import Outbox
from tidegate.topology.kafka import clients, provision
from tidegate.topology.settings import Settings


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(data_dir=tmp_path_factory.mktemp("kafka"), jvm_flags=QUICK_JVM) as made:
        yield made


@contextmanager
def lost_with_the_power(broker, topic):
    """What is written to the topic's one partition meanwhile never reaches the disk."""
    (segment,) = broker.data_dir.glob(f"kafka/{topic}-0/*.log")
    on_disk = segment.stat().st_size
    yield
    broker.kill()
    os.truncate(segment, on_disk)
    broker.start()
    wait_until(lambda: PlainKafka(broker.address).read(topic))


def test_a_client_tells_its_caller_and_goes_on_with_a_new_producer(broker):
    app, settings = make_app("power"), Settings(broker.address, partitions=1)
    provision.ensure_topics(clients.connect(settings), app.name, settings)
    with ThreadPoolExecutor() as pool, Client(app, broker.address) as client:
        client.start("double", Job(), id="on-disk")
        with lost_with_the_power(broker, "power.starts"):
            client.start("double", Job(), id="in-memory")
        with pytest.raises(BrokerUnavailable, match="send again"):
            pool.submit(client.start, "double", Job(), id="next").result(60)
        client.start("double", Job(), id="next")

    records = PlainKafka(broker.address).read("power.starts")
    assert [json.loads(each.value())["id"] for each in records] == ["on-disk", "next"]


def test_a_source_names_the_cause_and_never_flushes_again(broker):
    PlainKafka(broker.address).create("outbox")
    settings = Settings(broker.address, encoding="json")
    outbox = Outbox("power", settings, clients.codec("power", settings))
    asyncio.run(outbox.write("outbox", {"key": b"on-disk"}))
    with lost_with_the_power(broker, "outbox"):
        asyncio.run(outbox.write("outbox", {"key": b"in-memory"}))

    write = partial(outbox.write, "outbox", {"key": b"later"})
    for use in (write, write, outbox.flush):
        with pytest.raises(BrokerUnavailable, match=r"could not write.*outbox.*sequence"):
            asyncio.run(use())


def test_a_long_flush_raises_the_fatal_error_and_breaks_no_callback(brokers):
    topic, answers = f"t{uuid.uuid4().hex}", []
    PlainKafka(brokers).create(topic, max_message_bytes=1000)
    producer = clients.producer(Settings(brokers), {"enable.gapless.guarantee": True})
    producer.produce(topic, b"x" * 2000, on_delivery=lambda error, _: answers.append(error.code()))

    with pytest.raises(KafkaException) as raised:
        producer.flush(30)
    assert raised.value.args[0].fatal()
    assert producer.flush() == 0
    assert answers == [KafkaError.MSG_SIZE_TOO_LARGE]
