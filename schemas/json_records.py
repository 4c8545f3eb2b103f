"""Public records as JSON."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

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

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_TOKEN = re.compile(
    rb"(%b)(?:\s*+:\s*+(%b|[-\w.+]++(?=\s*+[,}])))?|([\[{]++)|([\]}]++)" % (_STRING, _STRING),
    re.DOTALL,
)
_MOST_TOKENS = 200_000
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
        members = _scan(text.removeprefix(BOM))
    fields = {}
    for name, value in members.items():
        if len(value) <= _FIELD_BYTES and value[:1] not in b"[{":
            with suppress(*UNREADABLE):
                fields[name] = msgspec.json.decode(value)
    return fields


def _scan(text: bytes) -> dict[str, bytes]:
    """Finds members in an object that no parser takes: cut short, malformed or too deep."""
    members: dict[str, bytes] = {}
    if not text.lstrip().startswith(b"{"):
        return members
    depth = 0
    for token in islice(_TOKEN.finditer(text), _MOST_TOKENS):
        name, value, opened, closed = token.groups(b"")
        depth += len(opened) - len(closed)
        if depth < 1 or len(members) == _MOST_FIELDS:
            break
        if depth == 1 and value:
            members[name[1:-1].decode(errors="replace")] = value
    return members
