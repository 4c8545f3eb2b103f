"""Runs intake and the processors in virtual time, with real serialisation and no broker.

Commands go through `Partition.apply`, as on a node, but not through `run_turn`. A node's turn fires
all of one partition's due timers, and then encodes its changed rows. The simulator instead fires
one timer at a time across all partitions, so that results do not depend on the partition count. And
it encodes rows only once in thousands of commands, which makes it fast. It keeps no turn log.
"""

from collections.abc import Callable

from tidegate.processors import tally
from tidegate.processors.agenda import due_of
from tidegate.processors.partition import BUDGET, Partition
from tidegate.schemas.asks import load_ask
from tidegate.schemas.codecs import Codec
from tidegate.schemas.commands import Command, Declare, FireDeadlines
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.effects import Effects, load_commands
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import EVERYWHERE
from tidegate.schemas.plan import Plan
from tidegate.schemas.records import EventRecord, Output
from tidegate.schemas.stored import dump, envelopes
from tidegate.schemas.tasks import AnyNotice, load_notices
from tidegate.topology.intake.records import InputPosition, Intake
from tidegate.topology.memory import MemoryBacking

_COMMANDS_PER_FLUSH = 20_000
_NEVER = "~"  # sorts after every timer's handle


class Simulator:
    """The caller moves `now_ms`, and gets public records and workers' notices by callback."""

    def __init__(
        self,
        partitions: int,
        now_ms: int,
        on_record: Callable[[Output], None],
        on_notices: Callable[[str, list[AnyNotice]], None],
        budget: int = BUDGET,
    ) -> None:
        self.now_ms = now_ms
        self._on_record, self._on_notices, self._budget = on_record, on_notices, budget
        self._codec = Codec("simulation", "json")
        self._intake: Intake | None = None
        self._offset = self._serial = self._deploys = self._applied = 0
        self.load([MemoryBacking() for _ in range(partitions)])

    def load(self, backings: list[MemoryBacking]) -> None:
        """Continue from these rows, as a node does after a restore."""
        count = len(backings)
        self.backings = backings
        self.partitions = [
            Partition(n, count, backings[n], 512, self._budget) for n in range(count)
        ]
        self.effects = Effects(count)
        self._open: dict[int, Partition] = {}
        self._stale = set(range(count))  # those whose first timer or deadline may have changed
        self._timers, self._deadlines = [_NEVER] * count, [_NEVER] * count
        self._due_ms: int | None = None

    def deploy(self, catalog: Catalog, adjust: Callable[[Plan], None] | None = None) -> None:
        self._intake = Intake(catalog)
        self._deploys += 1
        plan = catalog.plan(self._deploys)
        if adjust is not None:
            adjust(plan)
        self.effects.broadcast(Declare(EVERYWHERE, plan))

    def feed(self, topic: str, key: bytes | None, value: bytes | None) -> InputPosition:
        """Pass one input record to intake. Its commands are delivered by the next `settle`."""
        assert self._intake is not None
        self._offset += 1
        source = InputPosition(topic, 0, self._offset, key, value, self.now_ms, True)
        try:
            record = self._codec.read_input(topic, value)
        except InvalidInput as error:
            self._intake.refuse(error, source, self.effects)
        else:
            self._intake.take(record, source, self.effects)
        return source

    def settle(self) -> None:
        """Deliver commands until none is left."""
        effects = self.effects
        while True:
            if effects.records or effects.asks or effects.notices:
                self._emit()
            elif not effects.commands:
                break
            for number in list(effects.commands):
                self._apply(number, load_commands(dump(effects.commands.pop(number))))
        if self._applied >= _COMMANDS_PER_FLUSH:
            self.flush()

    def _emit(self) -> None:
        """Pass on records, asks and notices, as their topics would."""
        effects = self.effects
        assert self._intake is not None
        records, effects.records = effects.records, []
        for record in records:
            if isinstance(record, EventRecord):
                self.feed("events", record.name.encode(), self._codec.write(record))
            else:
                self._on_record(record)
        asks, effects.asks = effects.asks, []
        for ask in asks:
            self._intake.answer(load_ask(dump(ask)), self.now_ms, effects, self._offset + 1)
        while effects.notices:
            worker, notices = effects.notices.popitem()
            for envelope in envelopes(notices):
                self._on_notices(worker, load_notices(envelope))

    def _enter(self, number: int) -> Partition:
        """Get a partition ready to handle commands at the current time."""
        partition = self._open[number] = self.partitions[number]
        turn = partition.turn
        if turn.effects is not self.effects or turn.now_ms != self.now_ms:
            partition.open(self.now_ms, self.effects)
        # One series of serial numbers, so that ties break alike with any number of partitions.
        turn.meta.serial = max(turn.meta.serial, self._serial)
        self._stale.add(number)
        return partition

    def _leave(self, partition: Partition) -> None:
        """Handle all that the partition has spilled, and take over its serial number."""
        while partition.turn.meta.spilled:
            partition.turn.work = 0
            partition.work_off_spill()
        self._serial = partition.turn.meta.serial

    def _apply(self, number: int, commands: list[Command]) -> None:
        partition = self._enter(number)
        partition.apply(*commands)
        self._applied += len(commands)
        self._leave(partition)

    def flush(self) -> None:
        """Write all changed rows to `backings`."""
        for number, partition in self._open.items():
            self.backings[number].write(partition.end(0))
            partition.open(self.now_ms, self.effects)
        self._open.clear()
        self._applied = 0

    def due_ms(self) -> int | None:
        """When the first timer or deadline of any partition is due."""
        while self._stale:
            number = self._stale.pop()
            turn = self.partitions[number].turn
            timer = turn.timer_agenda.first() or _NEVER
            deadline = turn.deadline_agenda.first() or _NEVER
            if timer != self._timers[number] or deadline != self._deadlines[number]:
                self._timers[number], self._deadlines[number] = timer, deadline
                first = min(*self._timers, *self._deadlines)
                self._due_ms = None if first == _NEVER else due_of(first)
        return self._due_ms

    def fire_one(self) -> bool:
        """Fire the earliest timer that is due or, when none is, a partition's due deadlines."""
        if (due_ms := self.due_ms()) is None or due_ms > self.now_ms:
            return False
        if (handle := min(self._timers)) != _NEVER and due_of(handle) <= self.now_ms:
            partition = self._enter(self._timers.index(handle))
            partition.fire(handle)
            self._applied += 1
            self._leave(partition)
        else:
            number = self._deadlines.index(min(self._deadlines))
            self._apply(number, [FireDeadlines(EVERYWHERE, self.now_ms)])
        return True

    def has_work(self) -> bool:
        """Whether any start or run can still progress, that is, is neither paused nor parked."""
        for partition in self.partitions:
            for kind, _, detail in map(tally.parts, partition.counts):
                if kind in ("waiting", "runs") and detail not in ("pause", "parked"):
                    return True
        return False
