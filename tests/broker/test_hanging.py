"""Transactions that stay open for too long, as `find_hanging` reports them."""

from confluent_kafka import TopicPartition

from tests.support.processes import Deployment
from tidegate.topology.kafka import clients, hanging
from tidegate.topology.topics import Layout


def test_a_transaction_that_stays_open_is_named_with_its_remedy(brokers, tmp_path, monkeypatch):
    monkeypatch.setattr(hanging, "patience_ms", lambda _: 1500)
    with Deployment(brokers, tmp_path, partitions=2) as app:

        def find():
            return hanging.find_hanging(app.kafka.admin, app.name, app.settings(), Layout.first(2))

        app.create_topics()
        app.send("outcomes", b"before", partition=1)
        group = clients.consumer(app.settings(), app.topic("nodes"))
        producer = app.kafka.producer(transactional_id=app.topic("open"))
        producer.init_transactions(30)
        producer.begin_transaction()
        producer.produce(app.topic("outcomes"), b"held", partition=1)
        offsets = [TopicPartition(app.topic("starts"), 0, 0)]
        producer.send_offsets_to_transaction(offsets, group.consumer_group_metadata(), 30)
        producer.flush(30)

        record, offset = find()
        assert f"--topic {app.topic('outcomes')} --partition 1 --start-offset 1" in record.remedy
        assert (offset.topic, offset.partition, offset.offset) == (app.topic("starts"), 0, None)

        producer.commit_transaction(30)
        assert find() == []
        group.close()
