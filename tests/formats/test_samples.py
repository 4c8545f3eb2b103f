"""Today's code reads what each released format left behind, and finishes its work."""

import json
from contextlib import closing

import pytest

from tests.formats import make_sample, story
from tests.formats.app import make_app
from tests.formats.sample import FORMATS, ORIGIN, Sample
from tests.formats.specimens import by_name, stored_classes
from tests.support.processes import Deployment
from tests.support.served_app import thread_worker
from tests.support.waiting import wait_until
from tidegate.processors.partition import Partition
from tidegate.processors.store import Tables
from tidegate.schemas.asks import Ask, load_ask, load_asks
from tidegate.schemas.codecs import Codec, read_back
from tidegate.schemas.commands import Command, WorkerGone
from tidegate.schemas.durations import instant_ms
from tidegate.schemas.effects import load_command, load_commands
from tidegate.schemas.errors import FormatError
from tidegate.schemas.keys import EVERYWHERE
from tidegate.schemas.records import OUTPUTS
from tidegate.schemas.stored import FORMAT, Loader
from tidegate.schemas.tasks import AnyNotice, Notice
from tidegate.simulation.engine import SimulationEngine
from tidegate.topology.engine.restore import Restore
from tidegate.topology.kafka.provision import parse_layout
from tidegate.topology.memory import MemoryBacking
from tidegate.topology.ports import Fetched, RecordBatch
from tidegate.topology.replay import rows_of
from tidegate.topology.store import RocksStore
from tidegate.topology.topics import topic_name

# Classes and fields whose names are not stored.
RENAMED = {
    "starts.Start": "starts.RoutedStart",
    "starts.Event": "starts.RoutedEvent",
    "rows.Desk": "rows.SeenRequest",
    "desk": "seen_at",
}
NUMBERS = range(story.PARTITIONS)
TABLES = Tables(MemoryBacking(), 0).tables()


@pytest.fixture(params=FORMATS)
def sample(request):
    return Sample(request.param)


@pytest.fixture
def store(sample, tmp_path):
    with closing(RocksStore(sample.unpack_store(tmp_path / "store"), ORIGIN)) as opened:
        yield opened


def outputs_in(sample):
    return [Codec("sample").read_output(it.topic, it.value) for it in sample.records(*OUTPUTS)]


def test_the_sample_has_every_kind_of_row_and_unread_work():
    sample = Sample(FORMAT)
    assert {chr(each.key[0]) for each in sample.records("changelog")} == set(TABLES)
    assert {each.topic for each in sample.records()} >= {"meta", "commands", "asks", "outcomes"}


def test_the_store_opens_with_the_changelogs_rows_and_each_can_be_read(sample, store):
    stored = [(number, *row) for number in NUMBERS for row in rows_of(store.backing(number))]
    assert stored == [each[1:] for each in sample.records("changelog")]
    assert sum(store.checkpoint(number).offset for number in NUMBERS) == len(stored)
    for _, key, value in stored:
        assert TABLES[chr(key[0])].load(value) is not None


def test_the_stores_work_is_finished_in_virtual_time(sample, store):
    catalog, records = make_app().catalog, outputs_in(sample)
    backings = [MemoryBacking() for _ in NUMBERS]
    for number in NUMBERS:
        backings[number].write(rows_of(store.backing(number)))

    def publish(record):
        records.append(read_back(record))

    began_ms = instant_ms(story.BEGAN)
    engine = SimulationEngine(
        catalog, story.PARTITIONS, began_ms, publish, execute=True, run_for=None
    )
    with closing(engine):
        node = engine.node
        node.load(backings)
        for each in sample.records("commands"):
            node.effects.commands[each.partition] += load_commands(each.value)
        for each in sample.records("asks"):
            node.effects.asks += load_asks(each.value)
        for worker in list(node.partitions[0].workers()):
            node.effects.broadcast(WorkerGone(EVERYWHERE, worker, False))
        engine.deploy(catalog)
        engine.start_worker(catalog, 100)
        make_sample.feed(engine, story.afterwards(records))
        engine.advance(began_ms + 60_000)
    story.check_ending(records)


def test_a_node_and_a_worker_finish_the_work_from_the_topics(sample, brokers, tmp_path):
    with Deployment(brokers, tmp_path, story.PARTITIONS) as deployment:
        app, codec, before = make_app(deployment.name), Codec("sample"), outputs_in(sample)
        deployment.create_topics()
        producer = deployment.kafka.producer()
        for topic, partition, key, value in sample.records("meta", "changelog", "commands", "asks"):
            producer.produce(topic_name(app.name, topic), value, key, partition)
        assert producer.flush(30) == 0

        def with_sample(read):
            values = [(topic, json.dumps(it).encode()) for topic in OUTPUTS for it in read(topic)]
            return before + [codec.read_output(*each) for each in values]

        with thread_worker(app, deployment.settings()):
            deployment.thread_node(app=app).ready()
            for topic, value in story.afterwards(before):
                deployment.send(topic, value)
            wait_until(lambda: story.has_ended(with_sample(deployment.seen)), 90, "every run's end")
        story.check_ending(with_sample(deployment.all_of))


def class_of(specimen):
    return RENAMED.get(specimen["class"], specimen["class"])


def test_every_stored_class_has_a_specimen():
    missing = stored_classes().keys() - set(map(class_of, Sample(FORMAT).specimens()))
    assert not missing, "run python -m tests.formats.make_sample --add-classes"


def test_each_specimen_reads_as_the_same_class_with_the_same_fields(sample):
    classes = stored_classes()
    unions = {Command: load_command, Ask: load_ask, Notice: Loader(AnyNotice)}
    for specimen in sample.specimens():
        kind = classes[class_of(specimen)]
        load = next((it for base, it in unions.items() if issubclass(kind, base)), Loader(kind))
        value = load(bytes.fromhex(specimen["bytes"]))
        assert type(value) is kind
        assert_only_appended(specimen["fields"], by_name(value), specimen["class"])


def assert_only_appended(then, now, where):
    if isinstance(then, dict):
        then = {RENAMED.get(name, name): value for name, value in then.items()}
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


def test_a_sample_is_not_overwritten_by_accident():
    before = Sample(FORMAT).store_path.read_bytes()
    with pytest.raises(SystemExit, match="--overwrite"):
        make_sample.main([])
    assert Sample(FORMAT).store_path.read_bytes() == before
