"""What is reported of an error: its name, message and traceback, and the call that it came from."""

from pathlib import Path
from traceback import TracebackException, format_tb
from typing import TypeVar

from tidegate.schemas.declarations.values import ANY
from tidegate.schemas.errors import ReplayDiverged, type_name
from tidegate.schemas.limits import TRACEBACK_BYTES, cut
from tidegate.schemas.records import ErrorInfo
from tidegate.schemas.sealing import MissingKey
from tidegate.worker.retries import causes
from tidegate.worker.values import Values

E = TypeVar("E", bound=BaseException)
_CULPRIT = "_tidegate_call"
_OWN_FRAMES = tuple(f"{Path(__file__).parents[1] / each}/" for each in ("worker", "simulation"))
_CUT = b"\n[...]\n"
_MOST_NAMED = 5


def info(error: BaseException) -> ErrorInfo:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be read)"
    return ErrorInfo(cut(type_name(error)), cut(message))


def write_error(values: Values, error: BaseException) -> ErrorInfo:
    """As it is stored. Which key is missing stays readable, for whoever has to bring it."""
    plain = info(error)
    if isinstance(error, MissingKey):
        return plain
    return ErrorInfo(plain.type, values.dump_message(plain.message))


def write_traceback(values: Values, error: BaseException) -> bytes:
    """Without Tidegate's frames. A long one keeps its first cause and its last lines."""
    try:
        lines = _formatted(error)
    except Exception:  # such as one whose `__getattr__` raises KeyError
        lines = [*format_tb(error.__traceback__), "{0.type}: {0.message}\n".format(info(error))]
    # A long message must not push out the line that raised.
    text = "".join(_cut(each, TRACEBACK_BYTES * 3 // 4) for each in lines)
    return values.dump("a traceback", ANY, _cut(text, TRACEBACK_BYTES))


def _formatted(error: BaseException) -> list[str]:
    whole = TracebackException.from_exception(error)
    parts = [whole]
    for part in parts:  # it grows on the way
        part.stack[:] = [each for each in part.stack if not each.filename.startswith(_OWN_FRAMES)]
        parts += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return list(whole.format())


def _cut(text: str, most: int) -> str:
    data = text.encode(errors="replace")
    if len(data) > most:
        data = data[: most // 4] + _CUT + data[len(_CUT) - most * 3 // 4 :]
    return data.decode(errors="ignore")


def read_traceback(values: Values, stored: bytes | None) -> str | None:
    return None if stored is None else str(values.load("a traceback", ANY, stored))


def divergence(run_id: str, problem: str) -> ReplayDiverged:
    return ReplayDiverged(
        f"run {run_id} {problem}. Restore the code and resume, or go on with "
        "resume(accept_divergence=True)"
    )


def unreached(
    run_id: str, missed: list[str], new: list[str], cause: BaseException | None
) -> ReplayDiverged:
    instead = f"calls {_listed(new)}" if new else "waits or ends"
    if cause is not None:
        raised = info(cause)
        instead = f"raises {raised.type}: {raised.message[:300]}"
    problem = f"has recorded {_listed(missed)}, which this code does not reach; it {instead}"
    error = divergence(run_id, problem)
    error.__cause__ = cause
    return error


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(repr(each[:60]) for each in names[:_MOST_NAMED]) + more


def crosses_loops(error: BaseException) -> bool:
    """asyncio has no type for this error."""
    text = str(error) if type(error) is RuntimeError else ""
    return text.endswith(("bound to a different event loop", "attached to a different loop"))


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
