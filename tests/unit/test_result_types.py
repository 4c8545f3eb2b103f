"""A step's result type comes from its annotation, or the step is refused."""

import asyncio
import functools
import sys
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar
from unittest.mock import AsyncMock, Mock, create_autospec

import pytest
from pydantic import BaseModel

from tidegate import InvalidInput
from tidegate.schemas.declarations.annotations import field_types
from tidegate.worker.values import result_type

if TYPE_CHECKING:
    from fractions import Fraction

T = TypeVar("T")
U = TypeVar("U", bound="User")


class User(BaseModel):
    name: str

    @classmethod
    def load(cls) -> Self: ...


class Store(Generic[T]):
    def all(self) -> list[T]: ...
    def __call__(self) -> "T | None": ...


class Lists(Store[list[T]]):
    pass


class Users(Lists[User]):
    pass


def nothing() -> None: ...
def later(ratio: "Fraction") -> "Awaitable[User]": ...
def bounded(user: U) -> U: ...
def hidden() -> "list[Fraction]": ...
def same(value: T) -> T: ...


@functools.cache
def cached() -> int: ...


@pytest.mark.parametrize(
    ("fn", "annotation"),
    [
        (nothing, type(None)),
        (later, User),
        (functools.partial(later, 1), User),
        (cached, int),
        (User, User),
        (User.load, User),
        (Users().all, list[list[User]]),
        (Store[int]().all, list[int]),
        (Store[int](), int | None),
        *((each, Any) for each in (lambda: 1, [].append, list.append, asyncio.sleep, print)),
        *((each, Any) for each in (Mock(), AsyncMock(), Mock(spec=later), create_autospec(later))),
    ],
    ids=lambda _: "",
)
def test_the_annotation_is_resolved_once(fn, annotation):
    assert result_type(fn).annotation == annotation
    assert result_type(fn) is result_type(fn)


@pytest.mark.parametrize(
    ("fn", "words"), [(hidden, "'Fraction'"), (same, "variable T"), (Store().all, "variable T")]
)
def test_an_annotation_that_cannot_be_resolved_asks_for_a_result_type(fn, words):
    with pytest.raises(InvalidInput, match=f"^calls .*{words}.*give result_type="):
        result_type(fn)
    assert result_type(fn, list[int]) is result_type(fn, list[int])


def test_a_variable_stands_for_its_bound():
    kind = result_type(bounded)
    assert kind.load(kind.dump(User(name="a"))) == User(name="a")


def test_functions_that_share_their_code_do_not_share_a_local_type():
    def make(kind):
        def step() -> "kind":
            return kind()

        return step

    assert [result_type(make(each)).annotation for each in (int, str)] == [int, str]


def test_a_type_that_pydantic_cannot_read_takes_only_what_comes_back_equal():
    class Named(Protocol):
        name: str

    def step() -> Named: ...

    assert result_type(step).dump({"name": "a"}) == b'{"name":"a"}'
    with pytest.raises(InvalidInput, match="of type User, and would come back as dict"):
        result_type(step).dump(User(name="a"))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_lazy_annotations_may_name_what_only_type_checkers_import():
    from dataclasses import dataclass

    def takes(ratio: Fraction) -> User: ...
    def gives() -> list[Fraction]: ...

    @dataclass
    class Share:
        ratio: Fraction

    assert result_type(takes).annotation is User
    with pytest.raises(InvalidInput, match="'Fraction'"):
        result_type(gives)
    assert list(field_types(Share)) == ["ratio"]
