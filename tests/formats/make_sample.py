"""Writes the sample of today's format: `python -m tests.formats.make_sample`.

A released sample stands for users' data, and never changes. If a test of it fails, mend the code
or raise `FORMAT` and write a migration.
"""

import argparse
import copy
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

from tests.formats import story
from tests.formats.app import make_app
from tests.formats.sample import ORIGIN, Record, Sample
from tests.formats.specimens import specimen_of, stored_classes
from tidegate.processors import tally
from tidegate.processors.controls import lobby
from tidegate.processors.events import join
from tidegate.processors.history import bundles
from tidegate.processors.partition import Partition
from tidegate.processors.permits import counter
from tidegate.processors.requests import inbox
from tidegate.processors.tickets import first_ticket
from tidegate.schemas.asks import Deferred
from tidegate.schemas.codecs import Codec
from tidegate.schemas.commands import Defer, Publish, ReleaseSingleton, ReserveSingleton, ServeLobby
from tidegate.schemas.durations import instant_ms
from tidegate.schemas.keys import (
    digest,
    event_bucket,
    new_run_id,
    partition_of,
    singleton_bucket,
    workflow_address,
)
from tidegate.schemas.limits import LATEST_MS
from tidegate.schemas.source_marks import SourceMark, position_of
from tidegate.schemas.starts import RoutedEvent
from tidegate.schemas.stored import FORMAT, dump
from tidegate.simulation.engine import SimulationEngine
from tidegate.topology.engine.history import HistoryTopic
from tidegate.topology.engine.transaction import Transaction
from tidegate.topology.memory import MemoryBacking
from tidegate.topology.ports import Checkpoint
from tidegate.topology.store import RocksStore
from tidegate.topology.topics import META_KEY, Layout
from tidegate.worker import errors


def feed(engine, inputs):
    for topic, value in inputs:
        engine.feed(topic, None, json.dumps(value).encode())


def play():
    """A node that was stopped in mid-flight, with all that it has published among its effects."""
    catalog, published = make_app(later=False).catalog, []
    began_ms = instant_ms(story.BEGAN)
    engine = SimulationEngine(
        catalog, story.PARTITIONS, began_ms, published.append, execute=True, run_for=None
    )
    engine.start_worker(catalog, 100)
    for each in story.SETTLED:
        # One holder gets a row of its own, as if its bucket had many.
        own = 0 if each[1].get("id") == "outside" else counter.OWN_HOLDERS
        # One ended run stays on the node, as if it were too large to move.
        pack = Mock(return_value=None) if each[1].get("id") == "allowed" else bundles._pack
        with (
            patch.object(counter, "OWN_HOLDERS", own),
            patch.object(inbox, "INLINE_BYTES", 0),
            patch.object(bundles, "_pack", pack),
        ):
            feed(engine, [each])
            engine.settle()
    engine.drain_worker(next(iter(engine.workers)))  # its step hangs, so it keeps that run
    engine.settle()
    feed(engine, story.UNSERVED)
    start = (workflow_address("unheard"), "unheard", LATEST_MS, "id", None, began_ms)
    deferred = Deferred(*start, b'{"workflow": "unheard", "id": "id"}', topic="starts")
    engine.node.effects.send(Defer(deferred.about, dump(deferred), ""))
    from_source = RoutedEvent("unheard", None, b"{}", began_ms, 1000, "id")
    mark = SourceMark(digest("source"), position_of(0, 1), position_of(0, 0))
    engine.node.effects.send(Publish(event_bucket("unheard", None), from_source, mark))
    engine.settle()
    node = engine.node
    reopening = _close_a_key(node)
    with patch.object(tally, "MOST_UNFOLDED", 0):
        node.flush()

    [run_id] = [it.run_id for it in published if getattr(it, "start_id", "") == "signalled"][:1]
    late = story.control("signal", run_id=run_id, name="late", payload={"n": 11})
    feed(engine, [*story.IN_FLIGHT, late])
    too_early = RoutedEvent("stop", "doomed", b"{}", 0, 1000)  # it is caught in mid-offer
    node.effects.send(Publish(event_bucket("stop", "doomed"), too_early))
    with patch.object(join, "_MOST_OFFERS", 1):
        _take_one_hop(node)
    feed(engine, story.UNREAD)
    for command in reopening:
        node.effects.send(command)
    node.effects.records[:0] = published
    stopped = copy.copy(node)  # closing would work off what is unread
    node.load([MemoryBacking() for _ in node.backings])
    engine.close()
    return stopped


def _close_a_key(node):
    """With a job in its lobby. Gives the commands that will undo both."""
    key = singleton_bucket("unheard", None)
    ticket = first_ticket(new_run_id(key, node.now_ms, 1, False))
    turn = node._enter(partition_of(key, story.PARTITIONS)).turn
    turn.closed_keys.put(key, True)
    lobby.on_reserve(turn, ReserveSingleton(key, ticket))
    return [ReleaseSingleton(key, ticket), ServeLobby(key, opens=True)]


def _take_one_hop(node):
    """With a budget of one command, all that follows from it is left in the store."""
    waiting = dict(node.effects.commands)
    node.effects.commands.clear()
    for number, commands in waiting.items():
        partition = Partition(number, story.PARTITIONS, node.backings[number], budget=1)
        partition.open(node.now_ms, node.effects)
        for command in commands:
            partition.apply(command)
        node.backings[number].write(partition.end(0))


def write(sample):
    node, layout = play(), Layout.first(story.PARTITIONS)
    rows = {number: sorted(each.rows.items()) for number, each in enumerate(node.backings)}
    empty_log = Mock(ends=lambda shards, stable: dict.fromkeys(shards, 0))
    history = HistoryTopic(empty_log).divert(rows)
    transaction = Transaction(story.PARTITIONS)
    transaction.effects = node.effects
    envelopes = transaction.envelopes(layout)
    sample.folder.mkdir(exist_ok=True)
    sample.write_records(
        [
            Record("meta", 0, META_KEY, dump(layout)),
            *(Record("changelog", number, *row) for number in rows for row in rows[number]),
            *(Record("history", number, *row) for number in history for row in history[number]),
            *(Record(*shard, None, it) for shard in envelopes for it in envelopes[shard]),
            *(each[:4] for each in transaction.outgoing(Codec("sample"), layout)),
        ]
    )
    with TemporaryDirectory() as folder:
        store = RocksStore(Path(folder), ORIGIN)
        store.write(rows, {number: Checkpoint(len(rows[number]), node.now_ms) for number in rows})
        store.close()
        sample.pack_store(Path(folder))
    sample.write_specimens([specimen_of(*each) for each in sorted(stored_classes().items())])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--overwrite", action="store_true", help="for a format not yet released")
    options, sample = parser.parse_args(arguments), Sample(FORMAT)
    if sample.folder.exists() and not options.overwrite:
        sys.exit(f"format {FORMAT} has a sample; if no release has that format, pass --overwrite")
    cut, root = errors._cut, f"{Path(__file__).parents[2]}/"
    # So that no traceback tells where the sample was made.
    with patch.object(errors, "_cut", lambda text, most: cut(text.replace(root, ""), most)):
        write(sample)


if __name__ == "__main__":
    main()
