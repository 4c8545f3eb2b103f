"""`Client` and `AsyncClient` against a node and a worker."""

import asyncio
import os
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import murmur2

from tests.support.client_app import Job, make_app
from tests.support.processes import ROOT
from tests.support.served_app import ServedApp
from tidegate import (
    AsyncClient,
    BrokerUnavailable,
    Client,
    ConfigError,
    InvalidInput,
    NotAdmitted,
    RunCancelled,
    RunFailed,
    Start,
    TidegateError,
)
from tidegate.infra.ports import free_port


@pytest.fixture(scope="module")
def served(brokers, tmp_path_factory):
    with ServedApp(brokers, tmp_path_factory.mktemp("client")) as served:
        yield served


@pytest.fixture
def client(served):
    return served.client


def test_a_result_has_the_bodys_type_and_any_client_can_ask_for_it_later(served, monkeypatch):
    handle = served.client.start(served.app.catalog.workflow("double"), Job(n=21))
    assert handle.result(30) == Job(n=42)
    monkeypatch.setenv("TIDEGATE_BROKERS", served.brokers)
    with Client(served.app) as other:
        assert other.handle("double", handle.start_id).result(30) == Job(n=42)
    with pytest.raises(TidegateError, match="closed"):
        other.start("double", Job())


def test_a_result_follows_instead_and_raises_for_each_other_ending(served, client):
    first, _ = client.start_many("latest", [Job(n=1), Job(n=2)])
    assert first.result(30) == 2
    with pytest.raises(RunFailed, match="no such user"):
        client.start("broken", Job(text="no such user")).result(30)
    held = client.start("double", Job(), delay="1h")
    with pytest.raises(TimeoutError, match=held.start_id):
        held.result(0.3)
    assert client.cancel(held).status == "confirmed"
    with pytest.raises(NotAdmitted):
        held.result(30)
    running = client.start("outside", Job(key="doomed"))
    served.until("outside", running.start_id, "running")
    client.emit("dropped", Job(key="doomed"))
    with pytest.raises(RunCancelled, match="cancel_on:dropped"):
        running.result(30)


def test_a_wait_for_a_result_outlasts_a_restart_and_may_precede_its_start(served, client):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.handle("outside", "patient").result, 60)
        assert client.describe("outside", "patient").status == "not_found"
        client.start("outside", Job(), id="patient")
        run_id = served.until("outside", "patient", "running")["run_id"]
        served.stop_node()
        with pytest.raises(TimeoutError, match="no reply to describe"):
            client.describe(run_id, timeout=0.2)
        served.start_node()
        client.finish(run_id, output={"ok": True})
        assert waiting.result() == {"ok": True}


def test_only_a_client_that_watches_reads_progress_and_it_outlasts_a_restart(served, client):
    def written():
        return [len(served.records(topic)) for topic in ("replies", "watches")]

    async def watched(start_id):
        async with AsyncClient(served.app, served.brokers) as other:
            return [status async for status in other.handle("talker", start_id).watch(60)]

    before, handle = written(), client.start("talker", Job(n=4999))
    client.update(handle, "add", Job(n=1))
    client.signal(handle, "go", Job())
    assert handle.result(30) == 5000 and written() == [before[0] + 3, before[1]]
    assert list(client._session._listeners) == ["replies"]

    handle = client.start("talker", Job(n=4999))
    with ThreadPoolExecutor(1) as pool:
        watch, elsewhere = handle.watch(60), pool.submit(asyncio.run, watched(handle.start_id))
        assert ("sleeping", None) in watch
        served.stop_node()
        served.start_node()
        client.update(handle, "add", Job(n=1))
        assert ("sleeping", 5000) in watch
        client.signal(handle, "go", Job())
        assert list(watch)[-1] == elsewhere.result(60)[-1] == ("succeeded", 5000)
    assert written()[0] == before[0] + 5


def test_start_many_publishes_all_or_nothing_and_partitions_as_java_does(served, client):
    with pytest.raises(InvalidInput, match=r"item 1: .*n: .*nothing was published"):
        client.start_many("double", [{"text": "unsent"}, {"n": "many"}])
    mixed = [Job(n=1), Start("latest", Job(key="mixed", n=7), tenant="own")]
    handles = client.start_many("double", mixed, tenant="shared")
    assert [handle.result(30) for handle in handles] == [Job(n=2), 7]
    assert [client.describe(each).result["tenant"] for each in handles] == ["shared", "own"]
    assert client.start_many([Start("double", Job(n=4))])[0].result(30).n == 8
    assert client.start_many("double", []) == []
    starts = served.kafka.read(f"{served.name}.starts")
    assert not any(b"unsent" in each.value() for each in starts)
    assert all(each.partition() == murmur2(each.key(), 3) for each in starts)


def test_threads_that_share_a_new_client_each_get_their_own_result(served):
    with Client(served.app, served.brokers) as client, ThreadPoolExecutor(16) as pool:
        results = pool.map(lambda n: client.start("double", Job(n=n)).result(60).n, range(64))
        assert list(results) == list(range(0, 128, 2))


def test_the_async_client_starts_asks_and_reads(served):
    async def use():
        async with (
            AsyncClient(served.app, served.brokers) as client,
            client.outcomes(since="now") as outcomes,
        ):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(outcomes), 0.05)
            talker = await client.start("talker", Job(n=1))
            assert (await client.update(talker, "add", Job(n=2))).result == 3
            await client.signal(talker, "go", Job(n=4))
            await client.emit("dropped", Job(key="nobody"))
            handles = [talker, *await client.start_many("double", [Job(n=1), Job(n=2)])]
            results = await asyncio.gather(*(each.result(30) for each in handles))
            assert results == [7, Job(n=2), Job(n=4)]
            seen = {(await anext(outcomes)).start_id for _ in handles}
            assert seen == {each.start_id for each in handles}

    asyncio.run(use())


def test_a_borrowed_producers_starts_count_only_if_it_commits(served):
    producer = served.kafka.producer(transactional_id=uuid.uuid4().hex)
    producer.init_transactions(30)
    with Client(served.app, served.brokers, producer=producer) as client:
        with pytest.raises(TidegateError, match="begin_transaction"):
            client.start("double", Job())
        producer.begin_transaction()
        client.start("double", Job(n=1), id="aborted")
        client.emit("dropped", Job(key="aborted"))
        producer.flush(30)
        producer.abort_transaction(30)
        producer.begin_transaction()
        kept = client.start_many("double", [Job(n=n) for n in range(9)])
        assert client.describe(kept[0]).status == "not_found"
        producer.commit_transaction(30)
        assert [each.result(30).n for each in kept] == list(range(0, 18, 2))
        assert client.describe("double", "aborted").status == "not_found"
    assert not any(
        b"aborted" in each.value() for each in served.kafka.read(f"{served.name}.events")
    )
    starts = served.kafka.read(f"{served.name}.starts")
    assert all(each.partition() == murmur2(each.key(), 3) for each in starts)


def test_outcomes_are_decrypted_and_end_after_a_silence(served, client):
    outcomes = client.outcomes(since="now", timeout=0.5)
    assert client.start("secret", Job(text="swordfish")).result(30) == "swordfish"
    assert [each.output for each in outcomes] == ["swordfish"]
    assert not any(
        b"swordfish" in it.value() for it in served.kafka.read(f"{served.name}.outcomes")
    )


READER = """
import sys, time
from tests.support.client_app import app
from tidegate import Client

for count, outcome in enumerate(Client(app).outcomes(group="killed", since=int(sys.argv[1])), 1):
    print(outcome.start_id, flush=True)
    if count == 20:
        time.sleep(1)  # longer than the interval between commits
        print("busy", flush=True)
        time.sleep(600)
"""


def test_a_group_goes_on_after_a_sigkill_with_the_outcome_that_was_in_hand(served, client):
    command = [sys.executable, "-c", READER, str(int(time.time() * 1000))]
    environment = {**os.environ, **served.environment}
    handles = client.start_many("double", [Job(n=n) for n in range(50)])
    with subprocess.Popen(command, stdout=-1, text=True, cwd=ROOT, env=environment) as reader:
        before = [reader.stdout.readline().strip() for _ in range(21)]
        reader.kill()
    assert before.pop() == "busy"
    after = [each.start_id for each in client.outcomes(group="killed", timeout=1)]
    assert {*before, *after} == {each.start_id for each in handles}
    assert set(before) & set(after) == {before[-1]}


def test_only_a_clean_close_counts_the_last_outcome_as_handled(client):
    since = int(time.time() * 1000)
    for handle in client.start_many("double", [Job(), Job()]):
        handle.result(30)
    with pytest.raises(KeyError), client.outcomes("closing", since) as outcomes:
        raise KeyError(next(outcomes))
    next(client.outcomes("closing"))
    with client.outcomes("closing") as outcomes:
        handled = next(outcomes)
    (left,) = client.outcomes("closing", timeout=0.5)
    assert left.run_id != handled.run_id


def test_a_reader_slower_than_kafkas_limit_gets_each_outcome_once(served, client, caplog):
    since = int(time.time() * 1000)
    handles = client.start_many("double", [Job(n=n) for n in range(6)])
    for handle in handles:
        handle.result(30)
    config = {"tidegate.max.poll.interval.ms": 6000}

    def blocking():
        with Client(served.app, served.brokers, config) as own:
            with own.outcomes("slow", since) as outcomes:
                seen = [next(outcomes)]
                time.sleep(7.5)  # the handling of that one
                seen.append(next(outcomes))
            return [*seen, *own.outcomes("slow", timeout=0.5)]

    async def prefetching():
        seen = []
        async with AsyncClient(served.app, served.brokers, config) as own:
            async for outcome in own.outcomes("slow-async", since, timeout=0.5):
                seen.append(outcome)
                await asyncio.sleep(7.5 if len(seen) == 1 else 0)
        return seen

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(blocking), pool.submit(asyncio.run, prefetching())]
    for reader in readers:
        assert sorted(it.start_id for it in reader.result()) == sorted(
            it.start_id for it in handles
        )
    assert "has not asked for outcomes for 3 s" in caplog.text


def test_missing_topics_and_a_missing_broker_are_named(brokers, monkeypatch):
    monkeypatch.setattr("tidegate.client.cluster.TOPICS_PATIENCE_S", 0.2)
    monkeypatch.setattr("tidegate.topology.kafka.clients.connect.__defaults__", (2,))
    app = make_app("never-served")
    with Client(app, brokers) as client, pytest.raises(ConfigError, match="a node creates it"):
        client.start("double", Job())
    nowhere = f"127.0.0.1:{free_port()}"
    with Client(app, nowhere) as client, pytest.raises(BrokerUnavailable, match=nowhere):
        client.describe("some-run", timeout=0.5)
