"""Turns what cannot be processed into dead letters, so that one bug or bad record stops nothing.

Theory of operation. A node normally runs handlers unguarded. When one raises, the node drops the
transaction and works in careful mode for a minute. There a `CallGuard` numbers the handler calls
of each turn. A handler that raised may have left rows half changed, so the turn starts again from
the rows as they were and skips that one call, whose command becomes a dead letter. A start that
waited for that call is rejected, by a further call that may be skipped in its turn.

Invariants:
- Nothing of a try that raised is committed.
- The turn's log has the numbers of the skipped calls. So a replay skips the same ones, even after
  the bug has been fixed.
- Only a bug makes a dead letter of a command. Trouble with Kafka, the disk, memory or the stored
  format is raised.
"""

import logging
from collections.abc import Mapping

from tidegate.processors.handlers import HANDLERS
from tidegate.processors.partition import Partition
from tidegate.processors.starts import stranded
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Command
from tidegate.schemas.errors import FormatError, InvalidInput, TidegateError
from tidegate.schemas.limits import INPUT_BYTES, cut
from tidegate.schemas.records import DeadLetter
from tidegate.schemas.stored import NewerFormat, dump
from tidegate.topology.ports import Fetched, Interrupted, Shard, StoreDamaged

BUG = "a bug in Tidegate"  # how the reason of each such dead letter begins

log = logging.getLogger("tidegate.node")


def is_bug(error: Exception) -> bool:
    """False for trouble with the machine, Kafka or the release, which no record is to blame for."""
    if isinstance(error, TidegateError):
        return isinstance(error, InvalidInput | FormatError) and not isinstance(error, NewerFormat)
    return not isinstance(error, Interrupted | StoreDamaged | MemoryError)


class CallGuard:
    """Makes the handler calls of one turn: numbers them from 0, skips some, notes which raised."""

    def __init__(self, skip: Mapping[int, str]) -> None:
        self.skip = skip  # by the number of a call, the error that its dead letter quotes
        self.raised: int | None = None  # the innermost call, since `FireDeadlines` makes others
        self.records_begun = 0  # how far the turn has got, kept up by `run_turn`
        self._calls = 0
        self._skipped: dict[int, Command] = {}  # those that have no dead letter yet

    def __call__(self, turn: Turn, command: Command) -> None:
        number, self._calls = self._calls, self._calls + 1
        if number in self.skip:
            self._skipped[number] = command
            if (remedy := stranded.remedy_for(command)) is not None:
                if remedy.to == command.to:
                    self(turn, remedy)
                else:
                    turn.send(remedy)
            return
        try:
            HANDLERS[type(command)](turn, command)
        except Exception:
            self.raised = number if self.raised is None else self.raised
            raise

    def set_aside(self, partition: Partition, offset: int, now_ms: int) -> None:
        """Publish a dead letter for each call skipped since last time, as coming from `offset`."""
        for call, command in self._skipped.items():
            what = f"{type(command).__name__} for {command.to!r}"
            partition.turn.publish(
                DeadLetter(
                    id=f"commands-{partition.number}-{offset}-{now_ms:x}-{call}",
                    topic="commands",
                    partition=partition.number,
                    offset=offset,
                    value=dump(command)[:INPUT_BYTES],
                    reason=bug_reason(what, self.skip[call]),
                    at=now_ms,
                )
            )
        self._skipped.clear()


def bug_reason(what: str, error: str) -> str:
    return cut(
        f"{BUG}: {what} raised {error[:300]}, and was set aside. Please report this with the "
        "node's log; terminate any run that now waits in vain"
    )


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


def damaged_letter(shard: Shard, record: Fetched) -> DeadLetter:
    reason = "this record on an internal topic is damaged, or was not written by Tidegate"
    return dead_letter(shard, record, reason)


def log_damaged(shard: Shard, record: Fetched) -> None:
    log.error("offset %d of %s partition %d is damaged: see dead-letters", record.offset, *shard)


def log_bug(shard: Shard, error: Exception) -> None:
    log.error("%s partition %d met a bug in Tidegate: see dead-letters", *shard, exc_info=error)
