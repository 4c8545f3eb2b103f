"""Runs one partition's turn. A node, its careful mode and a replay all do so by `run_turn`.

A turn has a fixed order: the commands that earlier turns spilled, the timers that are due, input
that earlier turns left, records from the partition's `commands` topic, and last any commands that
came straight from intake.

Invariant: a turn's result depends only on the partition's rows, the `commands` topic and the turn's
`TurnLog`. That is why a replay arrives at the same rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tidegate.processors.partition import Partition
from tidegate.processors.tables import Change
from tidegate.schemas.commands import Command
from tidegate.schemas.effects import Effects, load_commands
from tidegate.topology.engine.quarantine import CallGuard, damaged_letter, is_bug
from tidegate.topology.engine.transaction import open_envelope
from tidegate.topology.engine.turn_log import TurnLog, needs_record, note_turn
from tidegate.topology.ports import Fetched


@dataclass(slots=True)
class TurnInput:
    now_ms: int
    records: Sequence[Fetched]  # from `commands`; the turn leaves this sequence as it is
    end_offset: int  # where the partition stands if it takes all of them
    direct: bytes | None = None  # an envelope of commands, straight from intake
    # With this, the turn stops early when it has spent its budget or its time. Without, it takes
    # every record, as a turn that is being repeated must.
    out_of_time: Callable[[], bool] | None = None
    recorded: bool | None = None  # whether its log gets a record; None lets the turn decide


@dataclass(slots=True)
class TurnResult:
    rows: list[Change]
    log_record: TurnLog | None  # for `commands`; None if the turn is logged in `rows` instead
    taken: int  # how many of the records it took, from the front
    envelopes: list[list[Command]]  # the commands in those records
    damaged: list[Fetched]  # the records among them that became dead letters


def run_turn(
    partition: Partition, given: TurnInput, effects: Effects, guard: CallGuard | None = None
) -> TurnResult:
    """Run one turn, and add what it sends and publishes to `effects`. It writes nothing.

    If it raises, `partition` and `effects` are half changed, and the caller must drop both.
    """
    records, out_of_time, offset = given.records, given.out_of_time, given.end_offset
    result, late = TurnResult([], None, 0, [], []), False
    partition.begin(given.now_ms, effects, guard)
    if guard is not None:
        guard.set_aside(partition, records[0].offset if records else offset, given.now_ms)
    for record in records:
        if late or (out_of_time is not None and partition.spent):
            offset = record.offset
            break
        result.taken += 1
        commands = open_envelope(load_commands, record.value)
        if commands is None:
            result.damaged.append(record)
            effects.records.append(damaged_letter(("commands", partition.number), record))
            continue
        result.envelopes.append(commands)
        if guard is not None:
            guard.records_begun = result.taken
        partition.take(commands)
        if guard is not None:
            guard.set_aside(partition, record.offset, given.now_ms)
        late = out_of_time is not None and out_of_time()
    if given.direct:
        partition.take(load_commands(given.direct))
    log = TurnLog(given.now_ms, offset, () if guard is None else tuple(guard.skip), given.direct)
    recorded = needs_record(partition.meta, log) if given.recorded is None else given.recorded
    note_turn(partition.meta, log, recorded=recorded)
    result.rows, result.log_record = partition.end(offset), log if recorded else None
    return result


@dataclass(slots=True)
class CarefulResult:
    result: TurnResult
    partition: Partition  # to go on with, because a try that raised has spoiled the one given
    bugs: list[Exception]  # one for each call that was skipped


def run_turn_carefully(
    partition: Partition, given: TurnInput, effects: Effects, reopen: Callable[[], Partition]
) -> CarefulResult:
    """Try `run_turn` until no handler raises, skipping each call that raised in an earlier try.

    `reopen` gives the partition as it was before the turn. Only the last try adds to `effects`.
    """
    bugs: dict[int, Exception] = {}  # by the number of the call
    while True:
        guard = CallGuard({call: repr(bug) for call, bug in bugs.items()})
        tried = Effects(effects.partitions)
        try:
            result = run_turn(partition, given, tried, guard)
        except Exception as error:
            if guard.raised is None or not is_bug(error):
                raise
            if not bugs:  # later tries take these records and no more, which bounds the tries
                given = _first_records(given, guard.records_begun)
            # Skipping a call changes the numbers of all later ones.
            bugs = {call: bug for call, bug in bugs.items() if call < guard.raised}
            bugs[guard.raised] = error
            partition = reopen()
        else:
            effects.extend(tried)
            return CarefulResult(result, partition, list(bugs.values()))


def _first_records(given: TurnInput, count: int) -> TurnInput:
    records = list(given.records)
    end_offset = records[count].offset if count < len(records) else given.end_offset
    return replace(given, records=records[:count], end_offset=end_offset, out_of_time=None)
