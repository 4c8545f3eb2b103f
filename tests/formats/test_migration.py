"""The move from format 1 on a real broker: who may begin it, and that nothing can spoil it."""

import logging
import random
import threading
import time
from contextlib import contextmanager

import pytest

from tests.formats import story
from tests.formats.app import make_app
from tests.formats.sample import Sample
from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.stored import FORMAT, dump
from tidegate.topology import epochs
from tidegate.topology.kafka import clients, inquiries, layouts, provision
from tidegate.topology.replay import replay
from tidegate.topology.roster import Goodbye, NodeBeat
from tidegate.topology.state_dir import StateDir
from tidegate.topology.store import RocksStore
from tidegate.topology.topics import META_KEY
from tidegate.topology.upgrade.migration import migrate
from tidegate.worker.link import Worker

SAMPLE = Sample(1)


class Killed(BaseException):
    pass


@pytest.fixture
def old(brokers, tmp_path):
    with Deployment(brokers, tmp_path, story.PARTITIONS) as deployment:
        SAMPLE.publish(deployment)
        yield deployment


def attempt(old, disk="a"):
    settings = old.settings(disk)
    with StateDir(settings.state_dir) as folder:
        migrate(
            clients.connect(settings), make_app(old.name).catalog, settings, folder, lambda *_: None
        )


def layout(old):
    return layouts.read_layout(clients.connect(old.settings()), old.name, old.settings())


@contextmanager
def at_a_write(name, count, side, then):
    """Calls `then` before or after the nth write of this kind."""
    owner = {"create": provision, "write_layout": layouts, "write": RocksStore}.get(name)
    owner, left = owner or epochs.EpochWriter, [count]
    real = getattr(owner, name)

    def write(*args):
        left[0] -= 1
        if (left[0], side) == (0, "before"):
            then(*args)
        result = real(*args)
        if (left[0], side) == (0, "after"):
            then(*args)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, write)
        yield


def die(writer, *_):
    if isinstance(writer, epochs.EpochWriter):
        writer._producer.flush()  # half a copy is worse than none
    raise Killed


@pytest.mark.parametrize("seed", range(3))
def test_the_work_is_finished_after_migrations_that_are_killed_at_drawn_points(old, seed):
    """The layout is written to close the old state, to offer a copy, and to switch to it."""
    rng, sides = random.Random(seed), ("before", "after")
    rows = len(SAMPLE.records("changelog"))
    early = [("create", 1), ("write", rng.randint(1, 3)), *[("_produce", rng.randint(1, rows))] * 2]
    points = [(*each, rng.choice(sides)) for each in rng.sample(early, 3)]
    points.insert(rng.randrange(3), ("write_layout", 1, "after"))
    points.append(
        [("write_layout", 2, "before"), ("write_layout", 2, "after"), ("write_layout", 3, "after")][
            seed
        ]
    )
    for number, point in enumerate(points):
        with pytest.raises(Killed), at_a_write(*point, die):
            attempt(old, f"disk-{number}" if point[0] == "write" else "a")
    SAMPLE.finish(old)
    assert replay(old.name, old.settings("replayed"), "commands").rows


def test_a_migration_that_was_frozen_does_not_undo_the_one_that_overtook_it(old):
    def overtake(*_):
        attempt(old, "b")
        SAMPLE.finish(old, old.thread_node("b", make_app(old.name)))
        chosen.append(layout(old))

    chosen = []
    with at_a_write("write_layout", 2, "before", overtake):
        attempt(old)
    assert [layout(old)] == chosen and (chosen[0].format, chosen[0].epoch) == (FORMAT, 3)


@contextmanager
def older_node(old):
    """Its heartbeats, as the release sends them."""
    stop, producer = threading.Event(), old.kafka.producer()

    def announce(beat):
        producer.produce(old.topic("members"), b"\x01" + dump(beat)[1:])
        producer.flush(30)

    def beat():
        announce(NodeBeat("node-old", "ancient", int(time.time() * 1000), "f", 1, [0], [], {}))

    beat()
    thread = threading.Thread(target=lambda: [beat() for _ in iter(lambda: stop.wait(0.5), True)])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        announce(Goodbye("node-old"))


def test_new_nodes_wait_until_the_last_older_one_has_gone_and_then_one_migrates(old, caplog):
    caplog.set_level(logging.INFO, "tidegate")
    app, before = make_app(old.name), layouts.read_meta(old.name, old.settings())

    def reasons():
        return [each for each in caplog.messages if "node-old on ancient" in each]

    with older_node(old):
        nodes = [old.thread_node(disk, app) for disk in "abc"]
        wait_until(lambda: len(reasons()) == 3 == len(old.members().nodes), 60, "their reasons")
        assert [each.node.problem for each in nodes] == [None] * 3
        nodes.pop(0).stop()
        worker = Worker(app.catalog, old.settings())
        with pytest.raises(inquiries.NoAnswer, match="from format 1, which a new node makes"):
            worker._open(clients.connect(old.settings()), "w")
        assert worker.problem is None
        with pytest.raises(ConfigError, match="start a node of this release first"):
            replay(old.name, old.settings("replayed"))
        assert layouts.read_meta(old.name, old.settings()) == before
    nodes[1].ready()
    SAMPLE.finish(old, nodes[0])
    assert layout(old).epoch == 2 and not old.kafka.topics(old.topic("changelog.3"))


def test_status_shows_the_older_node_and_the_one_that_awaits_the_migration(old):
    with older_node(old):
        old.thread_node(app=make_app(old.name))
        wait_until(lambda: old.members().nodes, 60, "its heartbeat")
        (status := old.command("status", "--timeout", "1")).wait()
    assert "ancient" in status.output and "awaiting the migration" in status.output


def test_the_old_state_is_closed_to_the_release_before_it_is_copied(old):
    with pytest.raises(Killed), at_a_write("_produce", 1, "before", die):
        attempt(old)
    assert layouts.read_meta(old.name, old.settings())[META_KEY][0] == FORMAT
    assert layout(old).format == 1
