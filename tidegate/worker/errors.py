"""Errors into the journal and back, so that a replay raises what the first execution did."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from tidegate.schemas.errors import type_name
from tidegate.schemas.limits import cut
from tidegate.schemas.records import ErrorInfo
from tidegate.worker.retries import causes

E = TypeVar("E", bound=BaseException)
_CULPRIT = "_tidegate_call"


def info(error: BaseException) -> ErrorInfo:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be read)"
    return ErrorInfo(cut(type_name(error)), cut(message))


def blamed(error: E, call: str) -> E:
    """Mark the call that an error came from, which `resume` and `restart` will do again."""
    error.__dict__[_CULPRIT] = call
    return error


def culprit(error: BaseException) -> str | None:
    """Also of the error that the body was handling when it raised one of its own."""
    chain = list(causes(error))
    if (handled := chain[-1].__context__) is not None:
        chain += causes(handled)
    return next((vars(each)[_CULPRIT] for each in chain if _CULPRIT in vars(each)), None)


def fields(error: BaseException) -> dict[str, object]:
    """What JSON can hold of a declared error."""
    attributes = {name: _plain(value) for name, value in vars(error).items() if name[:1] != "_"}
    return {"args": [_plain(each) for each in error.args], "attributes": attributes}


def _plain(value: object) -> object:
    try:
        return msgspec.to_builtins(value, str_keys=True)
    except (TypeError, ValueError, RecursionError):
        return str(value)


def rebuilt(
    declared: tuple[type[BaseException], ...], name: str, saved: dict[str, object]
) -> BaseException | None:
    """Without calling `__init__`, whose parameters need not be the error's `args`."""
    kind = next((each for each in _family(declared) if each.__name__ == name), None)
    if kind is None:
        return None
    args, attributes = saved["args"], saved["attributes"]
    assert isinstance(args, list) and isinstance(attributes, dict)
    try:
        error = kind.__new__(kind, *args)
    except Exception:  # a type whose `__new__` wants more than its `args`
        return None
    error.args = tuple(args)
    vars(error).update(attributes)
    return error


def _family(kinds: tuple[type[BaseException], ...]) -> Iterator[type[BaseException]]:
    yield from kinds
    for kind in kinds:
        yield from _family(tuple(kind.__subclasses__()))
