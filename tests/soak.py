"""Steady load with short retention: do memory and the store level off?

Stores and allocators grow and shrink in saw teeth, so the peak of the last third is compared with
the peak of the middle one. The first third warms up.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.chaos.app import KEEP
from tests.chaos.fleet import Fleet
from tests.chaos.load import WORKFLOWS, Load
from tidegate.infra.broker import Broker
from tidegate.topology.settings import RETAINED_TOPICS, Settings

PARTITIONS = 6
STARTS_A_SECOND = 120
KEEP_RUNS = "10s"
RETENTION_MS = 60_000
SAMPLE_SECONDS = 2
# More of those whose limits leave room, so that no backlog grows by design.
MIX = WORKFLOWS + 16 * ("durable", "debounced", "limited", "once", "skipping", "evicting", "saga")
BROKER = {"log.retention.check.interval.ms": 5000}
GROWTH = 1.1
# Beyond that growth, for a measure that is small: what it may gain by chance.
SLACK = {"node MiB": 2, "worker MiB": 2, "store MiB": 2, "open work": 200, "rows": 0}
MIB = 2**20


def size_of(folder):
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a compaction has just ended
            total += path.stat().st_size
    return total


def sample(node, worker, load):
    return {
        "node MiB": psutil.Process(node.process.popen.pid).memory_info().rss / MIB,
        "worker MiB": psutil.Process(worker.process.popen.pid).memory_info().rss / MIB,
        "store MiB": size_of(node.disk) / MIB,
        "open work": load.open,
    }


def count_rows(fleet):
    """A slow leak would hide in the store's size for hours, and shows in its rows at once."""
    replay = fleet.run("replay", "rows", "--json", "--state-dir", fleet.folder / "rows")
    assert replay.popen.wait(300) == 0, replay.output
    return json.loads(replay.output.splitlines()[-1])["rows"]


def peaks_of(seconds, fleet, load):
    samples, until = [], time.monotonic() + seconds
    while not samples or time.monotonic() < until:
        time.sleep(SAMPLE_SECONDS)
        fleet.check()
        samples.append(sample(*fleet.members, load))
    peaks = {name: max(each[name] for each in samples) for name in samples[0]}
    peaks["rows"] = count_rows(fleet)
    shown = ", ".join(f"{peak:,.0f} {name}" for name, peak in peaks.items())
    print(f"{load.sent:,} starts, {load.outcomes:,} runs: {shown}", flush=True)
    return peaks


def soak(folder, minutes):
    """Returns all that went wrong."""
    retention = dict.fromkeys(RETAINED_TOPICS, RETENTION_MS)
    with Broker(data_dir=folder / "broker", properties=BROKER) as broker:
        settings = Settings(broker.address, folder, PARTITIONS, None, retention, "json")
        with Fleet(settings, {KEEP: KEEP_RUNS}) as fleet:
            fleet.create_topics()
            fleet.add("node")
            fleet.add("worker")
            fleet.wait_until_at_work()
            with Load(settings, 0, STARTS_A_SECOND, MIX) as load:
                _, middle, last = (peaks_of(minutes * 20, fleet, load) for _ in range(3))
    return load.errors + [
        f"{name} grew from {middle[name]:,.1f} to {last[name]:,.1f}"
        for name, slack in SLACK.items()
        if last[name] > middle[name] * GROWTH + slack
    ]


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"{STARTS_A_SECOND} starts a second for {minutes:g} min; the peaks of each third:")
    with tempfile.TemporaryDirectory(prefix="tidegate-soak-") as folder:
        if problems := soak(Path(folder), minutes):
            sys.exit("Not flat: " + "; ".join(problems))
    print("Flat.")


if __name__ == "__main__":
    main()
