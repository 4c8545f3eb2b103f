"""Keeps starts in their order of arrival while some of them await answers.

A start may need answers from other partitions: to the claim of its id or idempotency key, or to its
`cancel_on` subscriptions. Later starts must not overtake it meanwhile. So it waits in a queue, a
*gate*, and they queue behind it. A workflow has three gates at each home: on arrival, before
debounce and after it. `OpenGate` lets out the first start, and is sent again if more are waiting.

Invariants:
- A start goes on only when it is first at its gate and has no answers `pending`.
- A start is at one gate at most, and `Waiting.gate` is then its name in that queue.
"""

from functools import cache

from tidegate.processors import tally
from tidegate.processors.rows import StartStage, Waiting, control_at
from tidegate.processors.starts.stages import move_start
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import OpenGate
from tidegate.schemas.keys import PLACE

# The gate of each stage that queues.
_GATES: dict[StartStage, int] = {"id": 1, "cancel_on": 1, "idempotency_key": 2, "repeat": 3}


def _address(row: Waiting, stage: StartStage) -> str:
    return f"{row.start.ref[:PLACE]}{_GATES[stage]}{row.start.workflow}"


@cache
def _tallies(workflow: str) -> list[str]:
    return [tally.name("waiting", workflow, control_at(stage)) for stage in _GATES]


def passes(turn: Turn, row: Waiting, stage: StartStage) -> bool:
    """True if the start may go on at once. Otherwise it queues at the gate of `stage`."""
    # The tallies show without a read that all of the workflow's gates are empty.
    names, counts, folded = _tallies(row.start.workflow), turn.meta.counts, turn.folded
    queued = not counts.keys().isdisjoint(names) or (folded and not folded.keys().isdisjoint(names))
    if not (row.pending or queued):
        return True
    address = _address(row, stage)
    if not row.pending and turn.gates.first_name(address) is None:
        return True
    row.gate = f"{turn.serial():012x}"
    turn.gates.add(address, row.gate, row.start.ref)
    move_start(turn, row, stage)
    return False


def expect(turn: Turn, row: Waiting) -> None:
    """Note that a start awaits one more answer."""
    row.pending += 1
    turn.starts.put(row.start.ref, row)


def answered(turn: Turn, row: Waiting) -> None:
    """Count one answer. After a start's last, try to open its gate."""
    row.pending = max(0, row.pending - 1)
    turn.starts.put(row.start.ref, row)
    if row.gate is not None and not row.pending:
        turn.send(OpenGate(_address(row, row.stage)))


def leave(turn: Turn, row: Waiting) -> None:
    """Take a start out of its gate, if it is at one, and let the next try."""
    if row.gate is not None:
        address = _address(row, row.stage)
        turn.gates.delete(address, row.gate)
        row.gate = None
        if turn.gates.first_name(address) is not None:
            turn.send(OpenGate(address))


def next_out(turn: Turn, address: str) -> Waiting | None:
    """Take the first start out of a gate, unless it still awaits an answer."""
    first = turn.gates.first(address)
    if first is None or (row := turn.starts[first[1]]).pending:
        return None
    leave(turn, row)
    return row
