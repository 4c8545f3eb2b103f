"""One broker for all measurements, which stays up as a server does, so its code gets compiled."""

import atexit
import tempfile
from functools import cache
from pathlib import Path

from tidegate.infra.broker import Broker
from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings

# As in Kafka's own start script. `tidegate broker` is made for short runs: it has no optimising
# compiler, and a collector that stops it for up to 100 ms at a time.
JVM = (
    *("-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:MaxInlineLevel=15"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent"),
)


@cache
def shared():
    folder = tempfile.TemporaryDirectory(prefix="bench-kafka-")
    atexit.register(folder.cleanup)
    broker = Broker(data_dir=Path(folder.name), jvm_flags=JVM)
    atexit.register(broker.kill)
    broker.start()
    return broker


def clear():
    """Delete every topic, and with them their groups' offsets."""
    admin = clients.admin(Settings(shared().address))
    names = [name for name in admin.list_topics(timeout=30).topics if not name.startswith("__")]
    for deleted in admin.delete_topics(names).values() if names else ():
        deleted.result()
