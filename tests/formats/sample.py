"""The files of one format's sample, and its work on a real broker."""

import json
import tarfile
from base64 import b64decode, b64encode
from pathlib import Path
from typing import NamedTuple

from tests.formats import story
from tests.formats.app import make_app
from tests.support.served_app import thread_worker
from tests.support.waiting import wait_until
from tidegate.schemas.codecs import Codec
from tidegate.schemas.records import OUTPUTS
from tidegate.schemas.stored import FORMAT
from tidegate.topology.topics import PER_EPOCH, topic_name

ORIGIN = "sample"  # stands for the changelog's topic id in the store
FORMATS = range(1, FORMAT + 1)


class Record(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes


class Sample:
    def __init__(self, version, parent=Path(__file__).parent):
        self.version = version
        self.folder = parent / f"format_{version}"
        self.topics_path = self.folder / "topics.jsonl"
        self.store_path = self.folder / "store.tar.gz"
        self.specimens_path = self.folder / "specimens.jsonl"

    def records(self, *topics):
        found = [
            Record(topic, partition, key and b64decode(key), b64decode(value))
            for topic, partition, key, value in _read_lines(self.topics_path)
        ]
        return [each for each in found if not topics or each.topic in topics]

    def outputs(self):
        return [Codec("sample").read_output(it.topic, it.value) for it in self.records(*OUTPUTS)]

    def publish(self, deployment):
        """Its internal topics, as the release left them."""
        deployment.create_topics()
        producer = deployment.kafka.producer()
        for topic, partition, key, value in self.records("meta", "asks", *PER_EPOCH):
            producer.produce(topic_name(deployment.name, topic), value, key, partition)
        assert producer.flush(30) == 0

    def finish(self, deployment, node=None):
        """A worker and a node, this one if it is given, must bring its story to the end."""
        app, codec, before = make_app(deployment.name), Codec("sample"), self.outputs()

        def with_sample(read):
            values = [(topic, json.dumps(it).encode()) for topic in OUTPUTS for it in read(topic)]
            return before + [codec.read_output(*each) for each in values]

        (node or deployment.thread_node(app=app)).ready()
        with thread_worker(app, deployment.settings()):
            for topic, value in story.afterwards(before):
                deployment.send(topic, value)
            wait_until(lambda: story.has_ended(with_sample(deployment.seen)), 90, "every run's end")
        story.check_ending(with_sample(deployment.all_of))

    def write_records(self, records):
        lines = [[t, p, key and _text(key), _text(value)] for t, p, key, value in records]
        _write_lines(self.topics_path, lines)

    def specimens(self):
        return _read_lines(self.specimens_path)

    def write_specimens(self, specimens):
        _write_lines(self.specimens_path, specimens)

    def unpack_store(self, path):
        path.mkdir(parents=True)
        with tarfile.open(self.store_path) as archive:
            for member in archive:
                (path / Path(member.name).name).write_bytes(archive.extractfile(member).read())
        return path

    def pack_store(self, path):
        """Without RocksDB's diary, which names paths, and without owners and times."""
        with tarfile.open(self.store_path, "w:gz") as archive:
            for file in sorted(path.iterdir()):
                if not file.name.startswith(("LOG", "LOCK")):
                    member = tarfile.TarInfo(file.name)
                    member.size = file.stat().st_size
                    with file.open("rb") as content:
                        archive.addfile(member, content)


def _text(data):
    return b64encode(data).decode()


def _read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def _write_lines(path, values):
    path.write_text("".join(f"{json.dumps(value)}\n" for value in values))
