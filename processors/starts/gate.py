"""Gates keep starts of one home in their order of arrival while some of them await answers."""

from functools import cache

from tidegate.processors import tally
from tidegate.processors.rows import StartStage, Waiting
from tidegate.processors.starts.stages import move_start
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import OpenGate
from tidegate.schemas.keys import PLACE

# The gate of each stage that queues: the first on arrival, the second after debounce.
_GATES: dict[StartStage, int] = {"id": 1, "cancel_on": 1, "idempotency_key": 2}


def _address(row: Waiting, stage: StartStage) -> str:
    return f"{row.start.ref[:PLACE]}{_GATES[stage]}{row.start.workflow}"


@cache
def _tallies(workflow: str) -> list[str]:
    return [tally.name("waiting", workflow, stage) for stage in _GATES]


def passes(turn: Turn, row: Waiting, stage: StartStage) -> bool:
    """True if the start may go on at once. Otherwise it queues."""
    if not row.pending and turn.meta.counts.keys().isdisjoint(_tallies(row.start.workflow)):
        return True
    address = _address(row, stage)
    if not row.pending and turn.gates.first_name(address) is None:
        return True
    row.gate = f"{turn.serial():012x}"
    turn.gates.add(address, row.gate, row.start.ref)
    move_start(turn, row, stage)
    return False


def expect(turn: Turn, row: Waiting) -> None:
    row.pending += 1
    turn.starts.put(row.start.ref, row)


def answered(turn: Turn, row: Waiting) -> None:
    row.pending = max(0, row.pending - 1)
    turn.starts.put(row.start.ref, row)
    if row.gate is not None and not row.pending:
        turn.send(OpenGate(_address(row, row.stage)))


def leave(turn: Turn, row: Waiting) -> None:
    if row.gate is not None:
        address = _address(row, row.stage)
        turn.gates.delete(address, row.gate)
        row.gate = None
        if turn.gates.first_name(address) is not None:
            turn.send(OpenGate(address))


def next_out(turn: Turn, address: str) -> Waiting | None:
    first = turn.gates.first(address)
    if first is None or (row := turn.starts[first[1]]).pending:
        return None
    leave(turn, row)
    return row
