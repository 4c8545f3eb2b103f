"""A JSON number for a `Decimal` keeps its digits, or is refused."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, model_validator

from tidegate import App, Context, InvalidInput, Simulation
from tidegate.cli.publishing import _compose
from tidegate.cli.requests import parse_value
from tidegate.interface.publishing import Composer, json_of
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.digits import decode_key
from tidegate.simulation.traffic import read_traffic

LONG = "12345678901234567.89"
EXACT = Decimal(LONG)
PAYMENT = f'{{"amount": {LONG}, "rate": {LONG}}}'


class Payment(BaseModel):
    amount: Decimal
    rate: float = 0


class Order(BaseModel):
    lines: list[Payment] = Field(alias="Lines")
    id: UUID = Field(default_factory=uuid4)


class Moved(Payment):
    @model_validator(mode="before")
    @classmethod
    def renamed(cls, data: Any) -> Any:
        return {"amount": data["total"]}


PAID = Payment(amount=EXACT, rate=float(LONG))


@pytest.mark.parametrize("number", [LONG, "-0.123456789012345678", "1e-400", "12.5", "9" * 30])
@pytest.mark.parametrize(
    ("annotation", "form", "make"),
    [
        (Decimal, "%s", lambda it: it),
        (Annotated[Decimal, Field(strict=True)], " %s ", lambda it: it),
        (list[Decimal | None], "[null, %s]", lambda it: [None, it]),
        (set[Decimal], "[%s, 1]", lambda it: {it, Decimal(1)}),
        (dict[str, Decimal | str], '{"a": %s, "b": "x"}', lambda it: {"a": it, "b": "x"}),
        (Payment | int, '{"amount": %s}', lambda it: Payment(amount=it)),
    ],
)
def test_every_digit_arrives(annotation: Any, form: str, make: Any, number: str) -> None:
    kind = ValueType[Any](annotation)
    value, text = kind.accept((form % number).encode())
    assert value == kind.load(text) == make(Decimal(number))


def test_digits_are_kept_beside_floats_and_defaults() -> None:
    kind = ValueType[Order](Order)
    value, text = kind.accept(f'{{"Lines": [{PAYMENT}]}}'.encode())
    assert value.lines == [PAID]
    assert kind.load(text) == value


@pytest.mark.parametrize(
    "text", [b'{"amount": 12.5}', b'{"amount": 0.1, "rate": 0.10000000000000001}']
)
def test_other_numbers_are_stored_as_they_came(text: bytes) -> None:
    assert ValueType[Payment](Payment).accept(text)[1] is text


def test_a_stored_number_is_read_as_it_always_was() -> None:
    assert ValueType[Payment](Payment).load(PAYMENT.encode()).amount == 12345678901234568


def test_a_number_that_a_validator_moves_is_refused() -> None:
    kind = ValueType[Moved](Moved)
    with pytest.raises(InvalidInput, match=r"field 'amount' has more digits .* as a string"):
        kind.accept(f'{{"total": {LONG}}}'.encode())
    assert kind.accept(f'{{"total": "{LONG}"}}'.encode())[0].amount == EXACT


def test_a_number_whose_text_would_be_another_type_is_refused() -> None:
    with pytest.raises(InvalidInput, match="field 'a' has more digits"):
        ValueType[Any](dict[str, str | Decimal]).accept(f'{{"a": {LONG}}}'.encode())
    assert ValueType[Any](Decimal | float).accept(LONG.encode())[0] == float(LONG)


app = App("shop")
priced = app.event("priced", Payment, key="amount")


@app.workflow(signals={"tip": Payment})
async def pay(ctx: Context, payment: Payment) -> list[Payment]:
    tip = await ctx.wait_for_signal("tip")
    return [payment, tip, await ctx.wait_for_event(priced, key=EXACT)]


def test_a_body_gets_the_digits_that_commands_were_given() -> None:
    given = parse_value("the payload", PAYMENT)
    with Simulation(app) as sim:
        run = sim.start(pay, given)
        sim.signal(run, "tip", given)
        sim.emit(priced, given)
        assert run.result() == [PAID] * 3
    assert bytes(json_of("output", given)) == PAYMENT.encode()


def test_a_key_that_is_named_by_a_number_is_read_by_its_type() -> None:
    rated = App("rates").event("rated", Payment, key="rate")
    assert priced.key is not None
    assert rated.key is not None
    assert priced.key.text_of(decode_key(LONG)) == LONG
    assert rated.key.text_of(decode_key(LONG)) == "12345678901234568"


def test_files_keep_their_digits(tmp_path: Path) -> None:
    (path := tmp_path / "lines").write_text(f"[{PAYMENT}]")
    composer = Composer(app.catalog)
    [(_, start)] = _compose(None, str(path), None, lambda it, _: composer.start(pay, it))
    assert pay.payload.load(bytes(start.payload)) == PAID
    path.write_text(f'{{"t": 0, "topic": "starts", "value": {{"payload": {PAYMENT}}}}}')
    assert PAYMENT.encode() in (read_traffic(path)[0].value or b"")
