"""Both clients while Kafka is away: before they have connected, and after."""

import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from tests.support.client_app import Job, make_app
from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate import AsyncClient, BrokerUnavailable, Client, TidegateError
from tidegate.infra.broker import Broker
from tidegate.topology.kafka import clients, provision
from tidegate.topology.settings import Settings

app = make_app("away")
SOONER_THAN_CONNECTING_S = clients.CONNECT_SECONDS / 2


@pytest.fixture(params=["refusing", "silent"])
def nowhere(request):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if request.param == "silent":
            port.listen()
        yield f"127.0.0.1:{port.getsockname()[1]}"


@pytest.fixture
def connects(monkeypatch):
    """The attempts to connect, from now on."""
    attempts, connect = [], clients.connect

    def counted(settings, **options):
        attempts.append(settings)
        return connect(settings, **options)

    monkeypatch.setattr(clients, "connect", counted)
    return attempts


@pytest.fixture(autouse=True)
def impatient_readers(monkeypatch):
    monkeypatch.setattr("tidegate.client.base._LEAST_TO_CONNECT_S", 0.3)


def test_the_blocking_client_keeps_to_each_timeout_and_connects_once(nowhere, connects):
    began = time.monotonic()
    with ThreadPoolExecutor(20) as pool, Client(app, nowhere) as client:
        starts = [pool.submit(client.start, "double", Job()) for _ in range(20)]
        with pytest.raises(TimeoutError, match=f"no result after 0.2 s.*Kafka at {nowhere}"):
            client.handle("double", "some").result(0.2)
        with pytest.raises(TimeoutError, match=f"cancel was not sent.*Kafka at {nowhere}"):
            client.cancel("some-run", timeout=0.2)
        with pytest.raises(BrokerUnavailable, match=nowhere):
            client.outcomes(timeout=0.1)
    assert all("closed" in str(each.exception()) for each in starts)
    assert time.monotonic() - began < SOONER_THAN_CONNECTING_S
    assert len(connects) == 1


class Unused(ThreadPoolExecutor):
    def submit(self, *_, **__):
        raise AssertionError("the client used the application's executor")


def test_the_async_client_takes_no_thread_of_the_loops_and_few_of_its_own(nowhere, connects):
    async def use():
        asyncio.get_running_loop().set_default_executor(Unused())
        threads = threading.active_count()
        async with AsyncClient(app, nowhere) as client:
            starts = [asyncio.create_task(client.start("double", Job())) for _ in range(300)]
            starts += [asyncio.create_task(client.emit("dropped", Job())) for _ in range(300)]
            timed = [client.handle("double", str(n)).result(0.2) for n in range(300)]
            timed += [client.describe(f"run-{n}", timeout=0.2) for n in range(300)]
            for error in await asyncio.gather(*timed, return_exceptions=True):
                assert isinstance(error, TimeoutError)
                assert nowhere in str(error)
            assert threading.active_count() <= threads + 4
            starts.pop().cancel()  # the others go on waiting
            with pytest.raises(BrokerUnavailable, match=nowhere):
                await anext(client.outcomes(timeout=0.1))
            assert not any(each.done() for each in starts)
        for error in await asyncio.gather(*starts, return_exceptions=True):
            assert isinstance(error, TidegateError)
            assert "closed" in str(error)

    began = time.monotonic()
    asyncio.run(use())
    assert time.monotonic() - began < SOONER_THAN_CONNECTING_S
    assert len(connects) == 1


def test_tasks_share_the_wait_for_a_borrowed_producer(nowhere, monkeypatch):
    monkeypatch.setattr("tidegate.topology.kafka.inquiries.REQUEST_SECONDS", 0.5)

    async def use():
        asyncio.get_running_loop().set_default_executor(Unused())
        producer = Producer({"bootstrap.servers": nowhere, "log_level": 0})
        async with AsyncClient(app, nowhere, producer=producer) as client, asyncio.timeout(5):
            starts = (client.start("double", Job()) for _ in range(100))
            return await asyncio.gather(*starts, return_exceptions=True)

    assert all("the given producer" in str(error) for error in asyncio.run(use()))


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    made = Broker(data_dir=tmp_path_factory.mktemp("kafka"))
    yield made
    made.kill()


@pytest.fixture
def broker(own_broker):
    own_broker.start()
    own_broker.thaw()
    return own_broker


def until_one_is_sent(client):
    """A request that Kafka takes, and that no node answers."""

    def sent():
        with pytest.raises(TimeoutError) as error:
            client.describe("some-run", timeout=1)
        return "no reply to describe" in str(error.value)

    wait_until(sent)


def test_a_connected_client_keeps_to_its_timeouts_and_sends_nothing_that_it_gave_up(broker):
    settings = Settings(broker.address, partitions=1)
    provision.ensure_topics(clients.connect(settings), app.name, settings)
    with Client(app, broker.address) as writer, Client(app, broker.address) as asker:
        writer.start("double", Job())
        until_one_is_sent(asker)
        broker.freeze()
        began = time.monotonic()
        with pytest.raises(TimeoutError, match="not sent"):
            writer.cancel("some-run", id="given-up", timeout=0.2)
        with pytest.raises(TimeoutError, match="may still act"):
            asker.cancel("some-run", id="on-its-way", timeout=0.2)
        for client in (writer, asker):
            with pytest.raises(TimeoutError, match="no result"):
                client.handle("double", "some").result(0.2)
            with pytest.raises(BrokerUnavailable):  # and not an empty iteration
                client.outcomes(timeout=0.1)
        assert time.monotonic() - began < SOONER_THAN_CONNECTING_S
        broker.thaw()
        for client in (writer, asker):
            until_one_is_sent(client)
    sent = b"".join(each.value() for each in PlainKafka(broker.address).read("away.controls"))
    assert b"on-its-way" in sent
    assert b"given-up" not in sent


def test_starts_sent_during_an_outage_arrive_once_when_kafka_is_back(broker, monkeypatch):
    # On a busy machine the broker's restart can outlast the usual 30 s.
    monkeypatch.setattr("tidegate.client.sending.DELIVERY_MS", 90_000)
    app = make_app("outage")
    with Client(app, broker.address) as client:
        settings = Settings(broker.address, partitions=2)
        provision.ensure_topics(clients.connect(settings), app.name, settings)
        handles = [client.start("double", Job())]
        broker.kill()
        with ThreadPoolExecutor() as pool:
            # The single start has a producer already, and the many get a new one.
            one = pool.submit(client.start, "double", Job())
            many = pool.submit(client.start_many, "double", [Job()] * 200)
            broker.start()
            handles += [one.result(60), *many.result(60)]
        records = PlainKafka(broker.address).read("outage.starts")
    sent = [json.loads(each.value())["id"] for each in records]
    assert sorted(sent) == sorted(handle.start_id for handle in handles)
