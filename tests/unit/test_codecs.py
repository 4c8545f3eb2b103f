import json
import subprocess
import sys
from datetime import UTC, datetime

import avro.schema
import msgspec
import pytest
from msgspec import Raw

from tests.support.records import SAMPLES, apache_avro
from tidegate.schemas import avro_records
from tidegate.schemas.avro_records import header_of, own_readers, schema_text
from tidegate.schemas.codecs import Codec, read_back, tenant_headers, to_plain
from tidegate.schemas.errors import ConfigError, InvalidInput
from tidegate.schemas.json_records import FREE_FORM
from tidegate.schemas.records import (
    INPUTS,
    OUTPUTS,
    TENANT_IN_HEADER,
    TOPIC_OF,
    EventRecord,
    StartRecord,
)

# Records that carry these are on users' topics. Never change or remove a row that was released.
FINGERPRINTS = [
    ("starts", "41cb6db3a755cc8a"),
    ("starts", "ab46c2c7643be0cb"),
    ("events", "a84bfcbaad9b2c71"),
    ("events", "498c8164bbbb8b88"),
    ("controls", "ab2f545af6cd3557"),
    ("controls", "6287d28be56397bb"),
    ("receipts", "d6aa048e3aec3207"),
    ("admissions", "000508fd7d639133"),
    ("outcomes", "5c497e4a04f9af1d"),
    ("cancellations", "fc216a39cda4e093"),
    ("replies", "e6c6fd35bf016c36"),
    ("watches", "897bbecfa0576656"),
    ("ledger", "6b5ad25c08953b6e"),
    ("dead-letters", "24e38327825d57c2"),
]


def in_value(kind):
    return kind.__struct_fields__[: -1 if kind in TENANT_IN_HEADER else None]


def read(codec, topic, value):
    return (codec.read_input if topic in INPUTS else codec.read_output)(topic, value)


@pytest.mark.parametrize("encoding", ["avro", "json"])
def test_every_record_reads_back_whatever_the_readers_own_encoding(encoding):
    for record in SAMPLES:
        found = read(Codec("app"), TOPIC_OF[type(record)], Codec("app", encoding).write(record))
        assert (read_back(found) if type(found) in INPUTS.values() else found) == read_back(record)


@pytest.mark.parametrize("encoding", ["avro", "json"])
def test_the_tenant_of_a_receipt_or_reply_travels_in_a_header_and_leaves_the_value_alone(encoding):
    codec = Codec("app", encoding)
    for bare in [each for each in SAMPLES if isinstance(each, TENANT_IN_HEADER)]:
        record = msgspec.structs.replace(bare, tenant="café")
        assert (codec.write(record), tenant_headers(bare)) == (codec.write(bare), None)
        assert b"tenant" not in codec.write(record)
        found = codec.read_output(
            TOPIC_OF[type(record)], codec.write(record), tenant_headers(record)
        )
        assert found == read_back(record)


def test_avro_bytes_are_those_of_apaches_own_library():
    for record in SAMPLES:
        text = schema_text(TOPIC_OF[type(record)])
        datum = {name: getattr(record, name) for name in in_value(type(record))}
        for field in json.loads(text)["fields"]:
            if field["name"] in FREE_FORM[type(record)]:
                value = msgspec.json.encode(datum[field["name"]]).decode()
                absent = value == "null" and field["type"] != "string"
                datum[field["name"]] = None if absent else value
        if datum.get("error"):
            datum["error"] = msgspec.structs.asdict(datum["error"])
        if signal := datum.get("signal"):
            datum["signal"] = {"name": signal.name, "payload": bytes(signal.payload).decode()}
        header = b"\xc3\x01" + avro.schema.parse(text).fingerprint()
        assert Codec("app").write(record) == header + apache_avro(text, datum)


def test_schemas_have_the_records_fields_with_docs_and_defaults():
    for topic, kind in {**INPUTS, **OUTPUTS}.items():
        fields = json.loads(schema_text(topic))["fields"]
        assert tuple(each["name"] for each in fields) == in_value(kind)
        for field, declared in zip(fields, msgspec.structs.fields(kind), strict=False):
            assert field["doc"]
            assert declared.required or "default" in field


def test_every_released_fingerprint_is_still_read():
    known = {
        (topic, header[2:].hex()) for topic in TOPIC_OF.values() for header in own_readers(topic)
    }
    assert known == set(FINGERPRINTS)


def test_a_retired_schema_beside_the_current_one_is_read(tmp_path, monkeypatch):
    old = {"type": "record", "name": "Event", "fields": [{"name": "name", "type": "string"}]}
    (tmp_path / "events.1.avsc").write_text(json.dumps(old))
    monkeypatch.setattr(avro_records, "_FOLDER", tmp_path)
    monkeypatch.setattr(avro_records, "own_readers", own_readers.__wrapped__)
    value = header_of(json.dumps(old)) + apache_avro(old, {"name": "e"})
    assert Codec("app").read_input("events", value) == EventRecord("e")


def test_json_may_have_a_byte_order_mark_and_unknown_fields():
    value = '\ufeff\r\n {"workflow": "w", "new": [1], "payload": {"a": 1}}\n'.encode()
    found = Codec("app").read_input("starts", value, [("traceparent", b"00")])
    assert found == StartRecord("w", Raw(b'{"a": 1}'))


def test_json_is_written_on_one_line_without_absent_fields():
    record = StartRecord("w", Raw(b'{\r\n"a":\n"b\\n"}'))
    assert Codec("app", "json").write(record) == b'{"workflow":"w","payload":{"a":"b\\n"}}'


def test_plain_records_are_ready_for_json():
    assert to_plain(SAMPLES[1])["payload"] == {"a": [1, "é", None]}
    assert to_plain(SAMPLES[-2])["value"] == "/wA="


@pytest.mark.parametrize(
    "record",
    [
        StartRecord("w", at=2**63),
        StartRecord("w", at=datetime.now(UTC)),
        StartRecord("\ud800"),
        StartRecord("w", object()),
    ],
)
def test_a_record_that_avro_cannot_hold_is_refused(record):
    with pytest.raises(InvalidInput, match="cannot be written"):
        Codec("app").write(record)


def test_an_unknown_encoding_is_named():
    with pytest.raises(ConfigError, match="'xml'"):
        Codec("app", "xml")


def test_json_needs_no_avro_and_plain_text_no_cryptography():
    script = """
import sys
from tidegate.schemas.codecs import Codec
from tidegate.schemas.sealing import Sealer
codec = Codec("app", "json")
Sealer([]).open(codec.write(codec.read_input("starts", b'{"workflow": "w"}')))
assert not {"avro", "fastavro", "cryptography"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
