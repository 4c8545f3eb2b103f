"""Rows that the store lacks yet read the same as rows that it has."""

import random

import pytest

from tidegate.topology.engine.unwritten import WithUnwritten
from tidegate.topology.memory import MemoryBacking

KEYS = [b"%c%02d" % (table, n) for table in b"ab" for n in range(15)]


@pytest.mark.parametrize("seed", range(10))
def test_it_reads_as_if_the_store_had_them(seed):
    rng, behind, whole = random.Random(seed), MemoryBacking(), MemoryBacking()
    backing = WithUnwritten(behind)
    for _ in range(30):
        keys = rng.sample(KEYS, rng.choice([0, 3, 20]))
        changes = [(key, rng.choice([None, rng.randbytes(4)])) for key in keys]
        backing.hold(changes)
        whole.write(changes)

        assert [backing.get(key) for key in KEYS] == [whole.get(key) for key in KEYS]
        for _ in range(30):
            scan = (*rng.choices(KEYS, k=2), rng.choice([0, 1, 2, 5, 99]), rng.random() < 0.5)
            assert backing.scan(*scan) == whole.scan(*scan)
        behind.write(changes)
