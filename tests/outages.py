"""Shows that Kafka's short outages run no healthy step again, on three brokers with stock timeouts.

Run it with `python -m tests.outages [--rounds N]`. It exits with 1 if a step ran twice.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

from tests.support.brokers import Cluster
from tests.support.processes import Deployment
from tests.support.run_app import read_marks
from tests.support.waiting import wait_until

RUNS = 10


def steps_run_again(brokers, folder, outage):
    """Half of the steps end during `outage(app)`, and the others are in flight throughout."""
    (marks := Path(folder, "marks")).touch()
    with Deployment(brokers, folder, app_path="tests.support.run_app:app") as app:
        app.node()
        app.worker()
        app.seen("outcomes")
        for n in range(RUNS):
            workflow = "held" if n % 2 else "child"
            app.start(workflow, f"s{n}", name=f"s{n}", marks=str(marks), seconds=4 * (1 - n % 2))
        wait_until(lambda: len(read_marks(marks)) >= RUNS, 60, "the steps to begin")
        outage(app)
        Path(f"{marks}.go").touch()
        app.wait_for("outcomes", RUNS, timeout=180, status="succeeded")
        beats = [each for each in app.kafka.read(app.topic("members")) if b"Worker" in each.value()]
        silence_ms = max(b.timestamp()[1] - a.timestamp()[1] for a, b in pairwise(beats))
        print(f"the worker went unheard for {silence_ms / 1000:.1f} s")
    counts = Counter((each.name, each.step) for each in read_marks(marks))
    return [step for step, count in counts.items() if count > 1]


def main():
    def pause(_app):
        for broker in cluster.members:
            broker.freeze()
        time.sleep(12)
        for broker in cluster.members:
            broker.thaw()

    def kill(app):
        (leader := cluster.leader_of(app.topic("members"))).kill()
        time.sleep(20)
        leader.start()

    def cut_off(app):
        """As when a machine loses power: its connections stay open, and nothing answers."""
        (leader := cluster.leader_of(app.topic("members"))).freeze()
        time.sleep(25)
        leader.thaw()

    outages = {each.__name__: each for each in (pause, kill, cut_off)}
    parser = argparse.ArgumentParser(prog="python -m tests.outages", description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", choices=outages)
    args, repeated = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as brokers, Cluster(brokers) as cluster:
        for name in ([args.only] if args.only else list(outages)) * args.rounds:
            with tempfile.TemporaryDirectory() as folder:
                again = steps_run_again(cluster.address, folder, outages[name])
            print(f"{name}: {len(again)} of {RUNS} steps ran again", flush=True)
            repeated += len(again)
            cluster.wait_until_whole()
    return int(repeated > 0)


if __name__ == "__main__":
    sys.exit(main())
