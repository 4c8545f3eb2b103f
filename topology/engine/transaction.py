"""What one transaction holds, and its form as Kafka records."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from tidegate.processors.tables import Change
from tidegate.schemas.asks import AnyAsk
from tidegate.schemas.codecs import Codec, tenant_headers
from tidegate.schemas.commands import WorkerGone, WorkerLeaving
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import FormatError
from tidegate.schemas.keys import EVERYWHERE, partition_of
from tidegate.schemas.records import TOPIC_OF, kafka_key
from tidegate.schemas.stored import FORMAT, Loader, NewerFormat, Tagged, dump, envelopes
from tidegate.schemas.tasks import PADDING
from tidegate.topology.engine.turn_log import TurnLog
from tidegate.topology.ports import BY_KEY, Fetched, Outgoing, Shard
from tidegate.topology.topics import Layout

# Commands have no key. These two kinds of record lie among them, for replay only.
TURN_KEY = b"turn"
BASE_KEY = b"base"  # rows that a repartition brought, which the changelog may since have compacted
NOT_COMMANDS = (TURN_KEY, BASE_KEY)
_COPY_KEY = (
    b"copy of "  # with an offset: commands that were torn off there, and count as lying there
)

T = TypeVar("T")


class BaseRow(Tagged):
    key: bytes
    value: bytes


load_base: Loader[list[BaseRow]] = Loader(list[BaseRow])


class Transaction:
    def __init__(self, partitions: int) -> None:
        self.effects = Effects(partitions)
        self.offsets: dict[Shard, int] = {}
        self.rows: dict[int, list[Change]] = {}  # of each partition that took a turn
        self.turn_logs: dict[int, TurnLog] = {}
        self.direct: dict[int, bytes] = {}
        self.late_ms: list[int] = []
        self.began_ticks_ms: int | None = None  # None for one that is no part of regular work
        self._leaving: defaultdict[int, list[WorkerLeaving]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self.offsets or self.effects)

    def take_runs_from(self, worker: str, number: int, *, crashed: bool) -> None:
        self._leaving[number].append(WorkerLeaving(EVERYWHERE, worker))
        self.effects.commands[number].append(WorkerGone(EVERYWHERE, worker, crashed))

    def outgoing(self, codec: Codec, layout: Layout) -> list[Outgoing]:
        """The public records, the turns' logs and what goes to workers."""
        effects, write = self.effects, codec.write
        records: list[Outgoing] = [
            (TOPIC_OF[type(it)], BY_KEY, kafka_key(it).encode(), write(it), tenant_headers(it))
            for it in effects.records
        ]
        for number, turn in self.turn_logs.items():
            records.append(("commands", number, TURN_KEY, dump(turn), None))
        for worker, notices in effects.notices.items():
            number, key = layout.task_partition_of(worker), worker.encode()
            records += [("tasks", number, key, each, None) for each in envelopes(notices)]
        return records

    def envelopes(self, layout: Layout) -> dict[Shard, list[bytes]]:
        """The commands and asks, which nodes read."""
        bound: dict[Shard, Sequence[Tagged]] = {
            ("commands", number): each for number, each in self.effects.commands.items()
        }
        asks: defaultdict[Shard, list[AnyAsk]] = defaultdict(list)
        for ask in self.effects.asks:
            asks["asks", partition_of(ask.about, layout.task_partitions)].append(ask)
        packed = {shard: envelopes(each) for shard, each in {**bound, **asks}.items() if each}
        for number, leaving in self._leaving.items():
            packed["commands", number][:0] = [*envelopes(leaving), *padding()]
        return packed


def padding() -> list[bytes]:
    """Records that move the end of `commands` past every `safe_below` that was given."""
    return [dump([])] * PADDING


def copy_key(offset: int) -> bytes:
    return b"%b%d" % (_COPY_KEY, offset)


def original_of(record: Fetched) -> Fetched | None:
    """If this record of `commands` is a copy, the record as it was before Kafka aborted it."""
    if record.key and (copy := re.fullmatch(_COPY_KEY + rb"(\d{1,19})", record.key)):
        return Fetched(int(copy[1]), None, record.value, record.at_ms)
    return None


def format_of(value: bytes | None) -> int | None:
    """None unless it looks like something that some release stored."""
    if value and 0 < value[0] < ord(" "):
        with suppress(msgspec.DecodeError, ValueError, TypeError, RecursionError):
            msgspec.msgpack.decode(value[1:])
            return value[0]
    return None


def open_envelope(load: Loader[list[T]], value: bytes | None) -> list[T] | None:
    """None if it is damaged. One of an older format is empty: the migration has carried it over."""
    try:
        return load(value or b"")
    except FormatError:
        version = format_of(value) or FORMAT
        if version > FORMAT:
            raise NewerFormat(version) from None
        return [] if version < FORMAT else None
