"""Commands about a start at its home."""

from __future__ import annotations

from typing import Literal

from tidegate.schemas.commands.base import Command
from tidegate.schemas.commands.requests import Request
from tidegate.schemas.source_marks import SourceMark
from tidegate.schemas.starts import Charge, RoutedStart


class Arrive(Command):
    start: RoutedStart
    mark: SourceMark | None = None  # if its id is claimed at its home


class NoteRejection(Command):
    workflow: str
    start_id: str
    reason: str
    tenant: str | None = None


class ClaimId(Command):
    ref: str
    mark: SourceMark | None = None


class IdClaimed(Command):
    owner: str
    fresh: bool
    requests: list[Request] | None = None  # that came before the start
    identity: str = ""  # where a fresh claim was made


class ReleaseId(Command):
    ref: str


class OpenGate(Command):
    pass


class DelayOver(Command):
    pass


class StartExpired(Command):
    pass


class Strand(Command):
    """Reject the starts whose command was set aside as a bug. `via` says what address `to` is."""

    via: Literal[
        "arrival", "start", "burst", "gate", "lobby", "ticket", "job", "held", "backlog", "step"
    ]
    start: RoutedStart | None = None  # of an arrival
    group: str = ""  # of the pause that held a job


class Post(Command):
    """A skipped start, whose signal is for the holder of the singleton key at `to`."""

    start: RoutedStart


class HandPost(Command):
    """The same, on its way to the holder, whose ticket is `to`."""

    start: RoutedStart


class ReturnPosts(Command):
    """Empty the inbox of a job or run that has ended."""

    counts: dict[str, int]
    has_read: bool = False  # as in `Run`


class Revalidated(Command):
    shape: str
    problem: str | None
    charges: dict[str, Charge] | None = None  # by the limit's declared name; None if not read
