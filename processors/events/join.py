"""The join: a new subscriber looks at the kept events, and a new event at the subscribers.

So they meet whichever comes first. A start's subscription lasts until it is withdrawn; a wait's
takes one event. A tenant's event meets its own subscribers and those with no tenant, and an event
with no tenant meets all.

An event that is past its `keep` leaves a *gap*, so that a wait can tell "none came" from "it is
gone". A key has one gap for each tenant, for its latest such event. After `keep_runs` that goes
too, and the partition remembers only how far it has forgotten events of that name.
"""

from msgspec.structs import replace

from tidegate.processors.turn import CHUNK, Turn, due_of
from tidegate.schemas.commands import (
    FanOut,
    Offer,
    Publish,
    Subscribe,
    Subscribed,
    Subscriber,
    Unsubscribe,
)
from tidegate.schemas.keys import control_of, event_bucket, key_of, scoped, tag
from tidegate.schemas.starts import RoutedEvent, RoutedStart

# A gap's name is this and a tenant's tag, so it sorts before every cursor. Its row has no payload,
# and the event's cursor as its id.
_GAP = "!"
_MOST_GAPS = 16 * CHUNK  # that a wait with no tenant looks at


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
            if turn.event_ids.get(seen):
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


def on_fan_out(turn: Turn, command: FanOut) -> None:
    event = turn.events.get(command.to, command.cursor)
    if event is None:
        return
    subscribers = turn.subscribers.scan(command.to, CHUNK, command.after)
    for _, subscriber in subscribers:
        _offer(turn, command.to, subscriber, command.cursor, event)
    if len(subscribers) == CHUNK:
        turn.send(FanOut(command.to, command.cursor, subscribers[-1][0]))


def on_subscribe(turn: Turn, command: Subscribe) -> None:
    address, subscriber = command.to, command.subscriber
    minds_gaps = subscriber.wait is not None and not (subscriber.knows_gap or command.resumed)
    if minds_gaps and (gap := _gap_for(turn, command)):
        turn.send(Offer(subscriber.address, gap, "", subscriber.wait))
        return
    if turn.subscribers.get(address, _name(subscriber)) is None:
        if command.resumed:
            return
        turn.subscribers.add(address, _name(subscriber), subscriber)
    # No event is kept under a time earlier than it was sent.
    kept = turn.events.scan(address, CHUNK, max(command.after, f"{subscriber.since_ms:012x}"))
    for cursor, event in kept:
        if _offer(turn, address, subscriber, cursor, event) and subscriber.wait is not None:
            return
    if len(kept) == CHUNK:
        turn.send(Subscribe(address, subscriber, kept[-1][0], resumed=True))
    elif subscriber.wait is None:
        turn.send(Subscribed(subscriber.address))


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
