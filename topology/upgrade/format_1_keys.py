"""Gives the keys of events, waits and `cancel_on` entries the text that they have today.

Format 1 spelt equal values in several ways: a time in its own zone, a `Decimal` with its trailing
zeros, a model by its `str()`. The value behind such a text is read from a kept event or a start
that has it, or else from the text, by the type of the event's key.

Invariant: a text changes only if the value that was found for it gives that text in format 1.
"""

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, time
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec
from pydantic import TypeAdapter

from tidegate.schemas.declarations.annotations import field_types
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.declarations.checks import KeyReader
from tidegate.schemas.key_values import key_text
from tidegate.schemas.keys import ControlName, control_of, event_bucket, key_of

_BEFORE_A_FIELD = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(?<!,) (?=\w+=)""")


def text_in_format_1(value: object) -> str:
    def text(part: object) -> str:
        part = part.value if isinstance(part, Enum) else part
        if isinstance(part, date | time):
            return part.isoformat()
        if isinstance(part, dict | list | tuple | set | frozenset):
            return msgspec.json.encode(part, order="sorted", enc_hook=str).decode()
        return key_text(part) if isinstance(part, int | float) else str(part)

    return key_text(
        [text(part) for part in (value if isinstance(value, tuple | list) else [value])]
    )


def may_differ(reader: KeyReader) -> bool:
    """Whether a key may have had another text in format 1."""
    return not set(reader.types) <= {str, int}


class EventKeys:
    """First `learn` from every payload, and then ask."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._learnt: dict[tuple[str, str], str] = {}
        self._by_type = lru_cache(4096)(self._read_by_type)

    def learn(self, event: str, reader: KeyReader | None, payload: Callable[[], object]) -> None:
        if reader is not None and may_differ(reader):
            with suppress(Exception):  # its start is gone, or today's code cannot read it
                value = reader.read(payload())
                if (old := text_in_format_1(value)) != (new := key_text(value)):
                    self._learnt[event, old] = new

    def key(self, event: str, key: str | None) -> str | None:
        return key and self._learnt.get((event, key), self._by_type(event, key))

    def address(self, address: str) -> str:
        event = ControlName.parse(control_of(address)).scope
        return event_bucket(event, self.key(event, key_of(address)))

    def _read_by_type(self, event: str, key: str) -> str:
        reader = declared.key if (declared := self._catalog.events.get(event)) else None
        if reader is not None and may_differ(reader):
            with suppress(Exception):  # the text is not one of that type
                parts: Sequence[str] = msgspec.json.decode(key) if key[0] == "[" else [key]
                value = [_value(*each) for each in zip(parts, reader.types, strict=True)]
                if text_in_format_1(value) == key:
                    return key_text(value)
        return key


def _value(text: str, kind: Any) -> object:
    given: object = text
    if field_types(kind):  # `Point(x=1, y=2)` of a dataclass, or `x=1 y=2` of a model
        listed = _BEFORE_A_FIELD.sub(lambda found: found[1] or ", ", text)
        call = listed if re.match(r"[\w.<>]+\(", text) else f"_({listed})"
        given = _literal(ast.parse("_" + call[call.index("(") :], mode="eval").body)
    return _adapter(kind).validate_python(given)


def _literal(node: ast.expr) -> object:
    """Reads, and never runs: a call stands for its fields, or as in `UUID('...')` for its text."""
    if isinstance(node, ast.Call) and not node.args:
        return {each.arg: _literal(each.value) for each in node.keywords}
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):  # `datetime.date(...)`
        return date(*map(ast.literal_eval, node.args))
    return ast.literal_eval(node.args[0] if isinstance(node, ast.Call) else node)


_adapter = lru_cache(256)(TypeAdapter[Any])
