"""Cancels a start, or its run, when the join offers it an event of its `cancel_on`.

The first entry that the event matches gives the reason. An entry with a `match` function needs the
app's code, so intake decides. A start that is at a gate stays there until the answer comes.
"""

from tidegate.processors.starts import gate, route, stopping
from tidegate.processors.turn import Turn
from tidegate.schemas.asks import Match
from tidegate.schemas.commands import Matched, Offer
from tidegate.schemas.starts import is_before


def on_offer(turn: Turn, offer: Offer) -> None:
    row, event = turn.starts.get(offer.to), offer.event
    fate = None if row else turn.fates.get(offer.to)
    start = row.start if row else fate.start if fate else None
    if start is None or not is_before(start.sent_ms, start.order, event.sent_ms, event.order):
        return
    watches = [
        watch
        for watch in start.watches
        if watch.event == event.name
        and watch.key in (None, event.key)
        and (watch.within_ms is None or event.sent_ms - start.sent_ms <= watch.within_ms)
    ]
    if not watches:
        return
    if watches[0].match is None:
        stopping.cancel_item(turn, start.ref, watches[0].reason)
        return
    turn.charge(len(start.payload) + len(event.payload))
    turn.ask(Match(start.ref, start.workflow, start.id, start.payload, event, watches))
    if row is not None:
        gate.expect(turn, row)


def on_matched(turn: Turn, verdict: Matched) -> None:
    if verdict.reason is not None:
        stopping.cancel_item(turn, verdict.to, verdict.reason)
    else:
        route.on_answered(turn, verdict)
