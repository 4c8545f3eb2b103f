"""The memory that large payloads and journals take of a worker and a node."""

import json
import time
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks import app
from benchmarks.app import Bulky
from benchmarks.peers import common
from benchmarks.rig import rig, until
from tidegate.topology.kafka import clients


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


def callers():
    """Each of a batch's 4,000 starts has a caller who awaits its result, of 332 KB."""
    with rig() as on, closing(clients.consumer(on.settings, "callers")) as replies:
        handles = on.client.start_many(app.report, list(range(app.CALLERS)))
        until(lambda: on.count(control="batch") == app.CALLERS, "the batch", interval=1)
        producer = clients.producer(on.settings)
        for n, handle in enumerate(handles):
            request = {"op": "result", "id": f"caller-{n}", "workflow": "report"}
            producer.produce("bench.controls", json.dumps(request | {"start_id": handle.start_id}))
        producer.flush()
        time.sleep(10)  # for the requests to reach their starts
        on.client.start(app.report, -1)  # which fills the batch
        started, answered = time.time(), set()
        partitions = replies.list_topics("bench.replies", 10).topics["bench.replies"].partitions
        replies.assign([TopicPartition("bench.replies", n, OFFSET_BEGINNING) for n in partitions])
        peak = 0
        while len(answered) < app.CALLERS:
            common.require(time.time() < started + 600, f"{len(answered)} callers were answered")
            common.require(on.nodes["node-0"].process.poll() is None, f"node exited at {peak} MB")
            peak = on.peak_megabytes("node")
            messages = replies.consume(50, 0.2)
            answered |= {each.key() for each in messages if len(each) > app.REPORT_BYTES}
        return {"node_peak_mb": on.peak_megabytes("node"), "seconds": time.time() - started}


def gathered():
    """A run gathers 300 steps of 500 KB, and then another as many children. What do they keep?"""
    with rig() as on:
        started = time.time()
        kept = {
            f"{name}_mib": on.client.start(app.gathers, name == "children").result(600) / 2**20
            for name in ("steps", "children")
        }
        return kept | _figures(on, time.time() - started)


def _figures(on, seconds):
    peaks = {f"{role}_peak_mb": on.peak_megabytes(role) for role in ("worker", "node")}
    return {**peaks, "seconds": seconds}
