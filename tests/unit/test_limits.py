"""Each limit is kept under caps on memory and processor time, however far an input is over it."""

import json
import resource
import subprocess
import sys
from pathlib import Path

from tests.support.over_limits import CASES

CPU_SECONDS = 30  # for all cases together; it ends a runaway, and a busy machine does not use it up


def test_each_limit_is_refused_by_name_in_little_memory():
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.over_limits"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS)),
    )
    assert done.returncode == 0, done.stderr[-3000:]
    said = json.loads(done.stdout)
    assert {name: said[name] for name in CASES if CASES[name][1] not in said[name]} == {}
