"""A transaction ends when it has gathered enough bytes."""

from itertools import count
from types import SimpleNamespace

import pytest

from tidegate.schemas.commands import WorkerGone
from tidegate.schemas.limits import MIB
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.engine.weighing import ENOUGH_BYTES, Scales

SHARED = WorkerGone("", "w" * MIB, False)


@pytest.mark.parametrize(
    "add",
    [
        lambda it, _: it.effects.commands[0].append(SHARED),
        lambda it, n: it.effects.notices[f"worker-{n % 3}"].append(SHARED),
        lambda it, _: it.effects.records.append(SHARED),
        lambda it, n: it.rows.update({n: [(b"key", bytes(MIB)), (b"gone", None)]}),
    ],
)
def test_each_thing_counts_once_however_often_it_is_weighed(add):
    transaction = Transaction(1)
    scales = Scales(transaction, SimpleNamespace(ticks_ms=count(0, 10).__next__))
    for added in range(ENOUGH_BYTES // MIB):
        assert not scales.stops(10**9)
        add(transaction, added)
    assert scales.stops(10**9)
