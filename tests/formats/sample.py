"""The files of one format's sample."""

import json
import tarfile
from base64 import b64decode, b64encode
from pathlib import Path
from typing import NamedTuple

from tidegate.schemas.stored import FORMAT

ORIGIN = "sample"  # stands for the changelog's topic id in the store
FORMATS = range(1, FORMAT + 1)


class Record(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes


class Sample:
    def __init__(self, version, parent=Path(__file__).parent):
        self.folder = parent / f"format_{version}"
        self.topics_path = self.folder / "topics.jsonl"
        self.store_path = self.folder / "store.tar.gz"
        self.specimens_path = self.folder / "specimens.jsonl"
        self.added_path = parent / f"added_to_format_{version}.jsonl"  # a sample never changes

    def records(self, *topics):
        found = [
            Record(topic, partition, key and b64decode(key), b64decode(value))
            for topic, partition, key, value in _read_lines(self.topics_path)
        ]
        return [each for each in found if not topics or each.topic in topics]

    def write_records(self, records):
        lines = [[t, p, key and _text(key), _text(value)] for t, p, key, value in records]
        _write_lines(self.topics_path, lines)

    def specimens(self):
        paths = [each for each in (self.specimens_path, self.added_path) if each.exists()]
        return [each for path in paths for each in _read_lines(path)]

    def add_specimens(self, specimens):
        path = self.added_path if self.specimens_path.exists() else self.specimens_path
        _write_lines(path, [*(_read_lines(path) if path.exists() else ()), *specimens])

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
