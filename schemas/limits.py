"""The bound on everything that is written, so that no record can outgrow its topic."""

import re
from itertools import accumulate

from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.seals import MESSAGE, MESSAGE_LENGTH

KIB = 1024
MIB = 1024 * KIB

PAYLOAD_BYTES = 512 * KIB
CONTEXT_BYTES = 16 * KIB
DEPTH = 64
KEY_BYTES = KIB
BATCH_ITEMS = 10_000
BATCH_BYTES = 4 * MIB
COST = 10**12
WEIGHTS = (1e-6, 1e12)
JOURNAL_STEPS = 10_000
JOURNAL_BYTES = 32 * MIB
MESSAGE_CHARACTERS = 1024
TRACEBACK_BYTES = 8 * KIB
PROGRESS_BYTES = 4 * KIB
PROGRESS_MS = 100  # between two reports of one run's progress
INBOX_MESSAGES = 10_000
UNITS = 2**62  # of a limit
INPUT_BYTES = 2 * MIB  # a whole input record; also the most that a dead letter keeps
RECORD_BYTES = 8 * MIB  # max.message.bytes of Tidegate's topics
LATEST_MS = 253_402_300_799_999  # the end of the year 9999; also fits a timer's 12 hex digits

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_CONTROL = re.compile(r"[\x00-\x1f\ud800-\udfff]")


def cut(message: str) -> str:
    """An error message that is short enough, and valid UTF-8. No sealed message is cut in two."""
    end = MESSAGE_CHARACTERS
    if len(message) > end:
        sealed = MESSAGE.finditer(message, 0, end + MESSAGE_LENGTH)
        end = max([end, *(each.end() for each in sealed if each.start() < end)])
    return message[:end].encode(errors="replace").decode()


def check_json(what: str, text: bytes, most: int = PAYLOAD_BYTES) -> None:
    if len(text) > most:
        raise InvalidInput(f"{what} is {len(text):,} bytes, over the limit of {most // KIB} KiB")
    if len(text) > 2 * DEPTH and text.count(b"[") + text.count(b"{") > DEPTH:
        brackets = _STRING.sub(b"", text).translate(None, _NOT_BRACKETS)
        if max(accumulate(1 if each in b"[{" else -1 for each in brackets), default=0) > DEPTH:
            raise InvalidInput(f"{what} is nested deeper than the limit of {DEPTH}")


def check_whole(what: str, number: object, most: int) -> int:
    if type(number) is not int or not 0 <= number <= most:
        is_huge = isinstance(number, int) and abs(number) > 2**64  # Python may refuse to write it
        given = "that number" if is_huge else f"{number!r:.100}"
        raise InvalidInput(f"{what} must be a whole number from 0 to {most:,}, not {given}")
    return number


def check_name(what: str, text: object) -> str:
    """Ids, tenants and names become parts of row keys, which control characters separate."""
    if not isinstance(text, str | None):
        raise InvalidInput(f"{what} must be text, not {type(text).__name__}")
    if not text:
        raise InvalidInput(f"{what} must be text that is not empty")
    if not text.isprintable() and _CONTROL.search(text):
        raise InvalidInput(f"{what} holds a control character")
    if len(text) > KEY_BYTES // 4 and len(text.encode()) > KEY_BYTES:
        raise InvalidInput(f"{what} is over the limit of 1 KiB")
    return text
