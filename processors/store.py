"""The tables of one partition, each declared once.

A declaration gives the table's code, its type of row, the module that owns it, the partition that
a row belongs to, and what a row adds to the partition's counts. The code is the first byte of the
table's keys, and so part of the stored format.
"""

from typing import Any, TypeVar

from tidegate.processors import placement, rows
from tidegate.processors.history.rows import RunSummary
from tidegate.processors.placement import Placement, TableSpec
from tidegate.processors.run_sets import RunSets
from tidegate.processors.tables import Backing, ByTime, Change, Queues, Table
from tidegate.schemas.commands import (
    Command,
    EraseRound,
    FanOut,
    Regather,
    Relay,
    Request,
    ReserveSingleton,
    Subscribe,
    Subscriber,
    TakeSingleton,
)
from tidegate.schemas.effects import ANY_COMMAND
from tidegate.schemas.plan import Plan
from tidegate.schemas.starts import RoutedEvent
from tidegate.schemas.tasks import Entry, WorkerInfo

R = TypeVar("R")
ONLY = "."  # the key of a table that has one row, and the group of a queue that has one group
HISTORY = "="  # the code of the table whose values a node keeps in a topic


class Tables:
    """A table that is not `cached` keeps no rows in memory from one turn to the next."""

    def __init__(self, backing: Backing, cache_rows: int) -> None:
        self.specs: dict[str, TableSpec] = {}  # by code
        self._parts: list[Table[Any] | Queues[Any]] = []

        def declare(shape: Any, code: str, kind: Any, spec: TableSpec, cached: bool) -> Any:
            assert code not in self.specs, f"two tables have the code {code!r}"
            self.specs[code] = spec
            self._parts.append(shape(code, kind, backing, cache_rows * cached))
            return self._parts[-1]

        def table(code: str, kind: type[R], spec: TableSpec, cached: bool = True) -> Table[R]:
            made: Table[R] = declare(Table, code, kind, spec, cached)
            return made

        def by_time(code: str, kind: type[R], spec: TableSpec, cached: bool = True) -> ByTime[R]:
            made: ByTime[R] = declare(ByTime, code, kind, spec, cached)
            return made

        def queues(code: str, kind: type[R], spec: TableSpec, cached: bool = True) -> Queues[R]:
            made: Queues[R] = declare(Queues, code, kind, spec, cached)
            return made

        def keyed(owner: str, recount: placement.Recount | None = None) -> TableSpec:
            return TableSpec(owner, Placement.KEY, recount)

        def own(owner: str) -> TableSpec:
            return TableSpec(owner, Placement.OWN)

        # The partition's own.
        self.metas = table("M", rows.Meta, own("turn"), cached=False)
        self.tallies = table("#", int, own("tally"), cached=False)
        self.plans = table("P", Plan, own("deploys"), cached=False)
        self.pause_sets = table("Z", dict[str, rows.Pause], own("controls.pause"), cached=False)
        self.live_limit_sets = table("Y", rows.LiveLimits, own("limit_overrides"), cached=False)
        self.rosters = table("W", dict[str, WorkerInfo], own("runs.workers"), cached=False)
        self.timers: Queues[Command] = queues("T", ANY_COMMAND, TableSpec("turn", Placement.TIMER))
        self.deadlines: Queues[Command] = queues(
            "D", ANY_COMMAND, TableSpec("turn", Placement.TIMER)
        )
        self.spill: Queues[Command] = queues("L", ANY_COMMAND, TableSpec("turn", Placement.BACKLOG))

        # Starts.
        self.starts = table("s", rows.Waiting, keyed("starts.stages", placement.count_start))
        self.fates = table("f", rows.Fate, keyed("starts.fates"), cached=False)
        self.deferrals = table(
            "F", rows.Deferral, keyed("deferrals", placement.count_deferral), cached=False
        )
        self.deferred_ids = table("I", str, keyed("deferrals"), cached=False)
        self.repeatable = queues("@", str, TableSpec("source_repeats", Placement.VALUE))
        self.gates = queues("g", str, keyed("starts.gate"))
        self.jobs = by_time(
            "j", rows.Job, TableSpec("starts.jobs", Placement.ID, placement.count_job)
        )
        # Job ids, grouped by the pause that holds them.
        self.held = queues(
            "z", str, TableSpec("controls.pause", Placement.VALUE, placement.count_held)
        )

        # Controls.
        self.bursts = table("d", rows.Burst, keyed("controls.debounce"))
        self.batches = table("b", str, keyed("controls.batch"))
        self.claims = table("c", rows.Claimant, keyed("controls.identity"), cached=False)
        self.rates = table("l", list[rows.RatePage], keyed("controls.rate_limit"))
        self.rate_pages = table("p", list[int], keyed("controls.rate_limit"))
        self.singletons = table("o", rows.SingletonKey, keyed("controls.singleton"))
        self.closed_keys = table("!", bool, keyed("controls.lobby"), cached=False)
        asks: Any = ReserveSingleton | TakeSingleton
        self.lobbies: Queues[ReserveSingleton | TakeSingleton] = queues(
            "v", asks, keyed("controls.lobby"), cached=False
        )
        self.buckets = table("k", rows.Bucket, keyed("permits.buckets", placement.count_permits))
        self.crowded = table("K", str, keyed("permits.queue"), cached=False)
        self.queue = queues("q", rows.Ticket, keyed("permits.queue"))
        self.holders = queues("h", rows.Ticket, keyed("permits.counter"))
        self.spent = queues("t", int, keyed("permits.counter"))
        self.lines = table("Q", rows.FairLine, keyed("permits.shares"))
        self.sums = table("S", int, keyed("permits.sums"))
        self.lenders = table("N", rows.Loan, keyed("permits.loans"))
        self.loans = queues("H", bool, keyed("permits.loans"))
        self.overrides = table(
            "O", rows.Override, keyed("limit_overrides", placement.count_override)
        )
        self.calendars = table("C", rows.Calendar, keyed("schedules"))
        self.schedule_payloads = table("(", bytes, keyed("schedules"), cached=False)
        self.schedule_owners = table(")", str, keyed("requests.schedules"), cached=False)

        # Events.
        self.events = queues("e", RoutedEvent, keyed("events.join"), cached=False)
        self.event_ids = table("E", bool, keyed("events.join"), cached=False)
        self.subscribers = queues("u", Subscriber, keyed("events.join"), cached=False)
        steps: Any = FanOut | Subscribe | Relay
        self.backlogs: Queues[FanOut | Subscribe | Relay] = queues(
            "U", steps, keyed("events.join"), cached=False
        )

        # Runs.
        self.runs = by_time(
            "r", rows.Run, TableSpec("runs.states", Placement.ID, placement.count_run)
        )
        self.ended = by_time("x", rows.Run, TableSpec("runs.states", Placement.ID), cached=False)
        self.inputs = table("i", rows.Input, keyed("runs.admission"), cached=False)
        self.journal = queues("n", Entry, keyed("runs.journal"), cached=False)
        self.waits = queues("w", rows.Wait, keyed("runs.waits"))
        self.children = queues("y", rows.Child, keyed("runs.children"), cached=False)
        self.inboxes = queues("m", Request, keyed("requests.inbox"), cached=False)
        # Large values of children and messages. Each goes with the row that it belongs to.
        self.bulk = table("V", bytes, keyed("runs.children"), cached=False)
        # Run ids, grouped by lane and tenant, by lane, by budget and by worker.
        self.ready = queues("R", str, own("lanes"))
        self.heads = queues("^", str, own("lanes"))
        self.budgets = queues("B", str, TableSpec("runs.waits", Placement.VALUE), cached=False)
        self.assigned = RunSets(
            queues(
                "A",
                list[str],
                TableSpec("runs.dispatch", Placement.EACH_VALUE, placement.count_load),
            )
        )
        self.shares = table("%", rows.Share, own("lanes"))
        self.demands = table("&", rows.Demand, own("lanes"), cached=False)

        # History.
        def filed(owner: str) -> TableSpec:
            return TableSpec(f"history.{owner}", Placement.END)

        self.history = table(HISTORY, bytes, filed("bundles"), cached=False)
        self.summaries = table("$", RunSummary, filed("index"), cached=False)
        self.index = table("*", bool, filed("index"), cached=False)
        self.minute_counts = table("+", dict[int, int], filed("counts"))

        # Requests.
        self.seen_requests = table("a", rows.SeenRequest, keyed("requests.replies"), cached=False)
        self.gatherings = table(
            "G",
            rows.Gathering,
            TableSpec("requests.gather", Placement.KEY, after_move=Regather),
            cached=False,
        )
        self.erasures = table(
            "X",
            rows.Erasure,
            TableSpec("requests.erase", Placement.KEY, after_move=EraseRound),
            cached=False,
        )

    def tables(self) -> dict[str, Table[Any]]:
        """Every table by its code. Of a `Queues`, the plain table beneath it."""
        plain = [part.table if isinstance(part, Queues) else part for part in self._parts]
        return {each.code: each for each in plain}

    def flush(self) -> list[Change]:
        """Encode and return all changes since the last flush."""
        changes: list[Change] = []
        for part in self._parts:
            part.flush(changes)
        return changes
