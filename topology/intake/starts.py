"""Validates a start's payload and works out its route, for input and for starts made inside."""

from contextlib import suppress
from typing import Any

import msgspec

from tidegate.schemas import limits
from tidegate.schemas.commands import Arrive, ClaimId, NoteRejection
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.schedules import or_empty
from tidegate.schemas.declarations.values import ANY, ValueType
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.key_values import part_text
from tidegate.schemas.keys import PLACE, identity, place, placed_id
from tidegate.schemas.notes import split_notes
from tidegate.schemas.records import Receipt, SignalRecord
from tidegate.schemas.sealing import MissingKey, is_secret
from tidegate.schemas.seals import is_sealed
from tidegate.schemas.source_marks import SourceMark
from tidegate.schemas.starts import Origin, ReportOf, RoutedStart, StartSignal
from tidegate.topology.intake.routing import Router, start_signal_type, tenant_of


def one_line(text: bytes) -> bytes:
    return msgspec.json.format(text, indent=-1) if b"\n" in text or b"\r" in text else text


class _Unread(InvalidInput):
    """A payload was refused before any of it was read, so the reason cannot quote it."""


class Starter:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._routers = {name: Router(each) for name, each in catalog.workflows.items()}

    def open(self, text: bytes) -> bytes:
        try:
            return self._catalog.sealer.open(text) if is_sealed(text) else text
        except (MissingKey, InvalidInput) as error:
            raise _Unread(str(error)) from None

    def reason(self, error: InvalidInput, secret: bool) -> str:
        """Why a payload was refused. Validators and key functions may quote a `secret` one."""
        sealer = self._catalog.sealer
        if secret and sealer and not isinstance(error, _Unread):
            return sealer.seal_message(str(error))
        return limits.cut(str(error))

    def validate(
        self, kind: ValueType[Any], text: bytes, most: int = limits.PAYLOAD_BYTES
    ) -> tuple[Any, bytes]:
        """Check a new payload. Gives its value, and the text to store, with factories' defaults."""
        text = self._opened_within(kind, text, most)
        try:
            value, fixed = kind.accept(text)
        except InvalidInput as error:
            raise InvalidInput(f"payload {error}") from None
        if fixed is not text:
            limits.check_json("payload, with its defaults,", fixed, most)
        return value, one_line(fixed)

    def load(self, kind: ValueType[Any], text: bytes) -> Any:
        """Read a payload that was validated and stored before."""
        text = self._opened_within(kind, text, 2 * limits.BATCH_BYTES)
        try:
            return kind.load(text)
        except InvalidInput as error:
            raise InvalidInput(f"payload {error}") from None

    def tenant_in(self, name: str, text: bytes) -> str | None:
        """The tenant of a payload that was refused, if its field at least can be read."""
        workflow = self._catalog.workflows.get(name)
        if workflow is None or workflow.tenant is None or not workflow.tenant.paths:
            return None
        with suppress(InvalidInput):
            field = workflow.tenant.read(self.load(ANY, text))
            return limits.check_name("tenant", part_text(workflow.tenant.typed([field])[0]))
        return None

    def _opened_within(self, kind: ValueType[Any], text: bytes, most: int) -> bytes:
        text = self.open(text)
        try:
            limits.check_json("payload", text, most)
        except InvalidInput as error:
            raise _Unread(str(error)) from None
        return b"{}" if text == b"null" and or_empty(None, kind) is not None else text

    def build(
        self,
        name: str,
        text: bytes,
        sent_ms: int,
        *,
        start_id: str | None,
        tenant: str | None,
        order: int,
        unique: str = "",
        kafka_key: bytes | None = None,
        origin: Origin | None = None,
        signal: SignalRecord | None = None,
    ) -> RoutedStart:
        """Validate and route a start. If it has no id, one is made from `unique`.

        A payload that comes sealed stays sealed, whatever its workflow declares.
        """
        workflow = self._catalog.workflow(name)
        router = self._routers[name]
        is_report, secret = isinstance(origin, ReportOf), workflow.encrypt or is_sealed(text)
        try:
            most = limits.BATCH_BYTES + limits.PAYLOAD_BYTES if is_report else limits.PAYLOAD_BYTES
            value, payload = self.validate(workflow.payload, text, most)
            tenant = tenant_of(workflow.tenant, value, tenant)
            route, home = router.route(value, tenant)
            watches = router.watches(value) if workflow.cancellers else ()
            labels = router.labels(value) if workflow.labels else None
        except InvalidInput as error:
            raise InvalidInput(f"workflow {name!r}: {self.reason(error, secret)}") from None
        if route.singleton is not None and router.home_at_singleton(signal is not None):
            home = route.singleton[:PLACE]
        if home is None and router.ordered:
            if origin is not None and (key := router.kafka_key(value)) is not None:
                home = place(key)
            elif kafka_key is not None and kafka_key != (start_id or "").encode():
                home = place(kafka_key)
        if home is None and route.claim is not None:
            home = route.claim[:PLACE]
        start_id = start_id or placed_id(home or place(unique), unique)
        address = identity(name, start_id, tenant)
        ref = address if home is None else home + address[PLACE:]
        if workflow.body is None:  # once sealed, its notes could not be kept from the executor
            payload = split_notes(payload)[0]
        if secret:
            payload = self._catalog.sealer.seal(payload)
        start = RoutedStart(ref, start_id, name, payload, sent_ms, workflow.shape, route)
        start.identity = None if ref == address else address
        start.watches, start.origin, start.tenant, start.order = watches, origin, tenant, order
        start.edition, start.labels = workflow.edition, labels
        start.on_failure = None if is_report else workflow.on_failure
        if signal is not None:
            start.signal = self._signal(workflow, signal, secret)
        return start

    def _signal(
        self, workflow: Workflow[Any, Any], signal: SignalRecord, secret: bool
    ) -> StartSignal:
        what, sent = f"workflow {workflow.name!r}", bytes(signal.payload)
        secret = secret or is_secret(sent)
        try:
            kind = start_signal_type(workflow, signal.name)
        except InvalidInput as error:
            raise InvalidInput(f"{what}: {error}") from None
        try:
            _, text = self.validate(kind, sent)
        except InvalidInput as error:
            reason = self.reason(error, secret or is_sealed(sent))
            raise InvalidInput(f"{what}: signal {signal.name!r}: {reason}") from None
        return StartSignal(signal.name, self._catalog.sealer.seal(text) if secret else text)


def send(start: RoutedStart, effects: Effects, mark: SourceMark | None = None) -> None:
    """Send a start to its home partition, and claim its id if another partition owns that.

    The claim is answered only after this transaction, so the start is home before the answer.
    """
    effects.send(Arrive(start.ref, start, None if start.identity else mark))
    if start.identity is not None:
        effects.send(ClaimId(start.identity, start.ref, mark))


def reject(
    workflow: str, start_id: str, tenant: str | None, reason: str, at_ms: int, effects: Effects
) -> None:
    receipt = Receipt(
        start_id=start_id, workflow=workflow, status="rejected", reason=reason, at=at_ms
    )
    receipt.tenant = tenant
    effects.records.append(receipt)
    address = identity(workflow, start_id, tenant)
    effects.send(NoteRejection(address, workflow, start_id, reason, tenant))
