"""Costs and weights: what counts as one, and how a declaration names it."""

from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any

from tidegate.schemas import limits
from tidegate.schemas.declarations.checks import Checker, KeyReader
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.errors import InvalidInput


def _number(value: object) -> float | None:
    """None also for what no float holds."""
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        return None
    try:
        return float(value)
    except (OverflowError, ValueError):
        return None


def as_cost(value: object, least: int = 1) -> int:
    number = _number(value)
    if number is None or not (least <= number <= limits.COST and number.is_integer()):
        wanted = f"a whole number from {least} to {limits.COST:,}"
        raise InvalidInput(f"must be {wanted}, not {value!r:.100}")
    return int(number)


def as_weight(value: object) -> float:
    number, (least, most) = _number(value), limits.WEIGHTS
    if number is None or not least <= number <= most:
        wanted = f"a positive number, from {least:f} to {most:,.0f}"
        raise InvalidInput(f"must be {wanted}, not {value!r:.100}")
    return number


def amount(
    check: Checker,
    field: str,
    given: Any,
    payload: ValueType[Any],
    convert: Callable[[object], float],
) -> KeyReader:
    """A reader of a number that is declared as itself, a field path or a function."""
    if isinstance(given, str) or callable(given):
        reader = check.key(field, given, payload)
        assert reader is not None
        if kind := next((it for it in reader.types if it in (str, bytes, bool)), None):
            raise check.error(f"{field} {reader.label!r} is a {kind.__name__}, not a number")
        return reader
    try:
        fixed = convert(given)
    except InvalidInput as error:
        raise check.error(f"{field} {error}; a field path or a function will do too") from None
    return KeyReader(lambda _: fixed, str(given), (), reads_payload=False)
