"""Tenants, erasing and order, on a real broker."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import Deployment
from tests.support.waiting import wait_until
from tidegate import App, CancelOn, Client, Concurrency, InvalidInput
from tidegate.schemas.codecs import Codec


def ordered_app(name):
    app = App(name)
    app.event("gone", dict, key="k")
    app.external("watched", dict, cancel_on=CancelOn("gone", key="k"))
    app.external("once", dict, idempotency_key="k")
    app.external("spread", dict, idempotency_key="k", concurrency=Concurrency(999, key="n"))
    return app


@pytest.fixture(scope="module")
def served(brokers, tmp_path_factory):
    with Deployment(brokers, tmp_path_factory.mktemp("tenants")) as deployment:
        app = ordered_app(deployment.name)
        deployment.thread_node(app=app).ready()
        with Client(app, brokers) as client:
            yield deployment, client


def test_tenants_with_one_id_get_their_own_receipts_replies_and_results(served):
    deployment, client = served
    tenants = ["acme", "zén", None]
    handles = [client.start("once", {"k": "same"}, id="same", tenant=each) for each in tenants]
    for run in deployment.wait_for("admissions", 3, start_id="same"):
        client.finish(run["run_id"], output=f"of {run['tenant']}")
    assert [each.result(30) for each in handles] == [f"of {each}" for each in tenants]
    with ThreadPoolExecutor(3) as pool:
        replies = pool.map(lambda it: client.describe(it, id="one-id"), handles * 10)
        assert [each.result["tenant"] for each in replies] == tenants * 10
    with pytest.raises(InvalidInput, match="ambiguous"):
        client.handle("once", "same").result(30)
    messages = deployment.kafka.read(deployment.topic("receipts"))
    receipts = [Codec("a").read_output("receipts", it.value(), it.headers()) for it in messages]
    assert {it.tenant for it in receipts if it.start_id == "same"} == set(tenants)


@pytest.mark.parametrize("workflow", ["once", "spread"])
def test_of_two_starts_with_one_idempotency_key_the_first_runs(served, workflow):
    deployment, client = served
    payloads = [{"k": key, "n": 2 * key + later} for key in range(100) for later in (0, 1)]
    client.start_many(workflow, payloads[:100], tenant="order")
    for payload in payloads[100:]:
        client.start(workflow, payload, id=str(payload["n"]), tenant="order")
    ran = deployment.wait_for("admissions", 100, workflow=workflow, tenant="order")
    assert sorted(each["payload"]["n"] for each in ran) == list(range(0, 200, 2))


def test_an_event_cancels_the_start_before_it_and_never_the_one_after_it(served):
    deployment, client = served
    for key in range(300):
        client.start("watched", {"k": key}, id=f"before-{key}", delay="1h")
        client.emit("gone", {"k": key})
        client.start("watched", {"k": key}, id=f"after-{key}", delay="1h")
    deployment.wait_for("receipts", 300, workflow="watched")

    def delayed():
        return len(client.list("waiting", status="delay", limit=1000).result["items"])

    wait_until(lambda: delayed() == 300, 30, delayed)
    cancelled = {each["start_id"] for each in deployment.seen("receipts", workflow="watched")}
    assert cancelled == {f"before-{key}" for key in range(300)}
