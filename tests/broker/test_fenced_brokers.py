"""A cluster whose brokers are all fenced, as after a long pause, names none in its answers."""

from contextlib import closing, suppress

from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate import TidegateError
from tidegate.infra.broker import Broker
from tidegate.infra.settings import FENCED_LINE, QUICK_JVM
from tidegate.topology.kafka import clients, layouts
from tidegate.topology.kafka.log import KafkaLog
from tidegate.topology.ports import Interrupted

FENCED_NOW_AND_THEN = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 3700}
CHANGELOG = ("changelog", 0)


def in_the_end(attempt):
    def tried():
        with suppress(TidegateError, Interrupted):
            return [attempt()]

    return wait_until(tried, 120, attempt.__name__)[0]


def test_a_node_that_was_not_polling_meanwhile_reads_again(tmp_path):
    broker = Broker(data_dir=tmp_path / "k", jvm_flags=QUICK_JVM, properties=FENCED_NOW_AND_THEN)
    with broker, Deployment(broker.address, tmp_path, partitions=1) as app:

        def connect():
            app.create_topics()
            admin = clients.connect(settings := app.settings())
            layout = layouts.read_layout(admin, app.name, settings)
            return KafkaLog(admin, app.name, layout, "node", settings)

        def fencings():
            return broker.log_path.read_bytes().count(FENCED_LINE)

        def read():
            log.stop_reading([CHANGELOG])
            log.reset()
            log.read({CHANGELOG: 0})
            return wait_until(lambda: log.poll(100).get(CHANGELOG), 120)

        with closing(in_the_end(connect)) as log:
            in_the_end(log.reset)
            before = fencings()
            wait_until(lambda: fencings() >= before + 2, 120)
            assert in_the_end(read).position == 0
        broker.kill()
