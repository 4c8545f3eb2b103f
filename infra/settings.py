"""What the local broker and its JVM are told."""

from collections.abc import Mapping

from tidegate.infra.ports import LOOPBACK

QUICK_JVM = ("-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
BROKER_JVM = (
    "-Xms256m",
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
)

READY_LINE = b"Kafka Server started"
LOGGING = tuple(
    f"-Dorg.slf4j.simpleLogger.{setting}"
    for setting in (
        "defaultLogLevel=warn",
        "log.kafka.server.KafkaRaftServer=info",  # prints READY_LINE
        "showDateTime=true",
        "dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
        "showThreadName=false",
    )
)


def single_node(port: int, controller_port: int) -> dict[str, object]:
    """One process as broker and controller, reachable from this machine only."""
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{LOOPBACK}:{controller_port}",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "CLIENT",
        "listeners": f"CLIENT://{LOOPBACK}:{port},CONTROLLER://{LOOPBACK}:{controller_port}",
        "advertised.listeners": f"CLIENT://{LOOPBACK}:{port}",
        "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        # A mistyped topic should fail here as it would in production.
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "share.coordinator.state.topic.replication.factor": 1,
        "share.coordinator.state.topic.min.isr": 1,
        "group.initial.rebalance.delay.ms": 0,
        # A dead node's open transaction stalls readers until this sweep aborts it.
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
        # A killed broker cannot register again until its old session ends, by default after 9 s.
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 500,
        # The cleaner takes this from the heap at start; the default is 128 MiB.
        "log.cleaner.dedupe.buffer.size": 16 * 2**20,
        # Each open segment maps two index files, 10 MiB each by default, and not every file
        # system keeps them sparse.
        "log.index.size.max.bytes": 2**20,
    }


def as_properties(settings: Mapping[str, object]) -> str:
    """The text of a Java properties file, which is read as Latin-1 with backslash escapes."""
    return "".join(f"{name}={_escaped(str(value))}\n" for name, value in settings.items())


def _escaped(text: str) -> str:
    return "".join(
        char if " " <= char <= "~" and char != "\\" else _unicode_escape(char) for char in text
    )


def _unicode_escape(char: str) -> str:
    return "\\u" + char.encode("utf-16-be", "surrogatepass").hex(" ", 2).replace(" ", "\\u")
