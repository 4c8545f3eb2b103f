"""How long a node waits for more reports before it begins a transaction."""

from types import SimpleNamespace

import pytest

from tidegate.schemas.tasks import Appended, Entry, Proceed
from tidegate.topology.engine.pacing import Pacing
from tidegate.topology.engine.transaction import Transaction

RESULT = Appended("run", 1, Entry("step", "step"))


@pytest.mark.parametrize(
    ("notices", "wait_ms"),
    [([RESULT], 0), ([RESULT] * 9 + [Proceed("run", 1, "")], 0), ([RESULT] * 200, 10)],
    ids=["awaits each commit", "awaits a permit", "goes ahead"],
)
def test_only_a_run_that_goes_ahead_has_its_next_report_wait(notices, wait_ms):
    buffer = SimpleNamespace(size=100)
    owned = SimpleNamespace(buffer=buffer, due_ms=None, partition=SimpleNamespace(loads={"w": 1}))
    assigned = SimpleNamespace(partitions=[owned], buffers={("commands", 0): buffer})
    pacing, transaction = Pacing(assigned, 1, SimpleNamespace(ticks_ms=lambda: 0)), Transaction(1)
    transaction.effects.notices["w"] += notices
    pacing.committed(transaction)
    assert pacing.reports_wait_ms() == wait_ms
