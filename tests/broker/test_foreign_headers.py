"""The client and the commands, on records whose header names are not UTF-8."""

import json
import uuid

from click.testing import CliRunner

from tests.support import client_app
from tests.support.latin_headers import write_with_latin_headers
from tests.support.plain_kafka import PlainKafka
from tidegate import App, Client, DeadLetter, Outcome, Start
from tidegate.cli import tidegate
from tidegate.client.cluster import Cluster
from tidegate.dead_letters.retrying import Retrier
from tidegate.edge.reader import Message
from tidegate.schemas import json_records
from tidegate.sources.converting import Converter
from tidegate.topology.kafka import clients, provision
from tidegate.topology.kafka.headers import headers_of
from tidegate.topology.settings import Settings

HEADERS = [("first", b"1"), ("café", b"2"), ("ÿ", None), ("last", None)]
READABLE = [("first", b"1"), ("last", None)]


def test_outcomes_and_tail_read_such_records(brokers, monkeypatch):
    app, settings = App(f"h{uuid.uuid4().hex[:8]}"), Settings(brokers, partitions=1)
    provision.ensure_topics(clients.connect(settings), app.name, settings)
    outcome = Outcome(
        key="k",
        run_id="r",
        generation=1,
        workflow="w",
        status="succeeded",
        start_id="s",
        admitted_at=1,
        at=2,
    )
    write_with_latin_headers(brokers, f"{app.name}.outcomes", json_records.write(outcome), HEADERS)
    write_with_latin_headers(brokers, f"{app.name}.starts", b'{"workflow": "w"}', HEADERS)
    (message,) = PlainKafka(brokers).read(f"{app.name}.starts")
    assert headers_of(message) == headers_of(message) == READABLE
    with Client(app, brokers) as client:
        assert next(client.outcomes(timeout=30)).run_id == "r"
    monkeypatch.setattr(client_app, "app", app)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    words = "tail tests.support.client_app:app starts outcomes --json --no-follow --brokers"
    done = CliRunner().invoke(tidegate, [*words.split(), brokers], catch_exceptions=False)
    assert {json.loads(it)["topic"] for it in done.stdout.splitlines()} == {"starts", "outcomes"}


def test_a_sources_dead_letter_is_retried_with_the_other_headers(brokers):
    app, topic, seen = App("headers"), f"h{uuid.uuid4().hex[:8]}", []
    app.external("work")

    @app.source(topic)
    def orders(record):
        seen.append(record.headers)
        return Start("work", {})

    kafka = PlainKafka(brokers)
    kafka.create(topic)
    write_with_latin_headers(brokers, topic, b"{}", HEADERS)
    at_ms = kafka.read(topic)[0].timestamp()[1]
    original = Message(topic, 0, 0, None, b"{}", READABLE, at_ms)
    name = Converter(app.catalog, app.catalog.sources[0]).name_of(original)
    letter = DeadLetter(
        id=name, topic=topic, partition=0, offset=0, value=b"{}", reason="it failed", at=at_ms
    )
    ((_, start),) = Retrier(app.catalog, Cluster(app.name, Settings(brokers))).records_for(letter)
    assert start.workflow == "work"
    assert list(dict(seen[0])) == ["first", "last"]
