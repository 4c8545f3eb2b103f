"""Calls through an outage that outlasts single attempts. Kafka is a mock that fails on cue."""

import asyncio
import inspect
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError

from tests.support.client_app import make_app
from tidegate import AsyncClient, BrokerUnavailable, Client
from tidegate.client import base, cluster, session
from tidegate.client.sending import _Delivery
from tidegate.topology.kafka import clients, inquiries

ADDRESS = "127.0.0.1:1"
app = make_app("patient")


class Kafka:
    """It also stands for the client's sender, listener and feed. Every request is answered."""

    usable = listening = True

    def __init__(self):
        self.failures = dict.fromkeys(["connect", "topics", "delivery"], 0)
        self.refusal = None
        self.waiting = []

    def fails(self, stage):
        if failing := self.failures[stage] > 0:
            self.failures[stage] -= 1
            time.sleep(0.005)
        return failing

    def connect(self, settings, **_):
        if self.fails("connect"):
            raise clients._unreachable(settings, self.refusal)
        return SimpleNamespace(list_topics=lambda *_: None)

    def require(self, _admin, needs):
        if self.fails("topics"):
            raise clients.NoAnswer("could not see the topic")
        return dict.fromkeys(needs, 1)

    def expect(self, _id, request):
        self.waiting.append(request)

    def send(self, topic, _records):
        delivery = _Delivery(topic, 1, ADDRESS)
        if self.fails("delivery"):
            delivery.note(KafkaError(KafkaError._MSG_TIMED_OUT))
        else:
            delivery.note(None)
            self.waiting.pop().set_exception(Answered())
        return delivery.future

    def feed(self, cluster, *_):
        cluster.require("outcomes", "READ")
        raise Answered

    def close(self):
        pass


class Answered(Exception):
    """In place of what Kafka would give, once the call has got through."""


@pytest.fixture
def kafka(monkeypatch):
    kafka = Kafka()
    monkeypatch.setattr(clients, "connect", kafka.connect)
    monkeypatch.setattr(inquiries, "require", kafka.require)
    monkeypatch.setattr(cluster, "TOPICS_PATIENCE_S", 0)
    monkeypatch.setattr(base, "_LEAST_TO_CONNECT_S", 0)
    monkeypatch.setattr(session, "Sender", lambda *_: kafka)
    monkeypatch.setattr(session, "Listener", lambda *_: kafka)
    monkeypatch.setattr(session, "Feed", kafka.feed)
    return kafka


CALLS = {
    "result": lambda client, timeout: client.handle("double", "some").result(timeout),
    "op": lambda client, timeout: client.cancel("some-run", timeout=timeout),
    "outcomes": lambda client, timeout: client.outcomes(timeout=timeout),
}


@pytest.fixture(
    params=[(kind, name) for kind in (Client, AsyncClient) for name in CALLS],
    ids=lambda it: f"{it[0].__name__}.{it[1]}",
)
def call(request):
    kind, name = request.param

    async def use(timeout):
        made = CALLS[name](kind(app, ADDRESS), timeout)
        await (made if inspect.isawaitable(made) else anext(made))

    return lambda timeout: asyncio.run(use(timeout))


def test_a_call_outlasts_failed_attempts_at_every_stage(kafka, call):
    kafka.failures = dict.fromkeys(kafka.failures, 2)
    with pytest.raises(Answered):
        call(60)


@pytest.mark.parametrize("stage", ["connect", "topics"])
def test_when_its_time_is_up_it_names_the_address_and_a_remedy(kafka, call, stage):
    kafka.failures[stage] = 10**6
    began = time.monotonic()
    with pytest.raises(BrokerUnavailable, match=f"0.05 s: .*Kafka at {ADDRESS}.*; check "):
        call(0.05)
    assert time.monotonic() - began >= 0.05


def test_a_wrong_password_is_not_waited_out(kafka, call):
    kafka.failures["connect"], kafka.refusal = 1, KafkaError(KafkaError._AUTHENTICATION)
    with pytest.raises(BrokerUnavailable, match="password"):
        call(60)


def test_with_no_timeout_it_waits_only_for_a_kafka_that_has_answered(kafka, call):
    kafka.failures |= {"connect": 1, "topics": 2}
    with pytest.raises(BrokerUnavailable, match="cannot reach"):
        call(None)
    with pytest.raises(Answered):
        call(None)
