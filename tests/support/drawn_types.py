"""Draws types at random, each with a way to draw its values."""

import dataclasses
import math
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, StrEnum
from functools import partial
from itertools import count
from random import Random
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, Union
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    SecretBytes,
    SecretStr,
    create_model,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

T = TypeVar("T")


class Colour(StrEnum):
    RED = "red"


class Rank(Enum):
    FIRST = 1


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclasses.dataclass
class Box(Generic[T]):
    held: T


class Drawn(NamedTuple):
    annotation: Any
    value: Callable[[], Any]


SCALARS = {
    int: [0, -1, 2**70],
    bool: [True, False],
    str: ["", "é\n", "**********", "$tidegate", "NaN", "red", "2030-01-01"],
    float: [0.1, -0.0, 1e300, 3.0, math.inf, -math.inf, math.nan],
    bytes: [b"", b"abcd", b"\xff\x00"],
    Decimal: [Decimal("1.10"), Decimal("-1E+30")],
    UUID: [UUID(int=7)],
    date: [date(2030, 1, 1)],
    timedelta: [timedelta(days=-400, microseconds=1), timedelta(0)],
    datetime: [
        datetime(2030, 1, 1),
        datetime(2030, 1, 1, 1, 1, 1, 1, UTC),
        datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        datetime(1900, 1, 1, tzinfo=timezone(timedelta(seconds=561))),
    ],
    Colour: [Colour.RED],
    Rank: [Rank.FIRST],
    SecretStr: [SecretStr("hunter2"), SecretStr("**********")],
    SecretBytes: [SecretBytes(b"hunter2"), SecretBytes(b"\xfe")],
}
UNDER_ANY = [
    *(each for kind in SCALARS.keys() - {Colour, Rank} for each in SCALARS[kind]),
    *(None, (1, [2]), {7: "a"}, {1, 2}, {"$tidegate": "bytes", "value": "AA=="}),
]
UNDER_ANY.sort(key=repr)
CONFIGS = [
    {},
    {},
    {"alias_generator": to_camel},
    {"extra": "forbid"},
    {"ser_json_bytes": "base64", "val_json_bytes": "base64"},
    {"ser_json_inf_nan": "constants"},
]


class Drawer:
    """`lossy` tells whether anything was drawn that Tidegate is allowed to refuse."""

    def __init__(self, seed):
        self._random, self._numbers = Random(seed), count()
        self.lossy = False

    def draw(self, depth=3):
        if depth == 0:
            return self._scalar()
        kinds = [self._scalar, self._container, self._union, self._generic, self._twins]
        kinds += [self._model, self._model, self._dataclass, self._typed_dict, self._named_tuple]
        return self._random.choice(kinds)(depth - 1)

    def _of(self, annotation, values):
        return Drawn(annotation, lambda: self._random.choice(values))

    def _scalar(self, _=0):
        return self._of(*self._random.choice(list(SCALARS.items())))

    def _some(self, drawn):
        return [drawn.value() for _ in range(self._random.randrange(3))]

    def _container(self, depth):
        item, choice = self.draw(depth), self._random.choice
        kind = item.annotation
        key = self._of(*choice([(it, SCALARS[it]) for it in (str, int, UUID, bytes, Colour)]))
        return choice(
            [
                Drawn(list[kind], lambda: self._some(item)),
                Drawn(tuple[kind, ...], lambda: tuple(self._some(item))),
                Drawn(frozenset[key.annotation], lambda: frozenset(self._some(key))),
                Drawn(dict[key.annotation, kind], lambda: {key.value(): item.value()}),
                Drawn(dict[str, Any], lambda: {"any": choice(UNDER_ANY)}),
                Drawn(Union[kind, None], lambda: choice([item.value(), None])),  # noqa: UP007
            ]
        )

    def _either(self, members):
        annotation = Union[tuple(each.annotation for each in members)]  # noqa: UP007
        return Drawn(annotation, lambda: self._random.choice(members).value())

    def _union(self, depth):
        make = self._random.choice([self._model, self._dataclass, self._named_tuple])
        # Pydantic validates a NamedTuple again in its union, which an alias inside would not bear.
        members = [self._scalar(), self._scalar(), make(0 if make == self._named_tuple else depth)]
        kinds = {each.annotation for each in members}
        # And it makes a secret of any text or bytes that it can.
        self.lossy |= bool(kinds & {SecretStr, SecretBytes} and kinds & {str, bytes, Colour})
        return self._either(members)

    def _twins(self, depth):
        """Classes that JSON cannot tell apart."""
        fields = {"same_field": self.draw(depth)}
        model = partial(self._model, config=self._random.choice(CONFIGS))
        make = self._random.choice([model, self._dataclass])
        return self._either([make(depth, fields), make(depth, fields)])

    def _generic(self, depth):
        item = self.draw(depth)
        if self._random.random() < 0.5:
            return Drawn(Box[item.annotation], lambda: Box(item.value()))
        page = Page[item.annotation]
        return Drawn(page, lambda: page.model_construct(items=self._some(item)))

    def _fields(self, depth):
        size = self._random.randint(1, 3)
        return {f"field_{next(self._numbers)}": self.draw(depth) for _ in range(size)}

    def _annotated(self, name, drawn, aliases=True):
        """The field's annotation with an alias, a validator or an exclusion, at times."""
        options = [{}, {}, {}]
        if aliases:
            options += [
                {"alias": f"{name}!"},
                {"validation_alias": f"in_{name}"},
                {"serialization_alias": f"out_{name}"},
                {"validation_alias": AliasPath(f"deep_{name}", 1, "x")},
                {"validation_alias": AliasChoices(f"a_{name}", f"b_{name}")},
            ]
        extras = [Field(**self._random.choice(options))]
        chance = self._random.random()
        if chance < 0.1:
            extras.append(AfterValidator(lambda it: it))
        elif chance < 0.3 and drawn.annotation in (int, str, bytes):
            extras.append(AfterValidator(lambda it: it * 2))
            self.lossy = True
        elif chance > 0.98:
            extras.append(Field(exclude=True))
            self.lossy = True
        return Annotated[(drawn.annotation, *extras)]

    def _name(self):
        return f"Drawn{next(self._numbers)}"

    def _model(self, depth, fields=None, config=None):
        fields = fields or self._fields(depth)
        declared = {
            name: (
                self._annotated(name, each),
                each.value() if self._random.random() < 0.3 else ...,
            )
            for name, each in fields.items()
        }
        if self._random.random() < 0.2:
            declared["made"] = (UUID, Field(default_factory=uuid4))
        config = ConfigDict(**(self._random.choice(CONFIGS) if config is None else config))
        given = model = create_model(self._name(), __config__=config, **declared)
        if self._random.random() < 0.03:
            given, self.lossy = create_model(self._name(), __base__=model), True

        def value():
            made = given.model_construct()
            vars(made).update({name: each.value() for name, each in fields.items()})
            return made

        return Drawn(model, value)

    def _dataclass(self, depth, fields=None):
        fields = fields or self._fields(depth)
        declared = [(name, self._annotated(name, each)) for name, each in fields.items()]
        cls = dataclasses.make_dataclass(self._name(), declared, eq=False)
        return Drawn(cls, lambda: cls(*(each.value() for each in fields.values())))

    def _typed_dict(self, depth):
        fields = self._fields(depth)
        cls = TypedDict(self._name(), {it: self._annotated(it, fields[it]) for it in fields})
        return Drawn(cls, lambda: {name: each.value() for name, each in fields.items()})

    def _named_tuple(self, depth):
        fields = self._fields(depth)
        cls = NamedTuple(self._name(), [(name, it.annotation) for name, it in fields.items()])
        return Drawn(cls, lambda: cls(*(each.value() for each in fields.values())))
