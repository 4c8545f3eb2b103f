"""The metrics of a worker and of sources, read from what they already count."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from tidegate.monitoring.families import Labels, counter, gauge

if TYPE_CHECKING:
    from tidegate.worker.link import Worker

_SENT_TO = ("starts", "events", "dead-letters")


class WorkerMetrics(Collector):
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker

    def collect(self) -> Iterator[Metric]:
        worker = self._worker
        yield gauge("worker_runs", "Runs in this worker's memory.", (), {(): worker.runs})
        yield gauge("worker_capacity", "The most that it executes.", (), {(): worker.capacity})
        yield counter("worker_leases_lost", "Times it dropped all.", (), {(): worker.leases_lost})
        taken, lost = worker.threads.taken, worker.threads.lost
        threads: dict[Labels, int] = {("working",): taken - lost, ("lost",): lost}
        yield gauge("worker_threads", "Threads in sync steps.", ("state",), threads)


class SourceMetrics(Collector):
    def __init__(self, names: Sequence[str], tally: Counter[tuple[str, str]]) -> None:
        self._names, self._tally = names, tally

    def collect(self) -> Iterator[Metric]:
        names, tally = self._names, self._tally
        read: dict[Labels, int] = {(name,): tally[name, "records"] for name in names}
        sent: dict[Labels, int] = {(n, topic): tally[n, topic] for n in names for topic in _SENT_TO}
        yield counter("source_records", "Records read.", ("source",), read)
        yield counter("source_sent", "What they were turned into.", ("source", "topic"), sent)
