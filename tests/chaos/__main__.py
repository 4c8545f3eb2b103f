"""Three brokers, three nodes and two workers, under load and overlapping faults.

The seed fixes the faults and the load, but not the timing. A run that fails keeps its folder.
"""

import argparse
import logging
import secrets
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.chaos import verdict
from tests.chaos.app import MARKS, app
from tests.chaos.faults import KINDS, Faults, schedule
from tests.chaos.fleet import Fleet
from tests.chaos.load import Load
from tests.support.brokers import Cluster
from tests.support.copies import differing_copies, wait_for_standbys
from tests.support.waiting import wait_until
from tidegate.topology.settings import Settings

PARTITIONS = 6
STARTS_A_SECOND = 8
FLOOD = 400
MOST_OPEN = 2 * FLOOD + 200
FAULTS_IN_A_ROW = 5
# The local broker looks for expired transactions ten times as often. All else is stock already.
BROKERS = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 10_000}
BEGAN = time.monotonic()


def say(text):
    print(f"{time.monotonic() - BEGAN:6.1f} s  {time.strftime('%H:%M:%S')}  {text}", flush=True)


def wait_for_progress(load, faults):
    """Faults test little while nothing moves, so work must go on between their rows."""
    goal = load.outcomes + 10
    wait_until(lambda: faults.check() or load.outcomes >= goal, 180, "runs to end again")


def run(folder, seed, count):
    """Returns all that went wrong."""
    marks_path = folder / "marks.jsonl"
    with Cluster(folder, BROKERS) as cluster:
        settings = Settings(cluster.address, folder, PARTITIONS, 3, encoding="json")
        with Fleet(settings, {MARKS: str(marks_path)}) as fleet:
            fleet.create_topics()
            for role in ("node", "node", "node", "worker", "worker"):
                fleet.add(role)
            fleet.wait_until_at_work()
            with Load(settings, seed, STARTS_A_SECOND, most_open=MOST_OPEN, flood=FLOOD) as load:
                with Faults(cluster, fleet, say) as faults:
                    for number, fault in enumerate(schedule(seed, count)):
                        if number % FAULTS_IN_A_ROW == 0:
                            wait_for_progress(load, faults)
                            say(f"{load.sent:,} sent, {load.outcomes:,} ended, {load.open} open")
                        faults.inflict(fault)
                    faults.heal()
                say("healed: " + ", ".join(f"{faults.counts[kind]} {kind}" for kind in KINDS))
                verdict.drain(load, fleet)
            say(f"drained, after {load.sent:,} starts")
            disks = [node.disk for node in fleet.of("node")]
            wait_for_standbys(app.name, settings, len(disks), 180)
            for member in fleet.members:
                member.stop()
            copies = differing_copies(app.name, settings, disks)
            return [*load.errors, *verdict.judge(fleet, marks_path, say), *copies]


def conclude(attempt, folder, name, passed):
    """Make an attempt, which returns all that went wrong. One that fails keeps its folder."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        problems = attempt()
    except AssertionError as error:
        problems = [str(error)]
    for problem in problems[:50]:
        say(f"BROKEN: {problem}")
    if problems:
        sys.exit(f"{name} failed. Its logs and topics are in {folder}")
    say(passed)
    shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    options = parser.parse_args()
    logging.disable()  # the load's own clients would complain of every broker fault
    folder = Path(tempfile.mkdtemp(prefix="tidegate-chaos-"))
    say(f"seed {options.seed}, {options.faults} faults, logs in {folder}")
    passed = f"seed {options.seed}: no promise was broken by {options.faults} faults"
    attempt = partial(run, folder, options.seed, options.faults)
    conclude(attempt, folder, f"Seed {options.seed}", passed)


if __name__ == "__main__":
    main()
