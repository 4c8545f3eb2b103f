"""Steady traffic for the chaos app, and an external executor. It counts what is still open."""

import json
import math
import random
import threading
import time
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from tests.chaos.app import app
from tidegate.topology.kafka import clients

WORKFLOWS = (
    *("durable", "durable", "debounced", "debounced", "batched", "batched", "limited"),
    *("throttled", "once", "skipping", "evicting", "saga", "parent", "outside"),
)
COLLAPSING = ("once", "skipping", "debounced")  # a flood of these makes few runs
FLOOD_EVERY = 25  # starts
FOLLOWED = ("receipts", "admissions", "outcomes")


class Load:
    """Entering starts it, and `taper` ends the new starts. The topics must exist.

    It holds back while `most_open` starts and runs are open, so that a slow machine can drain.
    Now and then `flood` more starts come at once, so that nodes overlap their commits.
    """

    def __init__(
        self, settings, seed, per_second, workflows=WORKFLOWS, most_open=math.inf, flood=0
    ):
        self._most_open, self._flood = most_open, flood
        self._settings, self._per_second, self._workflows = settings, per_second, workflows
        self._random = random.Random(seed)
        self._producer = clients.producer(settings, tuning={"retry.backoff.ms": 50})
        self.sent, self.outcomes = 0, 0
        self.unanswered = set()  # starts with no receipt yet
        self.live = {}  # by run and generation: admissions less outcomes, which may come first
        self.errors = []
        self._tapering, self._ended = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=self._guarded, args=(job,), daemon=True)
            for job in (self._send_steadily, self._follow)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._tapering.set()
        self._ended.set()
        for thread in self._threads:
            thread.join(30)
        self._producer.purge()
        self._producer.poll(0)

    def taper(self):
        self._tapering.set()
        self._threads[0].join()
        self._control("pause", "tick", workflow="tick")
        self._control("unpause", "throttled", workflow="throttled")

    @property
    def open(self):
        return len(self.unanswered) + len(self.live)

    @property
    def drained(self):
        return not (self.open or len(self._producer))

    def _guarded(self, job):
        try:
            job()
        except Exception as error:
            self.errors.append(f"the load stopped: {error!r}")

    def _send_steadily(self):
        due, number, flood_at = time.monotonic(), 0, FLOOD_EVERY
        while not self._tapering.wait(due - time.monotonic()):
            due += 1 / self._per_second
            if self.open < self._most_open:
                self._send_one(number)
                number += 1
            if number >= flood_at and self.open < self._flood:
                flood_at = number + FLOOD_EVERY
                for extra in range(self._flood):
                    self._start(self._random.choice(COLLAPSING), f"f{number}-{extra}", number)

    def _start(self, workflow, start_id, number):
        chance = self._random.random
        # The documents in use move on, as real keys do, so old ones must be forgotten.
        doc = number // 100 * 6 + self._random.randrange(6)
        job = {"tenant": f"t{doc % 4}", "doc": f"d{doc}", "n": number}
        start = {"workflow": workflow, "id": start_id, "payload": job}
        if chance() < 0.1:
            start["delay"] = 2
        self.unanswered.add(start_id)
        self.sent += 1
        for _ in range(2 if chance() < 0.05 else 1):
            self._send("starts", job["doc"], start)
        return job

    def _send_one(self, number):
        chance = self._random.random
        workflow, start_id = self._random.choice(self._workflows), f"s{number}"
        job = self._start(workflow, start_id, number)
        target = {"workflow": workflow, "start_id": start_id}
        if chance() < 0.04:
            self._control("cancel", start_id, **target)
        if chance() < 0.5 and workflow == "parent":
            self._control("signal", start_id, name="go", payload=job, **target)
        if chance() < 0.03:
            self._send("events", job["doc"], {"name": "deleted", "payload": job})
        if number % 200 in (100, 130):
            op = "pause" if number % 200 == 100 else "unpause"
            self._control(op, "throttled", workflow="throttled")

    def _control(self, op, key, **fields):
        self._send("controls", key, {"op": op, **fields})

    def _send(self, topic, key, value):
        name = f"{app.name}.{topic}"
        self._producer.produce(name, json.dumps(value), key, on_delivery=self._delivered)

    def _delivered(self, error, message):
        if error is not None and not self._ended.is_set():
            self.errors.append(f"Kafka did not take {message.value()}: {error}")

    def _follow(self):
        with closing(clients.consumer(self._settings, "load")) as consumer:
            consumer.assign(
                [
                    TopicPartition(f"{app.name}.{topic}", number, OFFSET_BEGINNING)
                    for topic in FOLLOWED
                    for number in range(self._settings.partitions)
                ]
            )
            while not self._ended.is_set():
                self._producer.poll(0)
                for message in consumer.consume(1000, 0.1):
                    if message.error() is None:
                        self._see(message.topic().partition(".")[2], json.loads(message.value()))

    def _see(self, topic, record):
        if topic == "receipts":
            self.unanswered.discard(record["start_id"])
            return
        run = record["run_id"], record["generation"]
        self.outcomes += topic == "outcomes"
        if balance := self.live.get(run, 0) + (1 if topic == "admissions" else -1):
            self.live[run] = balance
        else:
            del self.live[run]
        # One in five is never reported, and so meets its finish timeout.
        if topic == "admissions" and record["workflow"] == "outside" and record["payload"]["n"] % 5:
            self._control("finish", run[0], run_id=run[0], status="succeeded")
