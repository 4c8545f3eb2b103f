"""An error from a step's `errors=` is a result: it is recorded, and raised again on replay.

The record holds the error's `args` and `attributes`, each written as a checked value. One that
would not come back equal is left out, and reading it says so. The error is rebuilt without calling
`__init__`, whose parameters need not be its `args`.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache, reduce
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Annotated, Any, Union, cast

import msgspec
from pydantic import Field, ValidationError
from pydantic_core import PydanticCustomError, PydanticKnownError

from tidegate.schemas.declarations.value_layout import attributes, full_name, parts
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import cut

_SLOTS = (MemberDescriptorType, GetSetDescriptorType)


def dump(error: BaseException) -> bytes:
    state = _state(error)
    kept = {name: each for name, each in state.items() if _can_keep(each)}
    saved: dict[str, Any] = {"type": full_name(type(error)), "attributes": kept}
    has_args = _can_keep(error.args)
    saved["args"] = list(error.args) if has_args else [_message(error)]
    if isinstance(error, BaseExceptionGroup):
        saved["group"] = error.message
        saved["members"] = [dump(each).decode() for each in error.exceptions]
    if isinstance(error, ValidationError):
        saved["title"], saved["problems"] = error.title, _problems(error)
    elif not has_args or len(kept) < len(state):
        saved["message"] = _message(error)
    if left_out := sorted(state.keys() - kept.keys()):
        saved["left_out"] = left_out
    classes = _classes(saved)
    if classes:
        saved["classes"] = [full_name(each) for each in classes]
    return _type_with(classes).dump(saved)


def load(declared: tuple[type[BaseException], ...], name: str, text: bytes) -> BaseException | None:
    """None if no declared type has this name, or if no instance of it can be made."""
    header = msgspec.json.decode(text)
    if "members" in header:  # a group is reported under the name of its first error
        name = re.split("[:.]", header["type"])[-1]
    namesakes = [each for each in _family(declared) if each.__name__ == name]
    if not namesakes:
        return None
    kind = next((it for it in namesakes if full_name(it) == header.get("type")), namesakes[0])
    saved = _type_with(tuple(map(_recorded_class, header.get("classes", ())))).load(text)
    if kind is ValidationError and "problems" in saved:
        return ValidationError.from_exception_data(
            saved["title"], [_line(each) for each in saved["problems"]]
        )
    if "members" in saved:
        saved["args"] = [saved["group"], [_member(each.encode()) for each in saved["members"]]]
    if left_out := tuple(saved.get("left_out", ())):
        kind = _lacking(cast(type, kind), left_out)
    error = _rebuilt(kind, saved)
    if error is not None and "message" in saved and _message(error) != saved["message"]:
        # Its `__str__` needs something that was left out.
        return _rebuilt(_subclass(kind, {"__str__": lambda _: saved["message"]}), saved) or error
    return error


def _member(text: bytes) -> BaseException:
    """One of the errors in a group. Its type need not be declared."""
    recorded = msgspec.json.decode(text)["type"]
    kind = next((it for it in _family((BaseException,)) if full_name(it) == recorded), None)
    if kind is None or (error := load((kind,), kind.__name__, text)) is None:
        raise InvalidInput(f"is a group that holds a {recorded}, which this worker cannot make")
    return error


class _LeftOut:
    """Stands for an attribute that was not recorded, and says so when it is read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, error: object, kind: type) -> Any:
        raise AttributeError(
            f"Tidegate could not record {kind.__name__}.{self._name}, since it would not come "
            "back equal from JSON. Catch the error inside the step, and return what the body "
            "needs or raise an error of your own that holds it"
        )


@lru_cache(maxsize=256)
def _lacking(kind: type, names: tuple[str, ...]) -> type[BaseException]:
    return _subclass(kind, {name: _LeftOut(name) for name in names})


def _subclass(kind: type[BaseException], members: dict[str, Any]) -> type[BaseException]:
    """One of the same name, or the class itself if it cannot be subclassed."""
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    try:
        return type(kind.__name__, (kind,), names | members)
    except TypeError:
        return kind


def _rebuilt(kind: type[BaseException], saved: dict[str, Any]) -> BaseException | None:
    try:
        error = kind.__new__(kind, *saved["args"])
    except Exception:  # its `__new__` wants more than its `args`
        if "type" not in saved:  # recorded when the body got `StepExhausted` for such an error
            return None
        builtin: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
        try:
            error = builtin.__new__(kind, *(saved["args"] if "members" in saved else ()))
        except TypeError:
            return None
    BaseException.__dict__["args"].__set__(error, saved["args"])
    for name, value in saved["attributes"].items():
        if isinstance(slot := getattr(kind, name, None), _SLOTS):
            with suppress(AttributeError, TypeError):  # it is read-only
                slot.__set__(error, value)
        else:
            vars(error)[name] = value
    return error


def _message(error: BaseException) -> str:
    try:
        return cut(str(error))
    except Exception:
        return "(its message cannot be read)"


def _state(error: BaseException) -> dict[str, object]:
    """Its attributes, with those in slots, as an `OSError`'s `errno` is."""
    state = {name: each for name, each in vars(error).items() if not name.startswith("_tidegate")}
    for base in type(error).__mro__:
        if base is BaseExceptionGroup:  # its message and its errors are recorded apart
            continue
        for name, slot in vars(base).items():
            # An AttributeError's `obj` is whatever lacked the attribute, such as the settings.
            if not isinstance(slot, _SLOTS) or name[:2] == "__" or name in ("args", "obj"):
                continue
            with suppress(AttributeError):
                value = slot.__get__(error)
                if value is not None or base.__module__ != "builtins":  # there None means unset
                    state[name] = value
    return state


def _can_keep(value: object) -> bool:
    try:
        if any(isinstance(each, Iterator) for _, each in parts(value)):
            return False  # writing would use it up, and it may be a file or have no end
        _type_with(_classes(value)).dump(value)
    except Exception:
        return False
    return True


def _classes(value: object) -> tuple[type, ...]:
    """The enums, models and dataclasses in a value that can be found again by their names."""
    found = {type(it) for _, it in parts(value) if isinstance(it, Enum) or attributes(it)}
    return tuple(sorted((it for it in found if _find(full_name(it)) is it), key=full_name))


@lru_cache(maxsize=256)
def _type_with(classes: tuple[type, ...]) -> ValueType[Any]:
    """Any value, in which marks may name these classes."""
    if not classes:
        return ValueType(object)
    union: Any = Union[(object, *classes)]
    return ValueType(Annotated[union, Field(union_mode="left_to_right")])


def _find(name: str) -> type | None:
    """Only in modules that are imported already."""
    module, _, path = name.partition(":")
    try:
        found: object = reduce(getattr, path.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        return None
    return found if isinstance(found, type) else None


def _recorded_class(name: str) -> type:
    if (found := _find(name)) is None:
        raise InvalidInput(f"is an error that holds a {name}, which this worker has not imported")
    return found


def _problems(error: ValidationError) -> list[dict[str, object]]:
    return [
        {name: each for name, each in problem.items() if _can_keep(each)}
        for problem in error.errors(include_url=False)
    ]


def _line(problem: dict[str, Any]) -> Any:
    """One of pydantic's own kinds of problem if that gives the same message, else a custom one."""
    line = {"loc": tuple(problem["loc"]), "input": problem.get("input")}
    kind, context = problem["type"], problem.get("ctx")
    with suppress(KeyError, TypeError):
        if PydanticKnownError(kind, context).message() == problem["msg"]:
            return line | {"type": kind, "ctx": context or {}}
    return line | {"type": PydanticCustomError(kind, problem["msg"], context)}


def _family(kinds: tuple[type[BaseException], ...]) -> Iterator[type[BaseException]]:
    yield from kinds
    for kind in kinds:
        yield from _family(tuple(kind.__subclasses__()))
