"""Durations and instants as people write them, in milliseconds.

What could mean two things, or is plainly in another unit, is refused with what to write.
"""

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
_TERM = re.compile(rf"({_NUMBER.pattern})\s*+([A-Za-z]++)[\s,]*+")
_CALENDAR_UNIT = re.compile(r"mos?|mons?|mths?|months?|y|yrs?|years?")
_YEAR_1980_MS = 315_532_800_000  # epoch seconds stay below it until the year 9999
_YEAR_2020_MS = 1_577_836_800_000
_YEAR_2100_MS = 4_102_444_800_000
_DATE_DIGITS = range(19_700_000_000_000, 22_000_000_000_000)  # such as 20300131090000
_AS_TEXT = "RFC 3339 like 2030-01-31T09:00:00Z"


def duration_ms(value: Duration) -> int:
    amount = _amount_ms(value)
    if not 0 <= amount < math.inf:
        raise InvalidInput(
            f"{_shown(value)} is not a duration; "
            "write seconds, or text like '500ms', '15m' or '1h30m'"
        )
    return round(min(amount, LATEST_MS))


def delay_ms(value: Duration) -> int:
    """How long to hold a start or to sleep. A time given by mistake would hold it for decades."""
    if _epoch_time_ms(value) is not None:
        raise InvalidInput(
            f"{_shown(value)} looks like a time, and as seconds it is over 50 years; "
            "give a time to at= or sleep_until, or write the duration with a unit"
        )
    return duration_ms(value)


def _epoch_time_ms(value: object) -> int | None:
    """The time in this century that a bare number stands for, in seconds or milliseconds."""
    number = _number(value) or 0
    for ms in (number * 1000, number):
        if _YEAR_2020_MS <= ms < _YEAR_2100_MS:
            return round(ms)
    return None


def _number(value: object) -> float | None:
    """A number, also as text. A huge one is cut to what a float holds."""
    if isinstance(value, str):
        return float(value) if len(value) <= 200 and _NUMBER.fullmatch(value.strip()) else None
    if isinstance(value, int) and not isinstance(value, bool):
        return max(-1e300, min(value, 1e300))
    return value if isinstance(value, float) else None


def _shown(value: object) -> str:
    """Python refuses to write a number of thousands of digits."""
    return "that number" if isinstance(value, int) and abs(value) >= 10**80 else repr(value)[:80]


def _amount_ms(value: object) -> float:
    if isinstance(value, timedelta):
        return value / timedelta(milliseconds=1)
    if (seconds := _number(value)) is not None:
        return seconds * 1000
    if not isinstance(value, str) or len(value) > 200:
        return math.nan
    text = value.strip()
    if not text or _TERM.sub("", text):
        return math.nan
    terms = _TERM.findall(text)
    _refuse_months(text, [unit for _, unit in terms])
    return sum(float(count) * _UNIT_MS.get(unit.lower(), math.nan) for count, unit in terms)


def _refuse_months(text: str, units: list[str]) -> None:
    """`M` is months in many tools, unless it follows hours. So is an `m` ahead of days."""
    sizes = [_UNIT_MS.get(unit.lower(), 0) for unit in units]
    for at, unit in enumerate(units):
        if _CALENDAR_UNIT.fullmatch(unit.lower()):
            raise InvalidInput(
                f"{_shown(text)} is not a duration, since months and years vary in length; "
                "write days, such as '180d'"
            )
        capital = unit == "M" and _UNIT_MS["h"] not in sizes[:at]
        if capital or (unit in ("m", "M") and max(sizes[at:]) >= _UNIT_MS["d"]):
            raise InvalidInput(
                f"{_shown(text)} could mean months or minutes; "
                "write days, such as '180d', or minutes, such as '6min'"
            )


def duration_text(ms: int) -> str:
    """The short spelling, such as `1h30m`."""
    terms = []
    for size, names in list(_UNITS.items())[1:]:
        count, ms = divmod(ms, size)
        if count:
            terms.append(f"{count}{names[0]}")
    return "".join(terms) or "0s"


def instant_ms(value: Instant, now_ms: int = LATEST_MS) -> int:
    """Epoch milliseconds, from the same, RFC 3339 text or a datetime with a zone.

    A small number is a mistake, unless `now_ms` is as early, as a simulation's clock may be.
    """
    number = _number(value)
    if number is None:
        return _written_ms(value, "epoch milliseconds")
    if doubt := _doubt(number, now_ms):
        raise InvalidInput(f"{_shown(value)} {doubt}; write epoch milliseconds, or {_AS_TEXT}")
    return round(number)


def is_ago(value: object) -> bool:
    """Whether this is a duration with a unit, which in place of a time means that long ago."""
    return (
        isinstance(value, str) and re.fullmatch(r"[\d.]+\s*[A-Za-z].*", value.strip()) is not None
    )


def past_instant_ms(value: Instant, now_ms: int) -> int:
    return max(0, now_ms - duration_ms(str(value))) if is_ago(value) else instant_ms(value, now_ms)


def _doubt(number: float, now_ms: int) -> str | None:
    """Why a number is not taken for epoch milliseconds."""
    if 0 < number < _YEAR_1980_MS <= now_ms:
        return f"would be in {to_datetime(round(number)).year}, so it looks like seconds"
    if _DATE_DIGITS.start <= number < _DATE_DIGITS.stop:
        return "looks like a date's digits run together"
    if number > LATEST_MS:
        return "is past the year 9999, so it looks like microseconds or nanoseconds"
    return None if number >= 0 else "is not a time"


def instant_field(ms: int) -> int | str:
    """A time to hand on: a number, or text where `instant_ms` would doubt the number."""
    if _doubt(ms, LATEST_MS):
        return to_datetime(ms).isoformat(timespec="milliseconds")
    return ms


def clock_ms(value: Instant) -> int:
    """A reading of a simulation's clock, whose numbers are epoch seconds."""
    seconds = _number(value)
    if seconds is None:
        return _written_ms(value, "epoch seconds")
    if not 0 <= seconds * 1000 <= LATEST_MS:
        hint = " (this may be milliseconds)" if seconds > 0 else ""
        raise InvalidInput(
            f"{_shown(value)} is not a time; write epoch seconds{hint}, or {_AS_TEXT}"
        )
    return round(seconds * 1000)


def _written_ms(value: object, numbers: str) -> int:
    moment = _parse_instant(value) if isinstance(value, str) else value
    if isinstance(moment, datetime):
        if moment.utcoffset() is None:
            raise InvalidInput(f"{_shown(value)} has no time zone; add one, such as Z or +02:00")
        if 0 <= (ms := moment.timestamp() * 1000) <= LATEST_MS:
            return round(ms)
    raise InvalidInput(f"{_shown(value)} is not a time; write {numbers}, or {_AS_TEXT}")


def _parse_instant(text: str) -> datetime | None:
    text = text.strip().upper()
    try:
        return datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text[:80]))
    except ValueError:
        return None


def to_datetime(ms: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=ms)


def hinted_ms(hint: RetryHint, now_ms: int) -> int | None:
    """How long a Retry-After asks to wait. None if it is missing or cannot be read."""
    from email.utils import parsedate_to_datetime  # slow to import, and seldom needed

    if (at_ms := _epoch_time_ms(hint)) is not None:  # as X-RateLimit-Reset has it
        return max(0, at_ms - now_ms)
    if isinstance(hint, str):
        with suppress(ValueError):
            return hinted_ms(float(hint), now_ms)
        with suppress(ValueError, OverflowError):
            at = parsedate_to_datetime(hint)  # HTTP's oldest form names no zone, and means UTC
            return hinted_ms(at if at.tzinfo else at.replace(tzinfo=UTC), now_ms)
        hint = _parse_instant(hint) or hint
    if isinstance(hint, datetime):
        return max(0, round(hint.timestamp() * 1000) - now_ms) if hint.tzinfo else None
    try:
        amount = _amount_ms(hint)
    except InvalidInput:
        return None
    return round(min(max(0, amount), LATEST_MS)) if abs(amount) < math.inf else None
