"""A declared error comes back from the journal with its state."""

import json
import subprocess
import threading
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from pathlib import Path

import msgspec
import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator

from tidegate import SerializationError
from tidegate.schemas.sealing import Sealer
from tidegate.worker.values import Values

VALUES = Values(Sealer([]), False)


class Code(Enum):
    NO_FUNDS = 51


@dataclass
class Account:
    number: str


class Refused(Exception):
    __slots__ = ("code",)

    def __init__(self, code, **more):
        super().__init__("refused")
        self.code = code
        vars(self).update(more)


def replayed(error, declared=Exception):
    text = VALUES.dump_error("it", error)
    return VALUES.load_error("it", (declared,), type(error).__name__, text)


@pytest.mark.parametrize(
    ("error", "names"),
    [
        (PermissionError(13, "Denied", "a", None, "b"), "errno strerror filename filename2"),
        (OSError("just words"), "errno filename"),
        (subprocess.CalledProcessError(2, [Path("ls")], b"\xff", b"no"), "cmd output stderr"),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), "object start reason"),
        (json.JSONDecodeError("bad", "{", 1), "pos lineno"),
        (KeyError((1, 2)), ""),
        (ImportError("no", name="yaml"), "name msg"),
        (
            Refused(Code.NO_FUNDS, owed=Decimal(1), of=[Account("7")], _by={1: 2}),
            "code owed of _by",
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_error_keeps_its_state(error, names):
    back = replayed(error)
    assert (type(back), back.args, str(back)) == (type(error), error.args, str(error))
    for name in names.split():
        assert repr(getattr(back, name)) == repr(getattr(error, name))


def test_what_cannot_be_kept_is_left_out_and_the_message_stays():
    class Busy(Exception):
        def __init__(self, lock):
            self.lock, self.tries, self.lines = lock, 3, iter("ab")

        def __str__(self):
            return f"locked: {self.lock.locked()}"

    error = Busy(threading.Lock())
    back = replayed(error, Busy)
    assert isinstance(back, Busy) and vars(back) == {"tries": 3}
    assert (str(back), back.args) == ("locked: False", ("locked: False",))
    assert list(error.lines) == ["a", "b"]
    with pytest.raises(AttributeError, match=r"could not record Busy\.lock.*inside the step"):
        _ = back.lock


def test_a_group_comes_back_with_its_errors():
    inner = ExceptionGroup("inner", [Refused(Code.NO_FUNDS)])
    text = VALUES.dump_error("it", ExceptionGroup("both", [KeyError("k"), inner]))
    back = VALUES.load_error("it", (ExceptionGroup,), "KeyError", text)
    assert type(back) is ExceptionGroup and str(back) == "both (2 sub-exceptions)"
    assert repr(back.exceptions[0]) == "KeyError('k')"
    assert back.exceptions[1].exceptions[0].code is Code.NO_FUNDS


def test_a_validation_error_keeps_its_problems_and_is_told_from_its_namesake():
    class Row(BaseModel):
        n: int = Field(gt=0)
        name: str

        @field_validator("name")
        @classmethod
        def known(cls, name):
            raise ValueError("is unknown")

    with pytest.raises(ValidationError) as caught:
        Row(n=0, name="x")
    back = replayed(caught.value, ValueError)
    assert type(back) is ValidationError and back.title == "Row"
    for ours, theirs in zip(back.errors(), caught.value.errors(), strict=True):
        assert all(ours[key] == theirs[key] for key in ("type", "loc", "msg", "input"))
    assert type(replayed(msgspec.ValidationError("no"))) is msgspec.ValidationError


def test_an_error_whose_new_wants_more_than_its_args_comes_back():
    class Odd(Exception):
        def __new__(cls, *, code):
            return super().__new__(cls)

        def __init__(self, *, code):
            self.code = code

    assert replayed(Odd(code=7), Odd).code == 7


def test_a_record_with_only_args_and_attributes_loads():
    text = b'{"args":["no",1],"attributes":{"code":51}}'
    back = VALUES.load_error("it", (LookupError,), "KeyError", text)
    assert (type(back), back.args, back.code) == (KeyError, ("no", 1), 51)
    assert VALUES.load_error("it", (OSError,), "KeyError", text) is None


def test_an_attribute_whose_class_is_gone_is_named(monkeypatch):
    text = VALUES.dump_error("it", Refused(Code.NO_FUNDS))
    monkeypatch.delitem(globals(), "Code")
    with pytest.raises(SerializationError, match="Code, which this worker has not imported"):
        VALUES.load_error("it", (Refused,), "Refused", text)
