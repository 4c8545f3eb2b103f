"""Public records as Avro.

`avro/<topic>.avsc` is the schema that is written. A single-object record names its schema by a
fingerprint, so a release that changes one keeps the old file as `avro/<topic>.<number>.avsc`.
"""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from io import BytesIO
from typing import Any

import msgspec
from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS
from fastavro.schema import fingerprint, to_parsing_canonical_form

from tidegate.schemas import avro_writing, json_records
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import KIB, cut
from tidegate.schemas.notes import MARK
from tidegate.schemas.records import INPUTS, OUTPUTS

MARKER = b"\xc3\x01"
_KINDS: dict[str, Any] = {**INPUTS, **OUTPUTS}
_FOLDER = files("tidegate.schemas") / "avro"
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def schema_text(topic: str) -> str:
    return (_FOLDER / f"{topic}.avsc").read_text(encoding="utf-8")


def header_of(schema: str) -> bytes:
    """The ten bytes that lead a single-object record."""
    canonical = to_parsing_canonical_form(json.loads(schema))
    return MARKER + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))


@cache
def own_readers(topic: str) -> dict[bytes, "Reader"]:
    """For every schema that Tidegate ever wrote on this topic, by header."""
    found = [each for each in _FOLDER.iterdir() if each.name.startswith(f"{topic}.")]
    schemas = [each.read_text(encoding="utf-8") for each in found]
    return {header_of(schema): Reader(topic, [schema]) for schema in schemas}


def writer(topic: str, header: bytes) -> Callable[[Any], bytes]:
    return avro_writing.writer(_KINDS[topic], json.loads(schema_text(topic)), header)


class Reader:
    """Reads what was written with one schema, which may be a user's variant of the topic's.

    `schemas` ends with that schema; those before it define the types that it refers to.
    """

    def __init__(self, topic: str, schemas: Sequence[str]) -> None:
        self._topic = topic
        self._names = _KINDS[topic].__struct_fields__
        self._free_form = json_records.FREE_FORM[_KINDS[topic]]
        named: dict[str, Any] = {}
        try:
            self._schema: Any = [parse_schema(_load(each), named) for each in schemas][-1]
            if not isinstance(self._schema, dict) or self._schema["type"] != "record":
                raise ValueError("it is not a record")
            _takes_bytes(self._schema, named, {})
        except Exception as error:  # fastavro has no one type for a bad schema
            raise InvalidInput(cut(f"the record's schema cannot be used: {error}")) from None

    def read(self, body: bytes) -> Any:
        stream = BytesIO(body)
        try:
            found: Any = schemaless_reader(stream, self._schema)
        except Exception as error:  # nor for bad bytes
            cause = (
                "text is not valid UTF-8" if isinstance(error, UnicodeError) else "it is damaged"
            )
            reason = f"the Avro record cannot be read with its schema: {cause}"
            raise InvalidInput(reason, self.salvage(body)) from None
        try:
            if stream.read(1):
                raise InvalidInput("the Avro record has bytes left over after its last field")
            fields = {
                name: self._convert(name, found[name])
                for name in self._names
                if name in found and (found[name] is not None or self._topic in OUTPUTS)
            }
            # By way of JSON, so that both encodings are judged by the same rules.
            return json_records.read(self._topic, json_records.encode(fields))
        except InvalidInput as error:
            raise InvalidInput(str(error), self._scalars(found)) from None

    def _convert(self, name: str, value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidInput(f"the record's field `{name}` is not a finite number")
        if name in self._free_form:
            return _free_form(name, value)
        if isinstance(value, bytes) and self._topic in INPUTS:
            raise InvalidInput(f"the record's field `{name}` is bytes; make it a string")
        if name == "signal" and isinstance(value, dict):
            return value | {"payload": _free_form("signal.payload", value.get("payload"))}
        if name == "error" and isinstance(value, dict):
            return {part: text for part, text in value.items() if text is not None}
        return value

    def salvage(self, body: bytes) -> dict[str, Any]:
        """The top-level strings and numbers that can still be read."""
        stream = BytesIO(body)
        found: dict[str, Any] = {}
        with suppress(Exception):
            for field in self._schema["fields"]:
                alone = {**self._schema, "fields": [field]}
                with suppress(UnicodeError):  # its bytes are behind us, so the next can be read
                    found |= schemaless_reader(stream, alone)  # type: ignore[arg-type]
        return self._scalars(found)

    def _scalars(self, found: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in found.items()
            if isinstance(value, str | int) and name not in self._free_form
        }


def _free_form(name: str, value: object) -> object:
    """A field of type *any*, which is JSON text or a nested value."""
    try:
        return _check_json(value) if isinstance(value, str | bytes) else _marked(value)
    except json_records.UNREADABLE as error:
        raise InvalidInput(json_records.explain(f"the record's field `{name}`", error)) from None


def _marked(value: object) -> object:
    """A nested value, with a mark for each part that JSON cannot say."""
    if isinstance(value, list):
        return [_marked(each) for each in value]
    if isinstance(value, dict):
        members = {name: _marked(each) for name, each in value.items()}
        return {MARK: "dict", "value": list(members.items())} if MARK in members else members
    if isinstance(value, bytes):
        return {MARK: "bytes", "value": value}
    if isinstance(value, float) and not math.isfinite(value):
        return {MARK: "float", "value": repr(value)}
    return value


def _load(schema: str) -> Any:
    def guard(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("logicalType") == "decimal" and node.get("type") == "bytes":
            node["logicalType"] = "tidegate-decimal"
        return node

    return json.loads(schema, object_hook=guard)


def _short_decimal(data: bytes, *schemas: Any) -> Any:
    """Converting a decimal takes time in the square of its length, which the sender chooses."""
    if len(data) > KIB:
        raise ValueError("a decimal is too long")
    return LOGICAL_READERS["bytes-decimal"](data, *schemas)


LOGICAL_READERS["bytes-tidegate-decimal"] = _short_decimal


def _takes_bytes(schema: Any, named: dict[str, Any], seen: dict[str, bool | None]) -> bool:
    """Whether each value takes a byte. Refuses schemas in which few bytes mean endless work."""
    if isinstance(schema, list):
        for branch in schema:
            _takes_bytes(branch, named, seen)
        return True
    if isinstance(schema, str):
        return _takes_bytes(named[schema], named, seen) if schema in named else schema != "null"
    match schema["type"]:
        case "record" | "error":
            name = schema["name"]
            if name not in seen:
                seen[name] = None
                parts = [_takes_bytes(each["type"], named, seen) for each in schema["fields"]]
                seen[name] = any(parts)
            if seen[name] is None:
                raise ValueError(f"{name} contains itself; send such data as JSON text")
            return bool(seen[name])
        case "array":
            if not _takes_bytes(schema["items"], named, seen):
                raise ValueError("it has an array whose items are always empty")
        case "map":
            _takes_bytes(schema["values"], named, seen)
        case "fixed":
            return bool(schema["size"] > 0)
        case other:
            return _takes_bytes(other, named, seen)
    return True
