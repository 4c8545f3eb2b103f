"""A node's metrics. Counters follow committed transactions, and gauges its own partitions.

Label values come from the declarations or from fixed lists, so no input can add a series.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import get_args

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from tidegate.monitoring.families import Labels, counter, gauge, histogram
from tidegate.monitoring.histogram import Histogram
from tidegate.processors import tally
from tidegate.schemas.effects import Effects
from tidegate.schemas.records import (
    DROPPED_BY,
    Admission,
    DeadLetter,
    Outcome,
    OutcomeStatus,
    Receipt,
    ReceiptStatus,
    dropped_by,
)
from tidegate.topology.engine.observer import Vitals

OTHER = "(other)"
MOST_LIMITS = 500  # a step's pool is named while it runs, so the declarations do not bound those
_WAITS_MS = (10, 50, 250, 1000, 5000, 30_000, 120_000, 600_000, 3_600_000, 21_600_000, 86_400_000)
_DELAYS_MS = (5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000)
_OF_LIMITS = {
    "permits": ("permits_in_use", "Units, over all of a limit's keys."),
    "queued": ("limit_queued", "Jobs, steps and waking runs in a limit's queues."),
    "oversize": ("limit_oversize", "Those of them that cost more than the whole limit."),
    "on_hold": ("limit_holds", "Keys of a limit that are on hold."),
    "overrides": ("limit_overrides", "Overrides of a limit."),
}


class NodeMetrics(Collector):
    """The node's thread calls the `Observer` methods, and the server's call `collect`."""

    def __init__(self, workflows: Iterable[str]) -> None:
        self._declared = frozenset(workflows)
        self._lock = threading.Lock()
        # From zero, because Prometheus takes no rate from a series' first value.
        self._starts = self._zeros(get_args(ReceiptStatus))
        self._outcomes = self._zeros(get_args(OutcomeStatus))
        self._dropped = self._zeros(DROPPED_BY)
        self._waits: dict[Labels, Histogram] = {
            (name,): Histogram(_WAITS_MS) for name in (*self._declared, OTHER)
        }
        self._lateness, self._durations = Histogram(_DELAYS_MS), Histogram(_DELAYS_MS)
        self._transactions = self._aborts = self._dead_letters = 0
        self._vitals = Vitals()
        self._limits: set[str] = set()

    def committed(self, effects: Effects, seconds: float, late_ms: Sequence[int]) -> None:
        records = effects.records
        starts = Counter([(r.workflow, r.status) for r in records if type(r) is Receipt])
        outcomes = Counter([(r.workflow, r.status) for r in records if type(r) is Outcome])
        waits: defaultdict[str, list[int]] = defaultdict(list)
        dead_letters, dropped = 0, []
        for record in records:
            if type(record) is Admission:
                waits[record.workflow].append(record.waited_ms)
            elif type(record) is DeadLetter:
                dead_letters += 1
            elif type(record) is Receipt and record.status == "dropped":
                dropped.append((self._workflow(record.workflow), dropped_by(record)))
        with self._lock:
            for total, counts in ((self._starts, starts), (self._outcomes, outcomes)):
                for (workflow, status), count in counts.items():
                    total[self._workflow(workflow), status] += count
            for workflow, waited_ms in waits.items():
                self._waits[self._workflow(workflow),].add(waited_ms)
            self._dropped.update(dropped)
            self._lateness.add(late_ms)
            self._durations.add([seconds * 1000])
            self._transactions += 1
            self._dead_letters += dead_letters

    def aborted(self, reason: str) -> None:
        self._aborts += 1
        self._vitals = Vitals()  # it holds nothing now, and another node may count those rows

    def measured(self, vitals: Vitals) -> None:
        self._vitals = vitals

    def collect(self) -> list[Metric]:
        with self._lock:
            return [*self._totals(), *self._tallies(), *self._share()]

    def _totals(self) -> Iterator[Metric]:
        fate = ("workflow", "status")
        yield counter("starts", "Starts, by their receipt.", fate, self._starts)
        yield counter("dropped", "Starts that were dropped.", ("workflow", "by"), self._dropped)
        yield counter("outcomes", "Generations of runs that ended.", fate, self._outcomes)
        yield counter("dead_letters", "Records of no use.", (), {(): self._dead_letters})
        yield counter("transactions", "Transactions committed.", (), {(): self._transactions})
        yield counter("aborts", "Returns to what is committed.", (), {(): self._aborts})
        yield histogram("wait_seconds", "From arrival to admission.", ("workflow",), self._waits)
        yield histogram("timer_lateness_seconds", "From due to fired.", (), {(): self._lateness})
        yield histogram("transaction_seconds", "Work and commit.", (), {(): self._durations})

    def _tallies(self) -> Iterator[Metric]:
        found: defaultdict[str, Counter[Labels]] = defaultdict(Counter)
        for name, count in self._vitals.tallies.items():
            kind, owner, detail = tally.parts(name)
            if kind in tally.OF_LIMITS:
                found[detail or kind][self._limit(owner),] += count
            else:
                found[kind][self._workflow(owner), detail] += count
        yield gauge("waiting", "Starts that wait.", ("workflow", "control"), found["waiting"])
        yield gauge("runs", "Live runs.", ("workflow", "state"), found["runs"])
        for kind, (name, text) in _OF_LIMITS.items():
            yield gauge(name, text, ("limit",), found[kind])

    def _share(self) -> Iterator[Metric]:
        vitals = self._vitals
        held: dict[Labels, int] = {
            ("working",): len(vitals.partitions),
            ("restoring",): len(vitals.restoring),
        }
        lag: dict[Labels, int] = {(topic,): offsets for topic, offsets in vitals.lag.items()}
        yield gauge("partitions", "Partitions that this node holds.", ("state",), held)
        yield gauge("lag", "Offsets that this node has yet to read.", ("topic",), lag)
        warm = len(vitals.standbys.keys() & vitals.warm)
        copies: dict[Labels, int] = {("warm",): warm, ("cold",): len(vitals.standbys) - warm}
        behind = sum(vitals.standbys.values())
        yield gauge("standbys", "Copies of other nodes' partitions.", ("state",), copies)
        yield gauge("standby_lag", "Offsets that those copies lack.", (), {(): behind})
        yield gauge("warming", "1 until this node may take partitions.", (), {(): vitals.warming})
        yield gauge("workers", "Live workers that this node hears.", (), {(): vitals.workers})

    def _zeros(self, statuses: Iterable[str]) -> Counter[Labels]:
        return Counter(dict.fromkeys(product(self._declared, statuses), 0))

    def _workflow(self, name: str) -> str:
        return name if name in self._declared else OTHER

    def _limit(self, name: str) -> str:
        if len(self._limits) < MOST_LIMITS:
            self._limits.add(name)
        return name if name in self._limits else OTHER
