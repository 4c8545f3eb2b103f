"""Writes a new *epoch*: fresh topics `commands`, `changelog` and `history`, with all the state."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from tidegate.processors.partition import Partition
from tidegate.processors.rehoming import RowSource, rehome
from tidegate.processors.tables import Backing
from tidegate.schemas.commands import Command
from tidegate.schemas.stored import Tagged, envelopes
from tidegate.topology.engine.assigned import LostInput
from tidegate.topology.engine.history import is_history, pointer_to
from tidegate.topology.engine.transaction import BASE_KEY, NOT_COMMANDS, BaseRow, original_of
from tidegate.topology.kafka import clients, inquiries, provision
from tidegate.topology.offline import Offline, Progress
from tidegate.topology.settings import Settings
from tidegate.topology.topics import PER_EPOCH, Layout, topic_name, topic_specs

_BASE_ROWS_AT_ONCE = 200


def next_free(app: Offline, app_name: str) -> int:
    epoch = (app.layout.moving_to or app.layout.epoch) + 1
    while inquiries.describe(app.admin, [topic_name(app_name, each, epoch) for each in PER_EPOCH]):
        epoch += 1
    return epoch


def create(app: Offline, app_name: str, settings: Settings, new: Layout) -> None:
    """Before anything is marked, so that a count which Kafka refuses changes nothing."""
    if "commands" not in settings.retention:
        name = app.reader.names["commands"]
        kept_ms = int(provision.read_configs(app.admin, [name])[name]["retention.ms"])
        settings = dataclasses.replace(
            settings, retention={"commands": None if kept_ms < 0 else kept_ms}
        )
    specs = [spec for spec in topic_specs(app_name, settings, new) if spec.short in PER_EPOCH]
    provision.create(app.admin, specs, settings)
    provision.check_topics(app.admin, specs, settings)


def unused(admin: AdminClient, app_name: str, epoch: int) -> list[str]:
    """The topics of earlier epochs."""
    names = [topic_name(app_name, short, each) for each in range(1, epoch) for short in PER_EPOCH]
    return sorted(inquiries.describe(admin, names)) if names else []


def unread_commands(
    app: Offline,
    backings: Sequence[Backing],
    read: Callable[[bytes | None], list[Command] | None],
    accept_lost: bool,
) -> list[list[Command]]:
    count, ends = app.layout.partitions, app.settled_ends("commands")
    starts, committed = app.reader.starts(ends), app.reader.committed(ends)
    positions, reached = {}, {}
    for shard, start in starts.items():
        reached[shard] = Partition(shard[1], count, backings[shard[1]]).offset
        needed = min(start, app.sent.get(shard, start))
        if max(reached[shard], committed.get(shard, 0)) < needed and not accept_lost:
            raise LostInput(
                f"unread commands of partition {shard[1]}, before offset {start}, were deleted; "
                "run this again with --accept-lost-input to go on without them"
            )
        positions[shard] = max(reached[shard], start)
    found: list[dict[int, list[Command]]] = [{} for _ in range(count)]  # by offset
    for number, batch in app.read("commands", positions, ends):
        for record in [original_of(each) or each for each in batch.records]:
            if record.key not in NOT_COMMANDS and record.offset >= reached["commands", number]:
                found[number][record.offset] = read(record.value) or []
    return [[command for at in sorted(each) for command in each[at]] for each in found]


class EpochWriter:
    def __init__(self, app_name: str, settings: Settings, layout: Layout) -> None:
        self._names = {short: topic_name(app_name, short, layout.epoch) for short in PER_EPOCH}
        self._partitions = layout.partitions
        self._errors: list[KafkaError] = []
        only_errors = {"on_delivery": self._note, "delivery.report.only.error": True}
        self._producer = clients.producer(
            settings,
            {**only_errors, "message.timeout.ms": 60_000},
            tuning={"queue.buffering.max.kbytes": 64 * 1024},
        )
        self._history_ends = [0] * layout.partitions
        self.rows = self.commands = 0

    def copy(
        self,
        backings: Sequence[Backing],
        unread: list[list[Command]],
        progress: Progress,
        read: RowSource,
    ) -> None:
        base: defaultdict[int, list[Tagged]] = defaultdict(list)
        commands: defaultdict[int, list[Tagged]] = defaultdict(list)
        with inquiries.asking("write the new epoch"):
            for number, item in rehome(list(backings), unread, self._partitions, read):
                if isinstance(item, Command):
                    commands[number].append(item)
                    self.commands += 1
                    continue
                self._write_row(number, *item)
                self.rows += 1
                base[number].append(BaseRow(*item))
                if len(base[number]) == _BASE_ROWS_AT_ONCE:
                    self._append(number, BASE_KEY, base.pop(number))
                    progress("writing rows", self.rows, 0)
            for number in range(self._partitions):
                self._append(number, BASE_KEY, base[number])
                self._append(number, None, commands[number])
            self._producer.flush()
            if self._errors:
                raise KafkaException(self._errors[0])

    def _write_row(self, number: int, key: bytes, value: bytes) -> None:
        if is_history(key):
            self._produce("history", number, key, value)
            value = pointer_to(value, self._history_ends[number])
            self._history_ends[number] += 1
        self._produce("changelog", number, key, value)

    def _append(self, number: int, key: bytes | None, items: list[Tagged]) -> None:
        for envelope in envelopes(items):
            self._produce("commands", number, key, envelope)

    def _produce(self, topic: str, number: int, key: bytes | None, value: bytes) -> None:
        while not self._errors:
            try:
                return self._producer.produce(self._names[topic], value, key, number)
            except BufferError:
                self._producer.poll(0.05)
        raise KafkaException(self._errors[0])

    def _note(self, error: KafkaError | None, _: Any) -> None:
        if error is not None:
            self._errors.append(error)
