"""Sets input aside while only other nodes declare its workflow or event. See `deferrals`."""

from collections.abc import Callable

from msgspec.structs import replace

from tidegate.schemas.asks import AnyAsk, Deferred, ReportFailure, Submit
from tidegate.schemas.commands import Arrive, ClaimId, Defer, NoteRejection, Publish, Withdraw
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import TidegateError
from tidegate.schemas.keys import place, placed_id, tag, workflow_address
from tidegate.schemas.limits import INPUT_BYTES, RECORD_BYTES
from tidegate.schemas.records import EventRecord, Input, StartRecord
from tidegate.schemas.stored import dump
from tidegate.topology.engine.deferred_names import DeferredNames
from tidegate.topology.intake.records import InputPosition
from tidegate.topology.ports import Fetched, Shard

# Is given a name, and whether it is an event's. Returns when a node that has it was last heard.
LastDeclared = Callable[[str, bool], int | None]

_MOST_BYTES = RECORD_BYTES - INPUT_BYTES  # a record's key and headers have no limit of their own


class HeldBack(TidegateError):
    """A record must not be taken yet, or it would overtake deferred input."""


class Deferrer:
    def __init__(
        self, catalog: Catalog, last_declared_ms: LastDeclared, names: DeferredNames | None
    ) -> None:
        self._names = names
        self._catalog, self._last_declared_ms = catalog, last_declared_ms
        self._fingerprint = catalog.fingerprint

    def defers_record(self, input_: Input, shard: Shard, record: Fetched, effects: Effects) -> bool:
        """Defer a start or an event if it must wait. False if intake is to have it.

        Raises `HeldBack` while earlier input of its name is still to come back.
        """
        if type(input_) is StartRecord:
            name, is_event = input_.workflow, False
        elif type(input_) is EventRecord:
            name, is_event = input_.name, True
        else:
            return False
        if (until_ms := self._until_ms(name, is_event, record.at_ms)) is None:
            if self._names and name in self._names.held and not self._lacks(name, is_event):
                raise HeldBack(f"earlier input of {name!r} was deferred, and goes first")
            return False
        unique = InputPosition(*shard, record.offset, None, None, record.at_ms).unique
        start_id = None if is_event else input_.id or placed_id(place(unique), unique)
        # This code cannot tell whether the other encrypts it.
        value, sealer = record.value or b"", self._catalog.sealer
        ask = Deferred(
            *(workflow_address(name), name, until_ms, start_id, input_.tenant, record.at_ms),
            value=sealer.seal(value) if sealer else value,
            sealed=bool(sealer),
            topic=shard[0],
            partition=shard[1],
            offset=record.offset,
            key=record.key,
            headers=[each for each in record.headers or () if each[0].isascii()],
        )
        return self._send(ask, effects)

    def defers_ask(self, ask: AnyAsk, now_ms: int, effects: Effects) -> bool:
        """The same for the start of a child, a slot or a failure handler, or deferred input."""
        if isinstance(ask, Deferred):
            unknown = self._lacks(ask.workflow, ask.start_id is None)
            return unknown and now_ms < ask.until_ms and self._send(ask, effects)
        if not isinstance(ask, Submit | ReportFailure):
            return False
        name = ask.workflow if isinstance(ask, Submit) else ask.handler
        if (until_ms := self._until_ms(name, False, now_ms)) is None:
            return False
        about = (workflow_address(name), name, until_ms, ask.start_id, ask.tenant, now_ms)
        return self._send(Deferred(*about, dump(ask)), effects)

    def record_in(self, ask: Deferred) -> Fetched:
        """The input record as it was read. It raises if its key is gone."""
        value = self._catalog.sealer.open(ask.value) if ask.sealed else ask.value
        return Fetched(ask.offset, ask.key, value, ask.sent_ms, ask.headers)

    def _lacks(self, name: str, is_event: bool) -> bool:
        return name not in (self._catalog.events if is_event else self._catalog.workflows)

    def _until_ms(self, name: str, is_event: bool, now_ms: int) -> int | None:
        if not self._lacks(name, is_event):
            return None
        if (heard_ms := self._last_declared_ms(name, is_event)) is None:
            return None
        until_ms = heard_ms + self._catalog.abandon_after_ms
        return until_ms if until_ms > now_ms else None

    def _send(self, ask: Deferred, effects: Effects) -> bool:
        if fits := len(packed := dump(ask)) <= _MOST_BYTES:
            effects.send(Defer(ask.about, packed, self._fingerprint))
            if self._names is not None and not ask.row:
                self._names.note(ask.workflow)
        return fits


def pass_on_unless_erased(ask: Deferred, made: Effects, effects: Effects) -> None:
    """Pass on what intake has made of deferred input, but for that of tenants erased meanwhile."""
    commands = [each for sent in made.commands.values() for each in sent]
    refs = {
        it.to for it in commands if isinstance(it, Arrive) and tag(it.start.tenant) in ask.erased
    }
    made.commands.clear()
    for command in commands:
        match command:
            case Arrive() if command.to in refs:
                made.send(Withdraw(command.to, replace(command.start, payload=b""), "erase"))
            case ClaimId() if command.ref in refs:
                pass
            case Publish(event=about) | (NoteRejection() as about) if (
                tag(about.tenant) in ask.erased
            ):
                pass
            case _:
                made.send(command)
    effects.extend(made)
