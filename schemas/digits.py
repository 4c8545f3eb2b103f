"""Finds the numbers in JSON that a float would round, as every JSON parser here makes floats."""

import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

from msgspec import Raw, json

# A float keeps any 15 digits, unless the exponent is extreme.
_MAY_ROUND = re.compile(rb"\d(?:[\d.]{15}|[eE][-+]?\d{3})")
_TEXT_OR_NUMBER = re.compile(rb'"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*')


def is_rounded(token: bytes) -> bool:
    """Whether this JSON is a number that comes back from a float with another value."""
    if not token.lstrip(b"-")[:1].isdigit() or token.lstrip(b"-").isdigit():
        return False
    try:
        return Decimal(token.decode()) != Decimal(repr(float(token)))
    except InvalidOperation:  # its exponent is too large even for a Decimal
        return True


def rounded_in(text: bytes) -> list[bytes]:
    """`text` must be valid JSON."""
    if not _MAY_ROUND.search(text):
        return []
    return [each for each in _TEXT_OR_NUMBER.findall(text) if is_rounded(each)]


def replace_rounded(text: bytes, change: Callable[[bytes], bytes]) -> bytes:
    return _TEXT_OR_NUMBER.sub(lambda it: change(it[0]) if is_rounded(it[0]) else it[0], text)


class Written(float):
    """A float that remembers its JSON, in case it stands for a `Decimal`."""

    def __init__(self, text: str) -> None:
        self.text = text


decode_key = json.Decoder(float_hook=Written).decode


def parsed_or_raw(value: object, text: str) -> object:
    """The `value` that `text` was parsed as or, if that has lost digits, the text itself."""
    return Raw(data) if rounded_in(data := text.encode()) else value
