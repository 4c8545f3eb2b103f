"""One broker for all measurements, which stays up as a server does, so its code gets compiled."""

import atexit
import tempfile
from functools import cache
from pathlib import Path

from tidegate.infra.broker import Broker
from tidegate.topology import clients
from tidegate.topology.settings import Settings

# Unlike `tidegate broker`, which is made for short runs, it keeps Java's optimising compiler.
JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseSerialGC")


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
