from types import SimpleNamespace

import pytest

from tidegate.topology import clients
from tidegate.topology.kafka_reader import KafkaReader
from tidegate.topology.ports import Interrupted
from tidegate.topology.settings import Settings

SHARD = ("changelog", 0)


def test_a_negative_offset_is_taken_for_neither_a_start_nor_an_end(monkeypatch):
    monkeypatch.setattr(clients, "consumer", lambda *_: None)
    answer = SimpleNamespace(result=lambda: SimpleNamespace(offset=-1))
    admin = SimpleNamespace(list_offsets=lambda asked, **_: dict.fromkeys(asked, answer))
    reader = KafkaReader(admin, "docs", 1, Settings())

    with pytest.raises(Interrupted, match=r"no answer for docs\.changelog\.1 partition 0"):
        reader.starts([SHARD])
    with pytest.raises(Interrupted, match="no answer"):
        reader.ends([SHARD], stable=False)
