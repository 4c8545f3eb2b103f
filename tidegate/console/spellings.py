"""Reads a key or a label as it is written in any box or address of the console.

A key of several fields is a JSON array, or has commas between its parts. An array of one text is
exactly that text, which is how to write the empty key, or a comma that parts nothing.
"""

import re
from collections.abc import Sequence

import msgspec

from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.checks import KeyReader
from tidegate.schemas.key_values import is_key_text


def value_of(text: str, readers: Sequence[KeyReader]) -> object:
    """`readers` are the declared keys of which the text may be a value."""
    if is_key_text(text):
        return text
    try:
        parts = msgspec.json.decode(text, type=list[str | int | float | bool])
    except (msgspec.DecodeError, UnicodeError):
        pieces = comma_parts(text)
        return pieces if any(len(it.paths) == len(pieces) > 1 for it in readers) else text
    is_text = bool(readers) and all(it.types == (str,) for it in readers)
    is_quoted = len(parts) == 1 and isinstance(parts[0], str)
    return parts if is_quoted or (parts and not is_text) else text


def comma_parts(text: str) -> list[str]:
    return re.split(r",\s*", text)


def key_readers(catalog: Catalog, workflow: str | None, limit: str | None) -> list[KeyReader]:
    """The key of the limit if one is named, or else those by which runs are listed."""
    workflows = catalog.workflows.values()
    if limit is not None:
        limits = (each for it in workflows for each in it.rates + it.permits)
        return [each.key for each in limits if each.name == limit and each.key]
    named = (it for it in workflows if workflow in (None, it.name))
    return [key for it in named for _, key in it.keyed_controls()[:1]]


def label_readers(catalog: Catalog, workflow: str | None, label: str) -> list[KeyReader]:
    named = (it for it in catalog.workflows.values() if workflow in (None, it.name))
    return [it.labels[label] for it in named if label in it.labels]
