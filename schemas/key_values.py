"""Turns a typed value into the text of a key, for starts, events, waits and targets alike.

Equal values give one text, and different values of a type give different texts. Across types, parts
compare as text, so that another producer's `"42"` or `"2030-05-01"` finds a typed key.
"""

import dataclasses
import inspect
import math
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Annotated, Any, Literal, get_args, get_origin
from uuid import UUID

import msgspec
from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from tidegate.schemas.declarations.annotations import field_types
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import DEPTH, KEY_BYTES

_SECRETS = (Secret, SecretStr, SecretBytes)
_IS_SECRET = "is a secret, and keys are stored readable; key by an id, or by a digest of it"
_TOO_LONG = "is over the limit of 1 KiB"
_ANY_DAY = date(2000, 1, 2)


def key_text(value: object) -> str:
    """A key's value as text. Several parts become a JSON array, so they cannot run together."""
    parts = [value] if type(value) is str else key_parts(value)
    text = parts[0] if len(parts) == 1 else None
    try:
        if text is None or text.startswith("[") or "\x00" in text:
            text = msgspec.json.encode(parts).decode()
        size = len(text.encode())
    except UnicodeError:
        raise InvalidInput("is not valid Unicode") from None
    if size > KEY_BYTES:
        raise InvalidInput(f"is {size:,} bytes, over the limit of 1 KiB")
    return text


def is_key_text(value: object) -> bool:
    """Whether this is a key's parts as `key_text` writes them, and so as lists show them."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(msgspec.DecodeError, UnicodeError):
            parts = msgspec.json.decode(value, type=list[str])
            return bool(parts) and key_text(parts) == value
    return False


def key_parts(value: object) -> list[str]:
    """The text of each part. As a key, this list is the same as `value`."""
    return [part_text(each) for each in (value if isinstance(value, tuple | list) else [value])]


def part_text(value: object) -> str:
    if type(value) is int and abs(value) < 2**64:  # as most keys that are not text
        return str(value)
    plain = value if type(value) is str else _plain(value, 0)
    if plain is None:
        raise InvalidInput("is null or missing")
    if isinstance(plain, str):
        return plain
    return repr(plain) if isinstance(plain, float) else _json(plain)


def _json(plain: object) -> str:
    try:
        return msgspec.json.encode(plain, order="sorted").decode()
    except UnicodeError:
        raise InvalidInput("is not valid Unicode") from None


def _plain(value: object, depth: int) -> object:
    """The value in the types of JSON, spelt in the one way that all equal values share."""
    if depth > DEPTH:
        raise InvalidInput(f"is nested deeper than the limit of {DEPTH}")
    match value:
        case Enum():
            return _plain(value.value, depth + 1)
        case None | bool():
            return value
        case str():
            return str.__str__(value)
        case int():
            if value.bit_length() > 4 * KEY_BYTES:
                raise InvalidInput(_TOO_LONG)
            return int(value)
        case float() | Decimal():
            return _number(value)
        case date() | time():
            return _moment(value)
        case UUID() | PurePath() | timedelta():
            return str(value)
        case bytes() | bytearray():
            return repr(bytes(value))
        case list() | tuple():
            return [_plain(each, depth + 1) for each in value]
        case Set():
            return sorted((_plain(each, depth + 1) for each in value), key=_json)
    if (fields := _fields(value)) is None:
        return _own_text(value)
    named = {part_text(name): _plain(each, depth + 1) for name, each in fields.items()}
    if len(named) < len(fields):
        raise InvalidInput("has two entries whose names are the same as text")
    return named


def _number(value: float | Decimal) -> int | float | str:
    if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
        raise InvalidInput(f"is {value}, which is not a finite number")
    if isinstance(value, Decimal) and value and abs(value.adjusted()) > KEY_BYTES:
        raise InvalidInput(_TOO_LONG)
    if value == int(value):
        return int(value)
    if value == float(value) or isinstance(value, float):
        return float(value)
    return format(value, "f").rstrip("0")


def _moment(value: date | time) -> str:
    """One with a zone is given in UTC."""
    try:
        if isinstance(value, datetime) and value.utcoffset() is not None:
            value = value.astimezone(UTC)
        elif isinstance(value, time) and value.utcoffset() is not None:
            value = datetime.combine(_ANY_DAY, value).astimezone(UTC).timetz()
    except OverflowError:
        raise InvalidInput("is out of range in UTC") from None
    return value.isoformat()


def _fields(value: Any) -> Mapping[Any, object] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {it.name: getattr(value, it.name) for it in dataclasses.fields(value) if it.compare}
    return None


def _own_text(value: Any) -> str:
    """The text of any other object, if its class makes an equal one from that, as an id's does."""
    if isinstance(value, _SECRETS):
        raise InvalidInput(_IS_SECRET)
    kind: Any = type(value)
    if inspect.iscoroutine(value):
        value.close()
        raise InvalidInput("is a coroutine; a key cannot wait, so read it from the payload")
    if kind.__str__ is not object.__str__:
        try:
            if kind(text := str(value)) == value:
                return text
        except Exception:
            pass
    raise InvalidInput(
        f"is of type {kind.__name__}, which has no text that tells its values apart; "
        "give one of its fields, such as its id"
    )


def why_no_key(annotation: Any, within: tuple[Any, ...] = ()) -> str | None:
    """What a type shows to be wrong with its values as keys, if anything."""
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(origin, type) and issubclass(origin, _SECRETS):
        return _IS_SECRET
    if origin is Literal or origin in within:
        return None
    if origin is Annotated:
        inner = inner[:1]
    elif fields := field_types(origin):
        inner, within = tuple(fields.values()), (*within, origin)
    return next(filter(None, (why_no_key(each, within) for each in inner)), None)
