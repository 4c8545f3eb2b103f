"""The join: a new subscriber looks at the kept events, and a new event at the subscribers.

So they meet whichever comes first. A start's subscription lasts until it is withdrawn; a wait's
takes one event. A tenant's event meets its own subscribers and those with no tenant, and an event
with no tenant meets all.

An event that is past its `keep` leaves a *gap*, so that a wait can tell "none came" from "it is
gone". A key has one gap for each tenant, for its latest such event. After `keep_runs` that goes
too, and the partition remembers only how far it has forgotten events of that name.

An event may have a great many subscribers, and a subscriber as many kept events. Offers are then
made a share at a time, and the rest waits in the address's *backlog*. The next share is made only
when a home has read the last, so that offers do not pile up before other workflows' commands.

Invariants:
- While an address has a backlog, later events and the timeouts of waits queue behind it. So a
  subscriber is offered events in order, and before its timeout.
- An event is offered only to the subscribers that came before it. Later ones find it themselves.
- An event does not expire before it has been offered to all.
"""

from msgspec.structs import replace

from tidegate.processors import source_repeats
from tidegate.processors.agenda import due_of
from tidegate.processors.turn import CHUNK, SHARE, Turn
from tidegate.schemas.commands import (
    FanOut,
    Offer,
    OfferMore,
    Publish,
    Relay,
    Subscribe,
    Subscribed,
    Subscriber,
    Unsubscribe,
)
from tidegate.schemas.keys import PLACE, control_of, event_bucket, key_of, scoped, tag
from tidegate.schemas.starts import RoutedEvent, RoutedStart

# A gap's name is this and a tenant's tag, so it sorts before every cursor. Its row has no payload,
# and the event's cursor as its id.
_GAP = "!"
_MOST_GAPS = 16 * CHUNK  # that a wait with no tenant looks at
_MOST_OFFERS = 8 * CHUNK  # of one event, in one share
_EXPIRE_AGAIN_MS = 1000


def on_publish(turn: Turn, command: Publish) -> None:
    address, event = command.to, command.event
    if turn.is_closed(event.tenant):
        return
    expires_ms = turn.now_ms + event.keep_ms
    cursor = f"{max(turn.now_ms, event.sent_ms):012x}{turn.serial():012x}"
    event.serial = event.serial or cursor
    if key_of(address) is None:
        if event.id is not None:
            seen = scoped(f"{address}\x00{event.id}", event.tenant)
            if source_repeats.came_before(turn, seen, command.mark) or turn.event_ids.get(seen):
                return
            turn.event_ids.put(seen, True)
            turn.forget("event_ids", seen, expires_ms)
        if event.key is not None:
            turn.send(Publish(event_bucket(event.name, event.key), event))
    turn.events.add(address, cursor, event)
    turn.forget("events", f"{address}\x00{cursor}", expires_ms)
    on_fan_out(turn, FanOut(address, cursor, ""))


def expire(turn: Turn, address: str, cursor: str) -> None:
    if (event := turn.events.get(address, cursor)) is None:
        return
    name = _GAP + tag(event.tenant)
    if cursor == name:
        _expire_gap(turn, address, event)
        return
    if turn.backlogs.get(address, _serial_of(cursor)) is not None:
        turn.forget("events", f"{address}\x00{cursor}", turn.now_ms + _EXPIRE_AGAIN_MS)
        return
    turn.events.delete(address, cursor)
    gap = replace(event, key=None, payload=b"", id=cursor)
    if (last := turn.events.get(address, name)) is None:
        turn.events.add(address, name, gap)
        _expire_gap(turn, address, gap)
    elif cursor > (last.id or ""):
        turn.events.update(address, name, replace(gap, sent_ms=max(gap.sent_ms, last.sent_ms)))


def _expire_gap(turn: Turn, address: str, gap: RoutedEvent) -> None:
    if turn.plan.keep_runs_ms is None:
        return
    cursor, name = gap.id or "", _GAP + tag(gap.tenant)
    expires_ms = due_of(cursor) + gap.keep_ms + turn.plan.keep_runs_ms
    if expires_ms > turn.now_ms:
        turn.forget("events", f"{address}\x00{name}", expires_ms)
    else:
        turn.events.delete(address, name)
        forgotten, control = turn.meta.forgotten or {}, control_of(address)
        turn.meta.forgotten = forgotten | {control: max(cursor, forgotten.get(control, ""))}


def _gap_for(turn: Turn, command: Subscribe) -> RoutedEvent | None:
    """What has expired of the events that a wait asks for. With no serial, it may be nothing."""
    gaps = _gaps(turn, command.to, command.subscriber.tenant)
    if len(gaps) == _MOST_GAPS:
        gaps.append(_maybe_until(f"{turn.now_ms - gaps[0].keep_ms:012x}"))
    if not gaps and (cursor := (turn.meta.forgotten or {}).get(control_of(command.to))):
        gaps.append(_maybe_until(cursor))
    since_ms = command.subscriber.since_ms
    wanted = (it for it in gaps if it.sent_ms >= since_ms and (it.id or "") > command.after)
    return next(wanted, None)


def _gaps(turn: Turn, address: str, tenant: str | None) -> list[RoutedEvent]:
    if tenant is None:
        return [gap for _, gap in turn.events.scan(address, _MOST_GAPS, before="0")]
    return [gap for name in (_GAP + tag(tenant), _GAP) if (gap := turn.events.get(address, name))]


def _maybe_until(cursor: str) -> RoutedEvent:
    return RoutedEvent("", None, b"", due_of(cursor), 0, cursor)


def _serial_of(cursor: str) -> str:
    return cursor[12:]


def on_fan_out(turn: Turn, command: FanOut) -> None:
    _in_order(turn, _serial_of(command.cursor), command)


def on_relay(turn: Turn, relay: Relay) -> None:
    if turn.backlogs.first_name(relay.to) is None:
        turn.pass_on(relay)
    else:
        turn.backlogs.add(relay.to, f"{turn.serial():012x}", relay)


def on_subscribe(turn: Turn, command: Subscribe) -> None:
    address, subscriber = command.to, command.subscriber
    if command.resumed:
        _in_order(turn, f"{turn.serial():012x}", command)
        return
    minds_gaps = subscriber.wait is not None and not subscriber.knows_gap
    if minds_gaps and (gap := _gap_for(turn, command)):
        turn.send(Offer(subscriber.address, gap, "", subscriber.wait))
        return
    if turn.subscribers.get(address, _name(subscriber)) is None:
        joined = replace(subscriber, joined=turn.meta.serial)
        turn.subscribers.add(address, _name(subscriber), joined)
    if (rest := _offer_kept(turn, command)) is not None:
        on_subscribe(turn, rest)


def _in_order(turn: Turn, name: str, step: FanOut | Subscribe) -> None:
    """Do a share of a step, unless the address has a backlog. What is left joins the backlog."""
    if turn.backlogs.first_name(step.to) is not None:
        turn.backlogs.add(step.to, name, step)
    elif (rest := _advance(turn, step)) is not None:
        turn.backlogs.add(step.to, name, rest)
        _go_on_after(turn, rest)


def on_offer_more(turn: Turn, command: OfferMore) -> None:
    """Do the next share of an address's backlog."""
    address, most = command.to, turn.work + SHARE // 2
    while (first := turn.backlogs.first(address)) is not None:
        if turn.work >= most:
            turn.later(command)
            return
        turn.charge()
        if (rest := _advance(turn, first[1])) is not None:
            turn.backlogs.update(address, first[0], rest)
            _go_on_after(turn, rest)
            return
        turn.backlogs.delete(address, first[0])
        if command.alone:
            turn.later(OfferMore(address))
            return


def give_up_step(turn: Turn, address: str) -> Subscriber | None:
    """Go on without a backlog's first step, which meets a bug. Gives its subscriber, if any."""
    if (first := turn.backlogs.first(address)) is None:
        return None
    name, step = first
    turn.backlogs.delete(address, name)
    turn.later(OfferMore(address))
    if isinstance(step, Relay):
        turn.pass_on(step)
    return step.subscriber if isinstance(step, Subscribe) else None


def _advance(turn: Turn, step: FanOut | Subscribe | Relay) -> FanOut | Subscribe | None:
    """Do a share of a step, and return what is left of it."""
    if isinstance(step, FanOut):
        return _offer_to_all(turn, step)
    if isinstance(step, Relay):
        turn.pass_on(step)
    elif turn.subscribers.get(step.to, _name(step.subscriber)) is not None:
        return _offer_kept(turn, step)
    return None


def _go_on_after(turn: Turn, rest: FanOut | Subscribe) -> None:
    """Send `OfferMore` by way of the home that was served last."""
    home = rest.after[:PLACE] if isinstance(rest, FanOut) else rest.subscriber.address
    if turn.owns(home):
        turn.later(OfferMore(rest.to))
    else:
        turn.send(turn.relayed([home], OfferMore(rest.to)))


def _offer_to_all(turn: Turn, step: FanOut) -> FanOut | None:
    event = turn.events.get(step.to, step.cursor)
    if event is None:
        return None
    subscribers = turn.subscribers.scan(step.to, _MOST_OFFERS, step.after)
    serial, most = int(_serial_of(step.cursor), 16), turn.work + SHARE
    for name, subscriber in subscribers:
        if subscriber.joined < serial:
            _offer(turn, step.to, subscriber, step.cursor, event)
        if turn.work >= most:
            return replace(step, after=name)
    return replace(step, after=subscribers[-1][0]) if len(subscribers) == _MOST_OFFERS else None


def _offer_kept(turn: Turn, step: Subscribe) -> Subscribe | None:
    address, subscriber = step.to, step.subscriber
    # No event is kept under a time earlier than it was sent.
    kept = turn.events.scan(address, CHUNK, max(step.after, f"{subscriber.since_ms:012x}"))
    for cursor, event in kept:
        if _offer(turn, address, subscriber, cursor, event) and subscriber.wait is not None:
            return None
    if len(kept) == CHUNK:
        return Subscribe(address, subscriber, kept[-1][0], resumed=True)
    if subscriber.wait is None:
        turn.send(Subscribed(subscriber.address))
    return None


def on_unsubscribe(turn: Turn, command: Unsubscribe) -> None:
    turn.subscribers.delete(command.to, _name(command.subscriber))


def _name(subscriber: Subscriber) -> str:
    return f"{subscriber.address}\x1f{subscriber.wait or ''}"


def _offer(
    turn: Turn, address: str, subscriber: Subscriber, cursor: str, event: RoutedEvent
) -> bool:
    if event.sent_ms < subscriber.since_ms or event.serial in subscriber.taken:
        return False
    if subscriber.tenant is not None and event.tenant not in (None, subscriber.tenant):
        return False
    if subscriber.until_ms is not None and event.sent_ms > subscriber.until_ms:
        return False
    if not subscriber.reads:
        event = replace(event, payload=b"")
    turn.charge(len(event.payload))
    turn.send(Offer(subscriber.address, event, cursor, subscriber.wait))
    if subscriber.wait is not None:
        turn.subscribers.delete(address, _name(subscriber))
    return True


def _buckets(start: RoutedStart) -> list[str]:
    return list(dict.fromkeys(event_bucket(each.event, each.key) for each in start.watches))


def needs_payloads(start: RoutedStart) -> bool:
    return any(watch.match is not None for watch in start.watches)


def watch(turn: Turn, start: RoutedStart, since_ms: int) -> int:
    """Subscribe a start to its `cancel_on` events. Returns how many confirmations will come."""
    subscriber = Subscriber(start.ref, since_ms, reads=needs_payloads(start), tenant=start.tenant)
    buckets = _buckets(start)
    for address in buckets:
        turn.send(Subscribe(address, subscriber))
    return len(buckets)


def unwatch(turn: Turn, start: RoutedStart) -> None:
    for address in _buckets(start):
        turn.send(Unsubscribe(address, Subscriber(start.ref, 0)))
