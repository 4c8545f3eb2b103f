"""A source goes on where it stopped, though Kafka has forgotten its group.

Deleting the group stands for its expiry. The sources run in a thread, which starts sooner.
"""

import asyncio
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewPartitions

from tests.broker.test_sources import Rig
from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate import App, Client, ConfigError, Start
from tidegate.sources import run_sources
from tidegate.topology.settings import Settings


class Shop(Rig):
    @contextmanager
    def running(self, name="orders", since="now", new=()):
        app, stop = App(self.name), threading.Event()
        app.external("ship", dict)
        app.source(self.topic, name=name, since=since)(
            lambda record: [Start("ship", json.loads(record.value))]
        )
        settings = Settings(kafka_config=self.kafka.config, encoding="json")
        with ThreadPoolExecutor() as pool:
            outcome = pool.submit(run_sources, app.catalog, settings, stop, new=new)
            try:
                yield outcome
            finally:
                stop.set()
        outcome.result()

    def run_to(self, offsets, **options):
        with self.running(**options) as outcome:
            wait_until(lambda: self.bookmarks(options.get("name")) == offsets or outcome.done(), 60)

    def refusal(self, **options):
        with pytest.raises(ConfigError) as refused, self.running(**options) as outcome:
            outcome.result(30)
        return str(refused.value)

    def bookmarks(self, name=None):
        latest = {each.key(): each.value() for each in self.kafka.read(f"{self.name}.bookmarks")}
        own = sorted(key for key in latest if key.endswith(f":{name or 'orders'}".encode()))
        return [json.loads(latest[key])["offset"] for key in own]

    def order(self, *numbers, partition=0):
        producer = self.kafka.producer()
        for number in numbers:
            producer.produce(self.topic, json.dumps({"n": number}), partition=partition)
        assert producer.flush(30) == 0

    def expire(self):
        def deleted():  # not before its last member has left
            futures = self.kafka.admin.delete_consumer_groups([self.group])
            return futures[self.group].exception() is None

        wait_until(deleted, 60, "an empty group")

    def reset(self, offset, partition=0):
        with closing(Consumer({**self.kafka.config, "group.id": self.group})) as operator:
            moved = [TopicPartition(self.topic, partition, offset)]
            operator.commit(offsets=moved, asynchronous=False)


@pytest.fixture
def shop(brokers, tmp_path):
    with Shop(brokers, tmp_path) as made:
        yield made


@pytest.mark.parametrize("since", ["now", "beginning"])
def test_after_its_group_has_expired_a_source_skips_nothing_and_doubles_nothing(shop, since):
    shop.create()
    shop.run_to([0], since=since)
    shop.order(0, 1)
    shop.run_to([2], since=since)
    shop.expire()
    shop.kafka.admin.create_partitions([NewPartitions(shop.topic, 2)])[shop.topic].result(30)
    wait_until(lambda: len(shop.kafka.topics()[shop.topic].partitions) == 2)
    shop.order(2)
    shop.order(3, partition=1)

    shop.run_to([3, 1], since=since)
    assert (sorted(shop.numbers()), shop.committed()) == ([0, 1, 2, 3], [3, 1])


def test_a_reset_wins_over_a_bookmark_and_leaves_the_other_partitions_alone(shop):
    shop.create(partitions=2)
    shop.order(0, 1, 2)
    shop.order(10, partition=1)
    shop.run_to([3, 1], since="beginning")
    shop.reset(2)
    shop.order(3)
    shop.run_to([4, 1])
    assert sorted(shop.numbers()) == [0, 1, 2, 2, 3, 10]

    shop.expire()
    shop.order(4, 5)
    shop.order(11, partition=1)
    shop.reset(5)
    shop.run_to([6, 2])
    assert sorted(shop.numbers()) == [0, 1, 2, 2, 3, 5, 10, 11]


def test_a_group_from_before_bookmarks_is_kept_though_nothing_comes(shop, caplog):
    caplog.set_level(logging.INFO)
    shop.kafka.create(shop.topic)
    for short in ("starts", "events", "dead-letters"):
        shop.kafka.create(f"{shop.name}.{short}")
    shop.order(0, 1)
    shop.reset(2)
    with shop.running():
        wait_until(lambda: f"waiting for a node to create {shop.name}.bookmarks" in caplog.text, 60)
        shop.kafka.create(f"{shop.name}.bookmarks", cleanup_policy="compact")
        wait_until(lambda: shop.bookmarks() == [2], 60)
    assert shop.numbers() == []


def test_a_rename_is_refused_after_the_old_group_has_expired(shop):
    shop.create()
    shop.run_to([0])
    shop.expire()
    assert "name='orders'" in shop.refusal(name="paid")
    shop.run_to([0], name="paid", new=["paid"])


def test_a_topic_that_was_made_anew_is_read_from_its_beginning(shop):
    shop.create()
    shop.order(0, 1)
    shop.run_to([2])
    shop.expire()
    shop.kafka.admin.delete_topics([shop.topic])[shop.topic].result(30)
    wait_until(lambda: shop.topic not in shop.kafka.topics())
    shop.kafka.create(shop.topic)
    shop.order(2, 3, 4)
    shop.run_to([3])
    assert shop.numbers() == [2, 3, 4]


def test_a_bookmark_that_cannot_be_read_is_named_with_the_way_out(shop):
    shop.create(partitions=2)
    producer = shop.kafka.producer()
    for key in (b"\xff", f"{shop.topic}:one:other", f"{shop.topic}:1:orders"):
        producer.produce(f"{shop.name}.bookmarks", b"\xff", key)
    producer.flush(30)
    assert "--reset-offsets" in shop.refusal()
    shop.reset(0)  # with one partition left, it is met only after the source has joined
    assert "--reset-offsets" in shop.refusal()


def test_a_source_that_is_down_for_longer_than_ids_are_kept_doubles_nothing(
    brokers, tmp_path, monkeypatch
):
    with Shop(brokers, tmp_path) as shop, Deployment(brokers, tmp_path, partitions=1) as nodes:

        def served():
            return [each["payload"]["n"] for each in nodes.seen("admissions")]

        def forgotten():
            return client.describe(client.handle("ship", latest)).status == "not_found"

        nodes.name, app = shop.name, App(shop.name, keep_runs="100ms")
        app.external("ship", dict, finish_timeout="100ms")
        nodes.thread_node(app=app).ready()
        shop.kafka.create(shop.topic)
        shop.order(0, 1)
        with monkeypatch.context() as killed:  # before it has committed anything
            killed.setattr("tidegate.sources.running._Pipe._checkpoint", lambda _: asyncio.sleep(0))
            with shop.running(since="beginning"):
                latest = nodes.wait_for("receipts", 2)[-1]["start_id"]
        with Client(app, brokers) as client:
            wait_until(forgotten)
            shop.order(2)
            shop.run_to([3])
            assert shop.numbers() == [0, 1, 0, 1, 2]
            wait_until(lambda: 2 in served())
            assert served() == [0, 1, 2]

            latest = nodes.wait_for("receipts", 3)[-1]["start_id"]
            wait_until(forgotten)
            shop.reset(2)  # whereas this asks for it again
            with shop.running():
                wait_until(lambda: served() == [0, 1, 2, 2])
