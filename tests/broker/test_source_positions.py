"""A source neither loses nor doubles records in silence, and no valid record stalls it."""

import asyncio
from contextlib import suppress
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.record import MemoryRecords
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka.admin import NewPartitions

from tests.broker.test_sources import Rig, orders
from tests.support.waiting import wait_until


@pytest.fixture
def rig(brokers, tmp_path):
    with Rig(brokers, tmp_path) as made:
        yield made


def test_a_renamed_source_stops_until_it_has_its_old_name_or_is_called_new(rig):
    rig.create()
    rig.kafka.write(rig.topic, orders([0, 1]))
    process = until_started(rig, 2, rig.start())
    wait_until(lambda: rig.committed() == [2])
    rig.stop(process)

    for since in ("beginning", "now"):
        assert rig.command(TEST_NAME="paid", TEST_SINCE=since).wait(90) == 1
    said = rig.log.read_text()
    assert said.count("name='orders'") == said.count("--new-source paid") == 2
    assert rig.numbers() == [0, 1]

    rig.stop(until_started(rig, 4, rig.command("--new-source", "paid", TEST_NAME="paid")))
    rig.kafka.write(rig.topic, orders([2]))
    until_started(rig, 5, rig.command(TEST_NAME="paid"))
    assert rig.numbers() == [0, 1, 0, 1, 2]


def until_started(rig, count, process):
    wait_until(lambda: len(rig.numbers()) >= count, 60, "the starts")
    return process


def test_records_deleted_unread_stop_a_source_until_the_loss_is_accepted(rig):
    rig.create()
    process = rig.start()
    wait_until(lambda: "reads" in rig.log.read_text())
    rig.stop(process)
    rig.kafka.write(rig.topic, orders(range(5)))
    rig.delete_before(3)

    assert rig.command().wait(90) == 1
    assert f"offsets 0 to 2 of {rig.topic} [0] were deleted" in rig.log.read_text()
    assert "--accept-lost-input" in rig.log.read_text()
    assert (rig.numbers(), rig.committed()) == ([], [0])

    process = rig.command("--accept-lost-input")
    wait_until(lambda: rig.committed() == [5])
    assert rig.numbers() == [3, 4]
    rig.stop(process)


def test_a_running_source_that_retention_overtakes_hands_on_what_it_has_and_stops(rig, tmp_path):
    rig.create()
    count, signal = 60_000, tmp_path / "go"
    rig.kafka.write(
        rig.topic, [f"wait for {signal}", *(it + " " * 100 for it in orders(range(count)))]
    )
    process = rig.start()
    wait_until(lambda: "waits at" in rig.log.read_text())
    rig.delete_before(count)
    signal.touch()

    assert process.wait(60) == 1
    [reached] = rig.committed()
    assert rig.numbers() == list(range(reached - 1))
    assert f"offsets {reached} to {count - 1} of {rig.topic} [0]" in rig.log.read_text()


def test_expired_markers_and_aborted_records_are_no_loss_nor_is_a_new_partition(rig):
    rig.create()
    rig.kafka.write_transactions(rig.topic, [(orders([0]), True), (orders([-1]), False)])
    process = until_started(rig, 1, rig.start())
    wait_until(lambda: rig.committed() == [4], what="a commit past the markers")
    rig.stop(process)
    rig.delete_before(4)
    rig.kafka.admin.create_partitions([NewPartitions(rig.topic, 2)])[rig.topic].result(30)
    wait_until(lambda: len(rig.kafka.topics()[rig.topic].partitions) == 2)
    producer = rig.kafka.producer()
    for partition in (0, 1):
        producer.produce(rig.topic, orders([partition + 1])[0], partition=partition)
    producer.flush(30)

    rig.start()
    wait_until(lambda: rig.committed() == [5, 1])
    assert sorted(rig.numbers()) == [0, 1, 2]


class Latin1(str):
    def encode(self, _):
        return super().encode("latin-1")


def test_a_header_name_that_is_not_utf_8_arrives_with_a_replacement_character(rig, brokers):
    async def write(codec):
        async with AIOKafkaProducer(bootstrap_servers=brokers) as producer:
            batch = producer.create_batch()  # the compiled builder writes only UTF-8
            batch._builder = _DefaultRecordBatchBuilderPy(2, codec, 0, -1, -1, 0, 10_000)
            odd = [(Latin1("café"), b"\xff"), ("é", b"")]
            before, after = (f"{it:1000}".encode() for it in orders([2 * codec, 2 * codec + 1]))
            for value, headers in [(before, []), (None, odd), (after, [])]:
                batch.append(key=b"k", value=value, timestamp=None, headers=headers)
            await (await producer.send_batch(batch, rig.topic, partition=0))

    rig.create()
    for codec in (0, 1):  # none, and gzip
        asyncio.run(write(codec))
    until_started(rig, 4, rig.start())
    wait_until(lambda: rig.committed() == [6])
    assert rig.numbers() == [0, 1, 2, 3]
    seen = [each["payload"]["headers"] for each in rig.records("events")]
    assert seen == [repr([("caf\ufffd", b"\xff"), ("é", b"")])] * 2


def test_markers_that_compaction_has_emptied_are_passed_over(secured, tmp_path):
    def has_empty_marker():
        plain.produce(rig.topic, orders([0])[0], "k")  # the cleaner wants new records
        plain.flush(30)
        with suppress(FileNotFoundError):  # the cleaner is swapping the file
            batches = MemoryRecords(
                b"".join(map(Path.read_bytes, Path(secured.storage).glob(segments)))
            )
            while batches.has_next():
                if (batch := batches.next_batch()).is_control_batch and not list(batch):
                    return True

    with Rig(secured.unguarded, tmp_path) as rig:
        soon = {"segment_ms": "1", "delete_retention_ms": "1", "min_cleanable_dirty_ratio": "0"}
        rig.kafka.create(rig.topic, cleanup_policy="compact", **soon)
        rig.create_own()
        segments = f"{rig.topic}-0/*.log"
        # The marker that fences a producer is the last of its epoch, so it is emptied but kept.
        fenced, successor = (rig.kafka.producer(transactional_id="one") for _ in range(2))
        fenced.init_transactions(30)
        fenced.begin_transaction()
        fenced.produce(rig.topic, orders([-1])[0], "k")
        fenced.flush(30)
        successor.init_transactions(30)
        plain = rig.kafka.producer()
        wait_until(has_empty_marker, 90)
        rig.kafka.write_transactions(rig.topic, [(orders([-1]), False), (orders([1000]), True)])

        rig.start()
        rig.wait_for([1000])
        assert -1 not in rig.numbers() and "failed with" not in rig.log.read_text()
