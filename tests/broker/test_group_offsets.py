import uuid
from contextlib import closing

from confluent_kafka import TopicPartition

from tests.support.plain_kafka import PlainKafka
from tests.support.waiting import wait_until
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.offsets import GroupOffsets
from tidegate.topology.settings import Settings
from tidegate.topology.topics import node_group


def test_offsets_in_an_open_transaction_are_left_out_and_hold_up_no_other(brokers):
    name, settings, kafka = f"t{uuid.uuid4().hex[:8]}", Settings(brokers), PlainKafka(brokers)
    topic = f"{name}.starts"
    kafka.create(topic, 3)
    wanted = {("starts", number): TopicPartition(topic, number) for number in range(3)}
    producer = kafka.producer(transactional_id=name)
    producer.init_transactions(30)

    def sees(expected):
        by_shard = {("starts", number): offset for number, offset in expected.items()}
        wait_until(lambda: offsets.stable(wanted) == by_shard, 30, lambda: offsets.stable(wanted))

    with (
        closing(clients.consumer(settings, node_group(name))) as member,
        closing(GroupOffsets(name, settings)) as offsets,
    ):
        sees({0: 0, 1: 0, 2: 0})
        group = member.consumer_group_metadata()
        producer.begin_transaction()
        producer.send_offsets_to_transaction([TopicPartition(topic, 1, 7)], group, 30)
        sees({0: 0, 2: 0})
        producer.commit_transaction(30)
        sees({0: 0, 1: 7, 2: 0})
