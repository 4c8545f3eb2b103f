import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import histories
from tests.cluster.faults import LEAST_FAULTS
from tests.cluster.traffic import LEAST_STARTS


@pytest.mark.parametrize("seed", range(100))
def test_a_cluster_keeps_its_promises_under_faults(seed):
    summary = histories.run(seed)

    assert summary.starts >= LEAST_STARTS
    assert summary.injected >= LEAST_FAULTS
    assert summary.results["admitted"] > 0


def test_a_seed_gives_the_same_history_in_any_process():
    def last_line(hash_seed, *options):
        return subprocess.check_output(
            [sys.executable, "-m", "tests.cluster", *options],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        ).splitlines()[-1]

    digest = histories.run(7).digest

    assert last_line("1", "--seed", "7", "--trace").endswith(digest)
    assert last_line("2", "--seed", "5", "--histories", "3").endswith(digest)
    assert histories.run(8).digest != digest
