"""Public records as JSON."""

from bisect import bisect_left
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from pydantic_core import from_json

from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import DEPTH, KIB, cut
from tidegate.schemas.records import INPUTS, OUTPUTS

BOM = b"\xef\xbb\xbf"
UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)

# The fields that hold any JSON value, by record type.
FREE_FORM: dict[type, tuple[str, ...]] = {
    kind: tuple(
        each.name for each in msgspec.structs.fields(kind) if each.type in (msgspec.Raw, Any)
    )
    for kind in (*INPUTS.values(), *OUTPUTS.values())
}

_DECODERS = {
    topic: msgspec.json.Decoder(kind).decode for topic, kind in {**INPUTS, **OUTPUTS}.items()
}
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
encode = msgspec.json.Encoder().encode

_HEAD_BYTES = 64 * KIB
_MOST_FIELDS = 256
_FIELD_BYTES = 8 * KIB


def read(topic: str, text: bytes) -> Any:
    try:
        if not text.isascii():
            text = text.removeprefix(BOM)
            text.decode()  # msgspec does not look at the bytes of raw and unknown fields
        return _DECODERS[topic](text)
    except UNREADABLE as error:
        raise InvalidInput(explain("the record", error), salvage(text)) from None


def write(record: object) -> bytes:
    text = encode(record)
    if b"\n" in text or b"\r" in text:  # in a raw field, and so between tokens
        return text.translate(None, b"\r\n")
    return text


def explain(what: str, error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"{what} is nested deeper than the limit of {DEPTH}"
    if isinstance(error, UnicodeError):
        return f"{what} is not valid UTF-8"
    if not isinstance(error, msgspec.ValidationError):
        return cut(f"{what} is not JSON: {str(error).removeprefix('JSON is malformed: ')}")
    problem, _, path = str(error).partition(" - at `$.")
    problem = problem[:1].lower() + problem[1:]
    if path:
        return cut(f"{what}'s field `{path} is wrong: {problem}")
    return cut(f"{what} does not fit its topic: {problem}")


def salvage(text: bytes) -> dict[str, Any]:
    """The short top-level strings and numbers of a bad record, to say whose record it was."""
    try:
        members = {
            name: bytes(value) for name, value in islice(_members(text).items(), _MOST_FIELDS)
        }
    except UNREADABLE:
        return _leading_fields(text.removeprefix(BOM)[:_HEAD_BYTES])
    fields = {}
    for name, value in members.items():
        if len(value) <= _FIELD_BYTES and value[:1] not in b"[{":
            with suppress(*UNREADABLE):
                fields[name] = msgspec.json.decode(value)
    return fields


def _leading_fields(text: bytes) -> dict[str, Any]:
    """The short strings that come before the place where a record stops being JSON."""
    if (found := _partly(text)) is None:
        too_long = bisect_left(range(len(text)), True, 1, key=lambda n: _partly(text[:n]) is None)
        found = _partly(text[: too_long - 1])
    if not isinstance(found, dict):
        return {}
    return {
        name: value
        for name, value in islice(found.items(), _MOST_FIELDS)
        if isinstance(value, str) and len(value) <= _FIELD_BYTES
    }


def _partly(text: bytes) -> object:
    """What JSON that may be cut short holds so far, or None if it is malformed."""
    try:
        return from_json(text.lstrip() or b"{", allow_partial=True)
    except ValueError:
        return None
