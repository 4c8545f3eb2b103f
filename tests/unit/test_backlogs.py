from collections import deque
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock, call

import pytest

from tidegate import App
from tidegate.schemas.codecs import Codec
from tidegate.topology.engine.assigned import (
    BUFFER_BYTES,
    CACHED_ROWS,
    AssignedPartitions,
    InputBuffer,
)
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.engine.work import Work
from tidegate.topology.ports import Fetched, RecordBatch

BACKLOG = 1000


@pytest.mark.parametrize(
    ("inputs", "most", "tick_ms"), [(12, 1000, 1), (12, 200, 1), (96, 400, 0.5)]
)
def test_one_transaction_advances_every_input_that_has_a_backlog(inputs, most, tick_ms):
    app = App("fair")
    app.external("job", int)
    start = b'{"workflow": "job", "payload": 1}'
    buffers = deque(InputBuffer(("starts", number), 0, 0) for number in range(inputs))
    for buffer in buffers:
        buffer.add(
            RecordBatch([Fetched(offset, None, start, 0) for offset in range(BACKLOG)], BACKLOG)
        )
    clock = SimpleNamespace(ticks_ms=count(step=tick_ms).__next__)
    work = Work(app.catalog, Codec("fair", "json", None), SimpleNamespace(inputs=buffers), clock)

    work.take_inputs(transaction := Transaction(12), most)

    assert not transaction.effects.records
    assert transaction.offsets == {buffer.shard: buffer.position for buffer in buffers}
    assert all(0 < buffer.position < BACKLOG for buffer in buffers)
    assert most <= sum(transaction.offsets.values()) < 1.1 * most


def test_a_flooded_input_is_not_fetched_until_half_of_its_share_is_worked_off():
    log = Mock()
    assigned = AssignedPartitions("fair", 1, log, Mock(), Mock(), accept_lost_input=False)
    flooded, quiet = InputBuffer(("starts", 0), 0, 0), InputBuffer(("commands", 0), 0, 0)
    assigned.buffers = {buffer.shard: buffer for buffer in (flooded, quiet)}
    eighth = bytes(BUFFER_BYTES // 8 - 1000)
    flooded.add(RecordBatch([Fetched(offset, None, eighth, 0) for offset in range(5)], 7))
    quiet.add(RecordBatch([Fetched(0, None, b"report", 0)], 1))

    for _ in range(3):
        assigned.limit_fetching()
        assert log.mock_calls == [call.stop_reading([flooded.shard])]
        flooded.pop()
    assigned.limit_fetching()

    assert log.mock_calls[1:] == [call.read({flooded.shard: 7})]


def test_the_partitions_that_a_node_holds_share_one_row_cache(monkeypatch):
    monkeypatch.setattr("tidegate.topology.engine.assigned.Partition", lambda *given: given[-1])
    assigned = AssignedPartitions("fair", 96, Mock(), Mock(), Mock(), accept_lost_input=False)

    for held in (1, 12, 96):
        assigned.start_over([(topic, n) for topic in ("starts", "commands") for n in range(held)])
        assert assigned.open(0) * held == CACHED_ROWS
