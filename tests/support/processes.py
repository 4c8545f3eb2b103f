"""An app on a real broker, with nodes and workers that a test can stop, kill and freeze."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from tests.support.fault_app import make_app
from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate.schemas.errors import TidegateError
from tidegate.schemas.records import OUTPUTS
from tidegate.topology.kafka import clients, provision
from tidegate.topology.kafka.members import live_members
from tidegate.topology.node import Node
from tidegate.topology.settings import Settings
from tidegate.topology.topics import CREATED, PER_EPOCH

ROOT = Path(__file__).parents[2]
APP = "tests.support.fault_app:app"


class Process:
    """`tidegate ARGUMENTS`, with all its output in a file."""

    def __init__(self, arguments, log_path, env=None, cwd=ROOT, python=sys.executable, **options):
        self._log_path = log_path
        with open(log_path, "wb") as log:
            self.popen = subprocess.Popen(
                [python, "-m", "tidegate", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env={**os.environ, **(env or {})},
                **options,
            )

    @property
    def output(self):
        return self._log_path.read_text()

    @property
    def running(self):
        return self.popen.poll() is None

    def wait(self):
        return self.popen.wait(90)

    def stop(self):
        self.popen.terminate()
        assert self.wait() == 0, self.output

    def kill(self):
        self.popen.kill()
        self.wait()

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)


class ThreadNode:
    """A node in this process, which starts sooner and can be patched. It keeps its own history."""

    def __init__(self, catalog, settings):
        self.node = Node(catalog, settings, observer=self)
        self.error, self.aborts, self.commits = None, [], 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def committed(self, effects, seconds, late_ms):
        self.commits += 1

    def aborted(self, reason):
        self.aborts.append(reason)

    def measured(self, vitals):
        pass

    def ready(self):
        wait_until(lambda: self.node.ready.is_set() or self.error, 60, "the node to be ready")
        if self.error:
            raise self.error
        return self

    def failure(self):
        return str(wait_until(lambda: self.error, 60, lambda: f"an error, not {self.aborts[-1:]}"))

    def stop(self):
        self._stop.set()
        self._thread.join(60)
        assert not self._thread.is_alive()

    def _run(self):
        try:
            self.node.run(self._stop)
        except Exception as error:
            self.error = error


class Deployment:
    """One app of its own on `brokers`. Leaving the `with` block ends all that it started."""

    def __init__(self, brokers, folder, partitions=4, app_path=APP):
        self._app_path = app_path
        self.name = f"t{uuid.uuid4().hex[:8]}"
        self.app = make_app(self.name)
        self.kafka = PlainKafka(brokers)
        # Or a node tries three replicas and then two, and lists all of Kafka's topics each time.
        replicas = None if "," in brokers else 1
        self._base = Settings(
            brokers, Path(folder), partitions, replication_factor=replicas, encoding="json"
        )
        self._producer = clients.producer(self._base)
        self._cleanup = ExitStack()
        self._processes, self._threads = [], []
        self._reader = None
        self._seen = defaultdict(list)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self._cleanup.close()
        for process in self._processes if failure else ():
            print(f"--- {' '.join(process.popen.args[2:])}\n{process.output[-3000:]}")

    def settings(self, disk="a", **changes):
        return replace(self._base, state_dir=self._base.state_dir / disk, **changes)

    def topic(self, short):
        return f"{self.name}.{short}"

    def create_topics(self):
        provision.ensure_topics(clients.connect(self._base), self.name, self._base)

    def command(self, name, *flags, **options):
        log_path = self._base.state_dir / f"{name}-{len(self._processes)}.log"
        arguments = [name, self._app_path, "--brokers", self._base.brokers, *flags]
        process = Process(arguments, log_path, {"TIDEGATE_TEST_APP": self.name}, **options)
        self._processes.append(process)
        self._cleanup.callback(process.kill)
        return process

    def node(self, disk="a", *flags, **options):
        layout = ["--partitions", self._base.partitions, "--encoding", "json"]
        if replicas := self._base.replication_factor:
            layout += ["--replication-factor", replicas]
        folder = self.settings(disk).state_dir
        return self.command("node", "--state-dir", folder, *layout, *flags, **options)

    def worker(self):
        return self.command("worker")

    def thread_node(self, disk="a", app=None, **changes):
        node = ThreadNode((app or self.app).catalog, self.settings(disk, **changes))
        self._threads.append(node)
        self._cleanup.callback(node.stop)
        return node

    def members(self):
        return live_members(self.name, self._base)

    def wait_for_nodes(self, count, partitions=None):
        """Until that many share all the partitions, each with some."""

        def shared():
            shares = [node.partitions for node in self.members().nodes]
            whole = sorted(sum(shares, [])) == list(range(partitions or self._base.partitions))  # noqa: RUF017
            return len(shares) == count and all(shares) and whole

        wait_until(shared, 60, lambda: f"{count} nodes: {self.members()}")

    def send(self, short, *values, key=None, partition=-1):
        for value in values:
            data = value if isinstance(value, bytes) else json.dumps(value).encode()
            self._producer.produce(self.topic(short), data, key, partition)
        assert self._producer.flush(60) == 0

    def start(self, workflow, start_id, delay=None, **payload):
        start = {"workflow": workflow, "id": start_id, "payload": payload, "delay": delay}
        self.send("starts", start, key="one")

    def seen(self, short, **fields):
        """The committed records of a public topic so far that have these fields."""
        while messages := self._outputs().consume(5000, 0.01):
            for message in messages:
                if message.error() is None:
                    self._seen[message.topic()].append(json.loads(message.value()))
        records = self._seen[self.topic(short)]
        return [record for record in records if fields.items() <= record.items()]

    def wait_for(self, short, count=1, timeout=60, **fields):
        def arrived():
            for node in self._threads:
                if node.error is not None and not isinstance(node.error, TidegateError):
                    raise node.error
            return len(self.seen(short, **fields)) >= count

        wait_until(
            arrived,
            timeout,
            lambda: f"{count} of {short} with {fields}; saw {len(self.seen(short, **fields))}",
        )
        return self.seen(short, **fields)

    def all_of(self, short):
        """Read afresh to the topic's end, so that nothing doubled can be missed."""
        return [json.loads(each.value()) for each in self.kafka.read(self.topic(short))]

    def assert_settled_once(self, start_ids):
        """Each start gets exactly one receipt, and each admission exactly one outcome."""
        receipts = self.wait_for("receipts", len(start_ids), timeout=120)
        runs = {receipt["run_id"] for receipt in receipts if receipt["status"] == "admitted"}
        self.wait_for("outcomes", len(runs), timeout=120)
        assert Counter(each["start_id"] for each in self.all_of("receipts")) == Counter(start_ids)
        assert Counter(each["run_id"] for each in self.all_of("admissions")) == Counter(runs)
        assert Counter(each["run_id"] for each in self.all_of("outcomes")) == Counter(runs)
        assert self.all_of("dead-letters") == []

    def _outputs(self):
        if self._reader is None:
            for short in set(CREATED) - set(PER_EPOCH):
                wait_until(partial(self.kafka.partitions, self.topic(short)), 60, short)
            self._reader = self._cleanup.enter_context(closing(clients.consumer(self._base, "t")))
            for short in OUTPUTS:  # or it looks up the leaders up to a second later
                self._reader.list_topics(self.topic(short), 30)
            self._reader.assign(
                [
                    TopicPartition(self.topic(short), number, OFFSET_BEGINNING)
                    for short in OUTPUTS
                    for number in range(self._base.partitions)
                ]
            )
        return self._reader
