"""Upgrades a release's nodes and workers to today's code, under load, on a real broker.

The old processes run the release's own copy of the chaos app. A round that fails keeps its folder.
"""

import argparse
import logging
import shutil
import signal
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.chaos import verdict
from tests.chaos.app import MARKS, app
from tests.chaos.fleet import Fleet, Release
from tests.chaos.load import Load
from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate import Client
from tidegate.infra.broker import Broker
from tidegate.processors.store import Tables
from tidegate.topology.kafka.members import live_members
from tidegate.topology.memory import MemoryBacking
from tidegate.topology.settings import Settings
from tidegate.topology.topics import topic_name
from tidegate.topology.upgrade.migration import CONVERTERS

PARTITIONS = 4
STARTS_A_SECOND = 40
MOST_OPEN = 600
RUNS_A_PHASE = 150
MUST_BE_HELD = ("debounce", "batch", "concurrency", "sleep", "running")


def work_goes_on(load, fleet):
    goal = load.outcomes + RUNS_A_PHASE
    wait_until(lambda: fleet.check() or load.outcomes >= goal, 180, "more runs to end")


def rolling(fleet, load):
    """New processes join. Then the old node stops, and the old worker is left to end by itself."""
    (node,), (worker,) = fleet.of("node"), fleet.of("worker")
    newcomers = [fleet.add(role) for role in ("node", "node", "worker")]
    wait_until(
        lambda: all("awaiting the migration" in it.process.output for it in newcomers[:2]),
        60,
        "them",
    )
    work_goes_on(load, fleet)
    node.stop()
    fleet.members.remove(worker)
    worker.process.wait()
    assert "upgrade Tidegate" in worker.process.output, worker.process.output[-2000:]
    fleet.members.remove(node)


def in_place(fleet, _load):
    """The old processes are killed, and new ones start on their disks."""
    for member in fleet.members:
        member.kill()
    for member in fleet.members:
        member.release = None
        member.start()


def held_at_the_upgrade(settings, stored):
    """What the old state held when it was closed. The migration leaves its topics as they were."""
    backings = [MemoryBacking() for _ in range(PARTITIONS)]
    for row in PlainKafka(settings.brokers).read(topic_name(app.name, "changelog")):
        backings[row.partition()].write([(row.key(), row.value())])
    held = Counter()
    for rows in CONVERTERS[stored](backings).backings:
        tables = Tables(rows, 0).tables()
        for code, field in ("s", "stage"), ("j", "stage"), ("r", "state"), ("w", "kind"):
            found = rows.scan(code.encode(), bytes([ord(code) + 1]), sys.maxsize)
            held.update(getattr(tables[code].load(value), field) for _, value in found)
    return held


def forgotten_runs(settings):
    """Each run that has ended, under either release, is listed and described as it ended."""
    records = PlainKafka(settings.brokers).read(topic_name(app.name, "outcomes"))
    outcomes = {it["run_id"]: it for it in verdict.values(records)}
    with Client(app, settings.brokers) as client:
        listed, page = {}, {"cursor": None}
        while (page := client.list(cursor=page["cursor"], limit=1000).result)["items"]:
            listed |= {it["run_id"]: it["state"] for it in page["items"]}
            if page["cursor"] is None:
                break
        with ThreadPoolExecutor(32) as threads:
            described = list(threads.map(lambda it: client.describe(it).result, outcomes))
    payloads = PlainKafka(settings.brokers).read(topic_name(app.name, "admissions"))
    payloads = {it["run_id"]: it["payload"] for it in verdict.values(payloads)}
    for (run_id, outcome), found in zip(outcomes.items(), described, strict=True):
        expected = (outcome["status"], outcome["output"], payloads[run_id])
        if (listed.get(run_id), found["outcome"]["output"], found["payload"]) != expected:
            yield f"run {run_id} ended as {expected}, and is now {found}"


def upgrade(folder, release, replace):
    """Returns all that went wrong."""
    marks_path = folder / "marks.jsonl"
    with Broker(data_dir=folder / "broker") as broker:
        settings = Settings(broker.address, folder, PARTITIONS, encoding="json")
        with Fleet(settings, {MARKS: str(marks_path)}) as fleet:
            fleet.add("node", release)
            fleet.add("worker", release)
            wait_until(
                lambda: fleet.check() or live_members(app.name, settings, release.format).workers,
                120,
                "the release to be at work",
            )
            with Load(settings, 0, STARTS_A_SECOND, most_open=MOST_OPEN) as load:
                work_goes_on(load, fleet)
                replace(fleet, load)
                fleet.wait_until_at_work()
                work_goes_on(load, fleet)
                late = fleet.run("node", "late", "--state-dir", folder / "late", release=release)
                assert late.wait() != 0 and "upgrade Tidegate" in late.output, late.output
                verdict.drain(load, fleet)
            forgotten = list(forgotten_runs(settings))
            for member in fleet.members:
                member.stop()
            held = held_at_the_upgrade(settings, release.format)
            print(f"{load.sent:,} starts; held at the upgrade: {dict(sorted(held.items()))}")
            missing = [f"nothing was held at {each!r}" for each in MUST_BE_HELD if not held[each]]
            return [*load.errors, *missing, *forgotten, *verdict.judge(fleet, marks_path, print)]


def main():
    parser = argparse.ArgumentParser("python -m tests.upgrade", description=__doc__)
    parser.add_argument("venv", type=Path, help="the release's environment, with its source/")
    parser.add_argument("format", type=int, help="the format that it stores")
    options = parser.parse_args()
    venv = options.venv.absolute()
    release = Release(venv / "bin" / "python", venv / "source", options.format)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.disable()
    for replace in (rolling, in_place):
        folder = Path(tempfile.mkdtemp(prefix="tidegate-upgrade-"))
        print(f"{replace.__doc__} Logs are in {folder}", flush=True)
        if problems := upgrade(folder, release, replace):
            sys.exit("\n".join(f"BROKEN: {problem}" for problem in problems[:50]))
        print("Nothing was lost or doubled.\n")
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
