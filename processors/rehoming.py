"""Moves every row and unread command of a stopped app to a new number of partitions.

No row holds a partition number, so most are copied unchanged to where their table's `Placement`
says. Each partition's own rows, with its counts and lanes, are built anew.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, assert_never

from tidegate.processors import rows
from tidegate.processors.lanes import RebuiltLanes
from tidegate.processors.placement import Placement, TableSpec
from tidegate.processors.store import ONLY
from tidegate.processors.tables import Backing, rows_of
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.effects import load_command
from tidegate.schemas.keys import EVERYWHERE, PLACE, partition_of
from tidegate.schemas.stored import dump

Placed = tuple[int, tuple[bytes, bytes] | c.Command]
RowSource = Callable[[Backing], Iterable[tuple[bytes, bytes]]]
# Commands about the old partitions themselves. `_Mover.finish` sends new ones where needed.
_OBSOLETE = (
    *(c.Gather, c.Gathered, c.Regather, c.EraseRound, c.Erase, c.Erased, c.Nudge),
    *(c.FireDeadlines, c.FindStalls, c.HasRoom, c.Dispatch, c.KnowStepLimits),
    *(c.WorkerLeaving, c.WorkerGone),
)


def rehome(
    backings: list[Backing],
    unread: list[list[c.Command]],
    partitions: int,
    read: RowSource = rows_of,
) -> Iterator[Placed]:
    """Yield each new partition's rows and commands, as pairs of its number and one of them.

    Rows come in any order. Commands come in the order in which they must be appended.
    """
    turns = [Turn(number, len(backings), each, 0) for number, each in enumerate(backings)]
    mover = _Mover(turns, partitions)
    for turn, backing in zip(turns, backings, strict=True):
        for key, value in read(backing):
            yield from mover.row(turn, key, value)
    yield from mover.finish(unread)


class _Mover:
    def __init__(self, turns: list[Turn], partitions: int) -> None:
        self._turns, self._partitions = turns, partitions
        self._tables = turns[0].tables()
        clock_ms = max(turn.meta.clock_ms for turn in turns)
        serial = max(turn.meta.serial for turn in turns)
        # In order, so that the latest of each event stays.
        forgotten = dict(sorted(it for turn in turns for it in (turn.meta.forgotten or {}).items()))
        self._metas = [
            rows.Meta(0, clock_ms, serial, forgotten=forgotten or None) for _ in range(partitions)
        ]
        self._pages: list[defaultdict[bytes, list[str]]] = [defaultdict(list) for _ in self._metas]
        self._lanes = [RebuiltLanes(turns[0]) for _ in self._metas]
        self._spilled: list[c.Command] = []
        self._after_move: list[c.Command] = []

    def _at(self, address: str) -> int:
        return partition_of(address, self._partitions)

    def row(self, turn: Turn, key: bytes, value: bytes) -> Iterator[Placed]:
        """Place one stored row as its table declares. Some are kept back for `finish`."""
        code, name = key[:1].decode(), key[1:].decode()
        spec, row = turn.specs[code], self._tables[code].load(value)
        match spec.placement:
            case Placement.KEY:
                yield self._receive(name, spec, name, row), (key, value)
            case Placement.END:
                yield self._receive(name[-PLACE:], spec, name, row), (key, value)
            case Placement.ID:
                yield (number := self._receive(row.id, spec, name, row)), (key, value)
                if isinstance(row, rows.Run):
                    yield from ((number, each) for each in self._lanes[number].add(row))
            case Placement.VALUE:
                yield self._receive(row, spec, name, row), (key, value)
            case Placement.EACH_VALUE:  # several old partitions may have a row with this key
                for run_id in row:
                    self._pages[self._receive(run_id, spec, name, [run_id])][key].append(run_id)
            case Placement.TIMER:
                yield from self._timer(turn, key, row)
            case Placement.BACKLOG:
                self._spilled.append(row)
            case Placement.OWN:
                pass
            case _:
                assert_never(spec.placement)

    def _receive(self, address: str, spec: TableSpec, name: str, row: Any) -> int:
        """Count a row at the new partition of `address`, and return that partition's number."""
        number = self._at(address)
        if spec.recount is not None:
            spec.recount(self._metas[number], name, row)
        if spec.after_move is not None:
            self._after_move.append(spec.after_move(name))
        return number

    def _timer(self, turn: Turn, key: bytes, command: c.Command) -> Iterator[Placed]:
        """Place a timer or deadline. One with no address is divided, copied or dropped."""
        # Nobody holds the handle of a timer with no address, so its key may change to stay unique.
        apart = key + f"{turn.number:x}.".encode()
        if isinstance(command, c.Forget):
            shares = defaultdict(list)
            for each in command.keys:
                shares[self._at(each)].append(each)
            for number, keys in shares.items():
                yield number, (apart, dump(c.Forget(EVERYWHERE, command.table, keys)))
        elif isinstance(command, _OBSOLETE):
            pass
        elif command.to == EVERYWHERE:
            yield from ((number, (apart, dump(command))) for number in range(self._partitions))
        elif isinstance(command, c.Relay):  # it belongs to the run at the end of its path
            yield self._at(load_command(command.command).to), (key, dump(command))
        else:
            yield self._at(command.to), (key, dump(command))

    def finish(self, unread: list[list[c.Command]]) -> Iterator[Placed]:
        """Yield each new partition's own rows, and then the commands.

        The old partitions may differ in how far they had come with a deploy. So the new ones
        begin with the oldest plan, and meet the unread declarations again: as spilled commands,
        which come before any timer, since a timer may need the newest.
        """
        first = self._turns[0]
        plan = min((turn.plan for turn in self._turns), key=lambda each: each.stamp_ms)
        workers = {name: each for turn in self._turns for name, each in turn.workers.items()}
        own = {first.plans.code: plan, first.pause_sets.code: first.pauses}
        own[first.rosters.code] = workers
        own[first.live_limit_sets.code] = first.live_limit_sets.get(ONLY)
        commands = [*self._spilled, *(each for log in unread for each in log)]
        declares = {dump(each): None for each in commands if isinstance(each, c.Declare)}
        for number, meta in enumerate(self._metas):
            meta.spilled = len(declares)
            for data in declares:
                meta.serial += 1
                name = f"{first.spill.table.code}{ONLY}\x00{meta.serial:012x}"
                yield number, (name.encode(), data)
            for key, run_ids in self._pages[number].items():
                yield number, (key, dump(run_ids))
            yield from ((number, each) for each in self._lanes[number].finish())
            for code, row in {**own, first.metas.code: meta}.items():
                if row:
                    yield number, ((code + ONLY).encode(), dump(row))
        commands = [each for each in commands if not isinstance(each, (c.Declare, *_OBSOLETE))]
        # A claim's answer must not overtake its start, which may now share its partition.
        # Nor may a request overtake an earlier one that is already on its way to its calendar.
        ranks = {c.ChangeSchedule: -1, c.ClaimId: 1}
        commands.sort(key=lambda each: (each.to != EVERYWHERE, ranks.get(type(each), 0)))
        # What was under way goes first, so that it cannot undo a later request, such as an unpause.
        commands[:0] = sorted(self._after_move, key=lambda each: each.to[PLACE:])
        # After the reports, on which their bodies may have gone ahead. A node finds the other gone.
        gone = {name for turn in self._turns for name in turn.meta.loads} - workers.keys()
        commands += [c.WorkerGone(EVERYWHERE, name, crashed=False) for name in sorted(gone)]
        commands += [c.Dispatch(EVERYWHERE), c.FindStalls(EVERYWHERE)]
        yield from self._commands(commands)

    def _commands(self, commands: list[c.Command]) -> Iterator[Placed]:
        """Place commands. Each partition gets one copy of a command that has no address."""
        seen = set()
        for command in commands:
            if command.to != EVERYWHERE:
                yield self._at(command.to), command
            elif (data := dump(command)) not in seen:
                seen.add(data)
                yield from ((number, command) for number in range(self._partitions))
