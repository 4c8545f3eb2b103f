"""Writes the filters of a `list` into its record."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import msgspec

from tidegate.schemas.durations import Instant, duration_ms, instant_field, instant_ms
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.key_values import key_parts
from tidegate.schemas.records import ControlRecord

Past = Instant | timedelta | None


def add_filters(
    record: ControlRecord,
    key: object,
    labels: Mapping[str, object] | None,
    since: Past,
    until: Past,
) -> None:
    if key is not None:
        record.key = msgspec.Raw(msgspec.json.encode(_value("key", key)))
    if not isinstance(labels, Mapping | None):
        raise InvalidInput('list: labels must map names to values, as in {"order": 7}')
    if labels:
        values = {str(name): _value(f"label {name!r}", it) for name, it in labels.items()}
        record.labels = msgspec.Raw(msgspec.json.encode(values))
    record.since, record.until = _time("since", since), _time("until", until)


def _value(what: str, value: object) -> str | list[str]:
    try:
        return value if type(value) is str else key_parts(value)
    except InvalidInput as error:
        raise InvalidInput(f"list: {what} {error}") from None


def _time(what: str, value: Past) -> int | float | str | None:
    """The node judges text and numbers, by its own clock."""
    try:
        if isinstance(value, timedelta):
            return f"{duration_ms(value)}ms"
        if value is None or type(value) in (int, float, str):
            assert not isinstance(value, datetime)
            return value
        return instant_field(instant_ms(value))
    except InvalidInput as error:
        raise InvalidInput(f"list: {what} {error}") from None
