"""Checks a control record, and addresses it to the first partition that can find its target."""

from typing import Any

import msgspec

from tidegate.processors.requests.limits import OPS as _OF_LIMITS
from tidegate.processors.requests.ops import STOPS
from tidegate.processors.requests.schedules import OPS as _OF_SCHEDULES
from tidegate.schemas import keys, limits
from tidegate.schemas.commands import Caller, Command, Open, Request
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.checks import KeyReader
from tidegate.schemas.declarations.workflows import Workflow
from tidegate.schemas.digits import decode_key
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.json_records import UNREADABLE, explain
from tidegate.schemas.key_values import key_text
from tidegate.schemas.records import NULL, ControlRecord, ErrorInfo
from tidegate.schemas.sealing import MissingKey, Sealer, is_secret
from tidegate.schemas.seals import MESSAGE, is_sealed
from tidegate.topology.intake import limit_requests, list_requests, schedule_requests
from tidegate.topology.intake.starts import Starter, one_line

_LOOKS = ("describe", "result", "watch")
_TARGETED = ("cancel", "terminate", *_LOOKS, "signal", "update", "resume", "restart")
_EXTERNAL = ("finish", "heartbeat")
OPS = (
    *(*_EXTERNAL, *_TARGETED, "pause", "unpause", "list", "release_budget", "erase"),
    *(*_OF_LIMITS, *_OF_SCHEDULES),
)
_READS = (*_LOOKS, "list")  # safe to repeat, so their ids are not remembered


def command_for(
    catalog: Catalog, starter: Starter, record: ControlRecord, sent_ms: int, order: int
) -> Command:
    op = record.op
    if op not in OPS:
        raise InvalidInput(f"unknown op {op[:100]!r}; use one of {', '.join(OPS)}")
    try:
        request = _request(catalog, starter, record, sent_ms)
    except InvalidInput as error:
        raise InvalidInput(f"{op}: {error}") from None
    # An id that Tidegate made is known only after its start, whatever two brokers' clocks say.
    if op in STOPS and request.via != "run" and not keys.is_placed(record.start_id or ""):
        request.sent_ms, request.order = sent_ms, order
    if record.id is None:
        return request
    request.caller = Caller(record.id, tenant=record.tenant or None, watching=op == "watch")
    if op in _READS:
        return request
    # An erase's id is kept apart, where no later erase deletes it.
    scope = f"\x00{record.tenant}" if op == "erase" else record.tenant
    request.caller.seen_at = seen_at = keys.scoped(request.to[: keys.PLACE] + record.id, scope)
    return Open(seen_at, request)


def _request(catalog: Catalog, starter: Starter, record: ControlRecord, sent_ms: int) -> Request:
    op = record.op
    for field in ("id", "workflow", "run_id", "start_id"):
        if (value := getattr(record, field)) is not None:
            limits.check_name(field, value)
    may_be_empty = op in (*_TARGETED, *_EXTERNAL, "list", "unschedule")
    if record.tenant is not None and not (record.tenant == keys.NO_TENANT and may_be_empty):
        limits.check_name("tenant", record.tenant)
    if op in _READS and record.id is None:
        raise InvalidInput("it needs an id, for its reply")
    if record.generation is not None and not 1 <= record.generation < 2**31:
        raise InvalidInput("generation counts from 1")
    request = Request("", op, "all", None, record.tenant, workflow=record.workflow)
    request.reason = record.reason and limits.cut(record.reason)
    request.by = record.by and limits.cut(record.by)
    request.generation = record.generation or (1 if op in _EXTERNAL else None)
    if op in ("pause", "unpause"):
        request.subject = limits.check_name("workflow", record.workflow)
        request.to = keys.workflow_address(request.subject)
    elif op == "release_budget":
        request.name = limits.check_name("budget", record.budget)
        request.to = keys.place(request.name)
    elif op == "erase":
        _erasure(record, request)
    elif op in _OF_LIMITS:
        limit_requests.fill(catalog, record, request)
    elif op in _OF_SCHEDULES:
        schedule_requests.fill(catalog, starter, record, request)
    elif op == "list":
        list_requests.fill(catalog, record, request, sent_ms)
    else:
        _target(catalog, record, request)
        _own_fields(catalog, record, request)
    return request


def _erasure(record: ControlRecord, request: Request) -> None:
    if record.tenant is None:
        raise InvalidInput("it needs a tenant")
    has_key = record.idempotency_key != NULL or record.singleton_key != NULL
    if record.workflow or record.run_id or record.start_id or has_key:
        raise InvalidInput("it erases all of a tenant, so it takes no workflow, run or start")
    request.to, request.via, request.subject = keys.place(record.tenant), "tenant", record.tenant


def _target(catalog: Catalog, record: ControlRecord, request: Request) -> None:
    if record.run_id is not None:
        known = keys.is_run_id(record.run_id)
        request.to = record.run_id if known else keys.place(record.run_id)  # to answer: not found
        request.via, request.subject = "run", record.run_id
    elif record.op in _EXTERNAL:
        raise InvalidInput("it needs a run_id")
    elif record.workflow is not None and record.start_id is not None:
        request.to = keys.identity(record.workflow, record.start_id)
        request.via, request.subject = "identity", record.start_id
    elif record.workflow is not None and record.idempotency_key != NULL:
        workflow = catalog.workflows.get(record.workflow)
        reader = None if workflow is None else workflow.idempotency_key
        value = _key("idempotency_key", record.idempotency_key, reader)
        request.to = keys.claim_bucket(record.workflow, value)
        request.via, request.subject = "claim", value
    elif record.workflow is not None and record.singleton_key != NULL:
        key = _singleton_key(catalog.workflows.get(record.workflow), record.singleton_key)
        request.to = keys.singleton_bucket(record.workflow, key)
        request.via, request.subject = "singleton", record.workflow if key is None else key
    else:
        raise InvalidInput(
            "it needs a run_id, or a workflow with a start_id, idempotency_key or singleton_key"
        )


def _key(field: str, given: msgspec.Raw, reader: KeyReader | None) -> str:
    limits.check_json(field, text := bytes(given), 8 * limits.KEY_BYTES)
    try:
        return (reader.text_of if reader else key_text)(decode_key(text))
    except (InvalidInput, msgspec.DecodeError) as error:
        raise InvalidInput(f"{field} {error}") from None


def _singleton_key(workflow: Workflow[Any, Any] | None, given: msgspec.Raw) -> str | None:
    """Empty text names a singleton that has no key."""
    if workflow is not None and workflow.singleton is None:
        raise InvalidInput(f"workflow {workflow.name!r} has no singleton; name a start or a run")
    if workflow is None or workflow.singleton_key is not None:
        return _key("singleton_key", given, None if workflow is None else workflow.singleton_key)
    if _key("singleton_key", given, None) != key_text(""):
        raise InvalidInput(f"the singleton of {workflow.name!r} has no key; give empty text")
    return None


def _own_fields(catalog: Catalog, record: ControlRecord, request: Request) -> None:
    sealer = catalog.sealer
    secret = request.via == "run" and keys.is_sealed_run(request.to)
    if record.op == "finish":
        if record.status not in ("succeeded", "failed", "cancelled"):
            raise InvalidInput("status must be succeeded, failed or cancelled")
        request.status = record.status
        if record.cost is not None:
            request.cost = limits.check_whole("cost", record.cost, limits.COST)
        if (error := record.error) is not None:
            request.error = ErrorInfo(limits.cut(error.type), _message(sealer, error, secret))
        if record.output != NULL:
            output = bytes(record.output)
            text, secret = _value(sealer, "output", output), secret or is_sealed(output)
            request.value = sealer.seal(text) if secret and sealer else text
    elif record.op == "heartbeat":
        request.name = limits.check_name("executor", record.executor)
    elif record.op in ("signal", "update"):
        request.name = limits.check_name("name", record.name)
        payload = bytes(record.payload)
        text, secret = _value(sealer, "payload", payload), secret or is_secret(payload)
        # Its workflow may not be known yet, so it travels sealed if any encrypts.
        sealed = sealer and (secret or catalog.encrypts or is_sealed(payload))
        request.value = sealer.seal(text, provisional=not secret) if sealed else text
    elif record.op == "restart" and record.from_step is not None:
        request.name = limits.check_name("from_step", record.from_step)
    elif record.op == "describe" and record.step is not None:
        request.name = limits.check_name("step", record.step)
    elif record.op == "watch" and record.cursor:
        request.cursor = limits.check_name("cursor", record.cursor)
    elif record.op == "resume":
        request.accept_divergence = bool(record.accept_divergence)


def _value(sealer: Sealer, what: str, sent: bytes) -> bytes:
    """The plain text of a value that its sender may have sealed."""
    try:
        text = sealer.open(sent)
    except MissingKey as error:
        raise InvalidInput(f"{what}: {error}") from None
    limits.check_json(what, text)
    try:
        if text is not sent:  # else the record's decoder has read it
            msgspec.json.decode(text.decode(), type=msgspec.Raw)
    except UNREADABLE as error:
        raise InvalidInput(explain(f"the encrypted {what}", error)) from None
    return one_line(text)


def _message(sealer: Sealer, error: ErrorInfo, secret: bool) -> str:
    """An executor's error message. One that it sealed is opened first, to be cut to size."""
    if MESSAGE.fullmatch(error.message):
        _value(sealer, "error message", error.message.encode())
    text = sealer.open_message(error.message)
    secret = secret or text != error.message
    return sealer.seal_message(text) if secret and sealer else limits.cut(text)
