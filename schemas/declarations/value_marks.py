"""JSON for the values that pydantic's own JSON does not carry.

`Speller` writes each field where validation looks for it, and reveals secrets. What JSON cannot
say, it writes as a *mark*: `{"$tidegate": "bytes", "value": "if8A"}`. `unmarked` turns the marks
into Python values, which are then validated like any others. A mark can name only a class that
the declared type mentions, so reading one imports nothing.
"""

import math
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path as FilePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel, RootModel, SecretBytes, SecretStr

from tidegate.schemas.declarations.value_layout import (
    COLLECTIONS,
    SECRETS,
    Field,
    Path,
    TypeLayout,
    attributes,
    origin_of,
)
from tidegate.schemas.notes import MARK


class Marking(IntEnum):
    """Each level marks more than the one before."""

    NEEDED = 0  # what JSON has no way to write
    MEMBERS = 1  # and which member of a union a value is
    ALL = 2  # and each type that JSON lacks, for places where the annotation does not tell


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _from_base64(text: str) -> bytes:
    return b64decode(text, validate=True)


# By the name in the mark: the class, how to write one, and how to read one.
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, lambda it: repr(float(it)), float),
    "bytes": (bytes, _base64, _from_base64),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda it: [it.days, it.seconds, it.microseconds],
        lambda it: timedelta(*it),
    ),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (FilePath, str, FilePath),
    "secret": (SecretStr, SecretStr.get_secret_value, lambda it: SecretStr(str(it))),
    "secret_bytes": (
        SecretBytes,
        lambda it: _base64(it.get_secret_value()),
        lambda it: SecretBytes(_from_base64(it)),
    ),
}
_CONTAINERS = {each.__name__: each for each in (tuple, set, frozenset, deque, dict)}


class Speller:
    def __init__(self, layout: TypeLayout, marking: Marking) -> None:
        self._layout, self._marking = layout, marking
        self._members = {origin_of(each): each for each in layout.members}

    def spell(self, value: Any) -> Any:
        """Data for `pydantic_core.to_json`. It is `value` itself if that needs no help."""
        data = self._content(value)
        if self._marking >= Marking.MEMBERS:
            kind = type(value)
            member = kind if kind in self._layout.members else self._members.get(origin_of(kind))
            if member is not None:
                return {MARK: "class", "name": self._layout.name_of(member), "value": data}
        return data

    def _content(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | Enum):
            return value
        if isinstance(value, RootModel):
            return self.spell(value.root)
        if (fields := attributes(value)) is not None:
            return self._record(value, fields, self._layout.fields_of(value) or [])
        if isinstance(value, Mapping):
            known = self._layout.fields_of(value)
            return self._mapping(value) if known is None else self._record(value, value, known)
        if isinstance(value, COLLECTIONS):
            return self._collection(value)
        if self._is_marked(value):
            for name, (kind, write, _) in _SCALARS.items():
                if isinstance(value, kind):
                    return {MARK: name, "value": write(value)}
        return self.spell(value.get_secret_value()) if isinstance(value, SECRETS) else value

    def _is_marked(self, value: object) -> bool:
        if isinstance(value, float):
            return not math.isfinite(value)
        if isinstance(value, bytes) and value.decode(errors="ignore").encode() != value:
            return True
        return self._marking is Marking.ALL

    def _record(self, value: object, fields: Mapping[str, Any], known: list[Field]) -> Any:
        excluded = {each.name for each in known if each.excluded}
        spelt = {name: self.spell(each) for name, each in fields.items() if name not in excluded}
        if isinstance(value, BaseModel):
            # The model's own serializers and settings write the fields that need no help.
            plain = {name for name, each in spelt.items() if each is fields[name]}
            written = value.__pydantic_serializer__.to_python(
                value, mode="json", include=plain, by_alias=False, round_trip=True, warnings=False
            )
            if isinstance(written, dict):
                spelt |= {name: written[name] for name in plain if name in written}
        paths = {each.name: each.paths[0] for each in known}
        data: dict[str, Any] = {}
        for name, each in spelt.items():
            put(data, paths.get(name, (name,)), each)
        return data

    def _mapping(self, value: Mapping[Any, Any]) -> Any:
        pairs = [(self.spell(key), self.spell(each)) for key, each in value.items()]
        keys_are_text = all(isinstance(key, str) for key in value)
        keys_differ = any(ours is not key for (ours, _), key in zip(pairs, value, strict=True))
        if MARK in value or keys_differ or (self._marking is Marking.ALL and not keys_are_text):
            return {MARK: "dict", "value": pairs}
        if isinstance(value, dict) and all(each is value[key] for key, each in pairs):
            return value
        return dict(pairs)

    def _collection(self, value: Any) -> Any:
        items = [self.spell(each) for each in value]
        if self._marking is Marking.ALL:
            for name, kind in _CONTAINERS.items():
                if isinstance(value, kind):
                    return {MARK: name, "value": items}
        same = all(ours is each for ours, each in zip(items, value, strict=True))
        return value if same and not isinstance(value, deque) else items


def put(data: Any, path: Path, value: object) -> None:
    """Set a value at an alias's path, making the objects and arrays on the way."""
    part, rest = path[0], path[1:]
    if isinstance(part, int):
        data.extend([None] * (max(part + 1, -part) - len(data)))
    if not rest:
        data[part] = value
        return
    inner = data[part] if isinstance(part, int) else data.get(part)
    # A copy, since it may be another field's value, which is the user's own object.
    data[part] = list(inner or ()) if isinstance(rest[0], int) else dict(inner or {})
    put(data[part], rest, value)


def has_marks(data: object) -> bool:
    if isinstance(data, dict):
        return MARK in data or any(map(has_marks, data.values()))
    return isinstance(data, list) and any(map(has_marks, data))


class BadMark(Exception):
    """Its text completes "is not a valid Order: ..."."""


def unmarked(data: Any, layout: TypeLayout, is_new: bool) -> Any:
    """Decoded JSON with Python values in place of its marks."""
    if isinstance(data, list):
        return [unmarked(each, layout, is_new) for each in data]
    if not isinstance(data, dict):
        return data
    if MARK not in data:
        return {name: unmarked(each, layout, is_new) for name, each in data.items()}
    kind, value = data[MARK], unmarked(data.get("value"), layout, is_new)
    if kind == "exact":
        return value
    if kind == "class":
        return _member(str(data.get("name")), value, layout, is_new)
    try:
        return _CONTAINERS[kind](value) if kind in _CONTAINERS else _SCALARS[kind][2](value)
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError):
        raise BadMark(f"a {MARK} mark is of no known kind, or its value does not fit") from None


def _member(name: str, value: object, layout: TypeLayout, is_new: bool) -> object:
    if (validator := layout.validator_of(name, is_new)) is not None:
        return validator.validate_python(value, strict=False)
    if not layout.members:  # a reader with no choice to make, such as a handler that takes a dict
        return value
    known = ", ".join(map(layout.name_of, layout.members))
    raise BadMark(f"it holds a {name[:200]}, which is not one of {known}")
