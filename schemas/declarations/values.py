"""Users' values to JSON and back, by their annotated types."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from hashlib import blake2b
from typing import Any, Generic, TypeVar

import msgspec
from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import to_json

from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import cut

T = TypeVar("T")
_MASK = b'"**********"'


class ValueType(Generic[T]):
    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.name: str = getattr(annotation, "__name__", None) or str(annotation)
        self._adapter: TypeAdapter[T] = TypeAdapter(annotation)
        is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        self._model: Any = annotation if is_model else None

    def load(self, text: bytes) -> T:
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise InvalidInput(cut(f"is not a valid {self.name}: {_problems(error)}")) from None
        except (Exception, SystemExit) as error:  # from one of the user's validators
            raise InvalidInput(cut(f"is not a valid {self.name}: {error!r}")) from None

    def dump(self, value: object) -> bytes:
        try:
            text = self._adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)  # type: ignore[arg-type]
            if _MASK in text:  # pydantic hides secrets, and the body would get the asterisks
                plain = self._adapter.dump_python(value, by_alias=True, warnings=False)  # type: ignore[arg-type]
                return to_json(_reveal(plain))
        except Exception as error:
            raise InvalidInput(cut(f"cannot be written as JSON: {error}")) from None
        return text

    def check(self, value: object) -> tuple[T, bytes]:
        """A value of this type, or plain data that stands for one, as both."""
        text = self.dump(value)
        return (value if type(value) is self._model else self.load(text)), text  # type: ignore[return-value]

    @cached_property
    def shape(self) -> str:
        """Changes when what validates may have changed."""
        try:
            schema = msgspec.json.encode(self._adapter.json_schema(), order="sorted")
        except Exception:  # not every type has a JSON schema
            schema = self.name.encode()
        return blake2b(schema, digest_size=4).hexdigest()


def _problems(error: ValidationError) -> str:
    """Without the input, which may be secret."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"]]))
        for each in error.errors(include_input=False, include_url=False)[:10]
    )


def _reveal(value: object) -> object:
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return value.get_secret_value()
    if isinstance(value, Mapping):
        return {name: _reveal(each) for name, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_reveal(each) for each in value]
    return value


def field_types(annotation: Any) -> dict[str, Any] | None:
    """The attributes of a model, dataclass or TypedDict; None if the type does not say."""
    if not isinstance(annotation, type):
        return None
    if issubclass(annotation, BaseModel):
        if annotation.model_config.get("extra") == "allow":
            return None
        known = {name: each.annotation for name, each in annotation.model_fields.items()}
    elif dataclasses.is_dataclass(annotation) or hasattr(annotation, "__required_keys__"):
        known = {
            name: hint
            for base in reversed(annotation.__mro__)
            for name, hint in getattr(base, "__annotations__", {}).items()
        }
    else:
        return {} if annotation in (str, int, float, bool, bytes, type(None)) else None
    properties = {
        name: Any
        for base in annotation.__mro__
        if base is not BaseModel
        for name, member in vars(base).items()
        if isinstance(member, property | cached_property)
    }
    return known | properties


ANY: ValueType[Any] = ValueType(Any)
