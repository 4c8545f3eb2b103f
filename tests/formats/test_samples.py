"""Today's code reads what each released format left behind, and finishes its work."""

import json
from collections import Counter
from contextlib import closing
from hashlib import sha256
from itertools import chain
from types import SimpleNamespace

import pytest

from tests.formats import make_sample, story
from tests.formats.app import make_app
from tests.formats.sample import FORMATS, ORIGIN, Sample
from tests.formats.specimens import by_name, specimen_of, stored_classes
from tests.support.processes import Deployment
from tidegate.processors.partition import Partition
from tidegate.processors.rehoming import rehome
from tidegate.processors.store import Tables
from tidegate.processors.tables import rows_of
from tidegate.schemas.asks import Ask, load_ask, load_asks
from tidegate.schemas.codecs import read_back
from tidegate.schemas.commands import Command, Resend, WorkerGone
from tidegate.schemas.durations import instant_ms
from tidegate.schemas.effects import load_command, load_commands
from tidegate.schemas.errors import ConfigError, FormatError
from tidegate.schemas.keys import EVERYWHERE
from tidegate.schemas.stored import FORMAT, Loader, dump
from tidegate.schemas.tasks import AnyNotice, Notice
from tidegate.simulation.engine import SimulationEngine
from tidegate.topology.engine.restore import Restore
from tidegate.topology.kafka.layouts import parse_layout
from tidegate.topology.memory import MemoryBacking
from tidegate.topology.ports import Fetched, RecordBatch
from tidegate.topology.store import RocksStore
from tidegate.topology.upgrade.migration import CONVERTERS

# Classes and fields whose names are not stored.
RENAMED = {
    "listing.Page": "pages.Page",
    "starts.Start": "starts.RoutedStart",
    "starts.Event": "starts.RoutedEvent",
    "rows.Desk": "rows.SeenRequest",
    "rows.Slot": "rows.SingletonKey",
    "topics.Layout.lanes": "task_partitions",
    "rows.Meta.lanes": "wanted",  # a migration builds this row anew
    "desk": "seen_at",
}
DROPPED = {"rows.Fate.cancel"}  # a cancel that was kept for a start yet to be sent
RELEASED = {1: "12f240474919d75e963d8c671851cb6f62f547a64f59debc879b8a9cbc150d55"}
NUMBERS = range(story.PARTITIONS)
TABLES = Tables(MemoryBacking(), 0).tables()


@pytest.fixture(params=FORMATS)
def sample(request):
    return Sample(request.param)


@pytest.fixture
def store(sample, tmp_path):
    with closing(RocksStore(sample.unpack_store(tmp_path / "store"), ORIGIN)) as store:
        yield store


def opened(sample, store):
    """Each partition's rows, and the unread commands and asks, in today's format."""
    backings = [store.backing(number) for number in NUMBERS]
    commands, asks = ([it.value for it in sample.records(topic)] for topic in ("commands", "asks"))
    if sample.version == FORMAT:
        state = SimpleNamespace(commands=load_commands, asks=load_asks)
    else:
        state = CONVERTERS[sample.version](backings)
    unread = [[Resend(it.about, dump(it)) for each in asks for it in state.asks(each)]]
    unread += map(state.commands, commands)
    if sample.version == FORMAT:
        values = {it.key: it.value for it in sample.records("history")}
        rows = [[(key, values.get(key, it)) for key, it in rows_of(each)] for each in backings]
        return rows, unread
    moved = state.readdressed(unread, make_app().catalog)
    return [list(moved.rows_in(each)) for each in state.backings], moved.unread


@pytest.mark.parametrize("version", RELEASED)
def test_a_released_sample_never_changes(version):
    files = sorted(Sample(version).folder.iterdir())
    assert sha256(b"".join(each.read_bytes() for each in files)).hexdigest() == RELEASED[version]


def test_the_sample_has_every_kind_of_row_and_unread_work():
    sample = Sample(FORMAT)
    assert {chr(each.key[0]) for each in sample.records("changelog")} == set(TABLES)
    assert {each.topic for each in sample.records()} >= {"meta", "commands", "asks", "outcomes"}


def test_the_store_opens_with_the_changelogs_rows_and_each_can_be_read(sample, store):
    stored = [(number, *row) for number in NUMBERS for row in rows_of(store.backing(number))]
    assert stored == [each[1:] for each in sample.records("changelog")]
    assert sum(store.checkpoint(number).offset for number in NUMBERS) == len(stored)
    converted = [row for each in opened(sample, store)[0] for row in each]
    assert not Counter(key[:9] for _, key, _ in stored) - Counter(key[:9] for key, _ in converted)
    for key, value in converted:
        assert TABLES[chr(key[0])].load(value) is not None


def rebuild_lanes(backings):
    """As the copy into the next epoch does."""
    moved = [it for it in rehome(backings, [], len(backings)) if isinstance(it[1], tuple)]
    for backing in backings:
        backing.write([(key, None) for key in backing.rows if key[:1] == b"R"])
    for number, row in moved:
        if row[0][:1] in b"R^%&":
            backings[number].write([row])


def test_the_stores_work_is_finished_in_virtual_time(sample, store):
    catalog, records = make_app().catalog, sample.outputs()
    backings = [MemoryBacking() for _ in NUMBERS]
    rows, unread = opened(sample, store)
    for number in NUMBERS:
        backings[number].write(rows[number])
    if sample.version < FORMAT:
        rebuild_lanes(backings)

    def publish(record):
        records.append(read_back(record))

    began_ms = instant_ms(story.BEGAN) + 1
    engine = SimulationEngine(
        catalog, story.PARTITIONS, began_ms, publish, execute=True, run_for=None
    )
    with closing(engine):
        node = engine.node
        node.load(backings)
        for each, log in zip(sample.records("commands")[::-1], unread[::-1], strict=False):
            node.effects.commands[each.partition][:0] = log
        for command in chain(*unread[: -len(sample.records("commands"))]):
            node.effects.send(command)
        for worker in list(node.partitions[0].workers()):
            node.effects.broadcast(WorkerGone(EVERYWHERE, worker, False))
        engine.deploy(catalog)
        engine.start_worker(catalog, 100)
        make_sample.feed(engine, story.afterwards(records))
        engine.advance(began_ms + 60_000)
    story.check_ending(records)


def test_a_node_and_a_worker_finish_the_work_from_the_topics(sample, brokers, tmp_path):
    with Deployment(brokers, tmp_path, story.PARTITIONS) as deployment:
        sample.publish(deployment)
        sample.finish(deployment)


def class_of(specimen):
    return RENAMED.get(specimen["class"], specimen["class"])


def test_the_stored_classes_are_those_of_the_sample():
    today = [specimen_of(*each) for each in sorted(stored_classes().items())]
    advice = "raise FORMAT or, if no release has it, run make_sample --overwrite"
    assert json.loads(json.dumps(today)) == Sample(FORMAT).specimens(), advice


def test_each_specimen_reads_as_the_same_class_with_the_same_fields(sample):
    classes = stored_classes()
    unions = {Command: load_command, Ask: load_ask, Notice: Loader(AnyNotice)}
    for specimen in sample.specimens():
        kind = classes[class_of(specimen)]
        load = next((it for base, it in unions.items() if issubclass(kind, base)), Loader(kind))
        value = load(bytes([FORMAT]) + bytes.fromhex(specimen["bytes"])[1:])
        assert type(value) is kind
        assert_only_appended(specimen["fields"], by_name(value), specimen["class"])


def assert_only_appended(then, now, where):
    if isinstance(then, dict):
        then = {
            RENAMED.get(f"{where}.{name}", RENAMED.get(name, name)): value
            for name, value in then.items()
            if f"{where}.{name}" not in DROPPED
        }
        assert list(now)[: len(then)] == list(then), where
        for name in then:
            assert_only_appended(then[name], now[name], f"{where}.{name}")
    elif isinstance(then, list):
        for pair in zip(then, now, strict=True):
            assert_only_appended(*pair, where)
    else:
        assert now == then, where


def test_a_newer_format_is_refused_in_the_layout_the_changelog_and_the_store(sample, store):
    def newer(value):
        return bytes([FORMAT + 1]) + value[1:]

    def refused():
        return pytest.raises(FormatError, match=f"format {FORMAT + 1}.*upgrade Tidegate")

    with refused():
        parse_layout(newer(sample.records("meta")[0].value), "sample.meta")
    rows = [(it.key, newer(it.value)) for it in sample.records("changelog") if it.partition == 0]
    end, began_ms = store.checkpoint(0)
    with refused():
        restore = Restore(store, 0, 0, end + 1, began_ms, 1000)
        restore.take(RecordBatch([Fetched(end, *rows[0], 0)]), began_ms)
    store.write({0: rows}, {})
    with refused():
        Partition(0, story.PARTITIONS, store.backing(0))


def test_a_restore_passes_over_no_row_of_an_older_format(store):
    [(_, _, key, value), *_] = Sample(1).records("changelog")
    end, began_ms = store.checkpoint(0)
    with pytest.raises(ConfigError, match="has format 1"):
        restore = Restore(store, 0, 0, end + 1, began_ms, 1000)
        restore.take(RecordBatch([Fetched(end, key, value, 0)], end + 1), began_ms)
    assert store.checkpoint(0).offset == end


def test_a_sample_is_not_overwritten_by_accident():
    before = Sample(FORMAT).store_path.read_bytes()
    with pytest.raises(SystemExit, match="--overwrite"):
        make_sample.main([])
    assert Sample(FORMAT).store_path.read_bytes() == before
