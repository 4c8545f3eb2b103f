"""How long a node waits before it begins a transaction, and how much it reads for one."""

from types import SimpleNamespace

import pytest

from tidegate.schemas.commands import OpenGate
from tidegate.schemas.tasks import Appended, Entry, Proceed
from tidegate.topology.engine.pacing import HEAVY_BYTES, Pacing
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


def test_a_lagging_node_reads_fewest_inputs_while_its_partitions_ask_each_other():
    def most_inputs(unread_bytes, commands, notices):
        buffer, partition = SimpleNamespace(size=unread_bytes), SimpleNamespace(loads={})
        assigned = SimpleNamespace(partitions=[SimpleNamespace(buffer=buffer, partition=partition)])
        pacing, sent = Pacing(assigned, 1, SimpleNamespace(ticks_ms=lambda: 0)), Transaction(1)
        sent.effects.commands[0] += [OpenGate("gate")] * commands
        sent.effects.notices["w"] += [RESULT] * notices
        pacing.committed(sent)
        return pacing.most_inputs()

    assert most_inputs(0, 60, 10) == most_inputs(0, 10, 10)
    assert most_inputs(0, 10, 10) > most_inputs(10**6, 10, 10) > most_inputs(10**6, 60, 10) > 0


@pytest.mark.parametrize(
    ("unread_bytes", "behind", "overlaps"),
    [
        (HEAVY_BYTES - 1, None, False),
        (HEAVY_BYTES, None, True),
        (HEAVY_BYTES, [(0, 9)], False),
        (100 * HEAVY_BYTES, [(0, 9)], True),
    ],
    ids=["light", "heavy", "a flood of timers", "a flood of timers and of commands"],
)
def test_when_turns_overlap_a_commit(unread_bytes, behind, overlaps):
    partition = SimpleNamespace(meta=SimpleNamespace(behind=behind))
    owned = SimpleNamespace(buffer=SimpleNamespace(size=unread_bytes), partition=partition)
    clock = SimpleNamespace(ticks_ms=lambda: 0)
    assert Pacing(SimpleNamespace(partitions=[owned]), 1, clock).is_heavy() == overlaps
