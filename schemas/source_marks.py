"""The header with which a source tells nodes how long it may send a start or event again."""

import re
from collections.abc import Iterable

from tidegate.schemas.stored import Stored

HEADER = "tidegate-source"
_VALUE = re.compile(rb"([0-9a-f]{24}):([0-9a-f]{24}):([0-9a-f]{24})")


class SourceMark(Stored):
    """The positions are hex digits, which sort in the order in which the source reads."""

    reader: str  # a hash that stands for one source and one partition of its topic
    position: str  # of the record that gave this start or event
    bookmark: str  # the source never reads again what is before this position

    def header(self) -> tuple[str, bytes]:
        return HEADER, f"{self.reader}:{self.position}:{self.bookmark}".encode()


def position_of(rewinds: int, offset: int) -> str:
    return f"{rewinds:08x}{offset:016x}"


def mark_in(headers: Iterable[tuple[str, bytes | None]]) -> SourceMark | None:
    for name, value in headers:
        if name == HEADER and (found := _VALUE.fullmatch(value or b"")):
            return SourceMark(*map(bytes.decode, found.groups()))
    return None
