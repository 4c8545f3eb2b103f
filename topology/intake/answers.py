"""Answers the processors' asks: the questions that need the app's code, which they never call."""

import asyncio
import inspect
import logging

import msgspec
from msgspec import Raw

from tidegate.processors.controls.batch import items_in
from tidegate.schemas import asks
from tidegate.schemas import commands as c
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.reports import Stall
from tidegate.schemas.declarations.schedules import slot_payload
from tidegate.schemas.durations import to_datetime
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.keys import NO_TENANT, tag, workflow_address
from tidegate.schemas.limits import cut
from tidegate.schemas.records import LedgerEntry, StartRecord, start_letter
from tidegate.schemas.sealing import is_secret
from tidegate.schemas.seals import is_sealed
from tidegate.schemas.starts import ChildOf, ReportOf, SlotOf
from tidegate.topology.intake.routing import charge_of_all, matches, message_type
from tidegate.topology.intake.starts import Starter, reject, send

log = logging.getLogger("tidegate.intake")


class _Batch(msgspec.Struct):
    items: list[Raw]


_batch = msgspec.json.Decoder(_Batch).decode


class Answerer:
    def __init__(self, catalog: Catalog, starter: Starter) -> None:
        self._catalog, self._starter = catalog, starter

    def answer(self, ask: asks.AnyAsk, now_ms: int, effects: Effects, order: int = 0) -> None:
        """`order` is for the starts that it makes, as `InputPosition.order`."""
        match ask:
            case asks.Submit():
                self._submit(ask, now_ms, order, effects)
            case asks.ReportFailure():
                self._submit(self._report(ask), now_ms, order, effects)
            case asks.Match():
                effects.send(c.Matched(ask.about, self._match(ask, now_ms, effects)))
            case asks.Revalidate():
                effects.send(self._revalidate(ask))
            case asks.CheckMessage():
                effects.send(c.MessageChecked(ask.about, ask.request, self._check_message(ask)))
            case asks.Stalled():
                self.call_on_stalled(ask)

    def _submit(self, ask: asks.Submit, now_ms: int, order: int, effects: Effects) -> None:
        origin = ask.origin
        try:
            start = self._starter.build(
                ask.workflow,
                self._payload(ask),
                now_ms,
                start_id=ask.start_id,
                tenant=ask.tenant,
                order=order,
                origin=origin,
            )
        except InvalidInput as error:
            reject_submitted(ask, cut(str(error)), now_ms, effects)
            return
        start.context = ask.context
        if isinstance(origin, ChildOf):
            tenant = start.tenant or NO_TENANT
            routed = c.ChildRouted(origin.run_id, origin.name, ask.start_id, None, tenant)
            if origin.lineage:
                routed.lineage, routed.permits = origin.lineage, start.route.permits
                routed.edition = start.edition
            effects.send(routed)
        elif isinstance(origin, SlotOf) and origin.calendar and start.tenant != ask.tenant:
            effects.send(c.SlotRouted(origin.calendar, origin.slot_ms, start.tenant))
        send(start, effects)

    def _payload(self, ask: asks.Submit) -> bytes:
        if ask.payload is not None:
            return ask.payload
        workflow = self._catalog.workflow(ask.workflow)
        if workflow.schedule is None or not isinstance(ask.origin, SlotOf):
            raise InvalidInput(f"workflow {ask.workflow!r} no longer has a schedule")
        return slot_payload(workflow.schedule, workflow.payload, ask.origin.slot_ms)

    def _report(self, ask: asks.ReportFailure) -> asks.Submit:
        """The start of an `on_failure` workflow. It is sealed if the payload or the error was."""
        payload, sealer = ask.payload, self._catalog.sealer
        message = sealer.open_message(ask.error.message)
        items = [bytes(each) for each in _batch(payload).items] if ask.batched else [payload]
        sealed = bool(sealer) and (message != ask.error.message or any(map(is_sealed, items)))
        if sealed:
            try:
                opened = [Raw(self._starter.open(each)) for each in items]
            except InvalidInput as error:
                log.warning("the report of %s keeps its payload encrypted: %s", ask.about, error)
            else:
                payload = msgspec.json.encode(_Batch(opened) if ask.batched else opened[0])
        report = {
            "workflow": ask.workflow,
            "payload": Raw(payload),
            "run_id": ask.run_id,
            "error_type": ask.error.type,
            "error_message": message,
            "reason": ask.reason,
            "failed_at": to_datetime(ask.failed_ms),
        }
        text = msgspec.json.encode(report)
        text = sealer.seal(text) if sealed else text
        origin = ReportOf(ask.start_id)
        return asks.Submit(
            ask.about, ask.handler, ask.start_id, text, origin, ask.tenant, ask.context
        )

    def _match(self, ask: asks.Match, now_ms: int, effects: Effects) -> str | None:
        """The reason of the first `cancel_on` entry that matches. One that raises is skipped."""
        for watch in ask.watches:
            if watch.match is None:
                return watch.reason
            try:
                if self._matches(ask, watch.match):
                    return watch.reason
            except InvalidInput as error:
                secret = is_sealed(ask.payload) or is_sealed(ask.event.payload)
                detail = {"event": ask.event.name, "reason": self._starter.reason(error, secret)}
                effects.records.append(
                    LedgerEntry(
                        subject=ask.start_id,
                        type="match_failed",
                        workflow=ask.workflow,
                        detail=detail,
                        at=now_ms,
                    )
                )
        return None

    def _matches(self, ask: asks.Match, position: int) -> bool:
        workflow = self._catalog.workflow(ask.workflow)
        entries = workflow.cancellers[position : position + 1]
        if not entries or entries[0].event != ask.event.name:
            raise InvalidInput("the cancel_on entry is no longer declared")
        event = self._starter.load(self._catalog.event(ask.event.name).payload, ask.event.payload)
        return matches(entries[0], event, self._starter.load(workflow.payload, ask.payload))

    def _revalidate(self, ask: asks.Revalidate) -> c.Revalidated:
        verdict = c.Revalidated(ask.about, ask.shape, None)
        workflow = self._catalog.workflows.get(ask.workflow)
        if workflow is None or workflow.shape != ask.shape:
            return verdict  # this node has other code; the worker will judge the payload
        texts = items_in(ask.payload) if ask.batched else [ask.payload]
        try:
            items = [self._starter.load(workflow.payload, each) for each in texts]
            charged = [it for it in workflow.rates + workflow.permits if it.cost or it.share]
            verdict.charges = {it.name: charge_of_all(it, items) for it in charged}
        except InvalidInput as error:
            reason = self._starter.reason(error, workflow.encrypt or any(map(is_sealed, texts)))
            verdict.problem = cut(f"workflow {ask.workflow!r}: {reason}")
        return verdict

    def _check_message(self, ask: asks.CheckMessage) -> str | None:
        request = ask.request
        what = f"{request.subject}: {request.op} {request.name!r}"
        secret = is_secret(request.value or b"")
        try:
            workflow = self._catalog.workflow(ask.workflow)
            secret |= workflow.encrypt
            try:
                kind = message_type(workflow, request.op, request.name or "")
            except InvalidInput as error:
                return f"{what} {error}"
            _, text = self._starter.validate(kind, request.value or b"null")
        except InvalidInput as error:
            return cut(f"{what}: {self._starter.reason(error, secret)}")
        request.value = self._catalog.sealer.seal(text) if secret else text
        return None

    def call_on_stalled(self, ask: asks.Stalled) -> None:
        """Call `on_stalled`. If the transaction aborts, it is called again for the same stall."""
        if self._catalog.on_stalled is None:
            return
        since = to_datetime(ask.since_ms)
        stall = Stall(
            ask.workflow,
            ask.about,
            ask.state,
            since,
            ask.reason,
            ask.name,
            ask.tenant,
            ask.start_id,
        )
        try:
            if inspect.iscoroutine(result := self._catalog.on_stalled(stall)):
                asyncio.run(asyncio.wait_for(result, 2))
        except (Exception, SystemExit):
            log.exception("on_stalled failed for run %s", ask.about)


def reject_submitted(ask: asks.Submit, reason: str, now_ms: int, effects: Effects) -> None:
    reject(ask.workflow, ask.start_id, ask.tenant, reason, now_ms, effects)
    record = StartRecord(ask.workflow, Raw(ask.payload or b"null"), ask.start_id)
    record.tenant = ask.tenant
    letter_id = f"rejected-{ask.start_id}"
    if isinstance(ask.origin, SlotOf) and ask.tenant:  # tenants may give their schedules one id
        letter_id += f"-{tag(ask.tenant)}"
    effects.records.append(start_letter(letter_id, record, reason, now_ms))
    if isinstance(origin := ask.origin, ChildOf):
        effects.send(c.ChildRouted(origin.run_id, origin.name, ask.start_id, None))
        ending = c.Ending(ask.start_id, "rejected", reason)
        effects.send(c.ChildEnded(origin.run_id, origin.name, ending))
    elif isinstance(origin, SlotOf):
        calendar = origin.calendar or workflow_address(ask.workflow)
        effects.send(c.SlotEnded(calendar, origin.slot_ms, "rejected", reason))
