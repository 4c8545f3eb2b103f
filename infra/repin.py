"""Pin a Kafka release's jars: `python -m tidegate.infra.repin 4.2.2`."""

import tempfile
from pathlib import Path

import click
import jgo

from tidegate.infra.artifacts import PINS, Pin, download, sha256_of

# Kafka names no logger of its own. The `!` keeps this one from managing Kafka's other versions.
_LOGGER = "org.slf4j:slf4j-simple:1.7.36!"


@click.command(help=__doc__)
@click.argument("version")
def repin(version: str) -> None:
    lines = [f"# Written by `python -m tidegate.infra.repin {version}`."]
    with tempfile.TemporaryDirectory() as scratch:
        for jar in jgo.resolve(f"org.apache.kafka:kafka_2.13:{version}+{_LOGGER}"):
            parts = (jar.groupId, jar.artifactId, jar.version, jar.packaging, jar.classifier)
            sha256 = sha256_of(download(Pin("", *parts), Path(scratch)))
            lines.append(f"{sha256} {':'.join(parts).rstrip(':').removesuffix(':jar')}")
    (PINS / f"kafka-{version}.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    repin()
