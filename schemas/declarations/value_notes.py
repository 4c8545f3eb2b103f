"""Finds what reading a value's JSON would not restore, and restores it: see `schemas/notes.py`.

Invariants:
- A note changes neither a time's instant nor a field's value.
- One that no longer fits, as after a deploy, is passed over.
- What is noted is copied and not changed in place, since it may be a shared default.
"""

import copy
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, time
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, RootModel

from tidegate.schemas.declarations.value_layout import (
    ABSENT,
    COLLECTIONS,
    JSON_SCALARS,
    TypeLayout,
    at_path,
    attributes,
)
from tidegate.schemas.notes import Note
from tidegate.schemas.zones import zone, zone_names

_EVERY = "*"
_SEQUENCES = (list, tuple, deque)


def differences(given: Any, back: Any, layout: TypeLayout) -> list[Note]:
    """`back` is what was read from the JSON of `given`, which may be plain data for it."""
    if type(back) in JSON_SCALARS:
        return []
    if isinstance(back, datetime | time):
        return [Note(zone=name)] if (name := _lost_zone(given, back, layout)) else []
    notes = []
    if isinstance(back, BaseModel) and isinstance(given, BaseModel):
        unset = back.model_fields_set - given.model_fields_set
        notes = [Note(unset=tuple(sorted(unset)))] if unset else []
    inner = {step: differences(a, b, layout) for step, a, b in _pairs(given, back, layout)}
    if isinstance(back, _SEQUENCES) and len(inner) > 1:
        first = inner["0"]
        if all(each == first for each in inner.values()):
            inner = {_EVERY: first}
    for step, found in inner.items():
        notes += [Note((step, *each.at), each.unset, each.zone) for each in found]
    return notes


def _lost_zone(given: object, back: datetime | time, layout: TypeLayout) -> str | None:
    """None if a validator has put the time in a zone of its own choice."""
    if not isinstance(given, datetime | time) or not isinstance(given.tzinfo, ZoneInfo):
        return None
    chosen = isinstance(back.tzinfo, ZoneInfo) or (layout.varies and back.tzinfo is UTC)
    return None if chosen or given.utcoffset() != back.utcoffset() else given.tzinfo.key


def _pairs(given: Any, back: Any, layout: TypeLayout) -> Iterator[tuple[str, Any, Any]]:
    """Each step into `back`, with the part of `given` that belongs to it and its own part."""
    theirs = _children(back)
    if isinstance(back, RootModel) and not isinstance(given, RootModel):
        ours = {"root": given}
    elif isinstance(given, Mapping) and (fields := layout.fields_of(back)):
        found = (
            (it.name, at_path(given, path)) for it in fields for path in (*it.paths, (it.name,))
        )
        ours = {name: each for name, each in reversed(list(found)) if each is not ABSENT}
    elif isinstance(back, set | frozenset) and isinstance(given, COLLECTIONS):
        twins = {_identity(each): each for each in given}
        ours = {step: twins.get(_identity(each)) for step, each in theirs.items()}
    elif isinstance(back, Mapping) and isinstance(given, Mapping) and not _has_text_keys(back):
        ours = dict(zip(theirs, (part for pair in given.items() for part in pair), strict=False))
    else:
        ours = _children(given)
    return ((step, ours.get(step), each) for step, each in theirs.items())


def _identity(member: object) -> object:
    """A time in a repeated hour equals no time of another zone, so it goes by its text."""
    if isinstance(member, datetime | time):
        return member.isoformat()
    try:
        return hash(member), member
    except TypeError:  # plain data for a member
        return None


def _has_text_keys(value: Mapping[Any, Any]) -> bool:
    return all(type(key) is str for key in value)


def _children(value: Any) -> dict[str, Any]:
    """By step. A set's members have no order of their own, and other keys no text."""
    if isinstance(value, Mapping):
        if _has_text_keys(value):
            return dict(value)
        value = [part for pair in value.items() for part in pair]
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, _SEQUENCES):
        return {str(index): each for index, each in enumerate(value)}
    return {} if isinstance(value, Enum) else attributes(value) or {}


@dataclass
class _Tree:
    """Notes by their steps, so that restoring visits each part of a value once."""

    unset: set[str] = field(default_factory=set)
    zone: str | None = None
    inner: dict[str, "_Tree"] = field(default_factory=dict)


def restored(value: Any, notes: list[Note]) -> Any:
    root = _Tree()
    for note in notes:
        tree = root
        for step in note.at:
            tree = tree.inner.setdefault(step, _Tree())
        tree.unset.update(note.unset)
        tree.zone = note.zone or tree.zone
    return _restored(value, root)


def _restored(value: Any, tree: _Tree) -> Any:
    if isinstance(value, datetime | time):
        return _in_zone(value, tree.zone) if tree.zone in zone_names() else value
    children = _children(value) if tree.inner else {}
    every = tree.inner.get(_EVERY) if isinstance(value, _SEQUENCES) else None
    changed = {
        step: _restored(each, inner)
        for step, each in children.items()
        if (inner := tree.inner.get(step, every))
    }
    if isinstance(value, BaseModel):
        value = value.__copy__()
        object.__setattr__(value, "__pydantic_fields_set__", value.model_fields_set - tree.unset)
    return _rebuilt(value, children, changed) if changed else value


def _rebuilt(value: Any, children: dict[str, Any], changed: dict[str, Any]) -> Any:
    parts = children | changed
    items = list(parts.values())
    if isinstance(value, BaseModel):  # already a copy
        extra = value.__pydantic_extra__ or {}
        for name, each in changed.items():
            (extra if name in extra else vars(value))[name] = each
        return value
    if isinstance(value, tuple | frozenset | set):
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, Mapping):
        pairs = (
            parts.items() if _has_text_keys(value) else zip(items[::2], items[1::2], strict=True)
        )
        if not isinstance(value, dict):
            return type(value)(dict(pairs))  # type: ignore[call-arg]
        (made := copy.copy(value)).clear()
        for key, each in pairs:
            made[key] = each
        return made
    value = copy.copy(value)
    for step, each in changed.items():
        if isinstance(value, list | deque):
            value[int(step)] = each
        else:
            object.__setattr__(value, step, each)
    return value


def _in_zone(value: datetime | time, name: Any) -> datetime | time:
    """The zone is the one that the app's own code gets, unless only Tidegate's has that offset."""
    if isinstance(value, time):
        return value.replace(tzinfo=ZoneInfo(name))
    if value.tzinfo is None:
        return value
    for where in (ZoneInfo(name), zone(name)):
        for fold in (0, 1):
            if (local := value.replace(tzinfo=where, fold=fold)).utcoffset() == value.utcoffset():
                return local
    return value.astimezone(ZoneInfo(name))  # the zone's rules have changed since
