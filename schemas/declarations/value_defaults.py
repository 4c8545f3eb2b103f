"""Adds to a value's JSON the defaults that factories made when it was read.

The rest of the text stays as it came. Writing the whole value again would store what its
validators made of it, and the next reading would apply them a second time.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw
from pydantic import RootModel
from pydantic_core import to_json

from tidegate.schemas.declarations.value_layout import (
    COLLECTIONS,
    Field,
    Path,
    TypeLayout,
    attributes,
)
from tidegate.schemas.declarations.value_marks import MARK, Marking, Speller, put

_one_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode


def with_defaults(text: bytes, value: object, layout: TypeLayout) -> bytes:
    """`value` is what `text` was read as. Parts that a validator has reshaped are left alone."""
    filler = _Filler(layout)
    data = filler.fill(Raw(text), value)
    return msgspec.json.encode(data) if filler.added else text


class _Filler:
    def __init__(self, layout: TypeLayout) -> None:
        self._layout = layout
        self.added = False

    def fill(self, data: Any, value: Any) -> Any:
        if isinstance(value, RootModel):
            return self.fill(data, value.root)
        named = value if isinstance(value, Mapping) else attributes(value)
        if named is None and not isinstance(value, COLLECTIONS):
            return data
        data = _opened(data)
        if isinstance(data, dict) and MARK in data:
            data["value"] = self.fill(data.get("value"), value)
        elif isinstance(data, list) and named is None and len(data) == len(value):
            return [self.fill(*pair) for pair in zip(data, value, strict=True)]
        elif isinstance(data, dict) and named is not None:
            if (fields := self._layout.fields_of(value)) is not None:
                for field in fields:
                    if field.name in named:
                        self._field(data, field, value, named[field.name])
            elif len(data) == len(named):
                for place, (key, each) in zip(list(data), named.items(), strict=True):
                    at = key if isinstance(key, str) and key in data else place
                    data[at] = self.fill(data[at], each)
        return data

    def _field(self, data: dict[str, Any], field: Field, owner: object, value: object) -> None:
        for path in field.paths:
            if (holder := _holder(data, path)) is not None:
                holder[path[-1]] = self.fill(holder[path[-1]], value)
                return
        was_given = field.name in getattr(owner, "__pydantic_fields_set__", ())
        if field.has_factory and not was_given:
            made = value if field.validated_factory is None else field.validated_factory()
            spelt = Speller(self._layout, Marking.NEEDED).spell(made)
            put(data, field.paths[0], Raw(to_json(spelt)))
            self.added = True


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
