"""Topics as any other program would make, write and read them."""

import uuid
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.waiting import wait_until
from tidegate.topology.kafka import clients


class PlainKafka:
    def __init__(self, config):
        self.config = {"bootstrap.servers": config} if isinstance(config, str) else config
        self.admin = AdminClient({**self.config, "log_level": 0, "allow.auto.create.topics": False})

    def topics(self, prefix=""):
        found = self.admin.list_topics(timeout=30).topics
        return {name: each for name, each in found.items() if name.startswith(prefix)}

    def partitions(self, topic):
        """Their numbers, and none if there is no such topic. It costs less than `topics`."""
        return sorted(self.admin.list_topics(topic, 30).topics[topic].partitions)

    def create(self, name, partitions=1, **config):
        config = {key.replace("_", "."): value for key, value in config.items()}
        self.admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result(30)
        wait_until(lambda: self.partitions(name), 30, name)

    def producer(self, **config):
        config = {key.replace("_", "."): value for key, value in config.items()}
        quick = {"retry.backoff.ms": 1, "enable.idempotence": True, "log_level": 0}
        return Producer({**self.config, **quick, **config})

    def write(self, topic, values, **config):
        producer = self.producer(**config)
        clients.hurry(producer, topic)
        for value in values:
            producer.produce(topic, value)
        assert producer.flush(30) == 0

    def write_transactions(self, topic, transactions):
        """`transactions` holds pairs: the values, and whether they are committed."""
        producer = self.producer(transactional_id=uuid.uuid4().hex)
        clients.hurry(producer, topic)
        producer.init_transactions(30)
        for values, committed in transactions:
            producer.begin_transaction()
            for number, value in enumerate(values):
                producer.produce(topic, value, str(number))
            producer.flush(30)
            (producer.commit_transaction if committed else producer.abort_transaction)(30)

    def read(self, topic, isolation="read_committed"):
        """All that the topic holds now."""
        left = set(self.partitions(topic))
        assert left, f"there is no topic {topic}"
        found = []
        with self._consumer("tests", {"isolation.level": isolation}) as consumer:
            consumer.list_topics(topic, 30)  # or it looks up the leaders half a second later
            consumer.assign([TopicPartition(topic, number, -2) for number in left])
            while left:
                message = consumer.poll(30)
                assert message is not None, f"{topic} does not end"
                if message.error() is None:
                    found.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    left.discard(message.partition())
        return found

    def committed(self, group, topic):
        wanted = [TopicPartition(topic, number) for number in self.partitions(topic)]
        with self._consumer(group) as consumer:
            return [each.offset for each in consumer.committed(wanted, 30)]

    def _consumer(self, group, config=()):
        quick = {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.wait.max.ms": 5}
        return closing(
            Consumer({**self.config, **quick, **dict(config), "group.id": group, "log_level": 0})
        )
