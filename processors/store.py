"""The tables of one partition. A table's code leads its keys, and is part of the stored format."""

from typing import Any

from tidegate.processors import rows
from tidegate.processors.run_sets import RunSets
from tidegate.processors.tables import Backing, ByTime, Change, Queues, Table
from tidegate.schemas.commands import Command, Request, Subscriber
from tidegate.schemas.effects import ANY_COMMAND
from tidegate.schemas.plan import Plan
from tidegate.schemas.starts import RoutedEvent
from tidegate.schemas.tasks import Entry, WorkerInfo

ONLY = "."  # the key of a table that has one row, and the group of a queue that has one group


class Tables:
    """Unless a comment says otherwise, a key or group starts with an address."""

    def __init__(self, backing: Backing, cache_rows: int) -> None:
        self._parts: list[Table[Any] | Queues[Any]] = []

        def table(code: str, kind: Any, cached: bool = True) -> Any:
            self._parts.append(Table(code, kind, backing, cache_rows * cached))
            return self._parts[-1]

        def by_time(code: str, kind: Any, cached: bool = True) -> Any:
            self._parts.append(ByTime(code, kind, backing, cache_rows * cached))
            return self._parts[-1]

        def queues(code: str, kind: Any, cached: bool = True) -> Any:
            self._parts.append(Queues(code, kind, backing, cache_rows * cached))
            return self._parts[-1]

        # The partition's own: one row or one group each.
        self.metas: Table[rows.Meta] = table("M", rows.Meta, False)
        self.plans: Table[Plan] = table("P", Plan, False)
        self.pause_sets: Table[dict[str, rows.Pause]] = table("Z", dict[str, rows.Pause], False)
        self.rosters: Table[dict[str, WorkerInfo]] = table("W", dict[str, WorkerInfo], False)
        self.timers: Queues[Command] = queues("T", ANY_COMMAND)
        self.deadlines: Queues[Command] = queues("D", ANY_COMMAND)
        self.spill: Queues[Command] = queues("L", ANY_COMMAND)
        # Starts.
        self.starts: Table[rows.Waiting] = table("s", rows.Waiting)
        self.fates: Table[rows.Fate] = table("f", rows.Fate, False)
        self.gates: Queues[str] = queues("g", str)
        self.jobs: ByTime[rows.Job] = by_time("j", rows.Job)
        self.held: Queues[str] = queues("z", str)  # by pause; each row is a job's id
        # Controls.
        self.bursts: Table[rows.Burst] = table("d", rows.Burst)
        self.batches: Table[str] = table("b", str)
        self.claims: Table[rows.Claimant] = table("c", rows.Claimant, False)
        self.rates: Table[list[rows.RatePage]] = table("l", list[rows.RatePage])
        self.rate_pages: Table[list[int]] = table("p", list[int])
        self.slots: Table[rows.Slot] = table("o", rows.Slot)
        self.buckets: Table[rows.Bucket] = table("k", rows.Bucket)
        self.crowded: Table[bool] = table("K", bool, False)  # the buckets that have a queue
        self.queue: Queues[rows.Ticket] = queues("q", rows.Ticket)
        self.holders: Queues[rows.Ticket] = queues("h", rows.Ticket)  # beyond a bucket's own
        self.spent: Queues[int] = queues("t", int)
        self.calendars: Table[rows.Calendar] = table("C", rows.Calendar)
        # Events.
        self.events: Queues[RoutedEvent] = queues("e", RoutedEvent, False)
        self.event_ids: Table[bool] = table("E", bool, False)
        self.subscribers: Queues[Subscriber] = queues("u", Subscriber, False)
        # Runs.
        self.runs: ByTime[rows.Run] = by_time("r", rows.Run)
        self.ended: ByTime[rows.Run] = by_time("x", rows.Run, False)
        self.inputs: Table[rows.Input] = table("i", rows.Input, False)
        self.journal: Queues[Entry] = queues("n", Entry, False)
        self.waits: Queues[rows.Wait] = queues("w", rows.Wait)
        self.children: Queues[rows.Child] = queues("y", rows.Child, False)
        self.inboxes: Queues[Request] = queues("m", Request, False)
        self.ready: Queues[str] = queues("R", str)  # by lane; each row is a run's id
        self.budgets: Queues[str] = queues("B", str, False)  # by budget; likewise
        self.assigned = RunSets(queues("A", list[str]))  # by worker
        # Requests.
        self.seen_requests: Table[rows.SeenRequest] = table("a", rows.SeenRequest, False)
        self.gatherings: Table[rows.Gathering] = table("G", rows.Gathering, False)

    def tables(self) -> dict[str, Table[Any]]:
        plain = [part.table if isinstance(part, Queues) else part for part in self._parts]
        return {each.code: each for each in plain}

    def flush(self) -> list[Change]:
        changes: list[Change] = []
        for part in self._parts:
            part.flush(changes)
        return changes
