"""The fields that the console makes of the types of signals and updates."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import IntEnum
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr

from tidegate.console.forms import form_of
from tidegate.schemas.declarations.values import ValueType


class Size(IntEnum):
    HUGE = 2**60 + 1


class Comment(BaseModel):
    text: str = Field(alias="Text")
    size: Size | None = Size.HUGE
    reply: "Comment | None" = None


@dataclass
class Point:
    x: float


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        *((each, "text") for each in (str, datetime, Decimal, Decimal | None, SecretStr)),
        *((each, "choice") for each in (bool, None, Literal["a"], Literal["a", 1, None], Size)),
        *((each, "json") for each in (Any, dict, list[Point], int | str, Point | Comment)),
        *((each, "group") for each in (Point, Point | None, Comment)),
        (int | None, "integer"),
        (float, "number"),
    ],
)
def test_each_type_has_an_input(annotation, kind):
    assert form_of(ValueType(annotation))["kind"] == kind


def test_a_model_keeps_its_aliases_and_large_numbers_and_may_hold_itself():
    text, size, reply = form_of(ValueType(Comment))["fields"]
    assert (text["name"], text["required"], text["nullable"]) == ("Text", True, False)
    assert (size["required"], size["nullable"]) == (False, True)
    assert size["default"] == size["options"][0][0] == str(2**60 + 1)
    assert reply["kind"] == "json"


def test_a_type_that_is_not_known_is_written_as_json():
    assert form_of(None)["kind"] == "json"
