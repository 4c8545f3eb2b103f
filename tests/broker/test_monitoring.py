import json

from tests.support.processes import Deployment
from tests.support.scraping import get, scrape
from tests.support.waiting import wait_until
from tidegate.infra.ports import free_port

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def wait_until_healthy(port):
    wait_until(lambda: get(port, "/healthz") == (200, "ok"), 90, lambda: get(port, "/healthz"))


def wait_for_metrics(port, expected):
    wait_until(lambda: expected.items() <= scrape(port).items(), 60, lambda: scrape(port))


def test_a_node_and_a_worker_show_their_health_their_work_and_json_logs(brokers, tmp_path):
    node_port, worker_port, marks = free_port(), free_port(), tmp_path / "marks"
    with Deployment(brokers, tmp_path) as app:
        app.command("worker", "--metrics-port", worker_port)
        wait_until(lambda: "topics do not exist" in str(get(worker_port, "/healthz")), 60)
        assert get(worker_port, "/healthz")[0] == 503
        node = app.node("a", "--metrics-port", node_port, "--json")
        wait_until_healthy(node_port)
        wait_until_healthy(worker_port)

        for number in range(3):
            app.start("single", f"single-{number}", key="a-customer")
        app.start("held", "held", marks=str(marks))
        app.start("not-declared", "stray")
        producer = app.kafka.producer()
        start = json.dumps({"workflow": "plain", "payload": {}, "delay": "100ms"})
        producer.produce(app.topic("starts"), start, headers={"traceparent": PARENT})
        producer.flush(30)

        assert app.wait_for("outcomes", workflow="plain")[0]["context"] == {"traceparent": PARENT}
        wait_for_metrics(worker_port, {("tidegate_worker_runs",): 1})
        expected = {
            ("tidegate_starts_total", "admitted", "single"): 1,
            ("tidegate_starts_total", "rejected", "(other)"): 1,
            ("tidegate_outcomes_total", "succeeded", "plain"): 1,
            ("tidegate_wait_seconds_count", "single"): 1,
            ("tidegate_dead_letters_total",): 1,
            ("tidegate_waiting", "concurrency", "single"): 2,
            ("tidegate_runs", "running", "held"): 1,
            ("tidegate_permits_in_use", "concurrency/single(key)"): 1,
            ("tidegate_partitions", "working"): 4,
            ("tidegate_lag", "starts"): 0,
            ("tidegate_workers",): 1,
        }
        wait_for_metrics(node_port, expected)
        found = scrape(node_port)
        assert found["tidegate_timer_lateness_seconds_count",] >= 1
        assert all(name.startswith("tidegate_") for name, *_ in found)
        assert "a-customer" not in str(found)

        rival = app.node("a", "--json")
        assert rival.wait() == 1
        assert "in use by another node" in json.loads(rival.output)["message"]
        node.stop()
        assert "info" in {json.loads(line)["level"] for line in node.output.splitlines()}


def test_dev_shows_all_its_processes_at_one_port(brokers, tmp_path):
    port = free_port()
    with Deployment(brokers, tmp_path, app_path="tests.support.source_app:app") as app:
        flags = ("--state-dir", tmp_path / "dev", "--partitions", 2, "--port", free_port())
        dev = app.command("dev", *flags, "--metrics-port", port)
        orders = f"{app.name}-orders"
        wait_until(lambda: f"sources: topic {orders}" in str(get(port, "/healthz")), 90)
        app.kafka.create(orders)
        app.kafka.write(orders, [b'{"customer": 1}'])
        wait_until_healthy(port)
        expected = {
            ("tidegate_source_records_total", "orders"): 1,
            ("tidegate_source_sent_total", "orders", "starts"): 1,
            ("tidegate_starts_total", "admitted", "ship"): 1,
            ("tidegate_worker_capacity",): 1000,
        }
        wait_for_metrics(port, expected)
        dev.stop()
