"""No report of a worker reaches Kafka after an earlier one that does not."""

import uuid

import pytest

from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate.schemas.commands import Begin
from tidegate.schemas.effects import load_commands
from tidegate.topology.settings import Settings
from tidegate.worker.reporter import Reporter


class Rig:
    def __init__(self, kafka, settings, patience_ms=60_000):
        self.kafka, self.topic, self.causes = kafka, f"t{uuid.uuid4().hex}", []
        self.reporter = Reporter(settings, self.topic, patience_ms, self.causes.append)

    def write(self, *names):
        for name in names:
            self.reporter.write(0, [Begin("run", "worker", 1, name)])

    def wait_until(self, condition, what):
        wait_until(lambda: (self.reporter.poll(0.01), condition())[1], 30, what)

    def written(self, seconds=30):
        """Once the reporter has had that time for all that it holds."""
        self.reporter.close(seconds)
        return [
            it.name for each in self.kafka.read(self.topic) for it in load_commands(each.value())
        ]


@pytest.fixture
def kafka(brokers):
    return PlainKafka(brokers)


def test_a_report_that_is_overdue_ends_the_session_and_is_not_overtaken(kafka, brokers):
    rig = Rig(kafka, Settings(brokers), patience_ms=1000)
    rig.write("overdue")  # the topic is yet to come
    rig.wait_until(lambda: rig.causes, "it to give up")
    kafka.create(rig.topic)
    rig.write("later")

    assert rig.written() == ["overdue"]
    assert f"could not write to {rig.topic}: no answer in 1 s" in rig.causes[0]


def test_a_report_that_is_refused_is_not_overtaken(kafka, brokers):
    """The later ones are on their way before the reporter hears of the refusal."""
    rig = Rig(kafka, Settings(brokers, kafka_config={"tidegate.batch.num.messages": 1}))
    kafka.create(rig.topic, max_message_bytes=1000)
    rig.write("first", "x" * 2000, *["later"] * 20)
    rig.wait_until(lambda: rig.causes, "it to give up")

    assert rig.written(seconds=2) == ["first"]  # a stopped producer never empties
    assert rig.reporter.refusal is None


@pytest.mark.parametrize("gets_a_producer_id", [True, False])
def test_a_missing_acl_is_named(secured, gets_a_producer_id):
    user = f"u{uuid.uuid4().hex}"
    config = secured.add_user(user)
    if gets_a_producer_id:
        secured.allow(user, "TOPIC", user, "WRITE")
    rig = Rig(PlainKafka(secured.admin_config), Settings(secured.address, kafka_config=config))
    rig.kafka.create(rig.topic)
    secured.allow(user, "TOPIC", rig.topic, "DESCRIBE")
    rig.write("refused")
    rig.wait_until(lambda: rig.causes, "it to give up")

    assert rig.written() == []
    assert f"does not let this user write to {rig.topic}" in str(rig.reporter.refusal)
