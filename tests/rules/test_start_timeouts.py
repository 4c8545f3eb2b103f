"""A `start_timeout` is refused if the workflow's own waits would outlast it."""

import pytest

from tests.rules.rig import Rig, declare
from tidegate import Batch, Concurrency, Debounce, DeclarationError


@pytest.mark.parametrize(
    ("controls", "refused", "enough"),
    [
        ({"debounce": Debounce(10)}, 9, 10),
        ({"debounce": Debounce(60, timeout=10)}, 9, 10),
        ({"debounce": Debounce(10), "concurrency": Concurrency(1)}, 10, 11),
        ({"debounce": Debounce(10), "batch": Batch(1, 60)}, 10, 11),
        ({"debounce": Debounce(10), "batch": Batch(5, 20)}, 30, 31),
        ({"debounce": Debounce(10, "doc"), "batch": Batch(5, 60, "doc", quiet=5)}, 15, 16),
    ],
)
def test_the_least_that_is_taken_lets_a_lone_start_run(controls, refused, enough):
    with pytest.raises(DeclarationError, match="would expire; write a start_timeout above"):
        declare(start_timeout=refused, **controls)
    with Rig(declare(start_timeout=enough, **controls)) as sim:
        sim.start("w", {"doc": "a"})
        assert [each.status for each in sim.at(100).receipts()] == ["admitted"]


def test_a_batch_that_can_fill_may_have_a_longer_timeout():
    with Rig(declare(start_timeout=15, debounce=Debounce(10, "doc"), batch=Batch(2, 60))) as sim:
        sim.start_many("w", [{"doc": "a"}, {"doc": "b"}])
        assert [each.status for each in sim.at(100).receipts()] == ["admitted"] * 2
