"""A cluster whose brokers are all fenced, as after a long pause, names none in its answers."""

from contextlib import ExitStack, closing, suppress

import pytest

from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate import TidegateError
from tidegate.client.cluster import Cluster
from tidegate.client.outcomes import Feed
from tidegate.infra.broker import Broker
from tidegate.infra.settings import FENCED_LINE, QUICK_JVM
from tidegate.topology.kafka import clients, layouts
from tidegate.topology.kafka.group import KafkaGroup
from tidegate.topology.kafka.log import KafkaLog
from tidegate.topology.ports import Interrupted

FENCED_NOW_AND_THEN = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 3700}
CHANGELOG = ("changelog", 0)
CONSUMERS = 8  # what strands one is a race


def in_the_end(attempt):
    def tried():
        with suppress(TidegateError, Interrupted):
            return [attempt()]

    return wait_until(tried, 120, attempt.__name__)[0]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fenced")
    with Broker(data_dir=folder, jvm_flags=QUICK_JVM, properties=FENCED_NOW_AND_THEN) as broker:
        yield broker
        broker.kill()


@pytest.fixture
def app(broker, tmp_path):
    with Deployment(broker.address, tmp_path, partitions=1) as app:
        in_the_end(app.create_topics)
        yield app


def await_fencing(broker):
    def fencings():
        return broker.log_path.read_bytes().count(FENCED_LINE)

    before = fencings()
    wait_until(lambda: fencings() > before, 120)


def test_a_node_that_was_not_polling_meanwhile_reads_again(broker, app):
    def connect():
        admin = clients.connect(settings := app.settings())
        layout = layouts.read_layout(admin, app.name, settings)
        return KafkaLog(admin, app.name, layout, "node", settings)

    def read():
        log.stop_reading([CHANGELOG])
        log.reset()
        log.read({CHANGELOG: 0})
        return wait_until(lambda: log.poll(100).get(CHANGELOG), 120)

    with closing(in_the_end(connect)) as log:
        in_the_end(log.reset)
        await_fencing(broker)
        await_fencing(broker)
        assert in_the_end(read).position == 0


def test_nodes_that_connect_meanwhile_join_their_group(broker, app):
    groups = [KafkaGroup(app.name, 1, f"node-{n}", app.settings()) for n in range(CONSUMERS)]
    await_fencing(broker)
    with ExitStack() as stack:
        for group in groups:
            group.join(["commands"])
            stack.callback(group.leave)
        wait_until(lambda: None not in [group.assignment() for group in groups])


def test_readers_of_outcomes_that_connect_meanwhile_join_their_groups(broker, app):
    with closing(Cluster(app.name, app.settings())) as cluster, ExitStack() as stack:
        in_the_end(lambda: cluster.require("outcomes", "READ"))
        await_fencing(broker)
        feeds = [
            stack.enter_context(closing(Feed(cluster, None, f"reader-{n}", "beginning", 0)))
            for n in range(CONSUMERS)
        ]
        # A feed with a timeout ends only once it has joined.
        wait_until(lambda: not [feed for feed in feeds if feed.fetch(1)])
