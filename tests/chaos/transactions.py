"""Has real brokers tear a node's transaction or leave it hanging, again and again, under load.

A tear: the coordinator dies with a commit that only it knows, and restarts within its session.
A hang: on Kafka 4.4.0, the only replica of some partitions is fenced just before a commit. Every
other time the node is replaced as well, so that the hang must be named and then ended by hand.
"""

import argparse
import logging
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from pathlib import Path
from unittest.mock import patch

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.chaos import verdict
from tests.chaos.__main__ import conclude, say
from tests.chaos.app import MARKS, app
from tests.chaos.fleet import Fleet
from tests.chaos.load import Load
from tests.support.brokers import Cluster
from tests.support.markers import end_open_transactions
from tests.support.processes import ThreadNode
from tests.support.waiting import wait_until
from tidegate.infra.ports import LOOPBACK
from tidegate.topology.kafka.commit import Commit
from tidegate.topology.settings import Settings
from tidegate.topology.state_dir import StateDir

NAMED_WITHIN_SECONDS = 60
TRIES_FOR_EACH = 3
_REAL_COMMIT = Commit._commit


class Stage:
    """The cluster, and the node in this process whose commits are ambushed."""

    def __init__(self, cluster, fleet):
        self.cluster, self.fleet = cluster, fleet
        self._disks = count(1)
        self.start_node()

    def start_node(self):
        disk = self.fleet.folder / f"victim-{next(self._disks)}"
        with StateDir(disk) as folder:
            self._transactional_id = f"{app.name}.{folder.identity().id}"
        self.node = ThreadNode(app.catalog, replace(self.fleet.settings, state_dir=disk))

    def coordinator(self):
        hashed = reduce(lambda at, char: (31 * at + ord(char)) % 2**32, self._transactional_id, 0)
        partition = min(hashed, 2**32 - hashed) % 3  # Java's hash of a string, without its sign
        return self.cluster.leader_of("__transaction_state", partition)

    def ambush(self, before_commit):
        """Call it when a transaction of several partitions is flushed. Returns once it has."""
        sprung = threading.Event()

        def commit(self):
            self._producer.flush(10)
            if len(self._ends) > 1 and not sprung.is_set():
                before_commit(self._ends)
                sprung.set()
            _REAL_COMMIT(self)

        with patch.object(Commit, "_commit", commit):
            assert sprung.wait(180), "the node commits nothing"

    def said(self, words):
        """How often the nodes have logged these words."""
        return sum(path.read_text().count(words) for path in self.fleet.folder.glob("node*.log"))


def tear(stage, load, _number):
    repairs, coordinator = stage.said("Kafka tore"), stage.coordinator()
    followers = [each for each in stage.cluster.members if each is not coordinator]

    def freeze_followers(_):
        for follower in followers:
            follower.freeze()
        time.sleep(1.5)  # until their last fetches have been answered

    stage.ambush(freeze_followers)
    time.sleep(0.4)
    coordinator.kill()
    with ThreadPoolExecutor() as pool:
        started = pool.submit(coordinator.start)
        # The followers are the controllers too, so its session lasts however slowly Java starts.
        wait_until(lambda: started.done() or _listens(coordinator), 120, "its controller")
        for follower in followers:
            follower.thaw()
        started.result()
    recover(stage, load)
    return stage.said("Kafka tore") > repairs and "torn, and repaired"


def _listens(broker):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, broker._controller_port)) == 0


def hang(stage, load, number):
    noticed, coordinator, frozen = stage.said("a transaction hangs"), stage.coordinator(), []
    topics = [f"{app.name}.{short}.1" for short in ("commands", "changelog")]
    shards = [(topic, n) for topic in topics for n in range(stage.fleet.settings.partitions)]
    leaders = {shard: stage.cluster.leader_of(*shard) for shard in shards}
    admin = AdminClient({"bootstrap.servers": coordinator.address, "log_level": 0})

    def freeze_a_leader(written):
        for shard in [it for it in written if leaders.get(it) not in (None, coordinator)][:1]:
            leaders[shard].freeze()
            frozen.append(leaders[shard])
            with suppress(AssertionError):  # a busy machine may not say so, and by then it is
                wait_until(partial(_has_no_leader, admin, *shard), 15)

    stage.ambush(freeze_a_leader)
    if not frozen:
        return False
    time.sleep(5)  # for the coordinator to pass over its partitions
    if by_hand := number % 2 == 1:
        stage.node._stop.set()
    frozen[0].thaw()
    back = time.monotonic()
    if by_hand:
        stage.node.stop()
        stage.start_node()
        engine = wait_until(lambda: stage.node.node._engine, 60, "the new node")
        watch = engine.recovery.watch
        wait_until(lambda: watch.hangs or engine.ready, 180, "the hang to be named")
        seconds = time.monotonic() - back
        while not engine.ready:
            for each in watch.hangs:
                say(str(each))
                assert each.offset is not None, "the group's offsets are replicated"
                leader = stage.cluster.leader_of(each.topic, each.partition)
                end_open_transactions(leader.address, each.topic, each.partition, commit=False)
            assert time.monotonic() < back + 240, "the remedy did not help"
            time.sleep(3)
        assert seconds < NAMED_WITHIN_SECONDS, f"the hang was named after {seconds:.0f} s"
        how = f"named {seconds:.0f} s after the broker was back, and ended by hand"
    recover(stage, load)
    if not by_hand:
        how = f"ended by the node; work went on {time.monotonic() - back:.0f} s after the broker"
    return stage.said("a transaction hangs") > noticed and f"hung, {how}"


def _has_no_leader(admin, topic, partition):
    with suppress(KafkaException):  # it may have asked the frozen one
        return admin.list_topics(topic, 1).topics[topic].partitions[partition].leader < 0


def recover(stage, load):
    stage.cluster.wait_until_whole()
    commits, outcomes = stage.node.commits + 10, load.outcomes + 10

    def at_work():
        stage.fleet.check()
        assert stage.node.error is None, stage.node.error
        return stage.node.commits >= commits and load.outcomes >= outcomes

    wait_until(at_work, 600, "work to go on")


def run(folder, fault, times):
    """Returns all that went wrong."""
    marks_path, struck = folder / "marks.jsonl", 0
    with ExitStack() as stack:
        if fault is tear:
            cluster = Cluster(folder, {"broker.session.timeout.ms": 50_000})
        else:
            cluster = Cluster(folder, version="4.4.0")
        stack.enter_context(cluster)
        settings = Settings(cluster.address, folder, 4, 3 if fault is tear else 1, encoding="json")
        fleet = stack.enter_context(Fleet(settings, {MARKS: str(marks_path)}))
        fleet.create_topics()
        fleet.add("node"), fleet.add("worker")
        stage = Stage(cluster, fleet)
        stack.callback(lambda: stage.node.stop())
        with Load(settings, 0, 6, most_open=150) as load:
            recover(stage, load)
            for attempt in range(1, TRIES_FOR_EACH * times + 1):
                result = fault(stage, load, struck)
                say(f"try {attempt}: {result or 'Kafka kept it whole'}")
                if (struck := struck + bool(result)) == times:
                    break
            verdict.drain(load, fleet)
        stage.node.stop()
        for member in fleet.members:
            member.stop()
        too_few = [f"only {struck} of {times} were provoked"] if struck < times else []
        return [*load.errors, *verdict.judge(fleet, marks_path, say), *too_few]


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos.transactions", description=__doc__)
    parser.add_argument("fault", choices=["tear", "hang"])
    parser.add_argument("--times", type=int, default=5)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="tidegate-transactions-"))
    logging.basicConfig(
        filename=folder / "node-victim.log", level=logging.INFO, format="%(asctime)s %(message)s"
    )
    say(f"logs in {folder}")
    attempt = partial(run, folder, {"tear": tear, "hang": hang}[options.fault], options.times)
    conclude(attempt, folder, "It", f"no promise was broken by {options.times} of them")


if __name__ == "__main__":
    main()
