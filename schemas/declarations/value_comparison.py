"""Compares a value with what was read back from its JSON, in type and in every field.

There are three verdicts on each part. It is the same. Or it is *converted*: equal, but of the
annotated type and not of the given one, as a tuple given for a list. Or it has changed, which
raises `Changed`. Conversions are counted, so that the writer can prefer a form with fewer.

A dict that stands for a model is *input*: validators have not seen it yet, so they may change
its scalars. An instance has been through them, and must come back as it is.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import RootModel

from tidegate.schemas.declarations.value_layout import (
    ABSENT,
    COLLECTIONS,
    JSON_SCALARS,
    SECRETS,
    Path,
    TypeLayout,
    at_path,
    attributes,
    field_at,
    origin_of,
    step_to,
)

_NUMBERS = (int, float, Decimal)
_SUBCLASSED = (str, bytes, datetime, date, time, timedelta, UUID)


class Changed(Exception):
    """Its text names the field and types, but never a value, which may be secret."""

    def __init__(self, path: Path, how: str) -> None:
        super().__init__(f"{field_at(path)} {how}")


class Comparison:
    def __init__(self, layout: TypeLayout) -> None:
        self._layout = layout
        self.conversions = 0
        self.met_input = False  # then reading may have made defaults that the text lacks

    def check(self, given: Any, back: Any, path: Path = (), is_input: bool = False) -> None:
        kind = type(given)
        if kind in JSON_SCALARS and kind is type(back) and given == back:
            return
        self.met_input |= is_input
        if isinstance(back, SECRETS):
            self._secret(given, back, path, is_input)
        elif isinstance(given, Enum):
            self._enum(given, back, path)
        elif (fields := attributes(given)) is not None:
            self._instance(given, fields, back, path)
        elif isinstance(back, RootModel):
            self.check(given, back.root, path, is_input=True)
        elif isinstance(given, Mapping):
            self._mapping(given, back, path, is_input)
        elif isinstance(given, COLLECTIONS):
            self._collection(given, back, path, is_input)
        else:
            self._scalar(given, back, path, is_input)

    def _secret(self, given: Any, back: Any, path: Path, is_input: bool) -> None:
        if isinstance(given, SECRETS):
            given, is_input = given.get_secret_value(), False
        elif is_input or not self._layout.has_unions:
            self.conversions += 1
        else:  # it may be meant as the union's other member
            raise _changed(given, back, path)
        self.check(given, back.get_secret_value(), path, is_input)

    def _enum(self, given: Enum, back: Any, path: Path) -> None:
        if type(given) is type(back):
            if given != back:
                raise _changed(given, back, path)
            return
        # Only the likes of a StrEnum equal their values, but a model may ask for the values.
        asked = self._layout.uses_enum_values and type(given) in self._layout.classes
        if isinstance(back, Enum) or (given.value if asked else given) != back:
            raise _changed(given, back, path)
        self.conversions += 1

    def _instance(self, given: Any, fields: dict[str, Any], back: Any, path: Path) -> None:
        if origin_of(type(given)) is not origin_of(type(back)):
            raise _changed(given, back, path)
        ours, theirs = fields | _private(given), (attributes(back) or {}) | _private(back)
        for name, each in ours.items():
            if name not in theirs:
                raise Changed((*path, name), "would be lost")
            self.check(each, theirs[name], (*path, name))
        self.met_input |= len(theirs) > len(ours)
        for field in self._layout.fields_of(given) or ():
            name = field.name  # one that is not written cannot have been converted
            if field.excluded and type(ours.get(name)) is not type(theirs.get(name)):
                raise Changed((*path, name), "is excluded, and would be lost")

    def _mapping(self, given: Mapping[Any, Any], back: Any, path: Path, is_input: bool) -> None:
        if not isinstance(back, Mapping):
            self._stand_in(given, back, path, is_input)
            return
        self.conversions += type(given) is not type(back)
        self.met_input |= len(back) > len(given)
        keys = {key: key for key in back}
        # A key that was converted no longer finds its entry, but is still in its place.
        in_place = dict(zip(given, back, strict=True)) if len(given) == len(back) else {}
        for key, each in given.items():
            here = (*path, step_to(key))
            twin = keys.get(key, in_place.get(key, ABSENT))
            if twin is ABSENT or (key not in keys and twin in given):
                if not (is_input and isinstance(key, str)):
                    raise Changed(here, "would be lost")
                self.conversions += 1
                continue
            try:
                self.check(key, twin, here, is_input and isinstance(key, str))
            except Changed:
                raise Changed(path, f"has a key that {_how(key, twin)}") from None
            self.check(each, back[twin], here, is_input)

    def _stand_in(self, given: Any, back: Any, path: Path, is_input: bool) -> None:
        """Plain data for a model, a dataclass or a NamedTuple."""
        found = back._asdict() if hasattr(back, "_asdict") else attributes(back)
        if found is None:
            if not is_input:
                raise _changed(given, back, path)
            self.conversions += 1
            return
        self.met_input = True
        self.conversions += type(back) in self._layout.members  # the union may take a dict too
        paths = {each.name: each.paths for each in self._layout.fields_of(back) or ()}
        for name, theirs in found.items():
            at_paths = (at_path(given, each) for each in paths.get(name, [(name,)]))
            if (ours := next((it for it in at_paths if it is not ABSENT), ABSENT)) is not ABSENT:
                self.check(ours, theirs, (*path, name), is_input=True)

    def _collection(self, given: Any, back: Any, path: Path, is_input: bool) -> None:
        if type(given) is list and attributes(back) is not None:
            self._stand_in(given, back, path, is_input)
            return
        if not isinstance(back, COLLECTIONS):
            raise _changed(given, back, path)
        if type(given) is not type(back):
            if hasattr(given, "_fields") and hasattr(back, "_fields"):  # another NamedTuple
                raise _changed(given, back, path)
            self.conversions += 1 if isinstance(given, type(back)) else 2
            is_input |= hasattr(back, "_fields")
        twins: Iterable[Any] = back
        if isinstance(back, set | frozenset):
            if len(back) > len(given) and not is_input:
                raise Changed(path, "would come back with other members")
            members = {each: each for each in back}
            twins = [_member(members, each) for each in given]
            if any(each is ABSENT for each in twins):
                self._converted_set(given, back, path, is_input)
                return
        elif len(given) != len(back):
            if not is_input:
                raise Changed(path, "would come back with another length")
            self.conversions += 1
            return
        for index, (ours, theirs) in enumerate(zip(given, twins, strict=True)):
            self.check(ours, theirs, (*path, index), is_input)

    def _converted_set(self, given: Any, back: Any, path: Path, is_input: bool) -> None:
        """Members that do not find their twins by hash, such as NaN or plain data."""
        left = list(back)
        for ours in given:
            for index, theirs in enumerate(left):
                try:
                    self.check(ours, theirs, path, is_input)
                except Changed:
                    continue
                del left[index]
                break
            else:
                if not (is_input and type(given) is list):
                    raise Changed(path, "would come back with other members")

    def _scalar(self, given: Any, back: Any, path: Path, is_input: bool) -> None:
        kind = type(given)
        if kind is type(back) and self._equal(given, back, path):
            return
        if kind is int and type(back) is float and given == back:
            return  # wherever a float is annotated, Python takes an int for one
        finite = not isinstance(given, float) or math.isfinite(given)
        if kind in JSON_SCALARS and finite:
            # Text may stand for a date or an enum, but it is not a number unless it is input.
            converted = is_input or (given is not None and type(back) not in JSON_SCALARS)
        else:
            # A validator may change input, but JSON may not turn it into text or null.
            converted = is_input and type(back) not in JSON_SCALARS and kind is not bytes
        if not converted and not _equal_across_types(given, back):
            raise _changed(given, back, path)
        self.met_input |= converted
        self.conversions += 1

    def _equal(self, given: Any, back: Any, path: Path) -> bool:
        if given is back:
            return True
        if isinstance(given, Iterator):  # writing it has used it up
            return False
        if hasattr(given, "tolist"):  # an array, whose `==` gives another
            self.check(given.tolist(), back.tolist(), path)
            return True
        if not any("__eq__" in vars(each) for each in type(given).__mro__[:-1]):
            self.check(given.__getstate__(), back.__getstate__(), path)
            return True
        return _same(given, back)


def _same(given: Any, back: Any) -> bool:
    if isinstance(back, datetime | time):  # JSON holds the offset, and a note the zone's name
        same_clock = given.replace(tzinfo=None) == back.replace(tzinfo=None)
        return bool(same_clock and given.utcoffset() == back.utcoffset())
    if isinstance(given, Decimal) and isinstance(back, Decimal) and given.is_nan():
        return back.is_nan()
    return bool(given == back or (given != given and back != back))


def _equal_across_types(given: Any, back: Any) -> bool:
    if isinstance(given, _NUMBERS) and isinstance(back, _NUMBERS):
        return _same(given, back)
    if isinstance(given, bytearray):
        return bool(given == back)
    return type(back) in _SUBCLASSED and isinstance(given, type(back)) and _same(given, back)


def _private(value: object) -> dict[str, Any]:
    return getattr(value, "__pydantic_private__", None) or {}


def _member(members: dict[Any, Any], value: object) -> object:
    try:
        return members.get(value, ABSENT)
    except TypeError:
        return ABSENT


def _changed(given: object, back: object, path: Path) -> Changed:
    return Changed(path, _how(given, back))


def _how(given: object, back: object) -> str:
    if type(given) is type(back):
        return "would come back with another value"
    return f"is of type {type(given).__name__}, and would come back as {type(back).__name__}"
