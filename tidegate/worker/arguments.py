"""Notices that a step has changed the body's data. A replay skips the step, and so the change."""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from functools import partial
from operator import is_
from types import CellType
from typing import Any

from pydantic import BaseModel

Snapshot = list[tuple[object, tuple[object, ...]]]

_MOST_VISITED = 500  # so that a large argument costs little; deeper parts go unchecked
_SCALARS = frozenset([str, int, float, bool, bytes, type(None)])


def callers_variables(fn: Callable[..., Any]) -> tuple[object, ...]:
    """What `fn` can reach of the local variables of the code that awaits the `ctx` call.

    A replay makes those anew. It does not make anew what lies outside, such as a global.
    """
    if cells := getattr(fn, "__closure__", None):
        own = sys._getframe(2).f_code.co_cellvars
        return tuple(
            it for name, it in zip(fn.__code__.co_freevars, cells, strict=True) if name in own
        )
    if isinstance(owner := getattr(fn, "__self__", None), list | dict | set):
        frame = sys._getframe(2)
        names, values = frame.f_code.co_varnames + frame.f_code.co_cellvars, frame.f_locals
        return (owner,) if any(values.get(name) is owner for name in names) else ()
    return ()


def snapshot(fn: Callable[..., Any], args: Iterable[object]) -> Snapshot:
    """What each container of data holds now. Other objects, such as clients, are not data."""
    values = list(args)
    if type(fn) is partial:
        values += [*fn.args, *fn.keywords.values()]
    elif isinstance(owner := getattr(fn, "__self__", None), BaseModel):
        values.append(owner)
    found: Snapshot = []
    for value in values:  # it grows on the way
        if type(value) not in _SCALARS and (parts := _parts(value)) is not None:
            found.append((value, parts))
            values += parts[: max(0, _MOST_VISITED - len(values))]
    return found


def has_changed(before: Snapshot) -> bool:
    for value, then in before:
        now = _parts(value) or ()
        if len(now) != len(then) or not (all(map(is_, now, then)) or all(map(_same, now, then))):
            return True
    return False


def _same(one: object, other: object) -> bool:
    return one is other or (type(one) in _SCALARS and type(one) is type(other) and one == other)


def _parts(value: object) -> tuple[object, ...] | None:
    if isinstance(value, dict):
        return (*dict.values(value), *dict.keys(value))
    if isinstance(value, list | tuple | set):
        return tuple(value)
    if type(value) is CellType:
        try:
            return (value.cell_contents,)
        except ValueError:  # it is not assigned yet
            return ()
    if isinstance(value, BaseModel):
        return tuple(map(vars(value).get, type(value).model_fields))
    if dataclasses.is_dataclass(value):
        return tuple(getattr(value, each.name, None) for each in dataclasses.fields(value))
    return None
