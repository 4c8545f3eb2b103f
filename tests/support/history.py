"""What an outsider can know of an app: its declarations, the inputs sent and the outputs read."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from tidegate.schemas import records as r
from tidegate.schemas.durations import duration_ms, instant_ms
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.key_values import key_text

UNREADABLE = object()


@dataclass
class Sent:
    """An input. `at` is its append time, if the sender knows it."""

    fields: dict
    at: int | None
    order: int

    def text(self, field):
        value = self.fields.get(field)
        return value if isinstance(value, str) and value else None

    @property
    def arrival(self):
        if self.at is None:
            return None
        if self.fields.get("at") is not None:
            return max(self.at, instant_ms(self.fields["at"]))
        return self.at + duration_ms(self.fields.get("delay") or 0)


@dataclass
class Run:
    """One generation. `began` and `ended` are places in the order that records were seen."""

    admission: r.Admission
    began: int
    outcome: r.Outcome | None = None
    ended: float = math.inf
    receipts: list = field(default_factory=list)

    @property
    def at(self):
        return self.admission.at

    @property
    def until(self):
        return math.inf if self.outcome is None else self.outcome.at

    def replaces(self, other):
        """Whether a restarted parent started this child in place of one that did not succeed."""
        calls = [it.admission.start_id.split(":", 2)[::2] for it in (self, other)]
        failed = other.until <= self.at and other.outcome.status != "succeeded"
        is_child = self.admission.reason in ("child", "debounce", "batch") and len(calls[0]) == 2
        return is_child and calls[0] == calls[1] and failed

    def __str__(self):
        it = self.admission
        return f"run {it.run_id}/{it.generation} of start {it.start_id!r} at {it.at}"


class History:
    def __init__(self, app):
        self.deploys = [(-math.inf, app.catalog)]
        self.starts = defaultdict(list)  # by workflow, id and tenant; the last two may be None
        self.inputs = {"events": [], "controls": []}
        self.outputs = defaultdict(list)  # by type, each with its place in the order
        self._order = 0
        self._values = {}

    def deployed(self, app, at_ms):
        self.deploys.append((at_ms, app.catalog))

    def sent(self, topic, value, at_ms=None):
        """An input that Kafka acknowledged: a dict, a record, or JSON bytes."""
        self._order += 1
        try:
            fields = json.loads(value if isinstance(value, bytes) else msgspec.json.encode(value))
        except ValueError:
            return
        if not isinstance(fields, dict):
            return
        sent = Sent(fields, at_ms, self._order)
        if topic != "starts":
            self.inputs[topic].append(sent)
        elif isinstance(fields.get("workflow"), str) and fields["workflow"]:
            self.starts[fields["workflow"], sent.text("id"), sent.text("tenant")].append(sent)

    def saw(self, *records):
        """Outputs, of any topic. Free-form fields may be values or `Raw`."""
        for record in records:
            self._order += 1
            self.outputs[type(record)].append((self._order, record))

    def seen(self, kind):
        return [record for _, record in self.outputs[kind]]

    def ledger(self, kind):
        return [it for it in self.seen(r.LedgerEntry) if it.type == kind]

    def runs(self):
        runs = {}
        for order, it in self.outputs[r.Admission]:
            runs.setdefault((it.run_id, it.generation), Run(it, order))
        for order, it in self.outputs[r.Outcome]:
            if (run := runs.get((it.run_id, it.generation))) and run.outcome is None:
                run.outcome, run.ended = it, order
        for it in self.seen(r.Receipt):
            if it.status == "admitted" and (run := runs.get((it.run_id, 1))):
                run.receipts.append(it)
        return runs

    def catalogs(self, since_ms=-math.inf, until_ms=math.inf):
        """The declarations that were in force at some time in this span, ends included."""
        ends = [at for at, _ in self.deploys[1:]] + [math.inf]
        spans = zip(self.deploys, ends, strict=True)
        return [catalog for (at, catalog), end in spans if at <= until_ms and end >= since_ms]

    def versions(self, workflow, since_ms=-math.inf, until_ms=math.inf):
        found = (each.workflows.get(workflow) for each in self.catalogs(since_ms, until_ms))
        return [each for each in found if each is not None]

    def first_sent(self, workflow, start_id, tenant):
        """The record that a start id stands for, unless one of several was rejected."""
        sends = self.starts.get((workflow, start_id, tenant))
        same = sends and all(it.fields == sends[0].fields for it in sends)
        return sends[0] if same else None

    def erased_between(self, tenant, since_ms, until_ms):
        """Whether an erase of this tenant may have acted in this span."""
        ends = {(it.request_id, it.tenant): it.at for it in self.seen(r.Reply)[::-1]}
        return any(
            (it.at or 0) <= until_ms and ends.get((it.text("id"), tenant), math.inf) >= since_ms
            for it in self.inputs["controls"]
            if it.fields.get("op") == "erase" and it.fields.get("tenant") == tenant
        )

    def most_set(self, limit, until_ms):
        """The highest override of a limit that was sent by then, for any key, or 0."""
        sent = [it for it in self.inputs["controls"] if it.fields.get("op") == "set_limit"]
        # A deploy may give a limit the name of its neighbour.
        prefix = limit.partition("(")[0] if len(self.deploys) > 1 else limit
        found = [it for it in sent if (it.text("name") or "").startswith(prefix)]
        limits = [it.fields.get("limit") for it in found if (it.at or 0) <= until_ms]
        return max((each for each in limits if isinstance(each, int)), default=0)

    def key(self, declared, reader, payload):
        """A key's text, None for no key, or UNREADABLE."""
        if reader is None:
            return None
        return self.read(declared, reader, payload, key_text)

    def read(self, declared, reader, payload, convert=int):
        text = msgspec.json.encode(payload)
        try:
            if (declared, text) not in self._values:
                self._values[declared, text] = declared.payload.load(text)
            return convert(reader.read(self._values[declared, text]))
        except (InvalidInput, LookupError, AttributeError, TypeError):
            return UNREADABLE


def name_of(record, start_id=None):
    """What tells the start of a receipt or an admission from all others, or another of its kind."""
    return record.workflow, start_id or record.start_id, record.tenant


def items_of(declared, admission):
    payload = admission.payload
    if isinstance(payload, msgspec.Raw):
        payload = json.loads(bytes(payload))
    batched = declared.batch and isinstance(payload, dict) and payload.keys() == {"items"}
    return payload["items"] if batched else [payload]
