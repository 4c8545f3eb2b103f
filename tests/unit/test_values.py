"""What is kept, how it is written, and what is refused."""

import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, StrEnum
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasPath,
    AnyUrl,
    BaseModel,
    Field,
    FutureDatetime,
    Json,
    PrivateAttr,
    RootModel,
    Secret,
    SecretStr,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from tidegate import InvalidInput
from tidegate.schemas.declarations.values import ANY, ValueType
from tidegate.schemas.notes import split_notes

T = TypeVar("T")
NOON = datetime(2030, 6, 1, 12, tzinfo=ZoneInfo("Europe/Paris"))


def plain(text):
    return split_notes(text)[0]


class Size(StrEnum):
    BIG = "big"


class Mode(Enum):
    FAST = "fast"


class Settings(BaseModel, use_enum_values=True):
    mode: Mode = Mode.FAST


class Point(NamedTuple):
    x: int
    y: float


class Item(BaseModel):
    n: int = 0
    price: float | None = None


class Special(Item):
    pass


class Page(BaseModel, Generic[T]):
    items: list[T]


class Derived(BaseModel, extra="allow"):
    side: int

    @computed_field
    def area(self) -> int:
        return self.side**2

    @cached_property
    def handle(self):
        return object()


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Renamed(BaseModel):
    dry_run: bool = Field(False, validation_alias=AliasPath("options", "dryRun"))
    tags: list[str] = []

    @field_serializer("tags")
    def joined(self, tags):
        return ",".join(tags)

    @field_validator("tags", mode="before")
    @classmethod
    def split(cls, text):
        return text.split(",")


class Upload(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    word: SecretStr
    data: bytes


class Exact(BaseModel, strict=True):
    n: int
    day: date = date(2030, 1, 1)
    limit: float = 0.0


class Tree(BaseModel):
    leaves: "list[Tree | Item | Special]"


class Various(BaseModel):
    url: AnyUrl
    path: Path
    inner: Json[list[int]]
    pin: Secret[int]


class Hidden(BaseModel):
    word: str = Field("", exclude=True)
    seen: set[int] = Field({1}, exclude=True)
    _note: str = PrivateAttr("")


def noted():
    value = Hidden()
    value._note = "hunter2"
    return value


@pytest.mark.parametrize(
    ("annotation", "value", "text"),
    [
        (float, 1, b"1.0"),
        (str, Size.BIG, b'"big"'),
        (Size, "big", b'"big"'),
        (Settings, Settings(), b'{"mode":"fast"}'),
        (list[int], (1, 2), b"[1,2]"),
        (tuple[int, str], (1, "a"), b'[1,"a"]'),
        (set[int], {1}, b"[1]"),
        (Iterable[int], [1], b"[1]"),
        (list[int], iter([1]), b"[1]"),
        (dict[int, str], {7: "a"}, b'{"7":"a"}'),
        (dict[str, int], Counter("a"), b'{"a":1}'),
        (datetime, NOON, b'"2030-06-01T12:00:00+02:00"'),
        (Decimal, Decimal("1.10"), b'"1.10"'),
        (Point, Point(1, 2), b"[1,2.0]"),
        (Item, Item(n=1), b'{"n":1,"price":null}'),
        (Item | None, {"n": 1}, b'{"n":1}'),
        (Page[Item], {"items": [Item()]}, b'{"items":[{"n":0,"price":null}]}'),
        (Page[int], Page(items=[1]), b'{"items":[1]}'),
        (Derived, Derived(side=2, more=1), b'{"side":2,"more":1}'),
        (Cat | Dog, Dog(), b'{"kind":"dog"}'),
        (RootModel[list[int]], [1], b"[1]"),
        (list[SecretStr], [SecretStr("a")], b'["a"]'),
        (str, "$tidegate", b'"$tidegate"'),
        (Any, {"a": (Item(), NOON.date())}, b'{"a":[{"n":0,"price":null},"2030-06-01"]}'),
        (Any, [SecretStr("a")], b'["a"]'),
    ],
    ids=count(),
)
def test_ordinary_values_are_plain_json(annotation, value, text):
    assert plain(ValueType(annotation, every_field=True).dump(value)) == text


@pytest.mark.parametrize(
    ("annotation", "value", "text"),
    [
        (
            Renamed,
            Renamed(options={"dryRun": True}, tags="a,b"),
            b'{"options":{"dryRun":true},"tags":"a,b"}',
        ),
        (Upload, Upload(word="w", data="YWJjZA=="), b'{"word":"w","data":"YWJjZA=="}'),
        (bytes, b"\xff", b'{"$tidegate":"bytes","value":"/w=="}'),
        (Item, Item(price=math.inf), b'{"n":0,"price":{"$tidegate":"float","value":"inf"}}'),
        (str | Size, Size.BIG, b'{"$tidegate":"class","name":"Size","value":"big"}'),
        (Sequence[int], (1,), b'{"$tidegate":"tuple","value":[1]}'),
        (dict, {7: "a"}, b'{"$tidegate":"dict","value":[[7,"a"]]}'),
        (Any, {"$tidegate": 1}, b'{"$tidegate":"dict","value":[["$tidegate",1]]}'),
        (Literal[Mode.FAST], Mode.FAST, None),
        (Exact, Exact(n=1, limit=math.inf), None),
        (Tree, Tree(leaves=[Tree(leaves=[Special(), Item()])]), None),
        (Various, Various(url="http://a.example", path="/a", inner="[1]", pin=7), None),
        (dict[str, Any], {"at": NOON, "id": UUID(int=1), "pair": (1, 2)}, None),
    ],
    ids=count(),
)
def test_what_pydantics_json_would_lose_is_kept(annotation, value, text):
    kind = ValueType(annotation, every_field=True)
    for written in (kind.dump(value), kind.check(value)[1]):
        assert text in (None, plain(written))
        back = kind.load(written)
        assert back == value and type(back) is type(value)


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (Item, Special(), "it is of type Special, and would come back as Item"),
        (Page[Item], Page[Item](items=[Special()]), "field 'items.0' is of type Special"),
        (dict[str, Any], {"a": Item()}, "field 'a' is of type Item, and would come back as dict"),
        (Hidden, Hidden(word="hunter2"), "field 'word' would come back with another value"),
        (Hidden, Hidden(seen=set()), "field 'seen' would come back with other members"),
        (Hidden, noted(), "field '_note' would come back with another value"),
        (Annotated[str, AfterValidator(str.upper)], "hunter2", "it would come back with another"),
        (date, datetime(2030, 1, 1), "it is of type datetime, and would come back as date"),
        (int, "5", "it is of type str, and would come back as int"),
        (Item, Item.model_construct(n="hunter2"), "not a valid Item: n:"),
        (Exact, {"n": "5"}, "not a valid Exact: n:"),
        (dict, {"a": [object()]}, "field 'a.0' is of type object"),
        (Any, {"a": {7: "hunter2"}}, "field 'a' has a key that is not text"),
        (Any, [Item(price=math.nan)], "field '0.price' is a float that is not finite"),
        (Any, {"a": b"\xff"}, "field 'a' is not UTF-8"),
    ],
    ids=count(),
)
def test_what_cannot_be_kept_is_refused_by_field_and_is_not_quoted(annotation, value, words):
    with pytest.raises(InvalidInput) as caught:
        ValueType(annotation).dump(value)
    assert words in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize("kind", [ANY, ValueType(list)])
def test_a_value_that_holds_itself_is_refused(kind):
    value = []
    value.append(value)
    with pytest.raises(InvalidInput, match="cannot be written"):
        kind.dump(value)


def test_what_plain_data_holds_is_kept_too():
    class Order(BaseModel):
        item: Item | Special
        limit: float | None
        word: SecretStr
        count: int

    given = {"item": Special(), "limit": math.inf, "word": SecretStr("w"), "count": "5"}
    kind = ValueType(Order)
    assert kind.load(kind.check(given)[1]) == Order(**given)


Doubled = Annotated[int, AfterValidator(lambda n: 2 * n)]


@dataclass
class Part:
    n: Doubled
    id: UUID = field(default_factory=uuid4)


class Note(TypedDict):
    id: Annotated[UUID, Field(default_factory=uuid4)]


class Job(BaseModel):
    amount: Decimal
    parts: dict[str, list[Part]]
    note: Note
    serial: Doubled = Field(default_factory=lambda: 21, validate_default=True, alias="no")


def test_made_defaults_are_added_and_the_rest_of_the_text_stays():
    kind = ValueType(Job)
    value, text = kind.accept(
        b'{"amount":1.000000000000000000001,"parts":{"a":[{"n":1}]},"note":{}}'
    )
    assert kind.load(text) == kind.load(text) == value
    assert (value.parts["a"][0].n, value.serial) == (2, 42)
    assert text.startswith(b'{"amount":"1.000000000000000000001","parts":{"a":[{"n":1,"id":"')


def test_a_result_that_is_plain_data_has_its_defaults_made_once():
    kind = ValueType(list[Part])
    text = kind.dump([{"n": 1}])
    assert kind.load(text) == kind.load(text) and kind.load(text)[0].n == 2


def test_what_a_validator_makes_is_stored_or_else_refused():
    class Ticket(BaseModel):
        id: UUID | None = None

        @model_validator(mode="after")
        def numbered(self):
            self.id = self.id or uuid4()
            return self

    value, text = ValueType(Ticket).accept(b"{}")
    assert ValueType(Ticket).load(text) == value

    class Session(BaseModel):
        _id: UUID = PrivateAttr(default_factory=uuid4)

    with pytest.raises(InvalidInput, match="field '_id'"):
        ValueType(Session).accept(b"{}")


def test_a_simple_value_is_not_compared(monkeypatch):
    monkeypatch.delattr(ValueType, "_checked")
    assert ValueType(Item).check(Item(n=1))[1] == b'{"n":1}'
    assert (
        ValueType(Item, every_field=True).check(Item(n=1))[1]
        == b'{"n":1,"price":null,"$tidegate":[{"unset":["price"]}]}'
    )
    assert ValueType(list[str]).dump(["a"]) == b'["a"]'
    assert ValueType(int | None).dump(None) == b"null"


def test_a_simple_model_that_was_given_a_wrong_field_is_still_refused():
    kind, item = ValueType(Item), Item(n=1)
    kind.check(item)
    item.n = "5"
    with pytest.raises(InvalidInput, match="field 'n' is of type str"):
        kind.check(item)


def test_an_offset_is_kept_where_a_zone_is_given():
    kind = ValueType(list[Point] | datetime)
    back = kind.load(kind.dump(NOON))
    assert back.isoformat() == NOON.isoformat() and back.astimezone(UTC) == NOON


@pytest.mark.parametrize("annotation", [Iterable[int], Iterator[int], Generator[int, None, None]])
@pytest.mark.parametrize("make", [list, iter, lambda it: range(1, 4), lambda it: (n for n in it)])
def test_an_iterable_arrives_as_a_list(annotation, make):
    kind = ValueType(annotation)
    assert kind.load(kind.dump(make([1, 2, 3]))) == [1, 2, 3]


def test_an_iterable_field_arrives_as_a_list_and_its_giver_keeps_the_items():
    class Feed(BaseModel):
        items: Iterable[Item | Special]

    given, kind = [Feed(items=iter([Special(n=1)]))], ValueType(list[Feed])
    assert kind.load(kind.dump(given))[0].items == given[0].items == [Special(n=1)]


@pytest.mark.parametrize("every_field", [False, True])
def test_a_computed_field_and_a_default_that_is_not_valid_are_kept(every_field):
    class Line(BaseModel, extra="forbid"):
        qty: int

        @computed_field
        def total(self) -> int:
            return 2 * self.qty

    class Memo(BaseModel):
        text: str = None
        size: int = 3

    for value in (Line(qty=1), Memo()):
        kind = ValueType(type(value), every_field=every_field)
        assert kind.accept(kind.check(value)[1])[0] == kind.load(kind.dump(value)) == value
    assert plain(kind.dump(Memo())) == (b'{"size":3}' if every_field else b"{}")


def test_a_simple_model_that_a_node_would_reject_is_refused_at_once():
    class Order(BaseModel):
        qty: int = Field(gt=0)

    order = Order(qty=1)
    order.qty = 0
    with pytest.raises(InvalidInput, match="qty: Input should be greater than 0"):
        ValueType(Order).check(order)
    with pytest.raises(InvalidInput, match="n: Input should be a valid integer"):
        ValueType(Item).check(Item.model_construct(n=None))
    box = create_model("Box", size=int)
    with pytest.raises(InvalidInput, match="size: Field required"):
        ValueType(box).check(box.model_construct())


class Patch(BaseModel):
    name: str | None = None
    email: str | None = Field(None, validation_alias="mail")
    tags: list[str] = Field(default_factory=list)
    photo: bytes = b""
    item: Item | Special = Item()


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Item, Item(price=None)),
        (Patch, Patch(name="x")),
        (Patch, Patch(mail=None)),
        (Patch, Patch(mail=None, tags=[], photo=b"\xff", item=Special(n=0))),
        (dict[int, list[Patch]], {1: [Patch(), Patch(name=None)]}),
        (dict[bytes, Patch], {b"\xff": Patch(name="x")}),
        (Page[Item], Page[Item](items=[Item(price=math.inf)])),
    ],
    ids=count(),
)
def test_unset_fields_arrive_unset(annotation, value):
    def given(it):
        return kind._adapter.dump_python(it, exclude_unset=True)

    kind = ValueType(annotation)
    assert given(kind.load(kind.dump(value))) == given(value)
    assert given(kind.accept(kind.check(value)[1])[0]) == given(value)


def test_an_unset_field_is_written_if_a_reading_could_not_restore_it():
    class Ticket(BaseModel):
        id: str = Field(default_factory=lambda: uuid4().hex)
        tags: list[str] = []
        note: str = ""

    ticket = Ticket()
    ticket.tags.append("a")
    for annotation, value in ((Ticket, ticket), (Ticket | Cat, ticket)):
        text = plain(ValueType(annotation).dump(value))
        assert text == b'{"id":"%b","tags":["a"]}' % ticket.id.encode()
    assert plain(ValueType(Cat | Dog).dump(Dog())) == b'{"kind":"dog"}'
    patch = Patch()
    patch.tags.append("a")
    assert plain(ValueType(Patch).dump(patch)) == b'{"tags":["a"]}'


def test_only_new_input_is_held_to_the_clock():
    class Reminder(BaseModel):
        at: FutureDatetime

    class Repeat(Reminder):
        pass

    due = Repeat.model_construct(at=datetime(2000, 1, 1, tzinfo=UTC))
    for kind in (ValueType(list[Repeat]), ValueType(list[Reminder | Repeat])):
        text = kind.dump([due])
        assert kind.load(text) == [due]
        with pytest.raises(InvalidInput, match="in the future"):
            kind.accept(text)
        with pytest.raises(InvalidInput, match="in the future"):
            kind.check([due])
