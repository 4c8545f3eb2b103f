"""Moves an app to a new partition count.

It writes a new epoch of `commands` and `changelog`, and switches to it last. The old epoch is only
read, and every attempt takes an epoch of its own, so one that is killed can simply be run again.
"""

import dataclasses
import time
from collections import defaultdict
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from msgspec.structs import replace

from tidegate.processors.partition import Partition
from tidegate.processors.rehoming import rehome
from tidegate.schemas.commands import Command
from tidegate.schemas.effects import load_commands
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.stored import Tagged, envelopes
from tidegate.topology.engine.assigned import LostInput
from tidegate.topology.engine.transaction import BASE_KEY, NOT_COMMANDS, BaseRow, open_envelope
from tidegate.topology.kafka import clients, provision
from tidegate.topology.kafka.members import live_members
from tidegate.topology.offline import Offline, Progress, open_offline
from tidegate.topology.roster import SILENCE_MS
from tidegate.topology.settings import Settings
from tidegate.topology.topics import PER_EPOCH, Layout, topic_name, topic_specs

_BASE_ROWS_AT_ONCE = 200


@dataclasses.dataclass(frozen=True)
class Repartitioned:
    before: int
    partitions: int
    rows: int
    commands: int
    unused_topics: list[str]  # of earlier epochs, which may now be deleted


def repartition(
    app_name: str, settings: Settings, partitions: int, progress: Progress | None = None
) -> Repartitioned:
    """The public topics keep their partitions. `settings.state_dir` is used as work space."""
    if partitions < 1:
        raise ConfigError(f"partitions is {partitions}; it must be at least 1")
    _refuse_running_nodes(app_name, settings)
    with open_offline(app_name, settings, progress) as app:
        old = app.layout
        if old.moving_to is None and _is_laid_out(app, partitions):
            return Repartitioned(partitions, partitions, 0, 0, _unused(app, app_name, old.epoch))
        epoch = _free_epoch(app, app_name)
        moving = replace(old, moving_to=epoch)
        new = replace(old, epoch=epoch, partitions=partitions, moving_to=None)
        _create_epoch(app, app_name, settings, new)
        provision.write_layout(app_name, settings, moving)
        _wait_until_alone(app_name, settings)
        app.restore()
        writer = _EpochWriter(app_name, settings, new)
        writer.copy(app, _unread_commands(app, settings.accept_lost_input))
        if provision.read_layout(app.admin, app_name, settings) != moving:
            raise ConfigError("another repartition of this app has begun; let that one finish")
        provision.write_layout(app_name, settings, new)
        unused = _unused(app, app_name, epoch)
        return Repartitioned(old.partitions, partitions, writer.rows, writer.commands, unused)


def _refuse_running_nodes(app_name: str, settings: Settings) -> None:
    clients.connect(settings)
    if nodes := live_members(app_name, settings).nodes:
        raise ConfigError(
            f"{', '.join(f'{node.id} on {node.host}' for node in nodes)} is running; stop all "
            f"nodes first. A killed one counts as running for {SILENCE_MS // 1000} s"
        )


def _is_laid_out(app: Offline, partitions: int) -> bool:
    found = provision.describe(app.admin, [app.reader.names[short] for short in PER_EPOCH])
    counts = {app.layout.partitions, *(len(topic.partitions) for topic in found.values())}
    return counts == {partitions}


def _free_epoch(app: Offline, app_name: str) -> int:
    epoch = (app.layout.moving_to or app.layout.epoch) + 1
    while provision.describe(app.admin, [topic_name(app_name, each, epoch) for each in PER_EPOCH]):
        epoch += 1
    return epoch


def _create_epoch(app: Offline, app_name: str, settings: Settings, new: Layout) -> None:
    """Before anything is marked, so that a count which Kafka refuses changes nothing."""
    if "commands" not in settings.retention:
        name = app.reader.names["commands"]
        kept_ms = int(provision.read_configs(app.admin, [name])[name]["retention.ms"])
        settings = dataclasses.replace(
            settings, retention={"commands": None if kept_ms < 0 else kept_ms}
        )
    specs = [spec for spec in topic_specs(app_name, settings, new) if spec.short in PER_EPOCH]
    provision.create(app.admin, specs, settings)
    provision.check_topics(app.admin, specs)


def _wait_until_alone(app_name: str, settings: Settings) -> None:
    """On seeing the mark, workers send their last reports, and a node that just started stops."""
    deadline = time.monotonic() + 4 * SILENCE_MS / 1000
    while (members := live_members(app_name, settings)).nodes or members.workers:
        if time.monotonic() > deadline:
            raise ConfigError("nodes or workers are still at work; stop them and run this again")
        time.sleep(0.2)


def _unused(app: Offline, app_name: str, epoch: int) -> list[str]:
    names = [topic_name(app_name, short, each) for each in range(1, epoch) for short in PER_EPOCH]
    return sorted(provision.describe(app.admin, names)) if names else []


def _unread_commands(app: Offline, accept_lost: bool) -> list[list[Command]]:
    count, ends = app.layout.partitions, app.settled_ends("commands")
    starts, committed = app.reader.starts(ends), app.reader.committed(ends)
    positions = {}
    for shard, start in starts.items():
        reached = Partition(shard[1], count, app.store.backing(shard[1])).offset
        if max(reached, committed.get(shard, 0)) < start and not accept_lost:
            raise LostInput(
                f"unread commands of partition {shard[1]}, before offset {start}, were deleted; "
                "run this again with --accept-lost-input to go on without them"
            )
        positions[shard] = max(reached, start)
    unread: list[list[Command]] = [[] for _ in range(count)]
    for number, batch in app.read("commands", positions, ends):
        for record in batch.records:
            if record.key not in NOT_COMMANDS:
                unread[number] += open_envelope(load_commands, record.value) or ()
    return unread


class _EpochWriter:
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
        self.rows = self.commands = 0

    def copy(self, app: Offline, unread: list[list[Command]]) -> None:
        backings = [app.store.backing(number) for number in range(app.layout.partitions)]
        base: defaultdict[int, list[Tagged]] = defaultdict(list)
        commands: defaultdict[int, list[Tagged]] = defaultdict(list)
        with provision.asking("write the new epoch"):
            for number, item in rehome(list(backings), unread, self._partitions):
                if isinstance(item, Command):
                    commands[number].append(item)
                    self.commands += 1
                    continue
                self._produce("changelog", number, *item)
                self.rows += 1
                base[number].append(BaseRow(*item))
                if len(base[number]) == _BASE_ROWS_AT_ONCE:
                    self._append(number, BASE_KEY, base.pop(number))
            for number in range(self._partitions):
                self._append(number, BASE_KEY, base[number])
                self._append(number, None, commands[number])
            self._producer.flush()
            if self._errors:
                raise KafkaException(self._errors[0])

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
