"""Sets aside a command on which a processor raises, so that a bug stops no partition.

A handler that raised may have changed rows by half, so its turn starts again from the store, and
passes over that one call. Calls are numbered within a turn, and the turn's log has the numbers of
those passed over. So a replay passes over the same ones, even when the bug has been mended.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from tidegate.processors.handlers import HANDLERS
from tidegate.processors.partition import Partition
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Command
from tidegate.schemas.effects import Effects, load_commands
from tidegate.schemas.errors import FormatError, InvalidInput, TidegateError
from tidegate.schemas.limits import INPUT_BYTES, cut
from tidegate.schemas.records import DeadLetter
from tidegate.schemas.stored import NewerFormat, dump
from tidegate.topology.engine.transaction import open_envelope
from tidegate.topology.ports import Fetched, Interrupted, Shard, StoreDamaged

BUG = "a bug in Tidegate"  # how the reason of each such dead letter begins

log = logging.getLogger("tidegate.node")


def is_bug(error: Exception) -> bool:
    """False for trouble with the machine, Kafka or the release, which no record is to blame for."""
    if isinstance(error, TidegateError):
        return isinstance(error, InvalidInput | FormatError) and not isinstance(error, NewerFormat)
    return not isinstance(error, Interrupted | StoreDamaged | MemoryError)


class HandlerCalls:
    """Stands between a turn and its handlers."""

    def __init__(self, skipped: Collection[int]) -> None:
        self._skipped, self._count = frozenset(skipped), 0
        self.passed_over: dict[int, Command] = {}
        self.raised: int | None = None  # the innermost, because deadlines are calls within a call

    def __call__(self, turn: Turn, command: Command) -> None:
        number, self._count = self._count, self._count + 1
        if number in self._skipped:
            self.passed_over[number] = command
            return
        try:
            HANDLERS[type(command)](turn, command)
        except Exception:
            self.raised = number if self.raised is None else self.raised
            raise

    @contextmanager
    def of(self, partition: Partition) -> Iterator[None]:
        partition.turn.handlers = dict.fromkeys(HANDLERS, self)
        try:
            yield
        finally:
            partition.turn.handlers = HANDLERS


class CarefulTurn:
    """Tries until no call raises. `partition` is then open, and `taken` counts its records."""

    def __init__(self, partition: Partition, reopen: Callable[[], Partition], now_ms: int) -> None:
        self.partition, self._reopen, self._now_ms = partition, reopen, now_ms
        self.taken = 0
        self.errors: dict[int, Exception] = {}  # by the number of the call

    def run(self, records: Iterable[Fetched], offset: int, is_late: Callable[[], bool]) -> Effects:
        """`offset` is that of the next record, and stands in the dead letters of timers."""
        while True:
            effects, calls = Effects(self.partition.turn.partitions), HandlerCalls(self.errors)
            try:
                with calls.of(self.partition):
                    self.partition.begin(self._now_ms, effects)
                    self._set_aside(calls, offset, effects)
                    self._take(records, calls, effects, is_late)
                return effects
            except Exception as error:
                if calls.raised is None or not is_bug(error):
                    raise
                earlier = {n: each for n, each in self.errors.items() if n < calls.raised}
                self.errors = {**earlier, calls.raised: error}
                self.partition = self._reopen()

    def _take(
        self,
        records: Iterable[Fetched],
        calls: HandlerCalls,
        effects: Effects,
        late: Callable[[], bool],
    ) -> None:
        """A second try takes the records of the first and no more, which bounds the tries."""
        for count, record in enumerate(records, 1):
            is_full = self.errors or self.partition.spent or (count > 1 and late())
            if count > self.taken and is_full:
                return
            self.taken = max(self.taken, count)
            commands = open_envelope(load_commands, record.value)
            if commands is None:
                effects.records.append(damaged(("commands", self.partition.number), record))
            for command in commands or ():
                self.partition.apply(command)
            self._set_aside(calls, record.offset, effects)

    def _set_aside(self, calls: HandlerCalls, offset: int, effects: Effects) -> None:
        number = self.partition.number
        for call, command in calls.passed_over.items():
            what = f"{type(command).__name__} for {command.to!r}"
            effects.records.append(
                DeadLetter(
                    id=f"commands-{number}-{offset}-{self._now_ms:x}-{call}",
                    topic="commands",
                    partition=number,
                    offset=offset,
                    value=dump(command)[:INPUT_BYTES],
                    reason=bug_reason(what, repr(self.errors[call])),
                    at=self._now_ms,
                )
            )
        calls.passed_over.clear()


def bug_reason(what: str, error: str) -> str:
    return cut(
        f"{BUG}: {what} raised {error[:300]}, and was set aside. Please report this with the "
        "node's log; terminate any start or run that now waits in vain"
    )


def damaged(shard: Shard, record: Fetched) -> DeadLetter:
    log.error("offset %d of %s partition %d is damaged: see dead-letters", record.offset, *shard)
    reason = "this record on an internal topic is damaged, or was not written by Tidegate"
    return dead_letter(shard, record, reason)


def dead_letter(shard: Shard, record: Fetched, reason: str) -> DeadLetter:
    return DeadLetter(
        id=f"{shard[0]}-{shard[1]}-{record.offset}",
        topic=shard[0],
        partition=shard[1],
        offset=record.offset,
        value=record.value and record.value[:INPUT_BYTES],
        reason=reason,
        at=record.at_ms,
    )
