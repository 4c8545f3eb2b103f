"""What the local broker and its JVM are told."""

from collections.abc import Mapping

from tidegate.infra.ports import LOOPBACK

# In a short run on few cores, the optimising compiler costs more CPU than it saves.
_LEAN = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
QUICK_JVM = ("-Xmx256m", *_LEAN)
BROKER_JVM = ("-Xms256m", "-Xmx1g", *_LEAN)
# For one that stays up: both compilers, and the collector of Kafka's own start script.
SERVER_JVM = (
    *("-Xms256m", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:MaxInlineLevel=15"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent"),
    "-XX:-UsePerfData",
)

READY_LINE = b"Kafka Server started"
FENCED_LINE = b"Fencing broker"
LOGGING = tuple(
    f"-Dorg.slf4j.simpleLogger.{setting}"
    for setting in (
        "defaultLogLevel=warn",
        "log.kafka.server.KafkaRaftServer=info",  # prints READY_LINE
        "log.org.apache.kafka.controller.ReplicationControlManager=info",  # prints FENCED_LINE
        "showDateTime=true",
        "dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
        "showThreadName=false",
    )
)


def _quorum_of_one(controller_port: int) -> dict[str, object]:
    return {
        "node.id": 1,
        "controller.quorum.voters": f"1@{LOOPBACK}:{controller_port}",
        "controller.listener.names": "CONTROLLER",
    }


def controller_only(controller_port: int) -> dict[str, object]:
    """A controller that fences an absent broker at once."""
    return _quorum_of_one(controller_port) | {
        "process.roles": "controller",
        "listeners": f"CONTROLLER://{LOOPBACK}:{controller_port}",
        "broker.session.timeout.ms": 100,
        "broker.heartbeat.interval.ms": 10,
        "controller.quorum.append.linger.ms": 0,
    }


def single_node(port: int, controller_port: int) -> dict[str, object]:
    """One process as broker and controller, reachable from this machine only."""
    return _quorum_of_one(controller_port) | {
        "process.roles": "broker,controller",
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
