"""The base of all that is stored, and the format version that leads its bytes.

Structures are MessagePack arrays, and a tag is its class's name. Once a format is released, any
change takes a new `FORMAT` and a migration in `topology.upgrade`: an older node would drop the
fields that it does not know. The layout and the heartbeats are how releases find each other, so
those may only gain fields.
"""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

from tidegate.schemas.errors import FormatError
from tidegate.schemas.limits import KIB

FORMAT = 2
ENVELOPE_BYTES = 256 * KIB
_MARK = bytes([FORMAT])
_encode = msgspec.msgpack.Encoder().encode

T = TypeVar("T")


class Stored(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Tagged(Stored, tag=True):
    pass


def dump(value: object) -> bytes:
    return _MARK + _encode(value)


def envelopes(items: Sequence[Tagged]) -> list[bytes]:
    """Pack messages for one destination into few Kafka records, in order."""
    packed = _encode(items)
    if len(packed) < ENVELOPE_BYTES or len(items) == 1:
        return [_MARK + packed] if items else []
    share = max(1, len(items) * ENVELOPE_BYTES // len(packed) * 7 // 8)
    del packed  # it may be a whole journal
    return [
        each for at in range(0, len(items), share) for each in envelopes(items[at : at + share])
    ]


class Loader(Generic[T]):
    """Reads back what `dump` wrote, or with a list type, one envelope."""

    def __init__(self, kind: Any, version: int = FORMAT) -> None:
        self._mark = bytes([version])
        self._decode = msgspec.msgpack.Decoder(kind).decode

    def __call__(self, data: bytes) -> T:
        if data[:1] != self._mark:
            if data and data[0] > FORMAT:
                raise NewerFormat(data[0])
            raise FormatError("stored data is damaged: it does not start with the format version")
        try:
            value: T = self._decode(data[1:])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise FormatError(f"stored data is damaged: {error}") from None
        return value


class NewerFormat(FormatError):
    def __init__(self, version: int) -> None:
        super().__init__(
            f"stored data has format {version}, and this release reads up to {FORMAT}; "
            "upgrade Tidegate"
        )
