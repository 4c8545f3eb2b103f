"""Reads the annotations of users' classes and functions."""

import dataclasses
import inspect
import sys
from contextlib import suppress
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import BaseModel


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
            for name, hint in annotations_of(base).items()
        }
        with suppress(Exception):  # they may be text, and name what only type checkers import
            known |= get_type_hints(annotation)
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


def annotations_of(owner: Any) -> dict[str, Any]:
    """Those of a function or class. From Python 3.14 they are evaluated here, and a name that
    exists only for type checkers is given as a `ForwardRef`."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    else:
        return inspect.get_annotations(owner)
