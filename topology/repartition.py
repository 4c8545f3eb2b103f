"""Moves an app to a new partition count.

It writes a new epoch of the topics that hold state, and switches to it last. The old epoch gets
no new content, and every attempt takes an epoch of its own, so a killed one can be run again.
"""

import dataclasses
import time
from functools import partial

from msgspec.structs import replace

from tidegate.processors.tables import Backing
from tidegate.schemas.effects import load_commands
from tidegate.schemas.errors import BrokerUnavailable, ConfigError
from tidegate.topology import epochs
from tidegate.topology.engine.transaction import open_envelope, padding
from tidegate.topology.kafka import clients, inquiries, layouts
from tidegate.topology.kafka.members import live_members
from tidegate.topology.offline import Offline, Progress, open_offline
from tidegate.topology.roster import SILENCE_MS
from tidegate.topology.settings import Settings
from tidegate.topology.topics import PER_EPOCH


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
            return Repartitioned(
                partitions, partitions, 0, 0, epochs.unused(app.admin, app_name, old.epoch)
            )
        epoch = epochs.next_free(app, app_name)
        moving = replace(old, moving_to=epoch)
        new = replace(old, epoch=epoch, partitions=partitions, moving_to=None)
        epochs.create(app, app_name, settings, new)
        layouts.write_layout(app_name, settings, moving)
        _wait_until_alone(app_name, settings)
        _pad_commands(app, settings)
        app.restore()
        backings: list[Backing] = [app.store.backing(number) for number in range(old.partitions)]
        read = partial(open_envelope, load_commands)
        unread = epochs.unread_commands(app, backings, read, settings.accept_lost_input)
        writer = epochs.EpochWriter(app_name, settings, new)
        writer.copy(
            backings, unread, app.progress, lambda it: app.whole_rows(it, backings.index(it))
        )
        if layouts.read_layout(app.admin, app_name, settings) != moving:
            raise ConfigError("another repartition of this app has begun; let that one finish")
        layouts.write_layout(app_name, settings, new)
        unused = epochs.unused(app.admin, app_name, epoch)
        return Repartitioned(old.partitions, partitions, writer.rows, writer.commands, unused)


def _refuse_running_nodes(app_name: str, settings: Settings) -> None:
    clients.connect(settings)
    if nodes := live_members(app_name, settings).nodes:
        raise ConfigError(
            f"{', '.join(f'{node.id} on {node.host}' for node in nodes)} is running; stop all "
            f"nodes first. A killed one counts as running for {SILENCE_MS // 1000} s"
        )


def _is_laid_out(app: Offline, partitions: int) -> bool:
    found = inquiries.describe(app.admin, [app.reader.names[short] for short in PER_EPOCH])
    counts = {app.layout.partitions, *(len(topic.partitions) for topic in found.values())}
    return counts == {partitions}


def _wait_until_alone(app_name: str, settings: Settings) -> None:
    """On seeing the mark, workers send their last reports, and a node that just started stops."""
    deadline = time.monotonic() + 4 * SILENCE_MS / 1000
    while (members := live_members(app_name, settings)).nodes or members.workers:
        if time.monotonic() > deadline:
            raise ConfigError("nodes or workers are still at work; stop them and run this again")
        time.sleep(0.2)


def _pad_commands(app: Offline, settings: Settings) -> None:
    """So that no worker's body goes ahead on a report that comes too late for the copy."""
    producer, errors = clients.producer(settings), []
    for number in range(app.layout.partitions):
        for value in padding():
            topic = app.reader.names["commands"]
            producer.produce(topic, value, None, number, lambda error, _: errors.append(error))
        producer.flush()
    if error := next(filter(None, errors), None):
        raise BrokerUnavailable(f"cannot write to {topic}: {error.str()}; run this again")
