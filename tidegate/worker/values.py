"""A run's values on their way into the journal and out: typed, bounded and perhaps encrypted."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, get_args, get_origin, get_type_hints

from tidegate.schemas import limits
from tidegate.schemas.declarations.values import ANY, ValueType
from tidegate.schemas.errors import InvalidInput, SerializationError, SizeLimitExceeded
from tidegate.schemas.sealing import Sealer
from tidegate.worker import declared_errors

_RESULT_TYPES: dict[object, ValueType[Any]] = {}


class Values:
    """`what` names the run and the step, for the error."""

    def __init__(self, sealer: Sealer, encrypt: bool) -> None:
        self._sealer, self._encrypt = sealer, encrypt

    def dump(self, what: str, kind: ValueType[Any], value: object) -> bytes:
        try:
            text = kind.dump(value)
        except InvalidInput as error:
            raise SerializationError(f"{what} {error}") from None
        try:
            limits.check_json(what, text)
        except InvalidInput as error:
            raise SizeLimitExceeded(str(error)) from None
        self.load(what, kind, text)  # better now than on some later replay
        return self._sealer.seal(text) if self._encrypt else text

    def load(self, what: str, kind: ValueType[Any], text: bytes | None) -> Any:
        try:
            return kind.load(self._sealer.open(text or b"null"))
        except InvalidInput as error:
            raise SerializationError(f"{what} {error}") from None

    def dump_error(self, what: str, error: BaseException) -> bytes:
        return self.dump(what, ANY, declared_errors.fields(error))

    def load_error(
        self, what: str, declared: tuple[type[BaseException], ...], name: str, text: bytes | None
    ) -> BaseException | None:
        """None if no declared type has that name any more."""
        return declared_errors.rebuilt(declared, name, self.load(what, ANY, text))


def result_type(fn: Callable[..., Any], given: Any = None) -> ValueType[Any]:
    """By the return annotation. With none, a result is what JSON makes of it, live as on replay."""
    if given is not None:
        return ValueType(given)
    while isinstance(fn, functools.partial):
        fn = fn.func
    target = inspect.unwrap(fn)
    if not (inspect.isroutine(target) or inspect.isclass(target)):
        target = type(target).__call__
    written = getattr(target, "__annotations__", {}).get("return")
    key = target if inspect.isclass(target) else (getattr(target, "__code__", None), written)
    try:
        if key not in _RESULT_TYPES:
            _RESULT_TYPES[key] = _resolve(target)
        return _RESULT_TYPES[key]
    except TypeError:  # an annotation that cannot be hashed
        return _resolve(target)


def _resolve(fn: Any) -> ValueType[Any]:
    try:
        if inspect.isclass(fn):
            return ValueType(fn)
        holder = type("Holder", (), {"__annotations__": {"it": fn.__annotations__["return"]}})
        scope = inspect.getclosurevars(fn).nonlocals
        hint = get_type_hints(holder, fn.__globals__, dict(scope), include_extras=True)["it"]
        origin = get_origin(hint)
        if isinstance(origin, type) and issubclass(origin, Awaitable):
            hint = get_args(hint)[-1]
        return ValueType(hint)
    except Exception:  # no annotation, or none that JSON could hold; the value will tell
        return ANY
