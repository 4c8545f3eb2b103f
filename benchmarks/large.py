"""The memory that large payloads and journals take of a worker and a node."""

import time

from benchmarks import app
from benchmarks.app import Bulky
from benchmarks.rig import rig, until


def payloads():
    """1,300 payloads of 500 KB are ready on 12 partitions when a worker of capacity 100 joins."""
    with rig() as on:
        on.worker.stop(30)
        for _ in range(13):
            on.send(app.bulky, [Bulky(text="x" * app.LARGE_BYTES, hold=2)] * 100)
        until(lambda: on.count(kind="runs", state="ready") == 1300, "the runs", interval=1)
        started = time.time()
        on.start_worker("--capacity", 100)
        finished, _ = on.collect(1300)
        return _figures(on, finished - started)


def journals():
    """40 runs with journals of 30 MB lose their worker, and another takes them."""
    with rig() as on:
        gate = on.folder / "gate"
        on.worker.stop(30)
        on.start_worker("--capacity", 10_000)  # which has room for all of them
        for n in range(40):
            on.send(app.long_journal, [str(gate.with_suffix(f".{n}"))])
            until(gate.with_suffix(f".{n}").exists, "a journal")
        on.worker.kill()
        gate.touch()
        started = time.time()
        on.start_worker()
        finished, _ = on.collect(40)
        return _figures(on, finished - started)


def _figures(on, seconds):
    peaks = {f"{role}_peak_mb": on.peak_megabytes(role) for role in ("worker", "node")}
    return {**peaks, "seconds": seconds}
