"""What format 1 stored, as today's format has it.

Format 2 only appends fields, so today's classes read the old bytes once the version byte is
changed. What is left to do is to fill in those fields whose default would be wrong, and to convert
the stored values that lie inside others. `format_1_addresses` then moves the rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tidegate.processors import rows
from tidegate.processors.lanes import patch_lane
from tidegate.processors.permits.bids import PATIENCE
from tidegate.processors.runs import step_ids
from tidegate.processors.store import ONLY, Tables
from tidegate.processors.tables import Backing
from tidegate.processors.tickets import Rank
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.asks import AnyAsk, ReportFailure, load_ask, load_asks
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.effects import load_command, load_commands
from tidegate.schemas.keys import partition_of
from tidegate.schemas.plan import Plan
from tidegate.schemas.stored import FORMAT, Loader, dump
from tidegate.schemas.tasks import Entry, EntryKind, ForPermits, WorkerInfo
from tidegate.topology.upgrade.format_1_addresses import Readdressed
from tidegate.topology.upgrade.format_1_history import expiry_key

_OLD, _NEW = b"\x01", bytes([FORMAT])
_load_numbers: Loader[list[int]] = Loader(list[int])


def _relabelled(data: bytes) -> bytes:
    return _NEW + data[1:] if data[:1] == _OLD else data


class State:
    """All partitions' rows, and the unread records that go with them."""

    def __init__(self, old: Sequence[Backing]) -> None:
        self._old = old
        self._ended_runs = [Tables(_Rows(each, self), 0).ended for each in old]
        self.backings = [_Rows(each, self) for each in old]
        # Apart from `backings`, whose journals must be read once and in order.
        self._lookups = [Turn(at, len(old), _Rows(it, self), 0) for at, it in enumerate(old)]

    def readdressed(self, unread: list[list[c.Command]], catalog: Catalog) -> Readdressed:
        """The last step. It is given all that `commands` gave, and any asks as `Resend`."""
        return Readdressed([_Rows(each, self) for each in self._old], unread, catalog)

    def commands(self, envelope: bytes) -> list[c.Command]:
        return [self.command(each) for each in load_commands(_relabelled(envelope))]

    def asks(self, envelope: bytes) -> list[AnyAsk]:
        return [_ask(each) for each in load_asks(_relabelled(envelope))]

    def command(self, command: c.Command) -> c.Command:
        match command:
            case c.Relay():
                command.command = dump(self.command(load_command(_relabelled(command.command))))
            case c.Resend():
                command.ask = dump(_ask(load_ask(_relabelled(command.ask))))
            case c.Await():
                command.note = _note(command.kind, command.note)
            case c.Offer():
                command.event.serial = command.cursor
            case c.Forget(table="desks"):
                command.table = "seen_requests"
            case c.Forget(table="ended"):
                keys = [expiry_key(self._ended_runs, each) for each in command.keys]
                command.keys = [each for each in keys if each is not None]
            case c.Sweep(table="lowered"):  # what a waiting job holds, it now asks for again
                command.table = "jobs"
            case c.WorkerUp():
                _drain(command.worker)
            case c.ChildEnded():
                self.add_step_ids(command.ending)
        return command

    def add_step_ids(self, ending: c.Ending | None) -> None:
        """Tell a parent which step ids its ended child had, for the child that a restart makes."""
        if ending is None or ending.run_id is None:
            return
        home = self._lookups[partition_of(ending.run_id, len(self._lookups))]
        if (child := home.ended.find(ending.run_id)) and not child.batched:
            ending.step_ids = step_ids.for_successor(home, child)
        home.flush()  # which empties its caches


def _ask(ask: AnyAsk) -> AnyAsk:
    if isinstance(ask, ReportFailure):  # it matters only where the items are sealed
        ask.batched = ask.payload.startswith(b'{"items":[{"$sealed":"')
    return ask


def _note(kind: EntryKind, note: bytes | None) -> bytes | None:
    if note is None:
        return None
    if kind == "event":  # no event is known to have expired, and some may have been passed over
        return dump([*_load_numbers(_relabelled(note)), 0, 1])
    return _relabelled(note)


def _wait(wait: rows.Wait) -> None:
    wait.note = _note(wait.kind, wait.note)
    if isinstance(wait.what, ForPermits):
        wait.rank = Rank(f"{wait.started_ms:012x}{wait.serial:012x}")  # it had no priority
        if wait.permits < len(wait.what.limits):
            wait.detour = _detour(wait.permits)


def _detour(held: int) -> rows.Detour | None:
    """A bid that waited kept its permits, as one that insists does today."""
    return rows.Detour(list(range(held)), setbacks=PATIENCE) if held else None


def _waiter(key: str, ticket: rows.Ticket) -> None:
    ticket.rank = key.partition("\x00")[2].removesuffix(ticket.id)


def _calendar(_key: str, calendar: rows.Calendar) -> None:
    if calendar.active_ms is not None:
        calendar.started_ms, calendar.status = calendar.active_ms, "started"


def _drain(*workers: WorkerInfo) -> None:
    """Their last reports are still heard, and they get no task, which they could not read."""
    for worker in workers:
        worker.capacity = 0


class _Rows:
    """One partition's rows, converted as they are read. A journal must be read in its order."""

    def __init__(self, old: Backing, state: State) -> None:
        self._old = old
        # Format 1's tables, by code, whose rows need more than a new version byte.
        self._fixes: dict[str, Callable[[str, Any], object]] = {
            **dict.fromkeys("TDL", lambda _, command: state.command(command)),
            **dict.fromkeys("rx", self._run),
            "W": lambda _, workers: _drain(*workers.values()),
            "G": lambda _, gathering: setattr(gathering, "merged", None),  # it is asked for again
            "e": lambda key, event: setattr(event, "serial", key.rpartition("\x00")[2]),
            "w": lambda _, wait: _wait(wait),
            "C": _calendar,
            "j": self._job,
            "q": _waiter,
            "n": self._entry,
            "y": lambda _, child: state.add_step_ids(child.ending),
        }
        self._tables = Tables(self, 0)
        self._loaders = {code: each.load for code, each in self._tables.tables().items()}
        self._plan = self._tables.plans.get(ONLY) or Plan()
        self._journal_of, self._has_diverged = "", False
        self._events: set[str] = set()

    def get(self, key: bytes) -> bytes | None:
        value = self._old.get(key)
        return value and self._converted(key, value)

    def scan(
        self, low: bytes, high: bytes, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        found = self._old.scan(low, high, limit, reverse)
        return [(key, self._converted(key, value)) for key, value in found]

    def _converted(self, key: bytes, value: bytes) -> bytes:
        code, value = chr(key[0]), _relabelled(value)
        if code == "K":  # it was only a mark
            return dump(key[1:].decode())
        if code == "t":  # it held the time, which its key has too, and not the units
            return dump(1)
        if (fix := self._fixes.get(code)) is None:
            return value
        row = self._loaders[code](value)
        fix(key[1:].decode(), row)
        return dump(row)

    def _job(self, _key: str, job: rows.Job) -> None:
        job.cost = len(job.items)
        if job.permits < len(job.route.permits):
            job.detour = _detour(job.permits)
        for ref in job.items:
            job.size += len(self._tables.starts[ref].start.context or b"")
            self._tables.starts.flush([])  # which empties its cache

    def _run(self, _key: str, run: rows.Run) -> None:
        run.priority, run.lane = run.route.priority, patch_lane(run) if run.patches else ""
        rules = self._plan.workflows.get(run.workflow)
        if run.route.batch or (rules and rules.batch):  # they differ only after a deploy
            given = run.input or self._tables.inputs[run.id]
            run.batched = given.payload.startswith(b'{"items":[')
            self._tables.flush()  # which empties their caches
        if run.state == "parked" and run.ending and run.ending.error:
            run.intact = run.ending.error.type in ("CrashLoop", "MissingKey")

    def _entry(self, key: str, entry: Entry) -> None:
        run_id = key.partition("\x00")[0]
        if run_id != self._journal_of:
            run = self._tables.runs.find(run_id)
            self._tables.flush()
            self._journal_of, self._has_diverged = run_id, run is not None and run.diverged
            self._events.clear()
        entry.note = _note(entry.kind, entry.note)
        if self._has_diverged:  # it was allowed to go on
            entry.binds = 0
        if entry.kind == "result" and entry.value:
            entry.value = _relabelled(entry.value)
        elif entry.kind == "event" and entry.cursor:
            # Two waits could take one event, and their replays must still do so.
            entry.event = (
                f"{entry.cursor}#{entry.seq}" if entry.cursor in self._events else entry.cursor
            )
            self._events.add(entry.cursor)
