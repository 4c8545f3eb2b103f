"""What a broker needs to enforce `ServicePolicy.java`.

Janino compiles it. That is a pinned jar like Kafka's own, so a Java with no compiler will do.
"""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tidegate.infra.artifacts import Pin, chosen_kafka_version, fetch, kafka_jars
from tidegate.infra.java import find_java

POLICY = {
    "create.topic.policy.class.name": "ServicePolicy",
    "alter.config.policy.class.name": "ServicePolicy",
}
_JANINO = {
    "janino": "5699878c31e71c9a94cf472f95a2dad52ca7b0449c099276b8bd7e992a43595b",
    "commons-compiler": "17ea25d860225f4b59d0a512b4995f2e4711bdae5e15736cbcd5f6ce4dda8f7c",
}


@contextmanager
def policy_in_brokers(folder):
    """Brokers that start meanwhile have the class, and enforce it if their settings hold POLICY."""
    pins = [Pin(sha256, "org.codehaus.janino", name, "3.1.12") for name, sha256 in _JANINO.items()]
    kafka = kafka_jars(chosen_kafka_version())
    compiler = [find_java(), "-cp", _joined(fetch("janino-3.1.12", pins))]
    compiler += ["org.codehaus.commons.compiler.samples.CompilerDemo", "-classpath", _joined(kafka)]
    source = Path(__file__).with_name("ServicePolicy.java")
    subprocess.run([*compiler, "-d", folder, source], check=True)
    with patch("tidegate.infra.broker.kafka_jars", return_value=[*kafka, folder]):
        yield


def _joined(paths):
    return os.pathsep.join(map(str, paths))
