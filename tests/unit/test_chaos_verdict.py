"""The chaos run is outside this suite, so here its own checks are shown to be able to fail."""

from collections import Counter

import pytest

from tests.chaos.faults import KINDS, schedule
from tests.chaos.verdict import repeated_steps

RECORDED = {"subject": "r", "type": "step", "detail": {"name": "s", "kind": "step"}, "at": 100}


def mark(at, before=""):
    return {"run_id": "r", "step": "s", "before": before, "result": f"result-{at}", "at": at}


def test_attempts_before_the_record_are_allowed():
    assert list(repeated_steps([RECORDED], [], [mark(10), mark(90)])) == []


@pytest.mark.parametrize(
    ("ledger", "marks", "complaint"),
    [
        ([RECORDED], [mark(90), mark(110)], "ran again"),
        ([RECORDED, RECORDED], [mark(90)], "recorded 2 times"),
        ([RECORDED], [], "never ran"),
        ([RECORDED], [mark(10, "a"), mark(90, "b")], "several results"),
    ],
)
def test_a_step_that_is_not_durable_is_found(ledger, marks, complaint):
    (found,) = repeated_steps(ledger, [], marks)
    assert complaint in found


def test_a_seed_fixes_the_faults_and_each_kind_gets_its_share():
    assert schedule(7, 100) == schedule(7, 100) != schedule(8, 100)
    assert Counter(fault.kind for fault in schedule(7, 100)) == dict.fromkeys(KINDS, 10)
