"""`erase`: ends all of a tenant's work, and deletes its rows.

The partition at the tenant's place keeps an `Erasure` row, and leads all partitions through rounds:

  close   Each rejects the tenant's new starts, drops its events and admits none of its jobs.
  clear   Each walks its tables, and stops or deletes what is the tenant's. This is repeated until
          a round finds nothing, since stopping one thing can leave another, such as a fate.
  open    Each serves the tenant again.

A clear round begins only when all input and asks from before it have been read. So the children and
events that stopped runs had on their way arrive while the tenant is closed.

Invariants:
- The reply comes after every partition has opened, so a start that is sent after it is served.
- Work is ended by the same code as any other, so permits are returned and neighbours go on.
- Every step may be repeated, so after a repartition an erasure simply begins again.
"""

from collections import Counter

from msgspec.structs import replace

from tidegate.processors.requests import tenant_rows
from tidegate.processors.requests.replies import answer
from tidegate.processors.rows import Erasure
from tidegate.processors.turn import Turn
from tidegate.schemas.commands import Erase, Erased, EraseRound, EraseStep, Nudge, Request
from tidegate.schemas.keys import EVERYWHERE, PLACE

_HOUR_MS = 3_600_000
_NUDGE_FOR_MS = 7 * 24 * _HOUR_MS


def begin(turn: Turn, request: Request) -> None:
    address = f"{request.to[:PLACE]}{turn.serial():012x}"
    _ask_all(turn, address, Erasure(request), "close")


def on_round(turn: Turn, command: EraseRound) -> None:
    _ask_all(turn, command.to, turn.erasures[command.to], command.step)


def _ask_all(turn: Turn, address: str, erasure: Erasure, step: EraseStep) -> None:
    erasure.step, erasure.missing, erasure.found = step, turn.partitions, False
    turn.erasures.put(address, erasure)
    turn.effects.broadcast(Erase(EVERYWHERE, address, erasure.request.tenant or "", step))


def on_erase(turn: Turn, command: Erase) -> None:
    closed = turn.meta.erasing or {}
    if command.step == "close":
        turn.meta.erasing = closed | {command.erasure: command.tenant}
    elif command.step == "open":
        turn.meta.erasing = {it: closed[it] for it in closed if it != command.erasure} or None
        turn.cancel_timer(turn.meta.nudge)
        on_nudge(turn, Nudge(EVERYWHERE, turn.now_ms))
    else:
        command = replace(command, counts=dict(command.counts))  # partitions may share the object
        if not tenant_rows.clear_some(turn, command):
            turn.later(command)
            return
    turn.send(Erased(command.erasure, command.counts))


def on_erased(turn: Turn, command: Erased) -> None:
    address, erasure = command.to, turn.erasures[command.to]
    erasure.missing -= 1
    erasure.found |= bool(command.counts)
    erasure.counts = dict(Counter(erasure.counts) + Counter(command.counts))
    turn.erasures.put(address, erasure)
    if erasure.missing:
        return
    if erasure.step == "open":
        _finish(turn, address, erasure)
    elif erasure.step == "close" or erasure.found:
        turn.set_deadline(EraseRound(address, "clear"), turn.now_ms)
    else:
        _ask_all(turn, address, erasure, "open")


def _finish(turn: Turn, address: str, erasure: Erasure) -> None:
    request = erasure.request
    counts = {name: erasure.counts.get(name, 0) for name in tenant_rows.COUNTED}
    turn.erasures.delete(address)
    turn.note(request.tenant or "", "erased", None, by=request.by, reason=request.reason, **counts)
    answer(turn, request.caller, "confirmed", counts)


def on_nudge(turn: Turn, nudge: Nudge) -> None:
    """Any turn writes the partition's own row, and this one a delete to `history` too.

    They come ever further apart, up to an hour.
    """
    turn.history.delete("")
    age_ms, turn.meta.nudge = turn.now_ms - nudge.since_ms, None
    if age_ms < _NUDGE_FOR_MS:
        pause_ms = min(max(age_ms // 4, 1000), _HOUR_MS)
        turn.meta.nudge = turn.set_timer(nudge, turn.now_ms + pause_ms)
