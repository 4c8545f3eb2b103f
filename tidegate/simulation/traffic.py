"""Recorded or invented input: JSON Lines of `{"t": seconds, "topic": ..., "value": ...}`."""

from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from tidegate.files.json_lines import read_json_texts
from tidegate.files.text import FilePath, UnreadableFile
from tidegate.schemas.digits import rounded_in
from tidegate.schemas.durations import clock_ms, duration_ms
from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.records import INPUTS, OUTPUTS

_SHAPE = 'each line is {"t": seconds, "topic": "starts", "value": {...}}'
_FIELDS = ("t", "topic", "value", "key", "runs")
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class TrafficLine(NamedTuple):
    at_ms: int
    topic: str
    key: bytes | None
    value: bytes | None
    runs: tuple[str | None, int] | None  # the start's id, and how long its run lasts


def read_traffic(path: FilePath) -> list[TrafficLine]:
    """By time, since a recording interleaves partitions. Recorded outputs are passed over."""
    lines = []
    for number, fields, text in read_json_texts(path):
        try:
            if (line := _line(fields, text.encode())) is not None:
                lines.append(line)
        except InvalidInput as error:
            raise UnreadableFile(path, number, str(error)) from None
    lines.sort(key=itemgetter(0))
    return lines


def _line(fields: Any, text: bytes) -> TrafficLine | None:
    if not isinstance(fields, dict):
        raise InvalidInput(f"this is not a JSON object; {_SHAPE}")
    for name in _FIELDS[:3]:
        if name not in fields:
            raise InvalidInput(f"{name!r} is missing; {_SHAPE}")
    topic = str(fields["topic"]).rpartition(".")[2]
    if topic in OUTPUTS:
        return None
    if topic not in INPUTS:
        raise InvalidInput(f"topic {topic[:80]!r} is not one of {', '.join(INPUTS)}")
    value, key = fields["value"], fields.get("key")
    is_rounded = isinstance(value, dict) and rounded_in(text)
    return TrafficLine(
        _named("t", clock_ms, fields["t"]),
        topic,
        None if key is None else str(key).encode(errors="replace"),
        bytes(_members(text)["value"]) if is_rounded else _bytes(value),
        _runs(fields, value) if topic == "starts" and isinstance(value, dict) else None,
    )


def _bytes(value: Any) -> bytes | None:
    """Text stands for a record's own bytes, which is how one that is not JSON is written."""
    if value is None or isinstance(value, str):
        return None if value is None else value.encode(errors="replace")
    try:
        return msgspec.json.encode(value)
    except (UnicodeError, RecursionError) as error:
        raise InvalidInput(f"its value cannot be written as JSON: {error}") from None


def _runs(fields: dict[str, Any], start: dict[str, Any]) -> tuple[str | None, int] | None:
    runs = fields.get("runs", start.get("runs"))
    if runs is None:
        return None
    start_id = start.get("id")
    return (start_id if isinstance(start_id, str) else None), _named("runs", duration_ms, runs)


def _named(name: str, read: Any, value: Any) -> int:
    try:
        return int(read(value))
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from None
