"""What is reported of an error: its name, its message and the call that it came from."""

from typing import TypeVar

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
