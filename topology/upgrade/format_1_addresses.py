"""Gives format 1's rows and commands the addresses that they have today.

Format 1 knew no tags, so each start, id, key, burst, batch and singleton moves to the address of
the tenant that it belongs to. A limit's count moves to its masked key. An idempotency key whose
text was not the same for all equal values gets today's text, and so does an event's key
(`format_1_keys`).

Invariants:
- A start's address moves in the same way wherever it is written, so no reference breaks.
- Nothing changes its place, but those two, which may lie anywhere.
- What has no known owner, such as a release whose start is gone, stays as it is.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from typing import Any

from msgspec.structs import replace

from tidegate.processors import rows
from tidegate.processors.controls.batch import items_in
from tidegate.processors.permits.buckets import stored_at
from tidegate.processors.runs.states import input_of
from tidegate.processors.store import ONLY
from tidegate.processors.tables import Backing, rows_of
from tidegate.processors.turn import Turn
from tidegate.schemas import commands as c
from tidegate.schemas.asks import load_ask
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.effects import load_command
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.key_values import key_text
from tidegate.schemas.keys import (
    UNTAGGED,
    ControlName,
    claim_bucket,
    control_of,
    key_of,
    masked,
    partition_of,
    scoped,
    tag,
)
from tidegate.schemas.starts import Route, RoutedEvent, RoutedStart, Watch
from tidegate.schemas.stored import Stored, dump
from tidegate.schemas.tasks import ForEvent
from tidegate.topology.intake.routing import tenant_of
from tidegate.topology.intake.starts import Starter
from tidegate.topology.upgrade.format_1_history import Filing
from tidegate.topology.upgrade.format_1_keys import EventKeys, may_differ, text_in_format_1

_REF = re.compile(f"[0-9a-f]{{{UNTAGGED}}}")
_EVENT_BUCKET = re.compile("[0-9a-f]{8}event/")


class Readdressed:
    """`backings` and `unread` are in today's format, but for their addresses."""

    def __init__(
        self, backings: Sequence[Backing], unread: list[list[c.Command]], catalog: Catalog
    ) -> None:
        self._backings, self._catalog, self._starter = backings, catalog, Starter(catalog)
        self._turns = [Turn(at, len(backings), each, 0) for at, each in enumerate(backings)]
        self._tables = self._turns[0].tables()
        spilled = [command for turn in self._turns for _, command in turn.spill.all(ONLY)]
        under_way = [*spilled, *(command for log in unread for command in log)]
        # In reverse, so that the first of two with one address stays.
        self._arriving = {
            it.start.ref: it.start.tenant for it in under_way[::-1] if isinstance(it, c.Arrive)
        }
        self._taking = {
            it.holder.ticket: it.holder.tenant
            for it in under_way
            if isinstance(it, c.TakeSingleton)
        }
        self._owner = lru_cache(4096)(self._find_owner)
        self._event_keys = EventKeys(catalog)
        self._learn_event_keys(under_way)
        self.unread: list[list[c.Command]] = [list(self._freed_heirs()), *self._moved(unread)]

    def rows_in(self, source: Backing) -> Iterator[tuple[bytes, bytes]]:
        """The rows of one partition, in no order."""
        filing = None
        for key, value in rows_of(source):
            code = chr(key[0])
            for name, row in self._row(code, key[1:].decode(), self._tables[code].load(value)):
                yield (code + name).encode(), dump(self._moved(row))
                if code == "x":
                    home = self._at(row.id)
                    filing = filing or Filing(home)
                    yield from filing.rows_for(row, row.input or self._moved(home.inputs[row.id]))
        if filing is not None:
            yield from filing.last_rows()

    def _row(self, code: str, name: str, row: Any) -> Iterator[tuple[str, Any]]:
        """The keys of the rows that one becomes, by the code of its table in format 1."""
        head, mark, rest = name.partition("\x00")
        if code in "sfm":
            if isinstance(row, rows.Fate) and row.claim:
                row.claim = self._claim(row.claim, name)
            yield self._leading_ref(name), row
        elif code == "u":
            yield self._moved(head) + mark + self._leading_ref(rest), row
        elif code == "e":
            yield self._moved(name), row
        elif code == "c":
            yield self._claim(name, row.ref), row
        elif code == "b":
            job = self._at(row).jobs.find(row)
            yield scoped(name, job.tenant if job else None), row
        elif code == "d":
            yield from self._bursts(name, row)
        elif code == "o":
            if row.heir is not None and row.heir.tenant != row.holder.tenant:
                yield scoped(name, row.heir.tenant), rows.SingletonKey(row.heir)
                row.heir = None
            yield scoped(name, row.holder.tenant), row
        elif code in "kKqhtlp":
            yield (masked if code in "lp" else stored_at)(self._moved(head)) + mark + rest, row
        else:
            yield name, row

    def _bursts(self, address: str, burst: rows.Burst) -> Iterator[tuple[str, rows.Burst]]:
        owners = [self._owner(ref) for ref in (burst.latest, burst.earlier) if ref]
        if owners[-1] != owners[0]:
            yield scoped(address, owners[-1]), rows.Burst(earlier=burst.earlier)
            burst.earlier = None
        yield scoped(address, owners[0]), burst

    def _freed_heirs(self) -> Iterator[c.Command]:
        """A job that waited for another tenant's singleton now has one of its own."""
        for turn, backing in zip(self._turns, self._backings, strict=True):
            for _, value in rows_of(backing, turn.singletons.code):
                key = turn.singletons.load(value)
                if key.heir is not None and key.heir.tenant != key.holder.tenant:
                    yield c.SingletonTaken(key.heir.ticket)

    def _all(self, code: str) -> Iterator[tuple[str, Any]]:
        for backing in self._backings:
            for key, value in rows_of(backing, code):
                yield key[1:].decode(), self._tables[code].load(value)

    def _learn_event_keys(self, under_way: list[c.Command]) -> None:
        """From the payloads of events, and of starts that an event may cancel."""
        load, learn = self._starter.load, self._event_keys.learn
        published = (each.event for each in under_way if isinstance(each, c.Publish))
        for event in chain((each for _, each in self._all("e")), published):
            if declared := self._catalog.events.get(event.name):
                learn(event.name, declared.key, partial(load, declared.payload, event.payload))
        starts = chain(
            (row.start for code in "sf" for _, row in self._all(code)),
            (each.start for each in under_way if isinstance(each, c.Arrive)),
        )
        for start in starts:
            if start and (workflow := self._catalog.workflows.get(start.workflow)):
                for entry in workflow.cancellers:
                    learn(entry.event, entry.key, partial(self._value, workflow.payload, start))

    def _value(self, kind: ValueType[Any], start: RoutedStart) -> object:
        return self._starter.load(kind, start.payload or self._payload(start.ref))

    def _moved(self, value: Any) -> Any:
        """The value with every address in it moved. Structures are changed in place."""
        if isinstance(value, str) and _EVENT_BUCKET.match(value):
            address, mark, rest = value.partition("\x00")
            return self._event_keys.address(address) + mark + rest
        if isinstance(value, str):
            return value + tag(self._owner(value)) if _REF.fullmatch(value) else value
        if isinstance(value, list | tuple):
            return type(value)(map(self._moved, value))
        if isinstance(value, Stored):
            self._move_by_meaning(value)
            for name in value.__struct_fields__:
                setattr(value, name, self._moved(getattr(value, name)))
        return value

    def _move_by_meaning(self, it: Stored) -> None:
        """Move the addresses whose owner is not that of the start that lies there."""
        match it:
            case RoutedStart():
                it.identity = it.identity and it.identity + tag(self._owner(it.ref))
                it.route = _scoped_route(it.route, it.tenant)
                it.route.claim = it.route.claim and self._claim(it.route.claim, it.ref)
            case rows.Job() | rows.Run():
                it.route = _scoped_route(it.route, it.tenant)
            case c.Subscriber():
                it.tenant = self._run_owner(it.address) if it.wait else self._owner(it.address)
            case RoutedEvent():
                it.key = self._event_keys.key(it.name, it.key)
            case Watch() | ForEvent():
                it.key = self._event_keys.key(it.event, it.key)
            case rows.SeenRequest():
                it.shared = True
            case c.ClaimId():
                it.to += tag(self._owner(it.ref))
            case c.IdClaimed(fresh=True):
                it.identity += tag(self._owner(it.to))
            case c.NoteRejection():
                it.to += tag(it.tenant)
            case c.Claim() | c.ReleaseClaim():
                it.to = self._claim(it.to, it.ref)
            case c.BurstDue():
                it.to = scoped(it.to, self._owner(self._at(it.to).bursts[it.to].latest or ""))
            case c.TakeSingleton() | c.RenameHolder():
                it.to = scoped(it.to, it.holder.tenant)
            case c.ReleaseSingleton():
                key = self._at(it.to).singletons.get(it.to)
                known = {of.ticket: of.tenant for of in (key.holder, key.heir) if of} if key else {}
                it.to = scoped(it.to, known.get(it.ticket, self._taking.get(it.ticket)))
            case c.ServeBucket():
                it.to = stored_at(it.to)
            case c.PruneRate():
                it.to = masked(it.to)
            case c.Relay():
                it.command = dump(self._moved(load_command(it.command)))
            case c.Resend():
                it.ask = dump(self._moved(load_ask(it.ask)))

    def _at(self, address: str) -> Turn:
        turn = self._turns[partition_of(address, len(self._turns))]
        turn.flush()  # which empties its caches
        return turn

    def _leading_ref(self, name: str) -> str:
        ref, mark, rest = name.partition("\x1f")
        return f"{self._moved(ref)}{mark}{rest}"

    def _find_owner(self, ref: str) -> str | None:
        """The tenant of the start at this address."""
        turn = self._at(ref)
        if (row := turn.starts.get(ref)) is not None:
            return row.start.tenant
        fate = turn.fates.get(ref)
        if fate is None or fate.status in ("expected", "rejected"):
            return self._arriving.get(ref, fate.tenant if fate else None)
        if fate.status == "elsewhere":
            return self._owner(fate.ref or "")
        if fate.run_id is None or (run := self._run(fate.run_id)) is None:
            return fate.tenant
        if fate.start is not None:
            return fate.start.tenant
        return self._item_owner(run, ref) if run.batched else run.tenant

    def _item_owner(self, run: rows.Run, ref: str) -> str | None:
        """A batch kept only its first item's tenant. Today's `tenant=` can tell the others'."""
        workflow = self._catalog.workflows.get(run.workflow)
        if workflow and workflow.tenant and ref != input_of(self._at(ref), run).members[0]:
            with suppress(InvalidInput):
                payload = self._starter.load(workflow.payload, self._payload(ref))
                return tenant_of(workflow.tenant, payload, None)
        return run.tenant

    def _run_owner(self, run_id: str) -> str | None:
        run = self._run(run_id)
        return None if run is None else run.tenant

    def _run(self, run_id: str) -> rows.Run | None:
        turn = self._at(run_id)
        return turn.runs.find(run_id) or turn.ended.find(run_id)

    def _claim(self, address: str, ref: str) -> str:
        """Where the start at `ref` has its idempotency key."""
        name = ControlName.parse(control_of(address)).scope
        workflow = self._catalog.workflows.get(name)
        reader = workflow and workflow.idempotency_key
        if workflow and reader and may_differ(reader):
            try:
                value = reader.read(self._starter.load(workflow.payload, self._payload(ref)))
                if text_in_format_1(value) == key_of(address):  # so the code gives the same value
                    address = claim_bucket(name, key_text(value))
            except Exception:  # its start is gone, or today's code cannot read it
                pass
        return scoped(address, self._owner(ref))

    def _payload(self, ref: str) -> bytes:
        turn = self._at(ref)
        if (row := turn.starts.get(ref)) is not None:
            return row.start.payload
        run = self._run(turn.fates[ref].run_id or "")
        assert run is not None
        given = input_of(turn, run)
        if not run.batched:
            return given.payload
        return items_in(given.payload)[given.members.index(ref)]


def _scoped_route(route: Route, tenant: str | None) -> Route:
    own = {name: getattr(route, name) for name in ("debounce", "batch", "singleton")}
    return replace(route, **{name: scoped(it, tenant) for name, it in own.items() if it})
