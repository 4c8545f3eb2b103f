"""All that the engine knows of the world. Kafka and RocksDB stand behind these, or a simulation."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct, field

from tidegate.processors.tables import Backing, Change

Shard = tuple[str, int]  # one partition of a topic; the engine knows topics by their short names
# A topic's short name, partition, key and value.
Outgoing = tuple[str, int, bytes | None, bytes | None]
BY_KEY = -1  # as a partition: the log chooses


class Interrupted(Exception):
    """A call failed, or its result is in doubt. The engine starts over from what is committed."""


class StoreDamaged(Exception):
    """The store cannot be read. The changelog has everything that it held."""


class Fetched(Struct, gc=False):
    offset: int
    key: bytes | None
    value: bytes | None
    at_ms: int
    headers: Any = None


class RecordBatch(Struct):
    """Committed records. No other lies before `position`, which can be past markers and gaps."""

    records: list[Fetched] = field(default_factory=list)
    position: int = 0


class Assignment(NamedTuple):
    shards: frozenset[Shard]
    membership: object  # of the generation that made it, and so what fences its transactions


class Checkpoint(NamedTuple):
    """The store holds a changelog up to `offset`, and had missed no delete by `at_ms`."""

    offset: int
    at_ms: int


class Clock(Protocol):
    def now_ms(self) -> int: ...

    def ticks_ms(self) -> int:
        """From any origin, but it never steps."""


class Group(Protocol):
    def join(self, topics: Sequence[str]) -> None:
        """Ask for a share of these topics, instead of those asked for before."""

    def assignment(self) -> Assignment | None:
        """The same object until the next rebalance, and None during one."""


class Log(Protocol):
    """Any call may raise `Interrupted`."""

    delete_retention_ms: int  # for how long the changelog keeps a delete

    def reset(self) -> None:
        """End this node's last transaction, one way or the other, and get ready for the next."""

    def shards(self, topics: Iterable[str]) -> list[Shard]: ...

    def committed(self, shards: Collection[Shard]) -> dict[Shard, int]:
        """The group's offsets, 0 where it has none, without those in an open transaction."""

    def starts(self, shards: Collection[Shard]) -> dict[Shard, int]: ...

    def ends(self, shards: Collection[Shard], stable: bool) -> dict[Shard, int]:
        """Stable ends stop at the first open transaction, and the others pass it."""

    def offset_at(self, shard: Shard, at_ms: int) -> int: ...

    def read(self, positions: Mapping[Shard, int]) -> None: ...

    def stop_reading(self, shards: Collection[Shard]) -> None:
        """Whatever was fetched of them and not yet polled is dropped."""

    def poll(self, timeout_ms: int) -> dict[Shard, RecordBatch]: ...

    def last_seen_end(self, shard: Shard) -> int:
        """Of a shard that is being read. Costs no request."""

    def announce(self, value: bytes) -> None:
        """Append to `members`, outside any transaction. It may be lost."""

    def begin(self) -> None: ...

    def write(self, records: Iterable[Outgoing]) -> None: ...

    def write_rows(self, rows: Mapping[int, Sequence[Change]]) -> None: ...

    def send_offsets(self, offsets: Mapping[Shard, int], membership: object) -> None: ...

    def commit_meanwhile(self) -> None:
        """Begin the commit, and return. `commit` must still follow, and waits for the result."""

    def commit(self) -> dict[int, int]:
        """For each changelog partition that was written, the offset after its last row."""


class Store(Protocol):
    def backing(self, partition: int) -> Backing: ...

    def checkpoint(self, partition: int) -> Checkpoint | None: ...

    def write(
        self, rows: Mapping[int, Sequence[Change]], checkpoints: Mapping[int, Checkpoint]
    ) -> None:
        """All or nothing. A crash may lose the latest writes."""

    def wipe(self, partition: int) -> None: ...

    def destroy(self) -> None:
        """Go on with an empty store."""
