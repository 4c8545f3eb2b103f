"""Follows what the nodes commit: the messages that were handled, and each run's rows."""

import json
import re
from collections import Counter, defaultdict

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.entities.app import app
from tests.support.plain_kafka import PlainKafka
from tidegate.processors.store import Tables
from tidegate.schemas.keys import PLACE
from tidegate.topology.memory import MemoryBacking

_SCHEMA = Tables(MemoryBacking(), 0)
_OF_A_RUN = (_SCHEMA.runs, _SCHEMA.inputs, _SCHEMA.journal, _SCHEMA.waits, _SCHEMA.inboxes)
_CODES = {getattr(it, "table", it).code for it in _OF_A_RUN}
_TRANSIENT = _CODES | {it.code for it in (_SCHEMA.bulk, _SCHEMA.singletons, _SCHEMA.starts)}


def _run_of(code, key):
    if code == _SCHEMA.runs.code:
        return key[-PLACE:] + key[:-PLACE]
    return re.match("[0-9a-f]+", key)[0]


class Tally:
    def __init__(self, brokers):
        kafka = PlainKafka(brokers)
        shorts = "|".join(("ledger", "outcomes", "dead-letters", "changelog.*"))
        topics = [it for it in kafka.topics() if re.fullmatch(rf"{app.name}\.({shorts})", it)]
        self._consumer = Consumer(
            kafka.config | {"group.id": "tally", "enable.auto.commit": False, "log_level": 0}
        )
        self._consumer.assign(
            [TopicPartition(it, n, OFFSET_BEGINNING) for it in topics for n in kafka.partitions(it)]
        )
        self.steps = defaultdict(list)  # by entity, the numbers in its recorded steps
        self.outputs = defaultdict(list)  # by entity, the numbers in its runs' outputs
        self.notes, self.problems = Counter(), []
        self.runs = 0
        self._sizes = {}  # of the rows in `_TRANSIENT`
        self._rows, self._bytes = Counter(), Counter()  # by run
        self.most_rows = self.most_bytes = 0  # of any run, since the caller last cleared them

    def close(self):
        self._consumer.close()

    @property
    def handled(self):
        return self.notes["step"]

    def rows_left(self):
        return Counter(chr(key[0]) for _, key in self._sizes)

    def poll(self):
        for message in self._consumer.consume(5000, 0.05):
            if message.error() is None:
                short = message.topic().split(".")[1]
                if short.startswith("changelog"):
                    self._row(message.partition(), message.key(), message.value())
                else:
                    self._output(short, json.loads(message.value()))

    def _output(self, topic, record):
        if topic == "ledger":
            self.notes[record["type"]] += 1
            if record["type"] == "step":
                key, n = map(int, record["detail"]["name"].split(":"))
                self.steps[key].append(n)
        elif record.get("status") == "succeeded":
            self.runs += 1
            for span in record["output"]["spans"]:
                self.outputs[record["output"]["key"]] += range(*span)
        else:
            self.problems.append(f"{topic} has {record}")

    def _row(self, partition, key, value):
        if (code := chr(key[0])) not in _TRANSIENT:
            return
        before = self._sizes.pop((partition, key), 0)
        if value is not None:
            self._sizes[partition, key] = len(value)
        if code in _CODES:
            run = _run_of(code, key.decode()[1:])
            self._rows[run] += (value is not None) - bool(before)
            self._bytes[run] += len(value or b"") - before
            self.most_rows = max(self.most_rows, self._rows[run])
            self.most_bytes = max(self.most_bytes, self._bytes[run])
