"""Fresh topics, nodes, a worker and a client, all with default settings."""

import json
import re
import shutil
import sys
import time
import uuid
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, Producer, TopicPartition

from benchmarks import app, kafka
from benchmarks.peers import common
from tidegate import Client
from tidegate.infra.tether import Tethered
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.members import live_members
from tidegate.topology.settings import Settings

CHUNK = 1000  # starts per call of start_many


def until(check, what, timeout=600, interval=0.05):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        common.require(time.monotonic() < deadline, f"timed out waiting for {what}")
        time.sleep(interval)
    return result


@contextmanager
def rig(partitions=12, nodes=1):
    broker = kafka.shared()
    with common.workspace() as folder, ExitStack() as cleanup:
        cleanup.callback(kafka.clear)
        made = Rig(broker, folder, partitions, cleanup)
        try:
            made.start(nodes)
            yield made
        except Exception:
            for log in sorted(folder.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text()[-2000:]}", file=sys.stderr)
            raise


class Rig:
    def __init__(self, broker, folder, partitions, cleanup, which="app"):
        self.broker, self.folder, self._cleanup = broker, folder, cleanup
        self._path, self._name = f"{app.__name__}:{which}", getattr(app, which).name
        self.settings = Settings(broker.address, partitions=partitions)
        self.client = cleanup.enter_context(Client(getattr(app, which), broker.address))
        self.nodes = {}

    def beside(self, which):
        """Another app of `benchmarks.app`, with a node and a worker, for as long as this one."""
        (folder := self.folder / which).mkdir()
        other = Rig(self.broker, folder, self.settings.partitions, self._cleanup, which)
        other.start(1)
        return other

    def start(self, nodes):
        for number in range(nodes):
            self.start_node(f"node-{number}")
        self.start_worker()
        self.wait_for_nodes(nodes)
        self._codec = clients.codec(self._name, self.settings)

    @cached_property
    def _outcomes(self):
        consumer = self._cleanup.enter_context(closing(clients.consumer(self.settings, "bench")))
        topic, partitions = f"{self._name}.outcomes", range(self.settings.partitions)
        consumer.list_topics(topic, 10)
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in partitions])
        return consumer

    def _spawn(self, name, role, *flags):
        command = [sys.executable, "-m", "tidegate", role, self._path]
        command += ["--brokers", self.broker.address, *map(str, flags)]
        child = Tethered(command, self.folder / f"{name}.log")
        self._cleanup.callback(child.stop, 10)
        return child

    def start_node(self, name):
        flags = ["--state-dir", self.folder / name, "--partitions", self.settings.partitions]
        self.nodes[name] = self._spawn(name, "node", *flags)

    def start_worker(self, *flags):
        self.worker = self._spawn("worker", "worker", *flags)

    def wipe(self, name):
        shutil.rmtree(self.folder / name)

    def wait_for_nodes(self, count):
        def shared():
            members = live_members(self._name, self.settings)
            shares = [len(node.partitions) for node in members.nodes if node.partitions]
            warm = sum(len(node.standbys.keys() & node.warm) for node in members.nodes)
            whole = (len(shares), sum(shares)) == (count, partitions)
            return members.workers and whole and (count == 1 or warm == partitions)

        partitions, log = self.settings.partitions, self.folder / "node-0.log"
        until(lambda: "working on" in log.read_text(), "the topics")
        until(shared, f"{count} nodes", interval=0.2)

    def send(self, workflow, payloads):
        payloads = iter(payloads)
        while chunk := list(islice(payloads, CHUNK)):
            self.client.start_many(workflow, chunk)

    @cached_property
    def _producer(self):
        return Producer({"bootstrap.servers": self.broker.address, "enable.idempotence": True})

    def produce(self, workflow, payloads, keyed=False):
        """As a program that knows nothing of Tidegate: JSON, with ids of its own."""
        starts = ({"workflow": workflow, "id": str(uuid.uuid4()), "payload": it} for it in payloads)
        self.produce_starts(starts, keyed)

    def produce_starts(self, starts, keyed=False):
        topic = f"{self._name}.starts"
        for number, start in enumerate(starts):
            key = start["payload"]["key"] if keyed else None
            self._producer.produce(topic, json.dumps(start), key)
            if number % CHUNK == CHUNK - 1:
                self._producer.poll(0)
                while len(self._producer) > 20 * CHUNK:
                    self._producer.poll(0.05)
        common.require(self._producer.flush(60) == 0, "starts were not delivered")

    def collect(self, count):
        """When a read-committed consumer had so many more outcomes, and then those."""
        messages, deadline = [], time.monotonic() + 600
        while len(messages) < count:
            common.require(time.monotonic() < deadline, f"{len(messages)} of {count} outcomes")
            messages += self._outcomes.consume(min(5000, count - len(messages)), 0.02)
        finished = time.time()
        outcomes = [self._codec.read_output("outcomes", each.value()) for each in messages]
        common.require(all(each.status == "succeeded" for each in outcomes), "a run failed")
        common.require(len({each.run_id for each in outcomes}) == count, "an outcome is doubled")
        return finished, outcomes

    def outcomes_so_far(self):
        """Those that have come since the last call. It does not wait."""
        messages = self._outcomes.consume(100_000, 0)
        return [self._codec.read_output("outcomes", each.value()) for each in messages]

    def touch_every_partition(self):
        """Returns once each partition has started and ended a run."""
        count = 10 * self.settings.partitions
        self.send(app.plain, [app.Item(n=-1)] * count)
        self.collect(count)

    def skip_outcomes(self):
        """Those so far, so that `collect` gets only later ones."""
        ends = self._outcomes.assignment()
        for each in ends:
            each.offset = self._outcomes.get_watermark_offsets(each, 30)[1]
        self._outcomes.assign(ends)

    def count(self, since=None, **fields):
        items = self.client.list("counts", since=since, timeout=300).result["items"]
        return sum(each["count"] for each in items if fields.items() <= each.items())

    def processes(self):
        return {
            "node": [psutil.Process(each.process.pid) for each in self.nodes.values()],
            "worker": [psutil.Process(self.worker.process.pid)],
            "broker": [psutil.Process(self.broker.pid)],
        }

    def cpu_seconds(self):
        return {
            role: sum(sum(each.cpu_times()[:2]) for each in group)
            for role, group in self.processes().items()
        }

    def megabytes(self, role):
        return self.processes()[role][0].memory_info().rss / 1e6

    def peak_megabytes(self, role):
        statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in self.processes()[role]]
        return max(int(re.search(r"VmHWM:\s*(\d+) kB", it)[1]) for it in statuses) * 1024 / 1e6

    def kafka_bytes(self, topic=""):
        folders = self.broker.data_dir.glob(f"kafka/{self._name}.{topic}*")
        live = [each for each in folders if not each.name.endswith("-delete")]
        return sum(log.stat().st_size for each in live for log in each.glob("*.log"))
