"""The records of the public topics. Times are epoch milliseconds.

Free-form fields are `msgspec.Raw` JSON text on their way to Kafka, so that a payload is never
parsed twice, and plain values in records that were read back.
"""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

ReceiptStatus = Literal[
    "admitted",
    "superseded",
    "duplicate",
    "skipped",
    "dropped",
    "cancelled",
    "expired",
    "abandoned",
    "rejected",
]
OutcomeStatus = Literal["succeeded", "failed", "cancelled"]
ReplyStatus = Literal["confirmed", "already_terminal", "not_found", "rejected"]

NULL = Raw(b"null")
OMITTED = "$omitted"  # the only key of what stands for a value that a description leaves out
AMBIGUOUS = {"ambiguous": True}  # the result of a request whose target several tenants have


class ErrorInfo(Struct, frozen=True, gc=False):
    type: str = "Error"
    message: str = ""


class SignalRecord(Struct, gc=False):
    name: str
    payload: Raw = NULL


class StartRecord(Struct, omit_defaults=True, gc=False):
    workflow: str
    payload: Raw = NULL
    id: str | None = None
    at: int | float | str | None = None
    delay: int | float | str | None = None  # seconds, or text like "15m"
    tenant: str | None = None
    context: Raw = NULL
    after: str | None = None  # the id of a start that was sent earlier with its idempotency key
    signal: SignalRecord | None = None


class EventRecord(Struct, omit_defaults=True, gc=False):
    name: str
    payload: Raw = NULL
    id: str | None = None
    tenant: str | None = None


class ControlRecord(Struct, omit_defaults=True, gc=False):
    op: str
    id: str | None = None
    reason: str | None = None
    by: str | None = None
    tenant: str | None = None
    # The target.
    run_id: str | None = None
    workflow: str | None = None
    start_id: str | None = None
    idempotency_key: Raw = NULL  # a value, or an array of parts
    generation: int | None = None
    # The ops' own fields.
    status: str | None = None
    output: Raw = NULL
    error: ErrorInfo | None = None
    executor: str | None = None
    name: str | None = None
    payload: Raw = NULL
    from_step: str | None = None
    budget: str | None = None
    kind: str | None = None
    limit: int | None = None
    cursor: str | None = None
    accept_divergence: bool | None = None
    key: Raw = NULL  # as `idempotency_key`
    duration: int | float | str | None = None  # as a start's `delay`
    cost: int | None = None
    schedule_id: str | None = None
    cron: str | None = None
    timezone: str | None = None
    overlap: str | None = None
    backfill: str | None = None
    max_runtime: int | float | str | None = None  # as `duration`
    step: str | None = None
    labels: Raw = NULL  # an object of values, each as `key`
    since: int | float | str | None = None  # a time, or text for so long ago
    until: int | float | str | None = None
    singleton_key: Raw = NULL  # a target, written as `idempotency_key`
    error_group: str | None = None


class Receipt(Struct, kw_only=True, gc=False):
    start_id: str
    workflow: str
    status: ReceiptStatus
    run_id: str | None = None
    instead: str | None = None
    retry_after_ms: int | None = None
    reason: str
    at: int
    tenant: str | None = None  # travels in a header


class Admission(Struct, kw_only=True, gc=False):
    run_id: str
    generation: int
    workflow: str
    payload: Any
    start_id: str
    collapsed: int
    waited_ms: int
    reason: str
    tenant: str | None = None
    context: Any = None
    at: int


class Outcome(Struct, kw_only=True, gc=False):
    key: str
    run_id: str
    generation: int
    workflow: str
    status: OutcomeStatus
    output: Any = None
    error: ErrorInfo | None = None
    reason: str | None = None
    start_id: str
    tenant: str | None = None
    context: Any = None
    admitted_at: int
    at: int


class Cancellation(Struct, kw_only=True, gc=False):
    run_id: str
    generation: int
    reason: str
    at: int


class Reply(Struct, kw_only=True, gc=False):
    request_id: str
    status: ReplyStatus
    result: Any = None
    reason: str | None = None
    at: int
    tenant: str | None = None  # the request's, since its id is that tenant's; travels in a header


class WatchReply(Reply, kw_only=True, gc=False):
    """The reply to a `watch`. It has a topic of its own, which only watchers read."""


class LedgerEntry(Struct, kw_only=True, gc=False):
    subject: str
    type: str
    workflow: str | None = None
    detail: Any
    at: int


class DeadLetter(Struct, kw_only=True, gc=False):
    id: str
    topic: str
    partition: int
    offset: int
    value: bytes | None
    reason: str
    at: int


def start_letter(letter_id: str, record: StartRecord, reason: str, at_ms: int) -> DeadLetter:
    """For a start that was rebuilt from state, and so has no position on its topic."""
    return DeadLetter(
        id=letter_id,
        topic="starts",
        partition=-1,
        offset=-1,
        value=msgspec.json.encode(record),
        reason=reason,
        at=at_ms,
    )


Input = StartRecord | EventRecord | ControlRecord
Output = Receipt | Admission | Outcome | Cancellation | Reply | LedgerEntry | DeadLetter

INPUTS: dict[str, type[Input]] = {
    "starts": StartRecord,
    "events": EventRecord,
    "controls": ControlRecord,
}
OUTPUTS: dict[str, type[Output]] = {
    "receipts": Receipt,
    "admissions": Admission,
    "outcomes": Outcome,
    "cancellations": Cancellation,
    "replies": Reply,
    "watches": WatchReply,
    "ledger": LedgerEntry,
    "dead-letters": DeadLetter,
}
TENANT_IN_HEADER = (Receipt, Reply, WatchReply)  # their schemas have no such field
TOPIC_OF: dict[type, str] = {kind: topic for topic, kind in {**INPUTS, **OUTPUTS}.items()}


def kafka_key(record: Output | EventRecord) -> str:
    """A record's first field."""
    key: str = getattr(record, record.__struct_fields__[0])
    return key


DROPPED_BY = ("rate_limit", "max_waiting")


def dropped_by(receipt: Receipt) -> str:
    """Which of `DROPPED_BY` has dropped a start. Its receipt's reason begins with that."""
    return "max_waiting" if receipt.reason.startswith("max_waiting") else "rate_limit"


def raw(text: bytes | None) -> Raw | None:
    return None if text is None else Raw(text)
