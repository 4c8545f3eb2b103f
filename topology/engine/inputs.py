"""Decodes buffered input records and asks, and passes them to intake, which makes commands."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from tidegate.processors.starts import stranded
from tidegate.schemas.asks import (
    AnyAsk,
    CheckMessage,
    Deferred,
    Match,
    Revalidate,
    Submit,
    load_ask,
    load_asks,
)
from tidegate.schemas.codecs import Codec
from tidegate.schemas.commands import MessageChecked, Strand, Undefer
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import INPUT_BYTES
from tidegate.schemas.records import StartRecord
from tidegate.schemas.sealing import MissingKey
from tidegate.schemas.source_marks import mark_in
from tidegate.schemas.stored import dump
from tidegate.schemas.trace_context import adopt_headers
from tidegate.topology.engine import quarantine
from tidegate.topology.engine.assigned import InputBuffer
from tidegate.topology.engine.deferred_names import DeferredNames
from tidegate.topology.engine.deferring import Deferrer, LastDeclared, pass_on_unless_erased
from tidegate.topology.engine.transaction import open_envelope
from tidegate.topology.intake.answers import reject_submitted
from tidegate.topology.intake.records import InputPosition, Intake
from tidegate.topology.intake.watchdog import watchdog
from tidegate.topology.ports import Clock, Fetched, Shard


@dataclass(slots=True)
class _Answering:
    """A record of asks. Its answers count all or none, since an offset cannot split it."""

    record: Fetched
    asks: list[AnyAsk]
    answers: Effects
    answered: int = 0


class InputReader:
    def __init__(
        self,
        catalog: Catalog,
        codec: Codec,
        clock: Clock,
        careful: bool,
        last_declared_ms: LastDeclared,
        deferred: DeferredNames | None = None,
    ) -> None:
        """With `careful`, a record or an ask that meets a bug becomes a dead letter."""
        self._intake, self._deferrer = (
            Intake(catalog),
            Deferrer(catalog, last_declared_ms, deferred),
        )
        self._codec, self._clock, self._careful = codec, clock, careful
        self._unfinished: dict[Shard, _Answering] = {}

    def take_some(self, buffer: InputBuffer, effects: Effects, most: int) -> None:
        """Process up to `most` records from the front of `buffer`, which must not be empty.

        If the app's code is slow, it stops early, so that the node goes on with its other work.
        """
        with watchdog:
            if self._careful:
                self._take_carefully(buffer, effects)
            else:
                self._take(buffer, effects, most)

    def _take_carefully(self, buffer: InputBuffer, effects: Effects) -> None:
        tried = Effects(effects.partitions)
        try:
            self._take(buffer, tried, 1)
        except Exception as error:
            if not quarantine.is_bug(error):
                raise
            self._set_aside_record(buffer.shard, buffer.pop(), error, effects)
        else:
            effects.extend(tried)

    def _take(self, buffer: InputBuffer, effects: Effects, most: int) -> None:
        """A record leaves the buffer only once it is processed, so one that raises stays."""
        if buffer.shard[0] == "asks":
            if self._answer_asks(buffer.shard, buffer.records[0], effects):
                buffer.pop()
            return
        for _ in range(min(most, len(buffer.records))):
            self._take_record(buffer.shard, buffer.records[0], effects, may_wait=True)
            buffer.pop()
            if watchdog.ticked:
                return

    def _take_record(
        self, shard: Shard, record: Fetched, effects: Effects, *, may_wait: bool
    ) -> None:
        mark = mark_in(record.headers) if record.headers else None
        source = InputPosition(
            *shard, record.offset, record.key, record.value, record.at_ms, False, mark
        )
        try:
            decoded = self._codec.read_input(shard[0], record.value, record.headers)
        except InvalidInput as error:
            self._intake.refuse(error, source, effects)
            return
        if may_wait and self._deferrer.defers_record(decoded, shard, record, effects):
            return
        if record.headers and type(decoded) is StartRecord:
            adopt_headers(decoded, record.headers)
        self._intake.take(decoded, source, effects)

    def _answer(self, ask: AnyAsk, now_ms: int, effects: Effects) -> None:
        if self._deferrer.defers_ask(ask, now_ms, effects):
            return
        if not isinstance(ask, Deferred):
            self._intake.answer(ask, now_ms, effects)
            return
        made = Effects(effects.partitions)
        if ask.topic == "asks":
            self._intake.answer(load_ask(ask.value), now_ms, made)
        else:
            self._take_deferred_record(ask, made)
        pass_on_unless_erased(ask, made, effects)
        effects.send(Undefer(ask.row, taken=True))

    def _take_deferred_record(self, ask: Deferred, effects: Effects) -> None:
        try:
            record = self._deferrer.record_in(ask)
        except MissingKey as error:
            self._refuse_deferred_record(ask, str(error), effects)
        else:
            self._take_record((ask.topic, ask.partition), record, effects, may_wait=False)

    def _refuse_deferred_record(self, ask: Deferred, reason: str, effects: Effects) -> None:
        source = InputPosition(
            ask.topic, ask.partition, ask.offset, ask.key, ask.value, ask.sent_ms
        )
        fields = {"workflow": ask.workflow, "id": ask.start_id, "tenant": ask.tenant}
        self._intake.refuse(InvalidInput(reason, fields), source, effects)

    def _answer_asks(self, shard: Shard, record: Fetched, effects: Effects) -> bool:
        """False if it has not finished, and is to be called again with this record."""
        work = self._unfinished.pop(shard, None)
        if work is None or work.record is not record:
            if (asks := open_envelope(load_asks, record.value)) is None:
                quarantine.log_damaged(shard, record)
                effects.records.append(quarantine.damaged_letter(shard, record))
                return True
            work = _Answering(record, asks, Effects(effects.partitions))
        now_ms = max(self._clock.now_ms(), record.at_ms)
        while work.answered < len(work.asks):
            if self._careful:
                self._answer_carefully(shard, work, now_ms)
            else:
                self._answer(work.asks[work.answered], now_ms, work.answers)
            work.answered += 1
            if watchdog.ticked and work.answered < len(work.asks):
                self._unfinished[shard] = work
                return False
        effects.extend(work.answers)
        return True

    def _answer_carefully(self, shard: Shard, work: _Answering, now_ms: int) -> None:
        ask, tried = work.asks[work.answered], Effects(work.answers.partitions)
        try:
            self._answer(ask, now_ms, tried)
        except Exception as error:
            if not quarantine.is_bug(error):
                raise
            _set_aside_ask(shard, work.record, work.answered, ask, error, work.answers)
            self._refuse(ask, now_ms, work.answers)
        else:
            work.answers.extend(tried)

    def _refuse(self, ask: AnyAsk, now_ms: int, effects: Effects) -> None:
        """Reject the start that a set-aside ask was to make, or what waits for its answer."""
        match ask:
            case Submit():
                reject_submitted(ask, stranded.REASON, now_ms, effects)
            case Match() | Revalidate():
                effects.send(Strand(ask.about, "start"))
            case CheckMessage():
                reason = f"{quarantine.BUG}: the {ask.request.op} was set aside; send it again"
                effects.send(MessageChecked(ask.about, ask.request, reason))
            case Deferred():
                if ask.topic == "asks":
                    self._refuse(load_ask(ask.value), now_ms, effects)
                else:
                    self._refuse_deferred_record(ask, stranded.REASON, effects)
                effects.send(Undefer(ask.row, taken=True))

    def _set_aside_record(
        self, shard: Shard, record: Fetched, error: Exception, effects: Effects
    ) -> None:
        quarantine.log_bug(shard, error)
        fields = {}
        with suppress(Exception):  # reading it may be what raised
            fields = asdict(self._codec.read_input(shard[0], record.value, record.headers))
        source = InputPosition(*shard, record.offset, record.key, record.value, record.at_ms)
        # Only the error's type: intake sees payloads in the clear, and its text may quote one.
        reason = quarantine.bug_reason("reading this record", type(error).__name__)
        self._intake.refuse(InvalidInput(reason, fields), source, effects)


def _set_aside_ask(
    shard: Shard, record: Fetched, index: int, ask: AnyAsk, error: Exception, effects: Effects
) -> None:
    quarantine.log_bug(shard, error)
    reason = quarantine.bug_reason(f"{type(ask).__name__} for {ask.about!r}", type(error).__name__)
    letter = quarantine.dead_letter(shard, record, reason)
    value = dump(ask)[:INPUT_BYTES]
    effects.records.append(replace(letter, id=f"{letter.id}-{index}", value=value))
