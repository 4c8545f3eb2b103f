import re
from pathlib import Path

import pytest

from tests.support.fault_app import make_app
from tests.support.scraping import get, scrape
from tests.support.source_app import app as source_app
from tidegate.infra.ports import free_port
from tidegate.monitoring.monitor import Monitor
from tidegate.monitoring.node import MOST_LIMITS
from tidegate.processors import tally
from tidegate.schemas.effects import Effects
from tidegate.schemas.errors import ConfigError
from tidegate.schemas.records import Receipt
from tidegate.topology.engine.observer import Vitals
from tidegate.topology.settings import Settings
from tidegate.worker.link import Worker

CATALOG = make_app("metered").catalog


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def monitor(port):
    with Monitor(port) as serving:
        yield serving


def test_without_a_port_a_node_has_no_observer():
    with Monitor() as off:
        assert off.node_observer(CATALOG) is None


def test_health_is_ok_only_while_every_role_is(monitor, port):
    assert get(port, "/healthz") == (503, "starting")
    monitor.check("node", lambda: None)
    assert get(port, "/healthz") == (200, "ok")
    monitor.check("worker", lambda: "cut off")
    assert get(port, "/healthz") == (503, "worker: cut off")
    assert get(port, "/")[0] == 404


def test_it_listens_on_loopback_alone_by_default(monitor):
    assert monitor._server.server_address[0] == "127.0.0.1"


def test_a_port_in_use_is_named(monitor, port):
    with pytest.raises(ConfigError, match=f"port {port}: .*in use.*--metrics-port"), Monitor(port):
        pass


def test_no_input_adds_series_without_bound(monitor, port):
    node, effects = monitor.node_observer(CATALOG), Effects(1)
    names = [f"made-up-{n}" for n in range(2 * MOST_LIMITS)]
    effects.records = [
        Receipt(start_id="s", workflow=name, status="rejected", reason="", at=0) for name in names
    ]
    node.committed(effects, 0.01, [])
    waiting = {tally.name("waiting", name, "pause"): 1 for name in names}
    permits = {tally.name("permits", f"concurrency/pool:{n}"): 1 for n in range(len(names))}
    node.measured(Vitals(tallies=waiting | permits))
    found = scrape(port)
    assert "made-up" not in str(found)
    assert found["tidegate_starts_total", "rejected", "(other)"] == len(names)
    assert found["tidegate_waiting", "pause", "(other)"] == len(names)
    assert found["tidegate_permits_in_use", "(other)"] == len(names) - MOST_LIMITS


def test_buckets_are_cumulative_and_in_seconds(monitor, port):
    node = monitor.node_observer(CATALOG)
    node.committed(Effects(1), 0.02, [5, 100_000, 6])
    node.committed(Effects(1), 0.02, [0])
    found, name = scrape(port), "tidegate_timer_lateness_seconds"
    assert [found[f"{name}_bucket", le] for le in ("0.005", "0.01", "60.0", "+Inf")] == [2, 3, 3, 4]
    assert (found[f"{name}_sum",], found["tidegate_transactions_total",]) == (100.011, 2)


def test_a_node_that_starts_over_stops_counting_what_it_held(monitor, port):
    node = monitor.node_observer(CATALOG)
    node.measured(Vitals([0, 1], tallies={tally.name("runs", "plain", "running"): 3}))
    assert scrape(port)["tidegate_runs", "running", "plain"] == 3
    node.aborted("fenced")
    found = scrape(port)
    assert ("tidegate_runs", "running", "plain") not in found
    assert (found["tidegate_aborts_total",], found["tidegate_partitions", "working"]) == (1, 0)


def test_the_docs_list_exactly_the_metrics_that_are_served(monitor, port):
    monitor.node_observer(CATALOG)
    monitor.watch_worker(Worker(CATALOG, Settings()))
    monitor.watch_sources(source_app.catalog, Settings(f"127.0.0.1:{free_port()}"))
    served = set(re.findall(r"# TYPE (\w+)", get(port, "/metrics")[1]))
    page = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    own = {name for name in served if not name.startswith("tidegate_process_")}
    assert own == set(re.findall(r"^\| `(tidegate_\w+)` \|", page, re.MULTILINE))
