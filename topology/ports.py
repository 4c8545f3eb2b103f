"""The engine's interfaces to the world. Kafka and RocksDB implement them, and so do the tests."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct, field

from tidegate.processors.tables import Backing, Change

Shard = tuple[str, int]  # one partition of a topic; the engine knows topics by their short names
# A topic's short name, partition, key, value and headers.
Outgoing = tuple[str, int, bytes | None, bytes | None, Any]
BY_KEY = -1  # in place of a partition number: the producer chooses one by the record's key
TAG_HEADER = "txn"  # names the transaction that wrote a record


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
    """Committed records of one shard, and the next offset to read, past any markers and gaps."""

    records: list[Fetched] = field(default_factory=list)
    position: int = 0
    aborted: Sequence[int] = ()  # the offsets of aborted records, if the shard is watched


class Assignment(NamedTuple):
    shards: frozenset[Shard]
    membership: object  # the group's generation, by which Kafka fences a former owner's commits


class Checkpoint(NamedTuple):
    """How far a store has got: it has the changelog up to `offset`, and all deletes to `at_ms`."""

    offset: int
    at_ms: int


class Clock(Protocol):
    def now_ms(self) -> int: ...

    def ticks_ms(self) -> int:
        """Monotonic time, for measuring durations. Unlike `now_ms`, it never jumps."""


class Group(Protocol):
    def join(self, topics: Sequence[str]) -> None:
        """Subscribe to these topics, in place of any earlier subscription. With none, leave."""

    def assignment(self) -> Assignment | None:
        """This node's shards: the same object until the next rebalance, and None during one."""


class Archive(Protocol):
    """What it takes to check past transactions. Any call may raise `Interrupted`."""

    @property
    def origins(self) -> Mapping[str, str]:
        """By topic, a text that changes when the topic is made anew."""

    def starts(self, shards: Collection[Shard]) -> dict[Shard, int]: ...

    def scan(
        self, ranges: Mapping[Shard, tuple[int, int]], committed: bool
    ) -> Iterator[tuple[Shard, Fetched]]:
        """The records from each first offset to before each second, with their headers.

        Unless `committed`, those of aborted and open transactions come too.
        """


class StandbyReader(Protocol):
    """A second reader of committed records. Its calls are those of `Log`."""

    def read(self, positions: Mapping[Shard, int]) -> None: ...

    def stop_reading(self, shards: Collection[Shard]) -> None: ...

    def poll(self, timeout_ms: int) -> dict[Shard, RecordBatch]: ...

    def close(self) -> None:
        """Stop reading all shards. It can be used again."""


class Log(Archive, Protocol):
    """An app's topics, with one transaction at a time. Any call may raise `Interrupted`."""

    delete_retention_ms: int  # for how long the changelog keeps a delete
    hang_ms: int  # a transaction that is open for longer than this hangs

    def reset(self) -> None:
        """Have this node's last transaction completed or aborted, and get ready for the next."""

    def fence(self, node_id: str) -> None:
        """Have another node's last transaction completed or aborted. It may fail silently."""

    def refresh(self) -> None:
        """Look up the topics again, for `shards` and `origins`."""

    def shards(self, topics: Iterable[str]) -> list[Shard]: ...

    def committed(self, shards: Collection[Shard]) -> dict[Shard, int]:
        """The group's offsets, or 0. Leaves out a shard whose offset is in an open transaction."""

    def set_by_others(self, shards: Collection[Shard]) -> dict[Shard, int]:
        """Those of the group's offsets that no series has committed, such as an operator's."""

    def ends(self, shards: Collection[Shard], stable: bool) -> dict[Shard, int]:
        """The end offsets. With `stable`, a shard ends where its first open transaction begins."""

    def offset_at(self, shard: Shard, at_ms: int) -> int: ...

    def read(self, positions: Mapping[Shard, int]) -> None: ...

    def watch(self, shards: Collection[Shard]) -> None:
        """From now on, `poll` tells of aborted records in these shards and no others.

        It fetches them twice for that. A shard must be watched before it is read.
        """

    def stop_reading(self, shards: Collection[Shard]) -> None:
        """Stop fetching these shards, and drop what was fetched of them and not yet polled."""

    def poll(self, timeout_ms: int) -> dict[Shard, RecordBatch]: ...

    def last_seen_end(self, shard: Shard) -> int:
        """The end offset that the last fetch of this shard reported. It costs no request."""

    def announce(self, value: bytes) -> None:
        """Append to `members`, outside any transaction. It may be lost."""

    def begin(self) -> None: ...

    def label(self, tag: bytes) -> None:
        """Give this `TAG_HEADER` to all that is written from now on."""

    def write(self, records: Iterable[Outgoing]) -> None: ...

    def write_envelopes(self, envelopes: Mapping[Shard, Sequence[bytes]]) -> None: ...

    def write_rows(self, topic: str, rows: Mapping[int, Sequence[Change]]) -> None: ...

    def send_offsets(self, offsets: Mapping[Shard, int], membership: object) -> None: ...

    def commit_meanwhile(self) -> None:
        """Begin the commit, and return. `commit` must still follow, and waits for the result."""

    def commit(self) -> dict[Shard, int]:
        """Commit, and return the offset after the last row or envelope of each shard written."""

    def abort(self) -> None:
        """Have Kafka take all that was written, and then abort."""


class Store(Protocol):
    """A node's local copy of its partitions' rows. The changelog can always rebuild it."""

    def backing(self, partition: int) -> Backing: ...

    def checkpoint(self, partition: int) -> Checkpoint | None: ...

    def write(
        self, rows: Mapping[int, Sequence[Change]], checkpoints: Mapping[int, Checkpoint]
    ) -> None:
        """Write rows and checkpoints atomically. A crash may lose the latest writes."""

    def wipe(self, partition: int) -> None: ...

    def destroy(self) -> None:
        """Delete everything, and go on as an empty store."""
