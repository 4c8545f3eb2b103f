"""W3C trace context, in a start's `context` and in its Kafka record's headers."""

import re
from collections.abc import Iterable

import msgspec

from tidegate.schemas import limits
from tidegate.schemas.records import NULL, StartRecord

_FORMS = {
    # W3C forbids the version ff, and ids of all zeros.
    "traceparent": re.compile(
        rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
    ),
    "tracestate": re.compile(rb"[ -~]{1,512}"),
}
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class _Carrier(msgspec.Struct):
    traceparent: str = ""
    tracestate: str | None = None


def carrier_in(context: bytes | None) -> dict[str, str]:
    """The trace fields of a `context`, which may be any JSON."""
    try:
        found = msgspec.json.decode(context or b"{}", type=_Carrier)
    except _UNREADABLE:
        return {}
    return {name: value for name in _FORMS if (value := getattr(found, name))}


def adopt_headers(start: StartRecord, headers: Iterable[tuple[str, bytes | None]]) -> None:
    """Add the headers' trace to a `context` that names none. It never gets a start refused."""
    found = {
        name: value.decode()
        for name, value in headers
        if name in _FORMS and value and _FORMS[name].fullmatch(value)
    }
    if "traceparent" not in found:
        return
    try:
        text = b"{}" if start.context == NULL else start.context
        own = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except _UNREADABLE:
        return
    merged = msgspec.json.encode({**own, **found})
    if "traceparent" not in own and len(merged) <= limits.CONTEXT_BYTES:
        start.context = msgspec.Raw(merged)
