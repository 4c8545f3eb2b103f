"""The public topics' wire formats, told apart by a record's first bytes.

    C3 01, 8-byte fingerprint    Avro single-object encoding
    00, 4-byte schema id         Confluent-framed Avro
    01, 16-byte schema GUID      the same; either prefix may be in a header instead
    anything else                JSON

Topics go by their short names, such as "starts". Avro is imported when it is first met.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from uuid import UUID

import msgspec

from tidegate.schemas import json_records
from tidegate.schemas.errors import ConfigError, InvalidInput, RegistryUnavailable
from tidegate.schemas.limits import INPUT_BYTES, MIB, cut
from tidegate.schemas.records import OUTPUTS, TENANT_IN_HEADER, TOPIC_OF, Input, Output

if TYPE_CHECKING:
    from tidegate.schemas.avro_records import Reader

__all__ = [
    "Codec",
    "RegistryUnavailable",
    "SchemaSource",
    "read_back",
    "tenant_headers",
    "to_plain",
]

SCHEMA_HEADER = "__value_schema_id"
TENANT_HEADER = "tenant"
Headers = Iterable[tuple[str, Any]] | Mapping[str, Any] | None
R = TypeVar("R", bound=Input | Output)

_SINGLE_OBJECT = b"\xc3\x01"
_SINGLE_OBJECT_BYTES = 10
_PREFIX_BYTES = {0: 5, 1: 17}
_BINARY = frozenset((*_PREFIX_BYTES, _SINGLE_OBJECT[0]))


class SchemaSource(Protocol):
    """A Schema Registry. Both methods raise `RegistryUnavailable` while it gives no answer."""

    def schemas(self, schema_id: int | UUID) -> Sequence[str]:
        """The Avro schema with this id, after those it refers to; else raises `InvalidInput`."""

    def register(self, subject: str, schema: str) -> int:
        """The schema's id."""


def is_framed(value: bytes) -> bool:
    """Whether it begins as a record in Avro does."""
    return bool(value) and value[0] in _BINARY


class Codec:
    def __init__(
        self, app_name: str, encoding: str = "avro", registry: SchemaSource | None = None
    ) -> None:
        if encoding not in ("avro", "json"):
            raise ConfigError(f"the encoding {encoding!r} is unknown; use avro or json")
        self._app_name = app_name
        self._encoding = encoding
        self._registry = registry
        self._writers: dict[type, Callable[[Any], bytes]] = {}
        self._readers: dict[tuple[str, int | UUID], Reader] = {}

    def read_input(self, topic: str, value: bytes | None, headers: Headers = None) -> Input:
        """Raises `InvalidInput`, or `RegistryUnavailable` if the record should be tried again."""
        if value and len(value) > INPUT_BYTES:
            raise InvalidInput(
                f"the record is {len(value):,} bytes, over the limit of {INPUT_BYTES // MIB} MiB",
                self._salvage(topic, value, headers),
            )
        record: Input = self._read(topic, value, headers)
        return record

    def read_output(self, topic: str, value: bytes | None, headers: Headers = None) -> Output:
        """Free-form fields come as plain values."""
        record: Output = self._read(topic, value, headers)
        if headers and isinstance(record, TENANT_IN_HEADER):
            tenant = dict(headers).get(TENANT_HEADER)
            record.tenant = tenant.decode(errors="replace") if tenant else None
        return record

    def write(self, record: Input | Output) -> bytes:
        write = self._writers.get(type(record)) or self._writer(type(record))
        try:
            return write(record)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InvalidInput(cut(f"the record cannot be written: {error}")) from None

    def prepare(self) -> None:
        """Registers the outputs' schemas, after which writing them never needs the registry."""
        for kind in OUTPUTS.values():
            if kind not in self._writers:
                self._writer(kind)

    def _writer(self, kind: type) -> Callable[[Any], bytes]:
        if self._encoding == "json":
            in_header = kind in TENANT_IN_HEADER
            self._writers[kind] = _json_without_tenant if in_header else json_records.write
            return self._writers[kind]
        from tidegate.schemas import avro_records

        topic = TOPIC_OF[kind]
        schema = avro_records.schema_text(topic)
        if self._registry is None:
            header = avro_records.header_of(schema)
        else:
            schema_id = self._registry.register(subject(self._app_name, topic), schema)
            header = b"\x00" + schema_id.to_bytes(4)
        self._writers[kind] = avro_records.writer(topic, header)
        return self._writers[kind]

    def _read(self, topic: str, value: bytes | None, headers: Headers) -> Any:
        if not value:
            raise InvalidInput(f"the record's value is {'null' if value is None else 'empty'}")
        if (headers or value[0] in _BINARY) and (avro := self._avro(topic, value, headers)):
            reader, body = avro
            return reader.read(body)
        return json_records.read(topic, value)

    def _salvage(self, topic: str, value: bytes, headers: Headers) -> dict[str, Any]:
        try:
            avro = self._avro(topic, value, headers)
        except InvalidInput:
            return {}
        return avro[0].salvage(avro[1]) if avro else json_records.salvage(value)

    def _avro(self, topic: str, value: bytes, headers: Headers) -> tuple[Reader, bytes] | None:
        """The record's reader and the bytes to give it, unless the record is JSON."""
        if prefix := dict(headers or ()).get(SCHEMA_HEADER):
            return self._registered(topic, prefix), value
        if size := _PREFIX_BYTES.get(value[0]):
            return self._registered(topic, value[:size]), value[size:]
        if value.startswith(_SINGLE_OBJECT):
            return _own(topic, value[:_SINGLE_OBJECT_BYTES]), value[_SINGLE_OBJECT_BYTES:]
        return None

    def _registered(self, topic: str, prefix: bytes) -> Reader:
        if len(prefix) != _PREFIX_BYTES.get(prefix[0]):
            raise InvalidInput("the record is not JSON, and its Avro framing names no schema")
        schema_id = UUID(bytes=prefix[1:]) if prefix[0] else int.from_bytes(prefix[1:])
        if (topic, schema_id) not in self._readers:
            if self._registry is None:
                raise InvalidInput(
                    f"the record looks like Confluent-framed Avro (schema {schema_id}), "
                    "but no registry is set; pass --schema-registry URL"
                )
            from tidegate.schemas.avro_records import Reader

            self._readers[topic, schema_id] = Reader(topic, self._registry.schemas(schema_id))
        return self._readers[topic, schema_id]


def tenant_headers(record: Input | Output) -> list[tuple[str, bytes]] | None:
    """The headers that go with the value that `Codec.write` gives."""
    if isinstance(record, TENANT_IN_HEADER) and record.tenant is not None:
        return [(TENANT_HEADER, record.tenant.encode())]
    return None


def _json_without_tenant(record: msgspec.Struct) -> bytes:
    fields = msgspec.structs.asdict(record)
    del fields["tenant"]
    return json_records.write(fields)


def _own(topic: str, header: bytes) -> Reader:
    from tidegate.schemas.avro_records import own_readers

    reader = own_readers(topic).get(header)
    if reader is None:
        raise InvalidInput(
            f"the Avro fingerprint {header[2:].hex()!r} is not that of a schema of {topic}; "
            "write with the schema that `tidegate schemas` prints"
        )
    return reader


def subject(app_name: str, topic: str) -> str:
    return f"{app_name}.{topic}-value"


def to_plain(record: Input | Output) -> dict[str, Any]:
    """What the JSON encoding holds: a dead letter's bytes are base64."""
    plain: dict[str, Any] = msgspec.json.decode(json_records.encode(record))
    return plain


def read_back(record: R) -> R:
    """The same record with plain values in its free-form fields, as a consumer would get it."""
    values = {
        name: msgspec.json.decode(json_records.encode(getattr(record, name)))
        for name in json_records.FREE_FORM[type(record)]
    }
    return msgspec.structs.replace(record, **values)
