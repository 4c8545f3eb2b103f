"""One partition's state machine. A turn is a pure function of its rows, clock and commands."""

from tidegate.processors.handlers import HANDLERS
from tidegate.processors.rows import Meta
from tidegate.processors.store import ONLY
from tidegate.processors.tables import Backing, Change
from tidegate.processors.turn import Guard, Turn, due_of
from tidegate.schemas.commands import Command
from tidegate.schemas.effects import Effects
from tidegate.schemas.plan import Plan
from tidegate.schemas.tasks import WorkerInfo

# Units of work: for a turn's timers, for its commands, and for all that one command sets off.
BUDGET = 2000


class Partition:
    def __init__(
        self,
        number: int,
        partitions: int,
        backing: Backing,
        cache_rows: int = 2048,
        budget: int = BUDGET,
    ) -> None:
        self.number = number
        self.turn = Turn(number, partitions, backing, cache_rows)
        self.late_ms: list[int] = []
        self._budget = budget

    def begin(self, now_ms: int, effects: Effects, guard: Guard | None = None) -> None:
        """Open a turn, and handle spilled commands and due timers, which go before new commands."""
        turn = self.turn
        self.open(now_ms, effects, guard)
        self.work_off_spill()
        while turn.work < self._budget and (handle := turn.timers.first_name(ONLY)):
            if due_of(handle) > turn.now_ms:
                break
            self.fire(handle)
        turn.work = 0

    def open(self, now_ms: int, effects: Effects, guard: Guard | None = None) -> None:
        """Open a turn, and handle nothing yet."""
        self.turn.open(now_ms, effects)
        self.turn.work, self.turn.guard = 0, guard
        self.late_ms = []

    def work_off_spill(self) -> None:
        turn = self.turn
        while turn.meta.spilled and turn.work < self._budget:
            first = turn.spill.first(ONLY)
            assert first is not None
            turn.spill.delete(ONLY, first[0])
            turn.meta.spilled -= 1
            self.apply(first[1])

    def fire(self, handle: str) -> None:
        turn = self.turn
        command = turn.timers.get(ONLY, handle)
        assert command is not None
        turn.timers.delete(ONLY, handle)
        self.late_ms.append(turn.now_ms - due_of(handle))
        self.apply(command)

    def apply(self, *commands: Command) -> None:
        """Handle each command, and then those that it sends to this partition.

        What one command sets off beyond the budget is spilled: stored, for a later turn.
        """
        turn = self.turn
        local, guard = turn.local, turn.guard
        for command in commands:
            most = turn.work + self._budget
            while True:
                turn.work += 1
                if guard is None:
                    HANDLERS[type(command)](turn, command)
                else:
                    guard(turn, command)
                if not local or turn.work >= most:
                    break
                command = local.popleft()
            while local:
                turn.spill_over(local.popleft())

    def end(self, offset: int) -> list[Change]:
        """End the turn at this offset of `commands`, and return the rows that it changed."""
        # Read ahead while this turn's changes are in view: the backing lacks them until the commit.
        self.turn.timers.first_name(ONLY)
        self.turn.deadlines.first_name(ONLY)
        self.turn.meta.offset = offset
        self.turn.metas.put(ONLY, self.turn.meta)
        return self.turn.flush()

    @property
    def spent(self) -> bool:
        return self.turn.work >= self._budget or self.turn.meta.spilled > 0

    def due_ms(self) -> int | None:
        if self.turn.meta.spilled:
            return 0
        handle = self.turn.timers.first_name(ONLY)
        return None if handle is None else due_of(handle)

    def deadline_ms(self) -> int | None:
        handle = self.turn.deadlines.first_name(ONLY)
        return None if handle is None else due_of(handle)

    def workers(self) -> dict[str, WorkerInfo]:
        return self.turn.workers

    @property
    def meta(self) -> Meta:
        return self.turn.meta

    @property
    def offset(self) -> int:
        return self.turn.meta.offset

    @property
    def plan(self) -> Plan:
        return self.turn.plan

    @property
    def loads(self) -> dict[str, int]:
        return self.turn.meta.loads

    @property
    def counts(self) -> dict[str, int]:
        return self.turn.meta.counts
