"""One partition's state machine. A turn is a pure function of its rows, clock and commands.

Theory of operation. A turn counts its work, and leaves what is too much for later turns. Those
begin with the commands that were spilled, then fire due timers, and then go on with input: first
the rest of a record that was too much for its turn, and then new records.

Invariants:
- Input is handled in order, and each command of it only after all that the previous one set off.
- The timers of one workflow fire in order. Input, and other workflows' timers, pass a due timer
  only when more are due than a turn may fire.
"""

from tidegate.processors import tally
from tidegate.processors.agenda import due_of
from tidegate.processors.handlers import HANDLERS
from tidegate.processors.rows import Meta
from tidegate.processors.store import ONLY
from tidegate.processors.tables import Backing, Change
from tidegate.processors.turn import CHUNK, Guard, Turn
from tidegate.schemas.commands import Command
from tidegate.schemas.effects import Effects
from tidegate.schemas.plan import Plan
from tidegate.schemas.tasks import WorkerInfo

# Units of work: for a turn's timers, for its input, and for all that one command sets off.
BUDGET = 2000
_UNREAD = "~"  # the group of `spill` that holds input. It sorts last, as a repartition needs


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
        # Timers often come due on all partitions at once, and their turns wait for each other.
        self._timers_budget = min(budget, max(CHUNK, budget // partitions))

    def begin(self, now_ms: int, effects: Effects, guard: Guard | None = None) -> None:
        """Open a turn, and handle what goes before new input."""
        turn = self.turn
        self.open(now_ms, effects, guard)
        self.work_off_spill()
        self._fire_timers()
        turn.note_timers_left()
        turn.work = turn.timers_set = 0
        while turn.meta.unread and not turn.meta.spilled and turn.work < self._budget:
            turn.meta.unread -= 1
            self._apply_first(_UNREAD)

    def open(self, now_ms: int, effects: Effects, guard: Guard | None = None) -> None:
        """Open a turn, and handle nothing yet."""
        self.turn.open(now_ms, effects)
        self.turn.work, self.turn.guard = 0, guard
        self.late_ms = []

    def work_off_spill(self) -> None:
        turn = self.turn
        while turn.meta.spilled and turn.work < self._budget:
            turn.meta.spilled -= 1
            self._apply_first(ONLY)

    def _apply_first(self, group: str) -> None:
        first = self.turn.spill.first(group)
        assert first is not None
        self.turn.spill.delete(group, first[0])
        self.apply(first[1])

    def _fire_timers(self) -> None:
        """Fire due timers in order. If there are too many, give each workflow's a chance too.

        Beyond its budget for timers, a turn fires as many as the last one's input has set. If
        not, they would fall ever further behind under a steady load.
        """
        turn, agenda, now_ms = self.turn, self.turn.timer_agenda, self.turn.now_ms
        began, owed = turn.work, turn.meta.timers_set
        while not turn.meta.spilled and (handle := agenda.due(now_ms)):
            if turn.work - began >= (self._budget if owed > 0 else self._timers_budget):
                self._fire_others()
                return
            owed -= 1
            self.fire(handle)

    def _fire_others(self) -> None:
        """Fire a few due timers of the workflows that are not furthest behind, in rotation."""
        turn, before = self.turn, None
        most = turn.work + self._timers_budget // 2
        while turn.work != before and turn.work <= most:
            before = turn.work
            for handle in turn.timer_agenda.others_due(turn.now_ms):
                if turn.meta.spilled:
                    return
                self.fire(handle)

    def fire(self, handle: str) -> None:
        self.late_ms.append(self.turn.now_ms - due_of(handle))
        self.apply(self.turn.timer_agenda.take(handle))

    def take(self, commands: list[Command]) -> None:
        """Handle one record's commands. Those that are far beyond the budget are stored instead."""
        turn, meta, most = self.turn, self.turn.meta, 2 * self._budget
        for command in commands:
            if turn.work < most and not (meta.spilled or meta.unread):
                self.apply(command)
            else:
                meta.unread += 1
                turn.spill.add(_UNREAD, f"{turn.serial():012x}", command)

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
        self.turn.timer_agenda.first()
        self.turn.deadline_agenda.first()
        self.turn.meta.offset, self.turn.meta.timers_set = offset, self.turn.timers_set
        tally.fold(self.turn.meta.counts, self.turn.folded, self.turn.tallies)
        self.turn.metas.put(ONLY, self.turn.meta)
        self.turn.effects = Effects(self.turn.partitions)  # or it keeps all that it sent in memory
        return self.turn.flush()

    @property
    def _has_leftovers(self) -> bool:
        return bool(self.turn.meta.spilled or self.turn.meta.unread)

    @property
    def spent(self) -> bool:
        return self.turn.work >= self._budget or self._has_leftovers

    def due_ms(self) -> int | None:
        if self._has_leftovers:
            return 0
        handle = self.turn.timer_agenda.first()
        return None if handle is None else due_of(handle)

    def deadline_ms(self) -> int | None:
        handle = self.turn.deadline_agenda.first()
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
        """With limits under their declared names."""
        plan, counts = self.turn.plan, self.turn.counts
        return tally.renamed(counts, plan.declared_name) if plan.renamed else counts
