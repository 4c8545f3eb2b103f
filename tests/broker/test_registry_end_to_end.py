import json

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.processes import Deployment
from tests.support.registry import Registry
from tests.support.waiting import wait_until
from tidegate.schemas.avro_records import schema_text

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


def test_confluents_serializers_work_and_an_outage_only_delays_records(brokers, tmp_path):
    with Registry(tmp_path) as registry, Deployment(brokers, tmp_path) as deployment:
        client = SchemaRegistryClient({"url": registry.url})

        def context(short):
            return SerializationContext(deployment.topic(short), MessageField.VALUE)

        def serialized(schema, **fields):
            return AvroSerializer(client, schema)(
                {"workflow": "plain", **fields}, context("starts")
            )

        def values(short):
            return [each.value() for each in deployment.kafka.read(deployment.topic(short))]

        def decoded(short):
            return [AvroDeserializer(client)(each, context(short)) for each in values(short)]

        deployment.create_topics()
        node = deployment.node("a", "--encoding", "avro", "--schema-registry", registry.url)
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
        registry.freeze()
        deployment.send("starts", unseen, partition=0)
        wait_until(lambda: "Schema Registry" in node.output, what="the node to name the outage")
        deployment.send("starts", {"workflow": "plain", "payload": {"n": 3}}, partition=1)
        wait_until(lambda: len(values("outcomes")) == 2, what="another partition to go on")
        assert values("dead-letters") == []

        registry.thaw()
        deployment.send("starts", b"\x00\x00\x01\x00\x00\x02w", partition=0)
        wait_until(lambda: len(values("outcomes")) == 3 and values("dead-letters"))
        assert sorted(each["output"] for each in decoded("outcomes")) == ["1", "2", "3"]
        [letter] = decoded("dead-letters")
        assert "schema 65536, which the registry does not have" in letter["reason"]
