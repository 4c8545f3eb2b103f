"""One full and one bare record of each public topic, and Avro as another library writes it."""

import io
import json

import avro.io
import avro.schema
from msgspec import Raw

from tidegate.schemas import records as r

AT = 1_798_000_000_123
DATA = Raw('{"a": [1, "é", null]}'.encode())
ERROR = r.ErrorInfo("Timeout", "too slow")
RUN = {"run_id": "r", "generation": 2, "at": AT}

SAMPLES = [
    r.StartRecord("w"),
    r.StartRecord("w", DATA, "id", AT, 1.5, "t", DATA),
    r.StartRecord("w" * 64, DATA, "é" * 9000, "2030-01-01T00:00:00Z", -7),
    r.StartRecord("w", signal=r.SignalRecord("s", DATA)),
    r.StartRecord("w", signal=r.SignalRecord("s")),
    r.EventRecord("e"),
    r.EventRecord("e", DATA, "id", "t"),
    r.ControlRecord("list"),
    r.ControlRecord("finish", "id", run_id="r", generation=2**63 - 1, output=DATA, error=ERROR),
    r.Receipt(start_id="s", workflow="w", status="dropped", retry_after_ms=0, reason="", at=AT),
    r.Admission(
        **RUN, workflow="w", payload=DATA, start_id="s", collapsed=1, waited_ms=64, reason="room"
    ),
    r.Outcome(
        **RUN, key="k", workflow="w", status="failed", error=ERROR, start_id="s", admitted_at=1
    ),
    r.Outcome(
        **RUN, key="k", workflow="w", status="succeeded", output="42", start_id="s", admitted_at=1
    ),
    r.Cancellation(**RUN, reason="asked"),
    r.Reply(request_id="q", status="confirmed", result={"n": [0]}, at=AT),
    r.Reply(request_id="q", status="confirmed", result=False, at=AT),
    r.LedgerEntry(subject="s", type="wait", detail=None, at=AT),
    r.DeadLetter(id="d", topic="t", partition=0, offset=9, value=b"\xff\x00", reason="bad", at=AT),
    r.DeadLetter(id="d", topic="t", partition=0, offset=9, value=None, reason="bad", at=AT),
]


class _FirstBranch(avro.io.DatumWriter):
    """Left alone, it writes a whole number as a union's `double` rather than its `long`."""

    def write_union(self, schema, datum, encoder):
        index = next(i for i, each in enumerate(schema.schemas) if avro.io.validate(each, datum))
        encoder.write_long(index)
        self.write_data(schema.schemas[index], datum, encoder)


def apache_avro(schema, datum):
    parsed = avro.schema.parse(schema if isinstance(schema, str) else json.dumps(schema))
    out = io.BytesIO()
    _FirstBranch(parsed).write(datum, avro.io.BinaryEncoder(out))
    return out.getvalue()
