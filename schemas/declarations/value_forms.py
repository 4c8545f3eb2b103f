"""The ways in which a value can be written as JSON. None of them checks what it writes."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
from pydantic_core import PydanticSerializationError, SchemaSerializer, from_json, to_json

from tidegate.schemas.declarations.value_defaults import without_unset
from tidegate.schemas.declarations.value_layout import (
    COLLECTIONS,
    JSON_SCALARS,
    SECRETS,
    TypeLayout,
    attributes,
    field_at,
    parts,
)
from tidegate.schemas.declarations.value_marks import Marking, Speller
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import DEPTH, cut
from tidegate.schemas.notes import MARK, QUOTED_MARK

T = TypeVar("T")
Write = Callable[[Any], bytes]
ANNOTATE = "; annotate its type"  # the advice for a value that is not plain JSON
_MOST_REMEMBERED = 256


class Forms:
    def __init__(self, serializer: SchemaSerializer, layout: TypeLayout, every_field: bool) -> None:
        self._serializer, self._layout, self._every_field = serializer, layout, every_field
        self._omits = bool(layout.omissible) and not every_field
        simple = {layout.root_class} if layout.classes else {*JSON_SCALARS, list}
        self._proven = frozenset(simple if layout.simple else ())
        self._field_count = sum(map(len, layout.classes.values()))  # a simple type has one class
        self._fitting: set[tuple[type, ...]] = set()  # fields' types that have drawn no warning

    def unchecked(self, value: object) -> bytes | None:
        """The value's JSON if its type proves a comparison needless, else None."""
        if type(value) not in self._proven:
            return None
        # Pydantic warns of a value of the wrong type, but asking it to triples the time.
        types = (*map(type, vars(value).values()),) if self._layout.classes else (type(value),)
        fits = types in self._fitting
        unset = None
        if self._omits and len(value.__pydantic_fields_set__) < len(types):  # type: ignore[attr-defined]
            unset = {each.name for each in self._layout.unset_in(value)}
        try:
            warnings: Any = False if fits else "error"
            text = self._serializer.to_json(value, exclude=unset, warnings=warnings)
        except Exception:
            return None
        if not fits and JSON_SCALARS.issuperset(types) and len(self._fitting) < _MOST_REMEMBERED:
            self._fitting.add(types)
        if self._layout.has_floats and text.find(b"null") >= 0 and not _is_finite(value):
            return None
        return text

    def candidates(self, value: object) -> Iterator[Iterator[Write]]:
        """Groups of ways to write a typed value. A group is for when all before it have failed."""
        if self._omits:
            yield self._lean(value)
        yield self._whole(value)
        if self._every_field and self._layout.omissible:
            # A default need not be valid, as in `text: str = None`. Then it cannot be written.
            yield (partial(self._omitting, each, True) for each in self._whole(value))
            yield (partial(self._omitting, each, False) for each in self._whole(value))

    def is_surely_valid(self, value: object, text: bytes) -> bool:
        """Of what `unchecked` wrote. Pydantic gives no warning for a None or a missing field."""
        if self._layout.has_constraints or not self._layout.classes or text.find(b"null") >= 0:
            return False
        return len(vars(value)) == self._field_count

    def _lean(self, value: object) -> Iterator[Write]:
        """Ways to write all but the unset fields, the fastest first."""
        if self._layout.misplaces:  # a field that was set to its default would come back unset
            for marking in Marking:
                yield partial(self._omitting, partial(self._spelt, marking), False)
        elif not self._layout.writes_unset:
            yield self._only_set
        for write in self._whole(value):
            yield partial(self._omitting, write, False)

    def _only_set(self, value: object) -> bytes:
        return self._serializer.to_json(
            value, by_alias=True, round_trip=True, exclude_unset=True, warnings=False
        )

    def _omitting(self, write: Write, only_none: bool, value: object) -> bytes:
        return without_unset(valid_json(write(value)), value, self._layout, only_none=only_none)

    def _whole(self, value: object) -> Iterator[Write]:
        """Ways to write every field, the plainest first."""
        yield self._plain
        with suppress(RecursionError):  # every form refuses such a value
            if any(isinstance(each, SECRETS) for _, each in parts(value)):
                yield self._revealed
        for marking in Marking:
            yield partial(self._spelt, marking)
        yield self._as_python

    def untyped(self, value: object) -> bytes:
        """With no annotation, a value is what JSON makes of it, unless that misleads."""
        text = written(value, self._plain)
        if type(value) in (str, int, bool, type(None)) or is_all_of(text, value):
            return text
        has_secrets = False
        for path, each in parts(value):
            has_secrets |= isinstance(each, SECRETS)
            if isinstance(each, float) and not math.isfinite(each):
                raise _needs_type(f"{field_at(path)} is a float that is not finite")
            if isinstance(each, Mapping) and not all(isinstance(key, str) for key in each):
                raise _needs_type(f"{field_at(path)} has a key that is not text")
        if has_secrets:
            text = written(value, self._revealed)
        if text.find(QUOTED_MARK) >= 0:  # the user's own data, which is not to be read as a mark
            text = self._spelt(Marking.NEEDED, from_json(text))
        return valid_json(text)

    def _plain(self, value: object) -> bytes:
        return self._serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)

    def _revealed(self, value: object) -> bytes:
        """Pydantic writes asterisks for a secret."""
        return to_json(_reveal(self._serializer.to_python(value, by_alias=True, warnings=False)))

    def _spelt(self, marking: Marking, value: object) -> bytes:
        return to_json(Speller(self._layout, marking).spell(value))

    def _as_python(self, value: object) -> bytes:
        """Says that the parts with no mark are just what they seem: text is no date, for one."""
        return to_json({MARK: "exact", "value": Speller(self._layout, Marking.ALL).spell(value)})


def is_all_of(text: bytes, value: object) -> bool:
    """Whether the value is plain data, and this JSON says just what it does."""
    if not isinstance(value, dict | list | str | int | float | None):
        return False
    try:
        return text.find(QUOTED_MARK) < 0 and bool(msgspec.json.decode(text) == value)
    except (ValueError, RecursionError):
        return False


def written(value: object, write: Callable[[Any], T]) -> T:
    try:
        return write(value)
    except RecursionError:
        problem = f"it holds itself, or is nested deeper than the limit of {DEPTH}"
    except Exception as error:
        problem = _unwritable(value) or str(error)
    raise InvalidInput(cut(f"cannot be written as JSON: {problem}"))


def _unwritable(value: object) -> str | None:
    """Names the first part that pydantic has no JSON for."""
    with suppress(RecursionError):
        for path, each in parts(value):
            if not isinstance(each, (Mapping, *COLLECTIONS)) and attributes(each) is None:
                try:
                    to_json(each)
                except PydanticSerializationError:
                    if isinstance(each, str | bytes):
                        return f"{field_at(path)} is not UTF-8"
                    return f"{field_at(path)} is of type {type(each).__name__}"
    return None


def valid_json(text: bytes) -> bytes:
    """Pydantic can be set to write NaN and Infinity, which other readers refuse."""
    if text.find(b"NaN") >= 0 or text.find(b"Infinity") >= 0:
        try:
            from_json(text, allow_inf_nan=False)
        except ValueError:
            raise _needs_type("it holds a float that is not finite") from None
    return text


def _is_finite(value: object) -> bool:
    """Of a value of a simple type."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, list):
        return all(map(_is_finite, value))
    for each in getattr(value, "__dict__", {}).values():
        if isinstance(each, float | list) and not _is_finite(each):
            return False
    return True


def _needs_type(problem: str) -> InvalidInput:
    return InvalidInput(cut(f"cannot be kept as plain JSON: {problem}{ANNOTATE}"))


def _reveal(value: object) -> object:
    if isinstance(value, SECRETS):
        return value.get_secret_value()
    if isinstance(value, Mapping):
        return {name: _reveal(each) for name, each in value.items()}
    if isinstance(value, COLLECTIONS):
        return [_reveal(each) for each in value]
    return value
