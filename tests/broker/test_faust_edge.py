import asyncio
import threading
import uuid

import pytest
from mode.threads import WorkerThread

from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate.edge.reader import FaustReader
from tidegate.topology.settings import Settings


@pytest.fixture
def kafka(brokers):
    return PlainKafka(brokers)


@pytest.fixture
def topic(kafka):
    name = uuid.uuid4().hex
    kafka.create(name, 3)
    return name


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    wait_until(lambda: not any(isinstance(each, WorkerThread) for each in threading.enumerate()))


async def until(condition):
    async with asyncio.timeout(30):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.05)


def test_a_follower_sees_only_new_committed_records_and_can_skip_ahead(brokers, kafka, topic):
    kafka.write(topic, ["old"])
    seen = []

    async def handle(message):
        seen.append(message.value)
        if message.value == b"flood" and seen.count(b"flood") == 1:
            await asyncio.to_thread(flooded.wait)
            assert await reader.skip_to_end()

    async def scenario():
        running = asyncio.create_task(reader.run())
        await until(lambda: kafka.write(topic, ["ping"]) or seen)
        transactions = [(["aborted"] * 9, False), (["kept"] * 9, True)]
        await asyncio.to_thread(kafka.write_transactions, topic, transactions)
        await until(lambda: seen.count(b"kept") == 9)
        assert set(seen) == {b"ping", b"kept"}

        await asyncio.to_thread(kafka.write, topic, ["flood"] * 50_000)
        flooded.set()
        await until(lambda: kafka.write(topic, ["last"]) or b"last" in seen)
        assert seen.count(b"flood") < 25_000
        running.cancel()
        await asyncio.wait([running])

    flooded = threading.Event()
    reader = FaustReader(Settings(brokers), [topic], handle)
    asyncio.run(scenario())


@pytest.mark.filterwarnings("ignore:coroutine 'sleep' was never awaited")  # Faust's, at a stop
def test_a_handlers_error_ends_the_reader_and_commits_nothing(brokers, kafka, topic):
    kafka.write(topic, ["a", "b"])

    async def handle(message):
        raise LookupError

    with pytest.raises(LookupError):
        asyncio.run(FaustReader(Settings(brokers), [topic], handle, topic).run())
    assert max(kafka.committed(topic, topic)) < 0
