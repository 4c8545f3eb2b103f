"""Copies an app's state into a new epoch, in today's format.

1. *Close* the old state, by writing its layout again under today's version byte. Older nodes and
   workers cannot read that, so they stop, and refuse to start.
2. Once they have gone, copy the rows, the unread commands and the unread asks to new topics.
3. *Offer* the copy, by a record on `meta` with a key of its own.
4. Make the first offer on that topic the layout.

Invariants:

- The old state is only read, and does not change once it is closed. Every copy is thus the same.
- Each attempt writes topics of its own, so one that is killed at any point leaves nothing to mend.
- All who get as far as step 4 write the same layout, also an attempt that was frozen meanwhile.
- Inputs are not touched. They wait behind the group's offsets.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from tidegate.schemas.asks import AnyAsk
from tidegate.schemas.commands import Command, Resend
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import FormatError
from tidegate.schemas.stored import FORMAT, dump
from tidegate.topology import epochs
from tidegate.topology.kafka import inquiries, layouts
from tidegate.topology.kafka.members import live_members
from tidegate.topology.offline import PATIENCE_SECONDS, Offline, Progress, attach
from tidegate.topology.ports import Interrupted, Shard
from tidegate.topology.settings import Settings
from tidegate.topology.state_dir import StateDir
from tidegate.topology.topics import INTAKE, Layout, topic_name
from tidegate.topology.upgrade import format_1

T = TypeVar("T")

CONVERTERS = {1: format_1.State}
_OFFER = b"migrated/%d/" % FORMAT

log = logging.getLogger("tidegate.node")


def migrate(
    admin: AdminClient, catalog: Catalog, settings: Settings, folder: StateDir, progress: Progress
) -> None:
    """Does what is left to do. `progress` may raise, to give up."""
    app_name = catalog.name
    old = layouts.read_layout(admin, app_name, settings)
    if old is None or old.format == FORMAT:
        return
    if _first_offer(app_name, settings) is None:
        log.info("migrating the state of %r from format %d to %d", app_name, old.format, FORMAT)
        with attach(admin, app_name, settings, old, folder, progress) as app:
            new = _copy(app, catalog, settings)
        layouts.write_layout(app_name, settings, new, _OFFER + b"%d" % new.epoch)
    chosen = _first_offer(app_name, settings)
    assert chosen is not None
    if (current := layouts.read_layout(admin, app_name, settings)) and current.format < FORMAT:
        layouts.write_layout(app_name, settings, chosen)
        unused = epochs.unused(admin, app_name, chosen.epoch)
        log.info("the state is in format %d; %s may now be deleted", FORMAT, ", ".join(unused))


def _first_offer(app_name: str, settings: Settings) -> Layout | None:
    meta = layouts.read_meta(app_name, settings)
    offer = next((value for key, value in meta.items() if key.startswith(_OFFER)), None)
    return None if offer is None else layouts.parse_layout(offer, topic_name(app_name, "meta"))


def _copy(app: Offline, catalog: Catalog, settings: Settings) -> Layout:
    old, app_name = app.layout, catalog.name
    new = replace(old, format=FORMAT, epoch=epochs.next_free(app, app_name), moving_to=None)
    epochs.create(app, app_name, settings, new)
    if layouts.read_layout(app.admin, app_name, settings) != old:
        raise Interrupted("the layout has changed meanwhile")
    layouts.write_layout(app_name, settings, old)
    log.info("closed the state of format %d: older nodes and workers now refuse it", old.format)
    while (left := live_members(app_name, settings, old.format)).nodes or left.workers:
        app.progress("older nodes and workers yet to stop", len(left.nodes) + len(left.workers), 0)
        time.sleep(0.2)
    before = _progress_of_nodes(app, app_name)
    app.restore()
    state = CONVERTERS[old.format]([app.store.backing(each) for each in range(old.partitions)])
    backings = state.backings
    read = partial(_opened, state.commands)
    unread = epochs.unread_commands(app, backings, read, settings.accept_lost_input)
    asks = _unread_asks(app, before, state.asks)
    moved = state.readdressed([asks, *unread], catalog)
    epochs.EpochWriter(app_name, settings, new).copy(
        backings, moved.unread, app.progress, moved.rows_in
    )
    if _progress_of_nodes(app, app_name) != before:
        raise Interrupted("a node of the old format was still at work, unheard")
    return new


def _progress_of_nodes(app: Offline, app_name: str) -> dict[Shard, int]:
    """The changelog's ends and the inputs' offsets, once no transaction on them is open."""
    found = inquiries.describe(app.admin, [topic_name(app_name, each) for each in INTAKE])
    counts = {each: len(found[topic_name(app_name, each)].partitions) for each in INTAKE}
    inputs = [(topic, number) for topic, count in counts.items() for number in range(count)]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while len(offsets := app.reader.committed(inputs)) < len(inputs):
        if time.monotonic() > deadline:
            raise Interrupted("a transaction of an older node does not end")
        app.progress("waiting for an open transaction", len(offsets), len(inputs))
        time.sleep(0.2)
    return offsets | app.settled_ends("changelog")


def _unread_asks(
    app: Offline, committed: dict[Shard, int], convert: Callable[[bytes], list[AnyAsk]]
) -> list[Command]:
    """`asks` is no part of an epoch. Nodes pass over these records, and ask again."""
    ends = app.settled_ends("asks")
    starts = {shard: max(at, committed[shard]) for shard, at in app.reader.starts(ends).items()}
    return [
        Resend(ask.about, dump(ask))
        for _, batch in app.read("asks", starts, ends)
        for record in batch.records
        for ask in _opened(convert, record.value)
    ]


def _opened(convert: Callable[[bytes], list[T]], value: bytes | None) -> list[T]:
    try:
        return convert(value or b"")
    except FormatError as error:
        log.error("passed over an unread record that Tidegate did not write: %s", error)
        return []
