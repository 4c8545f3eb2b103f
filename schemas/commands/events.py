"""Commands of the join, which brings events to those who wait for them."""

from __future__ import annotations

from tidegate.schemas.commands.base import Command
from tidegate.schemas.source_marks import SourceMark
from tidegate.schemas.starts import RoutedEvent
from tidegate.schemas.stored import Stored


class Publish(Command):
    event: RoutedEvent
    mark: SourceMark | None = None


class Subscriber(Stored):
    """A start's `cancel_on`, or with `wait`, a run's wait for one event."""

    address: str
    since_ms: int
    until_ms: int | None = None
    wait: str | None = None
    reads: bool = True  # whether it needs the event's payload
    taken: tuple[str, ...] = ()  # as in `ForEvent`
    knows_gap: bool = False
    tenant: str | None = None
    joined: int = 0  # the partition's serial number when it subscribed


class Subscribe(Command):
    subscriber: Subscriber
    after: str = ""
    resumed: bool = False


class Subscribed(Command):
    pass


class Unsubscribe(Command):
    subscriber: Subscriber


class FanOut(Command):
    cursor: str
    after: str


class OfferMore(Command):
    """Go on with the backlog of an event's address."""

    alone: bool = False  # only its first step, to find out whether that one meets a bug


class Offer(Command):
    event: RoutedEvent
    cursor: str
    wait: str | None = None


class Matched(Command):
    reason: str | None
