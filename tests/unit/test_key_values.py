"""Equal values give one key, different values never do, and the rest is refused."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address
from typing import Annotated
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, Secret, SecretStr

from tests.rules.scenarios import seeded
from tidegate import App, CancelOn, DeclarationError, InvalidInput, Simulation
from tidegate.schemas.key_values import key_parts, key_text

NOON = datetime(2030, 5, 1, 12, tzinfo=UTC)
EAST = timezone(timedelta(hours=2))
ID = UUID(int=2**100 + 0xABC)


class Colour(Enum):
    RED = "red"


@dataclass
class Shelf:
    aisle: int
    code: str = field(repr=False)


class Login(BaseModel):
    user: str
    token: SecretStr | None = None


class Customer:
    """As an ORM's row: its text is for people."""

    def __init__(self, number):
        self.number = number

    def __str__(self):
        return "Smith"


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("42", [42, 42.0, "42", Decimal("42.00"), Decimal("4.2E+1"), Fraction(42), [42]]),
        ("0", [0, -0.0, Decimal("-0.0"), Decimal("0E+9999")]),
        ("1.5", [1.5, Decimal("1.50")]),
        ("0.1", [0.1, Decimal("0.10")]),
        ("red", [Colour.RED, "red"]),
        (NOON.isoformat(), [NOON, NOON.astimezone(EAST), NOON.astimezone(ZoneInfo("Asia/Tokyo"))]),
        ("12:00:00+00:00", [time(12, tzinfo=UTC), time(14, tzinfo=EAST)]),
        ("2030-05-01", [date(2030, 5, 1)]),
        (str(ID), [ID]),
        ("10.0.0.1", [IPv4Address("10.0.0.1")]),
        ("https://example.org/", [AnyUrl("https://EXAMPLE.org")]),
        ('{"aisle":1,"code":"b"}', [Shelf(1, "b"), {"code": "b", "aisle": 1.0}]),
        ('["[1,\\"a\\"]"]', [[[1, "a"]], [(Decimal("1.0"), "a")]]),
    ],
)
def test_equal_values_have_one_text(text, values):
    assert {key_text(each) for each in values} == {key_text(key_parts(values[0]))} == {text}


zones = st.sampled_from([UTC, EAST, timezone(timedelta(minutes=-210))])
numbers = st.decimals(-2, 2, places=1) | st.integers(-2, 2) | st.decimals(-2, 2, places=30)
kinds = [
    numbers,
    st.floats(allow_nan=False, allow_infinity=False),
    st.builds(lambda n, it: (NOON + timedelta(hours=n)).astimezone(it), st.integers(0, 3), zones),
    st.binary(max_size=2),
    st.timedeltas(),
    st.frozensets(st.integers(0, 2) | st.sampled_from("ab"), max_size=3),
    st.builds(Shelf, st.integers(0, 1), st.sampled_from("ab")),
    st.dictionaries(st.sampled_from("ab"), st.lists(numbers, max_size=1), max_size=2),
    st.tuples(st.text(',"[a', max_size=2), st.text(',"[a', max_size=2)),
]


@seeded(400)
@given(st.one_of(st.tuples(each, each) for each in kinds))
def test_two_values_of_a_kind_have_one_text_exactly_if_they_are_equal(pair):
    assert (key_text(pair[0]) == key_text(pair[1])) == (pair[0] == pair[1])


async def fetched(_payload):
    return 1


def endless():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (object, "of type object"),
        (lambda: Customer(1), "of type Customer"),
        (lambda: (each for each in "a"), "of type generator"),
        (lambda: "a".lower, "of type builtin_function"),
        (lambda: fetched(None), "coroutine"),
        (lambda: SecretStr("a"), "secret"),
        (lambda: ("a", {"in": Login(user="u", token="t")}), "secret"),
        (lambda: float("nan"), "not a finite number"),
        (lambda: Decimal("1E+999999999"), "1 KiB"),
        (lambda: 10**5000, "1 KiB"),
        (lambda: {"in": 10**5000}, "1 KiB"),
        (lambda: {1: "a", "1": "b"}, "the same as text"),
        (lambda: {"in": "\ud800"}, "Unicode"),
        (endless, "nested deeper"),
    ],
)
def test_what_has_no_stable_text_is_refused(make, words):
    with pytest.raises(InvalidInput, match=words):
        key_text(make())


class Form(BaseModel):
    login: Login
    pins: list[Annotated[Secret[int], "pin"]]
    tags: list[str]


def token_of(form) -> SecretStr:
    return form.login.token


@pytest.mark.parametrize("key", ["login.token", "login", ("tags", "pins"), token_of, fetched])
def test_a_key_whose_type_shows_it_is_refused_when_it_is_declared(key):
    with pytest.raises(DeclarationError, match=r"secret|plain function"):
        App("a").external("w", Form, idempotency_key=key)
    with pytest.raises(DeclarationError, match=r"secret|plain function"):
        App("a").event("e", Form, key=key)


class Booking(BaseModel):
    guest: UUID
    begins: datetime
    price: Decimal


@pytest.mark.parametrize(
    "given",
    [
        (ID, NOON.astimezone(EAST), Decimal("9.9")),
        [str(ID).upper(), "2030-05-01T12:00:00Z", "9.900"],
        [ID.hex, "2030-05-01T14:00:00+02:00", 9.9],
    ],
)
def test_starts_events_waits_and_targets_agree_on_a_typed_key(given):
    app, key = App("a"), ("guest", "begins", "price")
    app.event("changed", Booking, key=key)
    app.external("bill", Booking, idempotency_key=key, cancel_on=CancelOn("changed", key=key))

    @app.workflow
    async def listen(ctx):
        return (await ctx.wait_for_event("changed", key=given)).guest == ID

    with Simulation(app, run_for=60) as sim:
        listening = sim.start(listen)
        sim.start("bill", Booking(guest=ID, begins=NOON, price="9.90"), id="s")
        assert sim.describe("bill", idempotency_key=given).result["start_id"] == "s"
        raw = {"op": "describe", "id": "raw", "workflow": "bill", "idempotency_key": given}
        sim.send("controls", raw)
        assert sim.records("replies")[-1].status == "confirmed"
        sim.emit("changed", dict(zip(key, given, strict=True)))
        assert listening.result() is True
        assert sim.describe("bill", "s").result["state"] == "cancelled"
