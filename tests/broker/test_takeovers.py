"""Standbys on a real Kafka: who takes over, and what it then has to restore."""

import pytest

from tests.support.copies import differing_copies, wait_for_standbys
from tests.support.processes import Deployment
from tests.support.scraping import get, scrape
from tests.support.waiting import wait_until
from tidegate.infra.ports import free_port
from tidegate.topology.engine.standbys import Standbys
from tidegate.topology.engine.succession import holders


@pytest.fixture
def app(brokers, tmp_path):
    with Deployment(brokers, tmp_path) as deployment:
        yield deployment


def admit(app, numbers):
    app.send("starts", *({"workflow": "outside", "id": f"s{n}", "payload": {}} for n in numbers))
    app.wait_for("receipts", numbers.stop)


def test_the_standby_takes_over_from_a_killed_node_and_restores_no_old_row(app, tmp_path):
    port = free_port()
    victim = app.node("a", "--metrics-port", port)
    app.wait_for_nodes(1)
    admit(app, range(1000))
    heir = app.thread_node("b").ready()
    wait_for_standbys(app.name, app.settings(), 2)
    found = scrape(port)
    assert (found["tidegate_standbys", "warm"], found["tidegate_standbys", "cold"]) == (2, 0)
    assert get(port, "/readyz") == (200, "ok")
    (status := app.command("status")).wait()
    assert status.output.count("2 standbys with lag 0") == 2

    victim.kill()
    app.wait_for_nodes(1)

    assert heir.node._engine.assigned.to_restore < 50
    admit(app, range(1100))  # the first thousand again
    heir.stop()
    assert len(app.all_of("receipts")) == 1100
    assert list(differing_copies(app.name, app.settings(), [tmp_path / "b"])) == []


def test_a_node_joins_only_when_it_is_warm_and_gets_the_share_that_was_forecast(app, monkeypatch):
    first = app.thread_node("a").ready()
    admit(app, range(100))
    with monkeypatch.context() as stalled:
        stalled.setattr(Standbys, "_read", lambda _: None)
        late = [app.thread_node(disk) for disk in "bc"]
        wait_until(lambda: all(it.node.vitals.standbys for it in late), 60, "their copies to begin")
        admit(app, range(100, 200))
        assert all(it.node.warming for it in late)
        assert first.node.vitals.partitions == [0, 1, 2, 3]

    wait_for_standbys(app.name, app.settings(), 3)

    beats = app.members().nodes
    owners = {number: [beat.id] for beat in beats for number in beat.partitions}
    assert owners == dict(enumerate(holders([beat.id for beat in beats], 4)))
