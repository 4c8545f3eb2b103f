import uuid

import pytest

from tests.support.waiting import wait_until
from tidegate.schemas.errors import ConfigError
from tidegate.topology.kafka import clients, provision
from tidegate.topology.kafka.group import KafkaGroup
from tidegate.topology.settings import Settings


@pytest.fixture
def twins(brokers):
    name, settings = f"twins-{uuid.uuid4().hex[:8]}", Settings(brokers, partitions=1)
    provision.ensure_topics(clients.connect(settings), name, settings)
    first, second = (KafkaGroup(name, 1, "node-1", settings) for _ in range(2))
    first.join(["commands"])
    wait_until(first.assignment, 60, "the first to join")
    yield first, second
    first.leave()
    second.leave()


def test_a_node_that_is_fenced_once_joins_again(twins, caplog):
    first, second = twins
    before = first.assignment()
    second.join(["commands"])
    wait_until(second.assignment, 60, "the second to take its place")

    wait_until(lambda: first.assignment() not in (None, before), 60, "the first to come back")

    assert first.assignment().shards == before.shards
    assert "joining the group again" in caplog.text


def test_of_two_nodes_with_one_identity_one_stops(twins):
    first, second = twins
    second.join(["commands"])

    def poll_both():
        first.assignment()
        second.assignment()

    with pytest.raises(ConfigError, match=r"delete node\.json in the copy"):
        wait_until(poll_both, 90, "one of them to give up")
