"""Commands about declarations, time, schedules and housekeeping."""

from __future__ import annotations

from tidegate.schemas.commands.base import Command
from tidegate.schemas.plan import Plan


class Declare(Command):
    plan: Plan


class NameLimits(Command):
    """The first partition's `Rules.renamings` of a workflow, while it has this edition."""

    workflow: str
    edition: int
    renamings: dict[int, dict[str, str]]


class Sweep(Command):
    """Apply today's rules and pauses to the rows of `table` after `cursor`."""

    table: str
    workflows: list[str]
    cursor: str = ""


class Defer(Command):
    """Keep this `Deferred` ask, which a node with these declarations cannot answer."""

    ask: bytes
    fingerprint: str


class Undefer(Command):
    taken: bool = False  # by intake; or else its timer has fired


class FireDeadlines(Command):
    """All input that was sent by `upto_ms` is ahead of this command."""

    upto_ms: int


class Forget(Command):
    table: str
    keys: list[str]


class Relay(Command):
    """Carry a command along a path, so that it arrives after what is already on that path."""

    path: list[str]
    command: bytes


class SlotDue(Command):
    pass


class SlotRouted(Command):
    """The payload of a schedule with no tenant has named one, as it can after a deploy."""

    slot_ms: int
    tenant: str | None


class SlotEnded(Command):
    slot_ms: int
    status: str | None = None
    reason: str | None = None  # why it was rejected


class SlotRestarted(Command):
    """A slot's failed run waits to restart. Another `SlotEnded` follows."""

    slot_ms: int
    workflow: str


class Resend(Command):
    ask: bytes
