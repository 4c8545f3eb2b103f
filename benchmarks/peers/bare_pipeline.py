"""The ceiling: Tidegate's hops and records on a real broker, with no rules and no validation.

start -> node -> commands -> node -> receipt, admission, task -> worker -> commands -> node
-> outcome.
Needs confluent-kafka, rocksdict and orjson.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
import uuid

import orjson
import rocksdict
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

PARTITIONS = 12
TOPICS = ("starts", "commands", "changelog", "tasks", "receipts", "admissions", "outcomes")
PRODUCER = {"linger.ms": 1, "retry.backoff.ms": 1, "enable.idempotence": True}
CONSUMER = {
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
    "fetch.queue.backoff.ms": 10,
}


def poll(consumer):
    first = consumer.poll(0.05)
    return [] if first is None else [first, *consumer.consume(2000, 0)]


def follow(cluster, topic):
    consumer = Consumer({**cluster, **CONSUMER, "group.id": topic})
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)])
    return consumer


def node(cluster, topics, folder):
    consumer = Consumer({**cluster, **CONSUMER, "group.id": topics["commands"]})
    consumer.subscribe([topics["starts"], topics["commands"]])
    producer = Producer({**cluster, **PRODUCER, "transactional.id": topics["commands"]})
    producer.init_transactions(30)
    store = rocksdict.Rdict(folder, rocksdict.Options(raw_mode=True))
    while True:
        if not (records := poll(consumer)):
            continue
        producer.begin_transaction()
        offsets, rows = {}, rocksdict.WriteBatch(raw_mode=True)
        for record in records:
            offsets[record.topic(), record.partition()] = record.offset() + 1
            fields = orjson.loads(record.value())
            key, value = record.key(), orjson.dumps(fields)
            if record.topic() == topics["starts"]:
                producer.produce(topics["commands"], value, key)
                continue
            for name in ("outcomes",) if "done" in fields else ("receipts", "admissions", "tasks"):
                producer.produce(topics[name], value, key)
            producer.produce(topics["changelog"], value, key, partition=record.partition())
            rows.put(key, value)
        positions = [TopicPartition(*where, offset) for where, offset in offsets.items()]
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()
        store.write(rows)


def worker(cluster, topics, _folder):
    tasks, producer = follow(cluster, topics["tasks"]), Producer({**cluster, **PRODUCER})
    while True:
        for task in poll(tasks):
            producer.produce(
                topics["commands"],
                orjson.dumps({**orjson.loads(task.value()), "done": 1}),
                task.key(),
            )
        producer.poll(0)


def measure(cluster, topics, count):
    producer = Producer({**cluster, **PRODUCER, "queue.buffering.max.messages": count})
    outcomes = follow(cluster, topics["outcomes"])

    def seconds(runs):
        started = time.perf_counter()
        for number in range(runs):
            start = {
                "workflow": "w",
                "id": f"s{number}",
                "payload": {"n": number, "k": f"k{number % 100}"},
            }
            producer.produce(topics["starts"], orjson.dumps(start), start["id"])
        producer.flush()
        while runs > 0:
            runs -= len(poll(outcomes))
            if time.perf_counter() - started > 120:
                raise TimeoutError(f"{runs} outcomes missing")
        return time.perf_counter() - started

    def idle_seconds():
        time.sleep(0.01)
        return seconds(1)

    seconds(count)  # warms the broker's JIT
    per_s = count / statistics.median(seconds(count) for _ in range(3))
    return {
        "per_s": round(per_s),
        "p50_ms": round(1000 * statistics.median(idle_seconds() for _ in range(200)), 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", required=True)
    parser.add_argument("-n", type=int, default=50_000)
    args = parser.parse_args()
    cluster = {"bootstrap.servers": args.brokers, "socket.nagle.disable": True}
    prefix = f"bare-{uuid.uuid4().hex[:6]}"
    topics = {name: f"{prefix}.{name}" for name in TOPICS}
    admin = AdminClient(cluster)
    for created in admin.create_topics(
        [NewTopic(topic, PARTITIONS) for topic in topics.values()]
    ).values():
        created.result()
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        children = [
            spawn.Process(target=role, args=(cluster, topics, folder)) for role in (node, worker)
        ]
        for child in children:
            child.start()
        try:
            print(json.dumps({"peer": "bare pipeline", **measure(cluster, topics, args.n)}))
        finally:
            for child in children:
                child.kill()
                child.join()


if __name__ == "__main__":
    main()
