"""Checks of one declaration, whose errors name it and the field."""

import inspect
import re
import types
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from pydantic import AnyUrl, AwareDatetime, HttpUrl, TypeAdapter, ValidationError

from tidegate.schemas.declarations.annotations import field_types
from tidegate.schemas.declarations.controls import Key
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.digits import Written
from tidegate.schemas.durations import Duration, duration_ms
from tidegate.schemas.errors import DeclarationError, InvalidInput
from tidegate.schemas.key_values import key_text, why_no_key

T = TypeVar("T")
_NAME = re.compile(r"[^\x00-\x1f\ud800-\udfff]{1,200}")
_SPELT_MANY_WAYS = (datetime, AwareDatetime, time, timedelta, Decimal, float, UUID, AnyUrl, HttpUrl)


@dataclass(frozen=True)
class KeyReader:
    """`fields` is how narrow the key is; `label` is how it was written."""

    read: Callable[[Any], object]
    label: str
    paths: tuple[str, ...]
    types: tuple[Any, ...] = ()  # of its parts, as far as they are declared
    reads_payload: bool = True  # or else it stands for a fixed number

    @property
    def fields(self) -> int:
        return len(self.paths) or 1

    def text_of(self, given: object) -> str:
        """A key that a target or a wait names. Text may stand for a typed part, as in JSON."""
        return key_text(self.typed(given if isinstance(given, tuple | list) else [given]))

    def typed(self, parts: Sequence[object]) -> Sequence[object]:
        if len(parts) != len(self._adapters):
            return parts
        return [_typed(*each) for each in zip(parts, self._adapters, strict=True)]

    @cached_property
    def _adapters(self) -> list[TypeAdapter[Any] | None]:
        return [TypeAdapter(each) if each in _SPELT_MANY_WAYS else None for each in self.types]


def _typed(part: object, adapter: TypeAdapter[Any] | None) -> object:
    if isinstance(part, Written) and isinstance(exact := _typed(part.text, adapter), Decimal):
        return exact
    if adapter is not None and isinstance(part, str):
        with suppress(ValidationError):
            return adapter.validate_python(part)
    return part


class Checker:
    def __init__(self, subject: str) -> None:
        self.subject = subject

    def error(self, problem: str) -> DeclarationError:
        return DeclarationError(f"{self.subject}: {problem}")

    def name(self, field: str, value: object) -> str:
        if not isinstance(value, str) or not _NAME.fullmatch(value):
            raise self.error(f"{field} must be text of 1 to 200 printable characters: {value!r}")
        return value

    def count(self, field: str, value: object, most: int = 2**62, *, least: int = 1) -> int:
        if type(value) is not int or value < least:
            raise self.error(f"{field} must be a whole number of at least {least}, not {value!r}")
        if value > most:
            raise self.error(f"{field} is {value:,}, over the limit of {most:,}")
        return value

    def duration(self, field: str, value: Duration, least_ms: int = 1) -> int:
        try:
            ms = duration_ms(value)
        except InvalidInput as error:
            raise self.error(f"{field} {error}") from None
        if ms < least_ms:
            raise self.error(f"{field} must be at least {least_ms} ms, not {value!r}")
        return ms

    def optional_duration(self, field: str, value: Duration | None) -> int | None:
        return None if value is None else self.duration(field, value)

    def choice(self, field: str, value: T, options: Any) -> T:
        if value not in get_args(options):
            raise self.error(f"{field} must be one of {get_args(options)}, not {value!r}")
        return value

    def one(self, field: str, value: object, kind: type[T]) -> T | None:
        if value is not None and not isinstance(value, kind):
            raise self.error(f"{field} must be a {kind.__name__}(...), not {value!r}")
        return value

    def several(self, field: str, value: object, kind: type[T]) -> list[T]:
        values = value if isinstance(value, list | tuple) else [value]
        return [each for item in values if (each := self.one(field, item, kind)) is not None]

    def value_type(self, field: str, annotation: Any) -> ValueType[Any]:
        try:
            return ValueType(annotation)
        except Exception as error:
            cause = str(error).partition(". ")[0]
            raise self.error(f"{field} cannot be read from JSON ({cause}); use a model") from None

    def key(self, field: str, key: Key | None, payload: ValueType[Any]) -> KeyReader | None:
        if key is None:
            return None
        if callable(key):
            return self._function_key(field, key)
        paths = (key,) if isinstance(key, str) else key
        if not isinstance(paths, Sequence) or not paths:
            raise self.error(f"{field} must be a field path, a tuple of paths or a function")
        kinds = [self._path_type(field, self.name(field, it), payload.annotation) for it in paths]
        readers = [_path_reader(path.split(".")) for path in paths]
        read = readers[0] if len(paths) == 1 else lambda value: [each(value) for each in readers]
        return self._checked(field, KeyReader(read, ",".join(paths), tuple(paths), tuple(kinds)))

    def single_key(self, field: str, key: Key | None, payload: ValueType[Any]) -> KeyReader | None:
        is_one_path = isinstance(key, str) or (isinstance(key, tuple | list) and len(key) == 1)
        if not (key is None or is_one_path or callable(key)):
            raise self.error(f"{field} must be one field path, or a function")
        return self.key(field, key, payload)

    def _function_key(self, field: str, key: Callable[[Any], object]) -> KeyReader:
        label, returns = f"{getattr(key, '__name__', 'function')}()", Any
        if inspect.iscoroutinefunction(key) or inspect.isgeneratorfunction(key):
            raise self.error(f"{field} {label} must be a plain function that returns its value")
        with suppress(Exception):  # its annotations need not be there to read
            returns = get_type_hints(key)["return"]
        parts = get_args(returns) if get_origin(returns) is tuple else (returns,)
        return self._checked(field, KeyReader(key, label, (), tuple(map(_without_none, parts))))

    def _checked(self, field: str, reader: KeyReader) -> KeyReader:
        if problem := next(filter(None, map(why_no_key, reader.types)), None):
            raise self.error(f"{field} {reader.label!r} {problem}")
        return reader

    def _path_type(self, field: str, path: str, annotation: Any) -> Any:
        for part in path.split("."):
            annotation = _without_none(annotation)
            known = field_types(annotation)
            if known is None:
                return Any
            if part not in known:
                raise self.error(
                    f"{field} {path!r} is not a field of {annotation.__name__} ({', '.join(known)})"
                )
            annotation = known[part]
        return _without_none(annotation)


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        return _without_none(get_args(annotation)[0])
    if get_origin(annotation) in (Union, types.UnionType):
        others = [each for each in get_args(annotation) if each is not type(None)]
        return others[0] if len(others) == 1 else Any
    return annotation


def _path_reader(parts: list[str]) -> Callable[[Any], object]:
    def read(value: Any) -> object:
        for part in parts:
            value = value.get(part) if isinstance(value, Mapping) else getattr(value, part, None)
        return value

    return read
