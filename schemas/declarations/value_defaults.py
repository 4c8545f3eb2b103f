"""Adds defaults to a value's JSON, takes them out, or quotes its decimals.

A default that a factory made is added, so that it is made only once. A fixed default is taken
out, so that its field is read as unset. The rest of the text stays as it came: writing the whole
value again would store what its validators made of it, and a reading would apply them again.
"""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw
from pydantic import RootModel
from pydantic_core import to_json

from tidegate.schemas.declarations.value_layout import (
    COLLECTIONS,
    JSON_SCALARS,
    Field,
    Path,
    TypeLayout,
    attributes,
)
from tidegate.schemas.declarations.value_marks import Marking, Speller, put
from tidegate.schemas.digits import is_rounded
from tidegate.schemas.notes import MARK

_one_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode

# Changes the JSON object of a model, a dataclass or a TypedDict, and says whether it did.
Edit = Callable[[dict[str, Any], Any], bool]


def with_defaults(text: bytes, value: object, layout: TypeLayout, *, fixed_too: bool) -> bytes:
    """`value` is what `text` was read as."""

    def add(data: dict[str, Any], owner: Any) -> bool:
        named = owner if isinstance(owner, Mapping) else attributes(owner) or {}
        missing = named.keys() - getattr(owner, "__pydantic_fields_set__", set())
        added = False
        for field in layout.fields_of(owner) or ():
            wanted = field.has_factory or (fixed_too and not field.excluded)
            if wanted and field.name in missing and _find(data, field) is None:
                factory = field.validated_factory
                made = named[field.name] if factory is None else factory()
                spelt = Speller(layout, Marking.NEEDED).spell(made)
                put(data, field.paths[0], Raw(to_json(spelt)))
                added = True
        return added

    return _Editor(layout, add).edited(text, value)


def without_unset(text: bytes, value: object, layout: TypeLayout, *, only_none: bool) -> bytes:
    """`text` is what `value` was written as."""

    def remove(data: dict[str, Any], owner: Any) -> bool:
        removed = False
        for field in layout.unset_in(owner):
            if only_none and field.default is not None:
                continue
            if (found := _find(data, field)) and isinstance(found[0], dict):
                del found[0][found[1]]
                removed = True
        return removed

    return _Editor(layout, remove).edited(text, value)


def with_quoted_decimals(text: bytes, value: object, layout: TypeLayout) -> bytes:
    """Each number that was rounded on its way to a `Decimal` of `value` becomes text."""
    return _Editor(layout, lambda _data, _owner: False, quotes=True).edited(text, value)


class _Editor:
    """Walks JSON beside its value. Parts that a validator has reshaped are left alone."""

    def __init__(self, layout: TypeLayout, edit: Edit, *, quotes: bool = False) -> None:
        self._layout, self._edit, self._quotes = layout, edit, quotes
        self._changed = False

    def edited(self, text: bytes, value: object) -> bytes:
        data = self._walk(Raw(text), value)
        return msgspec.json.encode(data) if self._changed else text

    def _walk(self, data: Any, value: Any) -> Any:
        if type(value) in JSON_SCALARS:
            return data
        is_decimal = self._quotes and isinstance(value, Decimal) and isinstance(data, Raw)
        if is_decimal and is_rounded(number := bytes(data).strip()):
            self._changed = True
            return Raw(b'"%b"' % number)
        if isinstance(value, RootModel):
            return self._walk(data, value.root)
        named = value if isinstance(value, Mapping) else attributes(value)
        if named is None and not isinstance(value, COLLECTIONS):
            return data
        data = _opened(data)
        if isinstance(data, dict) and MARK in data:
            are_pairs = isinstance(value, Mapping) and data[MARK] == Raw(b'"dict"')
            data["value"] = self._walk(data.get("value"), [*value.items()] if are_pairs else value)
        elif isinstance(data, list) and named is None and len(data) == len(value):
            return [self._walk(*pair) for pair in zip(data, value, strict=True)]
        elif isinstance(data, dict) and named is not None:
            if (fields := self._layout.fields_of(value)) is not None:
                self._walk_fields(data, fields, named)
                self._changed |= self._edit(data, value)
            elif len(data) == len(named):
                for place, (key, each) in zip(list(data), named.items(), strict=True):
                    at = key if isinstance(key, str) and key in data else place
                    data[at] = self._walk(data[at], each)
        return data

    def _walk_fields(self, data: Any, fields: list[Field], named: Mapping[str, Any]) -> None:
        for field in fields:
            each = named.get(field.name)
            if type(each) not in JSON_SCALARS and (found := _find(data, field)):
                holder, key = found
                holder[key] = self._walk(holder[key], each)


def _find(data: dict[str, Any], field: Field) -> tuple[Any, str | int] | None:
    """The object or array that holds a field, and its key there."""
    for path in field.paths:
        if (holder := _holder(data, path)) is not None:
            return holder, path[-1]
    return None


def _opened(data: Any) -> Any:
    """An object or array with its members still as text, so that numbers keep their digits."""
    if isinstance(data, Raw) and bytes(data).lstrip()[:1] in (b"{", b"["):
        return _one_level(data)
    return data


def _holder(data: Any, path: Path) -> Any:
    """The object or array that holds the end of this path, or None if nothing is there."""
    try:
        for part in path[:-1]:
            data[part] = _opened(data[part])
            data = data[part]
        data[path[-1]]
    except (LookupError, TypeError):
        return None
    return data
