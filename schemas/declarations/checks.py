"""Checks of one declaration, whose errors name it and the field."""

import re
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from tidegate.schemas.declarations.annotations import field_types
from tidegate.schemas.declarations.controls import Key
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.durations import Duration, duration_ms
from tidegate.schemas.errors import DeclarationError, InvalidInput

T = TypeVar("T")
_NAME = re.compile(r"[^\x00-\x1f\ud800-\udfff]{1,200}")


@dataclass(frozen=True)
class KeyReader:
    """`fields` is how narrow the key is; `label` is how it was written."""

    read: Callable[[Any], object]
    label: str
    paths: tuple[str, ...]

    @property
    def fields(self) -> int:
        return len(self.paths) or 1


class Checker:
    def __init__(self, subject: str) -> None:
        self.subject = subject

    def error(self, problem: str) -> DeclarationError:
        return DeclarationError(f"{self.subject}: {problem}")

    def name(self, field: str, value: object) -> str:
        if not isinstance(value, str) or not _NAME.fullmatch(value):
            raise self.error(f"{field} must be text of 1 to 200 printable characters: {value!r}")
        return value

    def count(self, field: str, value: object, most: int = 2**62) -> int:
        if type(value) is not int or value < 1:
            raise self.error(f"{field} must be a whole number of at least 1, not {value!r}")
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
            return KeyReader(key, f"{getattr(key, '__name__', 'function')}()", ())
        paths = (key,) if isinstance(key, str) else key
        if not isinstance(paths, Sequence) or not paths:
            raise self.error(f"{field} must be a field path, a tuple of paths or a function")
        for path in paths:
            self._check_path(field, self.name(field, path), payload.annotation)
        readers = [_path_reader(path.split(".")) for path in paths]
        read = readers[0] if len(paths) == 1 else lambda value: [each(value) for each in readers]
        return KeyReader(read, ",".join(paths), tuple(paths))

    def _check_path(self, field: str, path: str, annotation: Any) -> None:
        for part in path.split("."):
            annotation = _without_none(annotation)
            known = field_types(annotation)
            if known is None:
                return
            if part not in known:
                raise self.error(
                    f"{field} {path!r} is not a field of {annotation.__name__} ({', '.join(known)})"
                )
            annotation = known[part]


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
