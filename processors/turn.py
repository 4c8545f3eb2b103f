"""What a processor may use: the partition's clock, its tables, and the ways to cause effects.

Every handler is given the partition's `Turn`, and touches nothing else. So a turn's result depends
only on the stored rows, the clock and the commands, and a replay gives the same result.

A command to this partition is handled after the one that sent it, never inside it. If a command
sets off too much work, the rest is stored in `spill`, and later commands to this partition queue
behind it.

Invariants:
- The clock never goes back, and stands still during a turn.
- A serial number is given out once.
- A timer's handle begins with its due time, so handles sort in the order that they come due.
"""

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from tidegate.processors import tally
from tidegate.processors.agenda import Agenda
from tidegate.processors.crews import Crews
from tidegate.processors.lanes import Lanes
from tidegate.processors.rows import LiveLimits, Meta
from tidegate.processors.store import ONLY, Tables
from tidegate.processors.tables import Backing
from tidegate.schemas.asks import AnyAsk
from tidegate.schemas.commands import Command, Forget, Relay
from tidegate.schemas.effects import Effects, load_command
from tidegate.schemas.keys import EVERYWHERE, PLACE, partition_of
from tidegate.schemas.limits import KIB
from tidegate.schemas.plan import Plan
from tidegate.schemas.records import EventRecord, LedgerEntry, Output
from tidegate.schemas.stored import dump
from tidegate.schemas.tasks import AnyNotice

CHUNK = 64  # rows that one command may work through; a further command does the rest
SHARE = 16 * CHUNK  # the same in units of work, where rows may be large: 4 MiB
INLINE_BYTES = KIB  # a larger value goes to `bulk`, where many rows of its kind are read together
_BREAK_MS = 10_000  # between two turns; a longer one is an outage
_MOST_SPANS = 16

Guard = Callable[["Turn", Command], None]


class Turn(Tables):
    """One partition's tables and clock, and the effects of the turn that is under way."""

    def __init__(self, number: int, partitions: int, backing: Backing, cache_rows: int) -> None:
        super().__init__(backing, cache_rows)
        self.number, self.partitions = number, partitions
        self.meta = self.metas.get(ONLY) or Meta()
        self.plan = self.plans.get(ONLY) or Plan()
        self.pauses = self.pause_sets.get(ONLY) or {}
        self.live_limits = self.live_limit_sets.get(ONLY) or LiveLimits()
        self.workers = self.rosters.get(ONLY) or {}
        self.folded = dict(self.tallies.scan("", 2**31))
        self.lanes = Lanes(self, self.meta, self.folded)
        self.crews = Crews(self.lanes, self.workers, self.plan)
        self.now_ms = self.meta.clock_ms
        self.effects = Effects(partitions)
        self.local: deque[Command] = deque()
        self.guard: Guard | None = None  # if set, it makes this turn's calls of handlers
        self.work = 0  # one per command, row of a loop or 4 KiB; the same on every replay
        for table in self.tables().values():
            table.meter = weakref.proxy(self)  # no cycle, since a node seldom looks for those
        self.timer_agenda, self.deadline_agenda = Agenda(self.timers), Agenda(self.deadlines)
        self.timers_set = 0  # in this turn
        self.dispatched = 0  # bytes of payloads and journals that it has given to workers
        # For a simulation's summary: subject, workflow, control, bucket, starts and time.
        self.on_wait: Callable[[str, str, str, str | None, int, int], None] | None = None
        # The same of a step's attempt: ticket, workflow, the bucket that it awaits, and time.
        self.on_step_wait: Callable[[str, str, str | None, int], None] | None = None
        self._forgetting: dict[tuple[str, int], Forget] = {}

    def open(self, now_ms: int, effects: Effects) -> None:
        """Begin a turn at `now_ms`, or at the last turn's time if that is later."""
        self.now_ms = self.meta.clock_ms = max(self.now_ms, now_ms)
        self.effects, self.dispatched, self.timers_set = effects, 0, 0
        self._forgetting.clear()

    def note_timers_left(self) -> None:
        """Remember when turns were taken, for as long as they leave due timers to later ones."""
        if self.timer_agenda.due(self.now_ms) is None:
            self.meta.behind = None
            return
        spans, since_ms = self.meta.behind or [], self.now_ms
        if spans and self.now_ms - spans[-1][1] <= _BREAK_MS:
            since_ms = spans.pop()[0]
        self.meta.behind = [*spans[-_MOST_SPANS:], (since_ms, self.now_ms)]

    def first_turn_ms(self, due_ms: int) -> int:
        """When a node first came by a timer that was due then, though it may not have fired it."""
        spans = self.meta.behind or ()
        return next((max(since, due_ms) for since, until in spans if due_ms <= until), self.now_ms)

    def serial(self) -> int:
        self.meta.serial += 1
        return self.meta.serial

    def charge(self, size: int = 0) -> None:
        """Count one unit of work against the turn's budget, and one more for each 4 KiB."""
        self.work += 1 + size // (4 * KIB)

    def owns(self, address: str) -> bool:
        return partition_of(address, self.partitions) == self.number

    def is_closed(self, tenant: str | None) -> bool:
        """Whether a tenant is being erased, so that nothing of it may begin."""
        return self.meta.erasing is not None and tenant in self.meta.erasing.values()

    def send(self, command: Command) -> None:
        """Send a command. Those from one address to another arrive in the order of sending."""
        partition = partition_of(command.to, self.partitions)
        if partition != self.number:
            self.effects.commands[partition].append(command)
        elif self.meta.spilled:
            self.spill_over(command)
        else:
            self.local.append(command)

    def spill_over(self, command: Command) -> None:
        """Store a command to this partition, for a later turn to handle."""
        self.meta.spilled += 1
        self.spill.add(ONLY, f"{self.serial():012x}", command)

    def relayed(self, path: list[str], command: Command) -> Command:
        """Wrap a command so that it visits each address of `path` on its way."""
        return Relay(path[0], path[1:], dump(command))

    def pass_on(self, relay: Relay) -> None:
        """Send a relayed command on its next hop."""
        if relay.path:
            self.send(Relay(relay.path[0], relay.path[1:], relay.command))
        else:
            self.send(load_command(relay.command))

    def publish(self, record: Output | EventRecord) -> None:
        self.effects.records.append(record)

    def note(self, subject: str, kind: str, workflow: str | None, /, **detail: Any) -> None:
        """Write a ledger entry."""
        self.effects.records.append(
            LedgerEntry(
                subject=subject, type=kind, workflow=workflow, detail=detail, at=self.now_ms
            )
        )

    def tell(self, worker: str, notice: AnyNotice) -> None:
        """Send a notice to a worker."""
        self.effects.notices[worker].append(notice)

    def ask(self, ask: AnyAsk) -> None:
        """Have intake run the app's code. What comes of it returns as a command."""
        self.effects.asks.append(ask)

    def count(self, kind: str, owner: str, detail: str, change: int) -> None:
        """Change one of the running counts that `tally` describes."""
        counts, name = self.meta.counts, f"{kind}{tally.MARK}{owner}{tally.MARK}{detail}"
        if total := change + (counts[name] if name in counts else 0):  # noqa: SIM401
            counts[name] = total
        elif change:
            del counts[name]

    def counts_any(self, kind: str, owner: str, detail: str = "") -> bool:
        """Whether a count is above zero. `meta.counts` alone cannot tell, as it may be folded."""
        name = f"{kind}{tally.MARK}{owner}{tally.MARK}{detail}"
        return self.meta.counts.get(name, 0) + self.folded.get(name, 0) > 0

    @property
    def counts(self) -> dict[str, int]:
        return tally.total(self.meta.counts, self.folded)

    def set_timer(
        self, command: Command, at_ms: int, order: str = "", workflow: str | None = None
    ) -> str:
        """Handle a command at `at_ms`. Returns the handle that cancels it.

        Timers of one instant fire by `order`, and then in the order that they were set. Name the
        `workflow` where each of its starts or runs may have one, so that they delay no other's.
        """
        self.timers_set += 1
        name = f"{at_ms:012x}{order}{self.serial():012x}{command.to[:PLACE]}"
        return self.timer_agenda.add(name, command, workflow)

    def cancel_timer(self, handle: str | None) -> None:
        if handle is not None:
            self.timer_agenda.cancel(handle)

    def later(self, command: Command) -> None:
        """Handle a command as soon as the work that is already due has been done."""
        self.set_timer(command, self.now_ms)

    def set_deadline(self, command: Command, at_ms: int, workflow: str | None = None) -> str:
        """Like `set_timer`, but it fires only after all input sent by `at_ms` has been read."""
        name = f"{at_ms:012x}{self.serial():012x}{command.to[:PLACE]}"
        return self.deadline_agenda.add(name, command, workflow)

    def cancel_deadline(self, handle: str | None) -> None:
        if handle is not None:
            self.deadline_agenda.cancel(handle)

    def forget(self, table: str, key: str, at_ms: int) -> None:
        """Have `housekeeping` expire a row at a future time. A turn's rows share timers."""
        command = self._forgetting.get((table, at_ms))
        if command is None or len(command.keys) >= 4 * CHUNK:
            command = self._forgetting[table, at_ms] = Forget(EVERYWHERE, table, [])
            self.set_timer(command, at_ms)
        command.keys.append(key)
