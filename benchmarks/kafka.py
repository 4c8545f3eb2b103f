"""The broker of `tidegate broker`. One serves all measurements, so its code gets compiled."""

import atexit
import tempfile
from functools import cache
from pathlib import Path

from tidegate.infra.broker import Broker
from tidegate.infra.settings import SERVER_JVM
from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings


@cache
def shared():
    folder = tempfile.TemporaryDirectory(prefix="bench-kafka-")
    atexit.register(folder.cleanup)
    broker = Broker(data_dir=Path(folder.name), jvm_flags=SERVER_JVM)
    atexit.register(broker.kill)
    broker.start()
    return broker


def clear():
    """Delete every topic, and with them their groups' offsets."""
    admin = clients.admin(Settings(shared().address))
    names = [name for name in admin.list_topics(timeout=30).topics if not name.startswith("__")]
    for deleted in admin.delete_topics(names).values() if names else ():
        deleted.result()
