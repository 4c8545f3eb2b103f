"""What a value's JSON leaves unsaid: the zones of its times, and which fields were never set.

Notes travel beside the JSON and never change it, so the processors can take them off what they
publish without knowing the value's type. An object carries them as one more member:

    {"rev":1,"$tidegate":[{"unset":["rev"]}]}

Anything else, a mark too, is first wrapped as `{"$value":...}`. A mark has text under that name
and notes have an array, and users' own data with that name is always written as a mark.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

MARK = "$tidegate"
QUOTED_MARK = b'"$tidegate"'
_WRAPPED = "$value"
_OBJECT = re.compile(rb'\s*\{\s*"')  # that is not empty


class Note(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`at` leads to a part of the value: by field name, key or position, or `*` for each item."""

    at: tuple[str, ...] = ()
    unset: tuple[str, ...] = ()
    zone: str | None = None


_one_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode
_read_notes = msgspec.json.Decoder(list[Note]).decode


def with_notes(text: bytes, notes: object) -> bytes:
    """`notes` is a list of `Note`, or the plain data of one."""
    if not notes:
        return text
    opening = text.rstrip()[:-1] if _takes_a_member(text) else b'{"$value":' + text
    return b"".join((opening, b",", QUOTED_MARK, b":", msgspec.json.encode(notes), b"}"))


def _takes_a_member(text: bytes) -> bool:
    if not _OBJECT.match(text):
        return False
    return text.find(b'"$') < 0 or {MARK, _WRAPPED}.isdisjoint(_one_level(text))


def split_notes(text: bytes) -> tuple[bytes, list[Note]]:
    """The JSON with no notes, and the value's own. Those of other values within it are dropped."""
    if text.find(QUOTED_MARK) >= 0:
        with suppress(msgspec.DecodeError, ValueError, RecursionError):  # its reader says why
            return _split(text)
    return text, []


def without_notes(text: bytes | None) -> Raw | None:
    """A value, or anything that holds values, for readers that have no model."""
    return None if text is None else Raw(split_notes(text)[0])


def _split(text: bytes) -> tuple[bytes, list[Note]]:
    if text.find(QUOTED_MARK) < 0 or text.lstrip()[:1] not in (b"{", b"["):
        return text, []
    data: Any = _one_level(text)
    notes = []
    if isinstance(data, dict) and MARK in data:
        with suppress(msgspec.ValidationError):  # it is a mark, or just data
            notes = _read_notes(data[MARK])
        if notes:
            del data[MARK]
            if data.keys() == {_WRAPPED}:
                return _split(bytes(data[_WRAPPED]))[0], notes
    changed = bool(notes)
    for key, each in list(data.items() if isinstance(data, dict) else enumerate(data)):
        if (plain := _split(inner := bytes(each))[0]) is not inner:
            data[key], changed = Raw(plain), True
    return msgspec.json.encode(data) if changed else text, notes
