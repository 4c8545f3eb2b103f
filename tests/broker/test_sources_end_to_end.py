import json
from collections import Counter

from tests.support.processes import Deployment
from tests.support.waiting import wait_until

APP = "tests.support.source_app:app"


def through_three_kills(deployment, values):
    """A third of `values` is written ahead of each kill, half of it in transactions."""
    kafka, topic = deployment.kafka, f"{deployment.name}-orders"
    kafka.create(topic, 3)
    deployment.node()
    deployment.seen("receipts")
    for third in (values[0::3], values[1::3], values[2::3]):
        kafka.write(topic, third[0::2])
        aborted = [json.dumps({"customer": "aborted"})] * 50
        kafka.write_transactions(topic, [(aborted, False), (third[1::2], True), (aborted, False)])
        before = len(deployment.seen("receipts"))
        source = deployment.command("sources")
        deployment.wait_for("receipts", before + 1)
        source.kill()
    source = deployment.command("sources")
    deployment.wait_for("receipts", len(values))
    source.stop()
    # Once a last start in each partition has its receipt, every repeat has been judged too.
    last = {"workflow": "ship", "payload": {"customer": "last"}}
    partitions = kafka.topics()[deployment.topic("starts")].partitions
    for number in partitions:
        deployment.send("starts", {**last, "id": f"last-{number}"}, partition=number)
    for number in partitions:
        wait_until(lambda number=number: deployment.seen("receipts", start_id=f"last-{number}"))
    receipts = Counter(each["start_id"] for each in deployment.all_of("receipts"))
    assert len(receipts) == len(values) + len(partitions)
    assert set(receipts.values()) == {1}
    assert deployment.all_of("dead-letters") == []
    admitted = [each["payload"] for each in deployment.all_of("admissions")]
    return [payload for payload in admitted if payload != last["payload"]]


def test_each_record_has_one_receipt_though_its_source_is_killed_three_times(brokers, tmp_path):
    orders = [{"n": n, "customer": n % 50} for n in range(3000)]
    with Deployment(brokers, tmp_path, app_path=APP) as deployment:
        admitted = through_three_kills(deployment, [json.dumps(each) for each in orders])
        assert sorted(admitted, key=lambda each: each["n"]) == orders
