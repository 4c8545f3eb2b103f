import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen
from uuid import uuid4

import pytest
from click.testing import CliRunner
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support import registry as apicurio
from tests.support.processes import Deployment
from tests.support.records import SAMPLES, apache_avro
from tests.support.waiting import wait_until
from tidegate import App
from tidegate.cli import tidegate
from tidegate.schemas.avro_records import schema_text
from tidegate.schemas.codecs import Codec, read_back, to_plain
from tidegate.schemas.errors import ConfigError, InvalidInput, RegistryUnavailable
from tidegate.schemas.records import OUTPUTS, TOPIC_OF
from tidegate.topology.kafka.registry import Registry


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with apicurio.Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


def context(topic):
    return SerializationContext(topic, MessageField.VALUE, [])


def patiently(action):
    def attempt():
        try:
            return action()
        except RegistryUnavailable:
            return None

    return wait_until(attempt, 60, "the registry")


def test_confluents_deserializer_and_ours_read_every_output(server):
    codec = Codec("outputs", registry=Registry(server.url))
    client = SchemaRegistryClient({"url": server.url})
    patiently(lambda: codec.prepare() or True)
    assert {f"outputs.{topic}-value" for topic in OUTPUTS} <= set(client.get_subjects())
    for record in SAMPLES:
        if (topic := TOPIC_OF[type(record)]) in OUTPUTS:
            value = codec.write(record)
            assert AvroDeserializer(client)(value, context(f"outputs.{topic}"))["at"] == record.at
            assert patiently(lambda t=topic, v=value: codec.read_output(t, v)) == read_back(record)


def test_the_command_registers_what_it_prints(server):
    def run(*arguments):
        result = CliRunner().invoke(tidegate, ["schemas", *arguments])
        assert result.exit_code == 0, result.output
        return result.stdout

    printed = json.loads(run())
    assert json.loads(run("starts")) == printed["starts"]
    assert json.loads(run("starts", "--json"))["header"].startswith("c301")
    flags = ["--register", "--schema-registry", server.url, "--json"]
    lines = map(json.loads, run("tests.support.fault_app:app", *flags).splitlines())
    client = SchemaRegistryClient({"url": server.url})
    assert {
        each["subject"]: json.loads(client.get_schema(each["id"]).schema_str) for each in lines
    } == {f"faults.{topic}-value": schema for topic, schema in printed.items()}


def test_a_guid_in_a_header_names_the_schema():
    # Apicurio has no GUIDs; the client's own mock registry does.
    registry = Registry("mock://guids")
    config = {"schema.id.serializer": header_schema_id_serializer}
    sent = context("app.starts")
    value = AvroSerializer(registry._client, schema_text("starts"), conf=config)(
        {"workflow": "w", "payload": "7"}, sent
    )
    found = Codec("app", registry=registry).read_input("starts", value, sent.headers)
    assert to_plain(found) == {"workflow": "w", "payload": 7}


def test_a_schema_may_refer_to_other_subjects():
    registry = Registry("mock://references")
    order = {"type": "record", "name": "Order", "fields": [{"name": "n", "type": "int"}]}
    fields = [{"name": "workflow", "type": "string"}, {"name": "payload", "type": "Order"}]
    start = json.dumps({"type": "record", "name": "Start", "fields": fields})
    registry.register("order", json.dumps(order))
    referring = Schema(start, "AVRO", [SchemaReference("Order", "order", 1)])
    schema_id = registry._client.register_schema("app.starts-value", referring)
    value = b"\x00" + schema_id.to_bytes(4) + b"\x02w" + apache_avro(order, {"n": 3})
    found = Codec("app", registry=registry).read_input("starts", value)
    assert to_plain(found) == {"workflow": "w", "payload": {"n": 3}}


@pytest.mark.parametrize("schema_id", [0, 987_654, 2**31 - 1, 2**32 - 1, uuid4()], ids=type)
def test_an_id_that_does_not_exist_is_the_records_fault(server, schema_id):
    registry = Registry(server.url)
    with pytest.raises(InvalidInput, match=f"schema {schema_id}"):
        patiently(lambda: registry.schemas(schema_id))


def test_a_wrong_path_is_not_the_records_fault(server):
    registry = Registry(f"http://me:secret@127.0.0.1:{server.port}/apis/none", patience_s=30)
    with pytest.raises(RegistryUnavailable, match="no registry at that path") as refusal:
        registry.schemas(1)
    assert "secret" not in str(refusal.value)


def test_what_is_cached_outlasts_an_outage_and_the_rest_follows_it(server):
    writer, reader = Registry(server.url), Registry(server.url, patience_s=0.1)
    known, later = (
        patiently(lambda topic=topic: writer.register(f"outage.{topic}", schema_text(topic)))
        for topic in ("starts", "events")
    )
    schemas = patiently(lambda: reader.schemas(known))
    server.freeze()
    try:
        with pytest.raises(RegistryUnavailable, match="does not answer"):
            reader.schemas(later)
        assert reader.schemas(known) == schemas
    finally:
        server.thaw()
    assert '"Event"' in patiently(lambda: reader.schemas(later))[0]


@pytest.fixture
def failing():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.requests += 1
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(http.status)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.requests, http.url = 0, f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield http
        http.shutdown()


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
def test_a_failing_registry_is_not_hammered_and_blames_no_record(failing, status):
    failing.status = status
    registry = Registry(failing.url)
    for schema_id in range(1000):
        with pytest.raises(RegistryUnavailable):
            registry.schemas(schema_id)
    assert 1 <= failing.requests < 10


def test_an_incompatible_subject_is_a_matter_of_configuration(failing):
    failing.status = 409
    with pytest.raises(ConfigError, match=r"app\.receipts-value"):
        Codec("app", registry=Registry(failing.url)).prepare()


def test_a_url_without_a_scheme_is_refused():
    with pytest.raises(ConfigError, match="http://host:8081"):
        Registry("127.0.0.1:8081")


JOB = {"type": "record", "name": "Job", "fields": [{"name": "n", "type": "int"}]}
OWN_START = {
    "type": "record",
    "name": "MyStart",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "workflow", "type": "string"},
        {"name": "payload", "type": JOB},
    ],
}


def test_confluents_serializers_work_and_an_outage_only_delays_records(server, brokers, tmp_path):
    with Deployment(brokers, tmp_path) as deployment:
        client = SchemaRegistryClient({"url": server.url})

        def on(short):
            return context(deployment.topic(short))

        def serialized(schema, **fields):
            return AvroSerializer(client, schema)({"workflow": "plain", **fields}, on("starts"))

        def values(short):
            return [each.value() for each in deployment.kafka.read(deployment.topic(short))]

        def decoded(short):
            return [AvroDeserializer(client)(each, on(short)) for each in values(short)]

        deployment.create_topics()
        node = deployment.node("a", "--encoding", "avro", "--schema-registry", server.url)
        deployment.worker()
        first = serialized(schema_text("starts"), id="one", payload='{"n": 1}')
        deployment.send("starts", first, partition=0)
        [outcome] = wait_until(lambda: decoded("outcomes"), 60)
        assert (outcome["start_id"], outcome["status"], outcome["output"]) == (
            "one",
            "succeeded",
            "1",
        )

        unseen = serialized(json.dumps(OWN_START), id="two", payload={"n": 2})
        server.freeze()
        deployment.send("starts", unseen, partition=0)
        wait_until(lambda: "Schema Registry" in node.output, what="the node to name the outage")
        deployment.send("starts", {"workflow": "plain", "payload": {"n": 3}}, partition=1)
        wait_until(lambda: len(values("outcomes")) == 2, what="another partition to go on")
        assert values("dead-letters") == []

        server.thaw()
        deployment.send("starts", b"\x00\x00\x01\x00\x00\x02w", partition=0)
        wait_until(lambda: len(values("outcomes")) == 3 and values("dead-letters"))
        assert sorted(each["output"] for each in decoded("outcomes")) == ["1", "2", "3"]
        [letter] = decoded("dead-letters")
        assert "schema 65536, which the registry does not have" in letter["reason"]


def test_the_console_shows_and_retries_dead_letters_in_avro(server, brokers, tmp_path):
    with Deployment(brokers, tmp_path, 1) as deployment:

        def deploy(app):
            return deployment.thread_node(app=app, encoding="avro", schema_registry=server.url)

        def ask(path, body=None):
            data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
            with urlopen(Request(f"{url}/api/{path}", data, headers), timeout=60) as response:
                return json.load(response)

        def letters():
            items = ask("dead-letters")["items"]
            return [it for it in items if '"workflow":"plain"' in it["value"]["text"]]

        console = deployment.command("console", "--port", 0, "--schema-registry", server.url)
        earlier = App(deployment.name)
        earlier.external("other", int)
        node = deploy(earlier).ready()
        # Their bytes are valid UTF-8, and the console has to fetch their schema.
        write = AvroSerializer(SchemaRegistryClient({"url": server.url}), schema_text("starts"))
        for name, payload in [("good", "{}"), ("bad", '{"n": "x", "s": {"$sealed":"c2VjcmV0"}}')]:
            start = {"workflow": "plain", "id": name, "payload": payload}
            deployment.send("starts", write(start, context(deployment.topic("starts"))))
        url = wait_until(lambda: re.search(r"http://\S+", console.output), 60, "the console")[0]
        wait_until(lambda: len(letters()) == 2, 60, "the letters as JSON")
        assert "c2VjcmV0" not in json.dumps(letters())

        node.stop()
        deploy(deployment.app).ready()
        answer = ask("dead-letters/retry", {"places": [it["place"] for it in letters()]})
        assert answer["sent"] == len(answer["unusable"]) == 1
        [retried] = filter(None, (it["retried"] for it in letters()))
        assert retried["affected"][0]["start_id"] == "good"
        wait_until(lambda: ask("list?kind=runs")["items"], 60, "its run")
        assert ask("describe?workflow=plain&start_id=good")["state"] == "ready"
