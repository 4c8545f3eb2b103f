"""Durations and instants as people write them, in milliseconds."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tidegate.schemas.errors import InvalidInput, RetryHint
from tidegate.schemas.limits import LATEST_MS

Duration = timedelta | int | float | str
Instant = datetime | int | float | str

_UNITS = {
    7 * 86_400_000: ("w", "week", "weeks"),
    86_400_000: ("d", "day", "days"),
    3_600_000: ("h", "hr", "hrs", "hour", "hours"),
    60_000: ("m", "min", "mins", "minute", "minutes"),
    1000: ("s", "sec", "secs", "second", "seconds"),
    1: ("ms", "millisecond", "milliseconds"),
}
_UNIT_MS = {name: size for size, names in _UNITS.items() for name in names}
_NUMBER = re.compile(r"[0-9]++(?:\.[0-9]++)?|\.[0-9]++")
_TERM = re.compile(rf"({_NUMBER.pattern})\s*+([a-z]++)[\s,]*+")


def duration_ms(value: Duration) -> int:
    amount = _amount_ms(value)
    if not 0 <= amount < math.inf:
        raise InvalidInput(
            f"{_shown(value)} is not a duration; "
            "write seconds, or text like '500ms', '15m' or '1h30m'"
        )
    return round(min(amount, LATEST_MS))


def _shown(value: object) -> str:
    """Python refuses to write a number of thousands of digits."""
    return "that number" if isinstance(value, int) and abs(value) >= 10**80 else repr(value)[:80]


def _amount_ms(value: object) -> float:
    if isinstance(value, timedelta):
        return value / timedelta(milliseconds=1)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value * 1000
    if not isinstance(value, str) or len(value) > 200:
        return math.nan
    text = value.strip().lower()
    if _NUMBER.fullmatch(text):
        return float(text) * 1000
    if not text or _TERM.sub("", text):
        return math.nan
    return sum(float(count) * _UNIT_MS.get(unit, math.nan) for count, unit in _TERM.findall(text))


def duration_text(ms: int) -> str:
    """The short spelling, such as `1h30m`."""
    terms = []
    for size, names in list(_UNITS.items())[1:]:
        count, ms = divmod(ms, size)
        if count:
            terms.append(f"{count}{names[0]}")
    return "".join(terms) or "0s"


def instant_ms(value: Instant, numbers: str = "epoch milliseconds") -> int:
    """Epoch milliseconds, from the same, RFC 3339 text or a datetime with a zone."""
    shown = _shown(value)
    moment: object = _parse_instant(value) if isinstance(value, str) else value
    if isinstance(moment, datetime):
        if moment.utcoffset() is None:
            raise InvalidInput(f"{shown} has no time zone; add one, such as Z or +02:00")
        moment = moment.timestamp() * 1000
    if isinstance(moment, int | float) and type(moment) is not bool and 0 <= moment <= LATEST_MS:
        return round(moment)
    raise InvalidInput(
        f"{shown} is not a time; write {numbers}, or RFC 3339 like 2030-01-31T09:00:00Z"
    )


def _parse_instant(text: str) -> datetime | float | None:
    text = text.strip().upper()
    if _NUMBER.fullmatch(text):
        return float(text)
    try:
        return datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text[:80]))
    except ValueError:
        return None


def to_datetime(ms: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=ms)


def hinted_ms(hint: RetryHint, now_ms: int) -> int | None:
    """How long a Retry-After asks to wait. None if it is missing or cannot be read."""
    from email.utils import parsedate_to_datetime  # slow to import, and seldom needed

    if isinstance(hint, str):
        for read in (float, parsedate_to_datetime, datetime.fromisoformat):
            with suppress(ValueError, OverflowError):
                return hinted_ms(read(hint), now_ms)
    elif isinstance(hint, datetime):
        at = hint if hint.tzinfo else hint.replace(tzinfo=UTC)  # as HTTP's oldest form has it
        return max(0, round(at.timestamp() * 1000) - now_ms)
    amount = _amount_ms(hint)
    return round(min(max(0, amount), LATEST_MS)) if abs(amount) < math.inf else None
