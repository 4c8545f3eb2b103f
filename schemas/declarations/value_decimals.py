"""Keeps the digits of a JSON number that is read as a `Decimal`.

Pydantic makes a float of such a number first. So new input is stored with the number as text,
and reading stays as it is: a value that was stored with the number replays as it first ran.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import TypeVar

from tidegate.schemas.declarations.value_comparison import Changed
from tidegate.schemas.declarations.value_defaults import with_quoted_decimals
from tidegate.schemas.declarations.value_layout import Path, TypeLayout, parts
from tidegate.schemas.digits import replace_rounded, rounded_in
from tidegate.schemas.errors import InvalidInput

T = TypeVar("T")
_LOSES = "has more digits than a JSON number keeps; send it as a string"


def with_digits(text: bytes, value: T, layout: TypeLayout, read: Callable[[bytes], T]) -> bytes:
    """`value` is what `text` was read as. Raises `Changed` for digits that cannot be kept."""
    exact = with_quoted_decimals(text, value, layout)
    before, after = _decimals(value), _decimals(read(exact))
    if len(after) < len(before):  # a union took the text for a `str`
        kept = dict(after)
        raise Changed(next((at for at, _ in before if at not in kept), ()), _LOSES)
    # A validator may have moved a number. Then its Decimal changes when the number does.
    left = {Decimal(repr(float(each))) for each in rounded_in(exact)}
    suspects = Counter(it for it in after if it[1] in left)
    if suspects:
        with suppress(InvalidInput):
            suspects -= Counter(_decimals(read(replace_rounded(exact, _next_float))))
    if suspects:
        raise Changed(next(iter(suspects))[0], _LOSES)
    return exact


def _decimals(value: object) -> list[tuple[Path, Decimal]]:
    return [(at, it) for at, it in parts(value) if isinstance(it, Decimal) and it.is_finite()]


def _next_float(number: bytes) -> bytes:
    return repr(math.nextafter(float(number), 0 if float(number) else 1)).encode()
