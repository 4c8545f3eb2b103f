import json
import tracemalloc
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw
from pydantic import BaseModel

from tests.support.records import SAMPLES, apache_avro
from tidegate.schemas.avro_records import header_of, schema_text
from tidegate.schemas.codecs import SCHEMA_HEADER, Codec, to_plain
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import INPUT_BYTES, MESSAGE_CHARACTERS, MIB
from tidegate.schemas.records import INPUTS, TOPIC_OF, StartRecord

WHOSE = {"workflow": "w", "id": "a"}
HEAD = b'{"workflow":"w","id":"a",'
SINGLE = header_of(schema_text("starts"))
FRAME = b"\x00\x00\x00\x00\x07"
HUGE = b"\xfe" + b"\xff" * 7 + b"\x7f"  # 2**62 - 1


def avro_start(payload):
    return Codec("app").write(StartRecord("w", Raw(payload), "a"))


BAD = {
    "null": (None, "null", {}),
    "empty": (b"", "empty", {}),
    "text": (b"hello", "not JSON", {}),
    "array": (b'[{"workflow":"w"}]', "got `array`", {}),
    "no workflow": (b'{"id":"a"}', "missing required field `workflow`", {"id": "a"}),
    "wrong type": (HEAD + b'"tenant":5}', "`tenant`", WHOSE),
    "cut short": (HEAD + b'"payload":{"id":"inner",', "not JSON", WHOSE),
    "two records": (HEAD + b'"x":1}{"id":"b"}', "not JSON", WHOSE),
    "NaN": (HEAD + b'"payload":NaN}', "not JSON", WHOSE),
    "UTF-16": ('{"workflow":"w"}'.encode("utf-16"), "UTF-8", {}),
    "bad UTF-8 in a payload": (HEAD + b'"payload":"\xff"}', "UTF-8", WHOSE),
    "bad UTF-8 in a name": (HEAD + b'"\xff":1}', "UTF-8", WHOSE),
    "half a surrogate": (HEAD + b'"payload":"\\ud800 and on"}', "not JSON", WHOSE),
    "too large": (HEAD + b'"payload":"' + b"x" * INPUT_BYTES + b'"}', "2 MiB", WHOSE),
    "too deep": (HEAD + b'"p":' + b"[" * 10**6 + b"]" * 10**6 + b"}", "deep", WHOSE),
    "id after the fault": (b'{"workflow":"w","p":oops,"id":"a"}', "not JSON", {"workflow": "w"}),
    "id cut short": (b' {"workflow":"w","id":"a', "not JSON", {"workflow": "w"}),
    "deep objects": (HEAD + b'"payload":' + b'{"a":' * 400_000, "deep", WHOSE),
    "only quotes": (HEAD + b'"' + b'\\"' * 10**6, "not JSON", WHOSE),
    "unknown fingerprint": (b"\xc3\x01" + b"12345678", "fingerprint", {}),
    "another topic's Avro": (header_of(schema_text("events")) + b"\x02e\x021\x00", "starts", {}),
    "huge length": (SINGLE + b"\x02w" + HUGE, "damaged", {"workflow": "w"}),
    "negative length": (SINGLE + b"\x02w\x01null", "damaged", {"workflow": "w"}),
    "endless number": (SINGLE + b"\xff" * MIB, "damaged", {}),
    "Avro cut short": (avro_start(b"1")[:-1], "damaged", WHOSE),
    "Avro left over": (avro_start(b"1") + b"\x00", "left over", WHOSE),
    "Avro, no JSON": (avro_start(b'1,"id":"b"'), "`payload` is not JSON", WHOSE),
    "Avro, bad UTF-8": (avro_start(b'"\xff"'), "UTF-8", WHOSE),
    "Avro too deep": (avro_start(b"[" * MIB), "deep", WHOSE),
    "Avro too large": (avro_start(b"1" * INPUT_BYTES), "2 MiB", WHOSE),
    "no registry": (FRAME + b"\x02w", "--schema-registry", {}),
    "half a frame": (b"\x00\x00", "names no schema", {}),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_record_is_refused_with_its_reason_and_owner_in_little_memory(case):
    value, reason, fields = BAD[case]
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match=reason) as refusal:
            Codec("app").read_input("starts", value)
        assert tracemalloc.get_traced_memory()[1] < 10 * INPUT_BYTES
    finally:
        tracemalloc.stop()
    assert {
        name: refusal.value.fields[name] for name in WHOSE & refusal.value.fields.keys()
    } == fields


class OneSchema:
    def __init__(self, **types):
        fields = [{"name": name, "type": each} for name, each in types.items()]
        self.schema = {"type": "record", "name": "Mine", "fields": fields}

    def schemas(self, schema_id):
        return [json.dumps(self.schema)]

    def read(self, value, headers=None):
        return to_plain(Codec("app", registry=self).read_input("starts", value, headers))


PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
ORDER = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "price", "type": PRICE},
        {"name": "tags", "type": {"type": "array", "items": "string"}},
    ],
}
TIME = {"type": "long", "logicalType": "timestamp-millis"}
VARIANT = OneSchema(extra="int", payload=ORDER, workflow="string", at=["null", TIME])
VARIANT_BODY = apache_avro(
    VARIANT.schema,
    {
        "extra": 1,
        "payload": {"price": Decimal("1.50"), "tags": ["a"]},
        "workflow": "w",
        "at": datetime(2030, 1, 1, tzinfo=UTC),
    },
)


@pytest.mark.parametrize("prefix", [FRAME, b"\x01" + UUID(int=7).bytes])
def test_a_users_own_schema_may_have_other_fields_and_a_typed_payload(prefix):
    payload = {"price": "1.50", "tags": ["a"]}
    wanted = {"workflow": "w", "payload": payload, "at": "2030-01-01T00:00:00Z"}
    assert VARIANT.read(prefix + VARIANT_BODY) == wanted
    assert VARIANT.read(VARIANT_BODY, [(SCHEMA_HEADER, prefix)]) == wanted


class Reading(BaseModel):
    raw: bytes
    digest: bytes
    levels: list[float]
    labels: dict[str, bytes]


@pytest.mark.parametrize("declared", [Reading, dict, Any])
def test_nested_bytes_and_floats_that_are_not_finite_arrive_as_they_were_sent(declared):
    types = {
        "raw": ["null", "bytes"],
        "digest": {"type": "fixed", "name": "Digest", "size": 2},
        "levels": {"type": "array", "items": "double"},
        "labels": {"type": "map", "values": "bytes"},
    }
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    own = OneSchema(workflow="string", payload={"type": "record", "name": "R", "fields": fields})
    sent = {
        "raw": b"\xff\xfe\x00",
        "digest": b"ab",
        "levels": [1.5, float("nan"), float("-inf")],
        "labels": {"$tidegate": b"text"},
    }
    start = own.read(FRAME + apache_avro(own.schema, {"workflow": "w", "payload": sent}))
    arrived = ValueType(declared).load(json.dumps(start["payload"]).encode(), is_new=True)
    assert repr(dict(arrived)) == repr(sent)


def test_the_payload_of_a_starts_signal_may_be_nested_too():
    payload = {"name": "payload", "type": {"type": "map", "values": "long"}}
    fields = [{"name": "name", "type": "string"}, payload]
    own = OneSchema(workflow="string", signal={"type": "record", "name": "S", "fields": fields})
    signal = {"name": "add", "payload": {"n": 1}}
    start = own.read(FRAME + apache_avro(own.schema, {"workflow": "w", "signal": signal}))
    assert start["signal"] == signal


@pytest.mark.parametrize(
    ("types", "body", "reason"),
    [
        ({"x": {"type": "array", "items": "null"}}, HUGE, "always empty"),
        ({"x": {"type": "array", "items": "boolean"}}, HUGE, "damaged"),
        ({"x": {"type": "map", "values": "null"}}, HUGE, "damaged"),
        ({"x": ["null", "Mine"]}, b"\x02" * MIB, "contains itself"),
        ({"x": PRICE}, b"\x80\x80\x80\x01" + b"\x7f" * MIB, "damaged"),
        ({"x": "Unheard"}, b"", "schema cannot be used"),
        ({"x": "int"}, b"\x02", "missing required field `workflow`"),
        ({"workflow": "int"}, b"\x02", "`workflow`"),
        ({"workflow": "bytes"}, b"\x02w", "`workflow`"),
        ({"workflow": "string", "delay": "double"}, b"\x02w" + b"\xff" * 8, "finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_schema_makes_a_record_hang_or_crash_the_reader(types, body, reason):
    with pytest.raises(InvalidInput, match=reason):
        OneSchema(**types).read(FRAME + body)


GOOD = [
    (TOPIC_OF[type(record)], Codec("app", encoding).write(record))
    for encoding in ("avro", "json")
    for record in SAMPLES
    if type(record) in INPUTS.values()
] + [("starts", FRAME + VARIANT_BODY)]
FUZZED = Codec("app", registry=VARIANT)
SPLICES = st.binary(max_size=6) | st.sampled_from([HUGE, b'"', b"\\", b"\\ud800", b"[", b"1e999"])
EDITS = st.lists(st.tuples(st.integers(0, 150), st.integers(0, 4), SPLICES), max_size=3)


@settings(max_examples=1500, deadline=None)
@given(st.sampled_from(GOOD), EDITS, st.none() | st.binary(max_size=17))
def test_any_damage_gives_a_usable_record_or_a_refusal(good, edits, header):
    topic, value = good
    for at, removed, added in edits:
        at %= len(value) + 1
        value = value[:at] + added + value[at + removed :]
    try:
        record = FUZZED.read_input(topic, value, [(SCHEMA_HEADER, header)])
    except InvalidInput as refusal:
        assert 0 < len(str(refusal).encode().decode()) <= MESSAGE_CHARACTERS
    else:
        assert isinstance(record, INPUTS[topic])
        assert json.loads(Codec("app", "json").write(record).decode())
