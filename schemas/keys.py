"""Keys as text, and the addresses that place state on partitions.

An address starts with its *place*: eight hex digits of a hash. Its partition is the place modulo
the partition count, so no row or id holds a partition number, and the count can change.

    start   place + hash of workflow and start id
    run     place + time + serial number, then `x` if its data is encrypted
    bucket  place + the control's name + the key
"""

import re
from datetime import date, time
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from typing import Self
from zlib import crc32

import msgspec

from tidegate.schemas.errors import InvalidInput
from tidegate.schemas.limits import KEY_BYTES

PLACE = 8
_TIME_DIGITS = 11
SERIAL_AT = PLACE + _TIME_DIGITS  # in a run's id
EVERYWHERE = ""  # the address of what each partition has its own copy of
_KEY_MARK = "\x1f"
_PLACED_ID = re.compile(r"st-([0-9a-f]{8})-")
_RUN_ID = re.compile(r"[0-9a-f]{20,40}x?")


class ControlName(msgspec.Struct, frozen=True, gc=False):
    """The name of a control, which is part of the address of each of its buckets.

    As text it is `<kind>/<scope>`. The scope of a limit is `<workflow>(<key as declared>)` or
    `pool:<name>`, and that of any other control is the name of its workflow or event.
    """

    kind: str
    scope: str

    @classmethod
    def of_limit(cls, kind: str, workflow: str, key_label: str) -> Self:
        return cls(kind, f"{workflow}({key_label})")

    @classmethod
    def of_pool(cls, kind: str, pool: str) -> Self:
        return cls(kind, f"pool:{pool}")

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, _, scope = text.partition("/")
        return cls(kind, scope)

    @property
    def text(self) -> str:
        return f"{self.kind}/{self.scope}"

    def is_limit_of(self, workflow: str) -> bool:
        """Whether `of_limit` gives such a name to the limits of this workflow."""
        return self.scope.startswith(f"{workflow}(")


def key_text(value: object) -> str:
    """A key's value as text. Several parts become a JSON array, so they cannot run together."""
    if type(value) is str:
        parts = [value]
    elif isinstance(value, tuple | list):
        parts = [_part_text(part) for part in value]
    else:
        parts = [_part_text(value)]
    text = parts[0] if len(parts) == 1 else None
    try:
        if text is None or text.startswith("[") or "\x00" in text:
            text = msgspec.json.encode(parts).decode()
        size = len(text.encode())
    except UnicodeError:
        raise InvalidInput("is not valid Unicode") from None
    if size > KEY_BYTES:
        raise InvalidInput(f"is {size:,} bytes, over the limit of 1 KiB")
    return text


def _part_text(part: object) -> str:
    if isinstance(part, Enum):
        part = part.value
    if part is None:
        raise InvalidInput("is null or missing")
    if isinstance(part, bool):
        return "true" if part else "false"
    if isinstance(part, float) and part.is_integer():
        return str(int(part))
    if isinstance(part, date | time):
        return part.isoformat()
    if isinstance(part, dict | list | tuple | set | frozenset):
        return msgspec.json.encode(part, order="sorted", enc_hook=str).decode()
    return str(part)


def place(text: str | bytes) -> str:
    """The eight hex digits with which the addresses of a key begin."""
    return crc32(text.encode() if isinstance(text, str) else text).to_bytes(4).hex()


def partition_of(address: str, partitions: int) -> int:
    return int(address[:PLACE], 16) % partitions


def bucket(control: str, key: str | None, at: str | None = None) -> str:
    """The address of a control's state for one key, or at the place `at`.

    Equal keys share a place whatever their control, so passing both costs no hop through Kafka.
    """
    if key is None:
        return f"{at or place(control)}{control}"
    return f"{at or place(key)}{control}{_KEY_MARK}{key}"


@lru_cache(maxsize=1024)
def control_of(address: str) -> str:
    """The text of the `ControlName` in a bucket's address."""
    return address[PLACE:].partition(_KEY_MARK)[0]


@lru_cache(maxsize=1024)
def kind_of(address: str) -> str:
    """The `ControlName.kind` in a bucket's address."""
    return address[PLACE : address.index("/")]


def key_of(address: str) -> str | None:
    """The key in a bucket's address. None if its control has no key."""
    _, mark, key = address.partition(_KEY_MARK)
    return key if mark else None


def burst_key(batch: str | None, debounce: str | None) -> str | None:
    """The key of a burst: its debounce key, behind its batch key so that no burst spans batches."""
    return debounce if batch is None else f"{len(batch)}:{batch}:{debounce or ''}"


def debounce_key_of(burst: str | None, batch: str | None) -> str | None:
    """The debounce key from which `burst_key` made `burst`."""
    if burst is None or batch is None:
        return burst
    return burst.removeprefix(f"{len(batch)}:{batch}:") or None


def claim_bucket(workflow: str, value: str) -> str:
    return bucket(ControlName("idempotency_key", workflow).text, value)


def event_bucket(event: str, key: str | None) -> str:
    return bucket(ControlName("event", event).text, key)


def event_buckets(event: str, key: str | None) -> list[str]:
    """The addresses that an event visits: that of its name, and then that of its key."""
    return [event_bucket(event, each) for each in dict.fromkeys([None, key])]


def workflow_address(workflow: str) -> str:
    """Where a workflow's schedule and pauses are decided."""
    return place(workflow) + workflow


def placed_id(home: str, unique: str) -> str:
    """A start id that names its own home, which spares the claim on another partition."""
    return f"st-{home}-{unique}"


def identity(workflow: str, start_id: str) -> str:
    """The address at which a start id is claimed: its start is there, or a pointer to it."""
    digest = blake2b(f"{workflow}\x00{start_id}".encode(), digest_size=12).hexdigest()
    placed = _PLACED_ID.match(start_id)
    return (placed[1] if placed else digest[:PLACE]) + digest


def new_run_id(home: str, now_ms: int, serial: int, sealed: bool) -> str:
    return f"{home[:PLACE]}{_time_text(now_ms)}{serial:x}{'x' if sealed else ''}"


@lru_cache(maxsize=16)  # a turn's runs share one time
def _time_text(now_ms: int) -> str:
    return f"{now_ms:0{_TIME_DIGITS}x}"


def child_id(run_id: str, token: int, name: str) -> str:
    """A start id that is new each time that a parent makes this call again."""
    return f"{run_id}:{token}:{name}"


def is_same_call(child: str, other: str) -> bool:
    return child.split(":", 2)[::2] == other.split(":", 2)[::2]


def is_run_id(text: str) -> bool:
    return _RUN_ID.fullmatch(text) is not None


def is_sealed_run(run_id: str) -> bool:
    return run_id.endswith("x")
