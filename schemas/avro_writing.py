"""Writes Tidegate's own Avro schemas, which are flat and use few types.

This is not left to fastavro, which takes three to nine times as long for a record, mostly to
validate the branches of unions. A node writes three records per run, so that would add over 5% to
a plain run. Tests compare these bytes with those of Apache's `avro` package.
"""

from collections.abc import Callable
from functools import lru_cache
from struct import Struct
from typing import Any

from tidegate.schemas.json_records import FREE_FORM, encode
from tidegate.schemas.records import ErrorInfo, SignalRecord

Put = Callable[[Any], bytes]
_NULL = b"\x00"  # the first branch of every union
_double = Struct("<d").pack


@lru_cache(maxsize=1024)  # the records of one transaction share their times
def _long(number: int) -> bytes:
    if not -(2**63) <= number < 2**63:
        raise ValueError("a number does not fit 64 bits")
    rest = (number << 1) ^ (number >> 63)
    out = bytearray()
    while rest > 0x7F:
        out.append(rest & 0x7F | 0x80)
        rest >>= 7
    out.append(rest)
    return bytes(out)


class _Sizes(dict[int, bytes]):
    def __missing__(self, size: int) -> bytes:
        return _long(size)


_SIZES = _Sizes({size: _long(size) for size in range(256)})


def _bytes(data: bytes) -> bytes:
    return _SIZES[len(data)] + data


def _string(text: str) -> bytes:
    data = str.encode(text)
    return _SIZES[len(data)] + data


def _json(value: object) -> bytes:
    return _bytes(encode(value))


def _optional_json(value: object) -> bytes:
    text = encode(value)
    return _NULL if text == b"null" else b"\x02" + _bytes(text)


def _error(error: ErrorInfo) -> bytes:
    return _string(error.type) + _string(error.message)


def _signal(signal: SignalRecord) -> bytes:
    return _string(signal.name) + _json(signal.payload)


_TYPES: dict[str, tuple[type, Put]] = {
    "string": (str, _string),
    "long": (int, _long),
    "double": (float, _double),
    "bytes": (bytes, _bytes),
    "boolean": (bool, lambda value: bytes([value])),
    "ErrorInfo": (ErrorInfo, _error),
    "Signal": (SignalRecord, _signal),
}


def _optional_string(text: str) -> bytes:
    return b"\x02" + _string(text)


def _union(branches: list[Any]) -> Put:
    if branches[1:] == ["string"]:
        return _optional_string
    options: list[tuple[type, Put, bytes]] = []
    for index, branch in enumerate(branches[1:], 1):
        kind, put_branch = _TYPES[branch if isinstance(branch, str) else branch["name"]]
        options.append((kind, put_branch, _long(index)))

    def put(value: object) -> bytes:
        for kind, put_branch, mark in options:
            if isinstance(value, kind):
                return mark + put_branch(value)
        raise TypeError(f"a field cannot hold a value of type {type(value).__name__}")

    return put


def writer(kind: type, schema: dict[str, Any], header: bytes) -> Put:
    """The struct `kind` as one expression, compiled once, as dataclasses makes its methods."""
    scope: dict[str, Any] = {
        "header": header,
        "join": b"".join,
        "sizes": _SIZES,
        "utf8": str.encode,
    }
    parts = ["header"]
    for field in schema["fields"]:
        name, optional = field["name"], isinstance(field["type"], list)
        if field["type"] == "string" and name not in FREE_FORM[kind]:
            parts += [f"sizes[len(text := utf8(record.{name}))]", "text"]
            continue
        if name in FREE_FORM[kind]:
            scope[f"put_{name}"] = _optional_json if optional else _json
        else:
            put = _union(field["type"]) if optional else _TYPES[field["type"]][1]
            scope[f"put_{name}"] = put
        value = f"put_{name}(record.{name})"
        parts.append(f"{_NULL!r} if record.{name} is None else {value}" if optional else value)
    write: Put = eval(f"lambda record: join(({', '.join(parts)}))", scope)
    return write
