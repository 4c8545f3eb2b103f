"""A run's values on their way into the journal and out: typed, bounded and perhaps encrypted."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tidegate.schemas import limits
from tidegate.schemas.declarations.schedules import or_empty
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import InvalidInput, SerializationError, SizeLimitExceeded
from tidegate.schemas.sealing import Sealer, is_secret
from tidegate.schemas.seals import is_sealed
from tidegate.worker import declared_errors, return_types


class Values:
    """Writes and reads one execution's values. `what` names the run and the step, for the error.

    All that the body is given passes through here. From the first secret on, all that the run
    writes is sealed, whatever its workflow declares. A replay reads that secret again, and so comes
    to the same point.
    """

    def __init__(self, sealer: Sealer, encrypt: bool) -> None:
        self._sealer, self.seals = sealer, encrypt

    def dump(self, what: str, kind: ValueType[Any], value: object) -> bytes:
        try:
            text = kind.dump(value)
        except InvalidInput as error:
            raise SerializationError(f"{what} {error}") from None
        return self._stored(what, text)

    def dump_payload(self, what: str, kind: ValueType[Any], payload: object) -> bytes:
        """Like a start's, it may be given in any form that validates."""
        try:
            _, text = kind.check(or_empty(payload, kind) if payload is None else payload)
        except InvalidInput as error:
            raise SerializationError(f"{what} {error}") from None
        return self._stored(what, text)

    def load(self, what: str, kind: ValueType[Any], text: bytes | None) -> Any:
        try:
            return kind.load(self._opened(text or b"null"))
        except InvalidInput as error:
            raise SerializationError(f"{what} {error}") from None

    def dump_error(self, what: str, error: BaseException) -> bytes:
        return self._stored(what, declared_errors.dump(error))

    def load_error(
        self, what: str, declared: tuple[type[BaseException], ...], name: str, text: bytes | None
    ) -> BaseException | None:
        """None if no declared type has that name any more."""
        try:
            return declared_errors.load(declared, name, self._opened(text or b"null"))
        except InvalidInput as error:
            raise SerializationError(f"{what} {error}") from None

    def dump_message(self, message: str) -> str:
        return self._sealer.seal_message(message) if self.seals else message

    def load_message(self, stored: str) -> str:
        message = self._sealer.open_message(stored)
        self.seals |= message != stored
        return message

    def _opened(self, stored: bytes) -> bytes:
        text = self._sealer.open(stored)
        self.seals = self.seals or is_secret(stored)
        return text

    def _stored(self, what: str, text: bytes) -> bytes:
        try:
            limits.check_json(what, text)
        except InvalidInput as error:
            raise SizeLimitExceeded(str(error)) from None
        if not self.seals and is_sealed(text):
            raise SerializationError(f'{what} begins with the key "$sealed", which is reserved')
        return self._sealer.seal(text) if self.seals else text


def result_type(fn: Callable[..., Any], given: Any = None) -> ValueType[Any]:
    """The type of a step's result: `given`, or else the function's return annotation.

    With neither, a result is what JSON makes of it, live as on replay. Raises `InvalidInput`,
    whose text completes "step 'name' ...", if the annotation cannot be resolved.
    """
    # An update handler's result is also its reply, which the sender reads as plain JSON.
    return _annotated(fn, given).with_every_field


def _annotated(fn: Callable[..., Any], given: Any) -> ValueType[Any]:
    if given is not None:
        return return_types.of_given(given)
    while isinstance(fn, functools.partial):
        fn = fn.func
    owner = getattr(fn, "__self__", None)
    target = inspect.unwrap(fn) if hasattr(fn, "__wrapped__") else fn
    if inspect.isclass(target):
        return return_types.of_class(target)
    if not inspect.isroutine(target):
        owner, target = target, inspect.unwrap(type(target).__call__)
    return return_types.of_function(getattr(target, "__func__", target), owner)
