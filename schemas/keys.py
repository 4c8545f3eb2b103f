"""The addresses that place state on partitions.

An address starts with its *place*: eight hex digits of a hash. Its partition is the place modulo
the partition count, so no row or id holds a partition number, and the count can change.

    start   place + hash of workflow and start id + the tenant's tag
    run     place + time + serial number, then `x` if its data is encrypted
    bucket  place + the control's name + the key, then the tenant's tag if it is per tenant

A tenant's *tag* is a hash of its name, and empty for work with no tenant. It comes last and leaves
the place alone, so all tenants' rows of one id or key lie side by side.
"""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import Self
from zlib import crc32

import msgspec

PLACE = 8
_TIME_DIGITS = 11
SERIAL_AT = PLACE + _TIME_DIGITS  # in a run's id
EVERYWHERE = ""  # the address of what each partition has its own copy of
UNTAGGED = 32  # the length of a start's address without a tag
NO_TENANT = ""  # in a request: only work with no tenant. None means anybody's.
TAG_MARK = "\x00"  # no key and no id holds it
_KEY_MARK = "\x1f"
_LAP_MARK = "\x1d"
_MASK = "[#"  # no key begins so: one that begins with a bracket is a JSON array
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

    @property
    def pool(self) -> str | None:
        return self.scope.removeprefix("pool:") if self.scope.startswith("pool:") else None

    def is_limit_of(self, workflow: str) -> bool:
        """Whether `of_limit` gives such a name to the limits of this workflow."""
        return self.scope.startswith(f"{workflow}(")


def place(text: str | bytes) -> str:
    """The eight hex digits with which the addresses of a key begin."""
    return crc32(text.encode() if isinstance(text, str) else text).to_bytes(4).hex()


def partition_of(address: str, partitions: int) -> int:
    return int(address[:PLACE], 16) % partitions


@lru_cache(maxsize=4096)
def tag(tenant: str | None) -> str:
    return digest(tenant) if tenant else ""


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=12).hexdigest()


def scoped(address: str, tenant: str | None) -> str:
    """The address of one tenant's own row, for a bucket or an id."""
    return f"{address}{TAG_MARK}{tag(tenant)}" if tenant else address


def unscoped(address: str) -> str:
    return address.partition(TAG_MARK)[0]


def covers(named: str | None, owner: str | None) -> bool:
    """Whether a request that names this tenant, or none, may see the work of `owner`."""
    return named is None or named == (owner or NO_TENANT)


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
    return unscoped(address)[PLACE:].partition(_KEY_MARK)[0]


@lru_cache(maxsize=1024)
def kind_of(address: str) -> str:
    """The `ControlName.kind` in a bucket's address."""
    return address[PLACE : address.index("/")]


def key_of(address: str) -> str | None:
    """The key in a bucket's address. None if its control has no key."""
    _, mark, key = unscoped(address).partition(_KEY_MARK)
    return key if mark else None


@lru_cache(maxsize=1024)
def masked(address: str) -> str:
    """A limit's address with a hash for its key, for the counts that outlive an erased tenant."""
    lead, mark, key = address.partition(_KEY_MARK)
    return f"{lead}{mark}{_MASK}{digest(key)}" if mark and not key.startswith(_MASK) else address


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


def singleton_bucket(workflow: str, key: str | None) -> str:
    return bucket(ControlName("singleton", workflow).text, key)


def event_bucket(event: str, key: str | None) -> str:
    return bucket(ControlName("event", event).text, key)


def event_buckets(event: str, key: str | None) -> list[str]:
    """The addresses that an event visits: that of its name, and then that of its key."""
    return [event_bucket(event, each) for each in dict.fromkeys([None, key])]


def workflow_address(workflow: str) -> str:
    """Where a workflow's schedule and pauses are decided."""
    return place(workflow) + workflow


def schedule_name(schedule_id: str) -> str:
    """Where the tenants that have a schedule with this id are noted."""
    return place(schedule_id) + schedule_id


def schedule_address(schedule_id: str, tenant: str | None) -> str:
    """The calendar of a schedule that was made at run time. No workflow has such an address."""
    name = scoped(f"{_KEY_MARK}{schedule_id}", tenant)
    return digest(name)[:PLACE] + name


def placed_id(home: str, unique: str) -> str:
    """A start id that names its own home, which spares the claim on another partition."""
    return f"st-{home}-{unique}"


def is_placed(start_id: str) -> bool:
    return _PLACED_ID.match(start_id) is not None


def identity(workflow: str, start_id: str, tenant: str | None = None) -> str:
    """The address at which a start id is claimed: its start is there, or a pointer to it."""
    hashed = digest(f"{workflow}\x00{start_id}")
    placed = _PLACED_ID.match(start_id)
    return f"{placed[1] if placed else hashed[:PLACE]}{hashed}{tag(tenant) if tenant else ''}"


def new_run_id(home: str, now_ms: int, serial: int, sealed: bool) -> str:
    return f"{home[:PLACE]}{_time_text(now_ms)}{serial:x}{'x' if sealed else ''}"


@lru_cache(maxsize=16)  # a turn's runs share one time
def _time_text(now_ms: int) -> str:
    return f"{now_ms:0{_TIME_DIGITS}x}"


def run_age(run_id: str) -> str:
    """Text that sorts runs by when they were made, and is as unique as their ids."""
    return f"{run_id[PLACE:SERIAL_AT]}{run_id[SERIAL_AT:]:0>13}{run_id[:PLACE]}"


def in_lap(text: str, lap: int) -> str:
    """The first part of an id, which tells it from those of the run's other laps."""
    return text if lap == 1 else f"{text}~{lap}"


def call_in_lap(name: str, lap: int) -> str:
    """A call's name, where those of several laps can meet. No call's own name has the mark."""
    return name if lap == 1 else f"{lap}{_LAP_MARK}{name}"


def call_of(name_in_lap: str) -> str:
    return name_in_lap.rpartition(_LAP_MARK)[2]


def child_id(run_id: str, lap: int, token: int, name: str) -> str:
    """A start id that is new each time that a parent makes this call again."""
    return f"{in_lap(run_id, lap)}:{token}:{name}"


def is_same_call(child: str, other: str) -> bool:
    return child.split(":", 2)[::2] == other.split(":", 2)[::2]


def is_run_id(text: str) -> bool:
    return _RUN_ID.fullmatch(text) is not None


def is_sealed_run(run_id: str) -> bool:
    return run_id.endswith("x")
