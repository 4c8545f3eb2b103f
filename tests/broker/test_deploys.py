"""Nodes with different declarations on a real broker. `tests/cluster` has the rarer orders."""

import json

from tests.support.fault_app import Job, make_app
from tests.support.processes import Deployment
from tests.support.waiting import wait_until


def test_a_start_waits_for_the_only_new_node_and_status_tells_of_it(brokers, tmp_path):
    def status(*flags):
        command = app.command("status", *flags)
        assert command.wait() == 0, command.output
        return command.output

    def deferred():
        found = json.loads(status("--json"))
        assert not found["declarations_differ"]
        return sum(each["count"] for each in found["counts"] if each.get("control") == "deploy")

    with Deployment(brokers, tmp_path, partitions=2) as app:
        newer = make_app(app.name)
        newer.external("added", Job)
        app.thread_node("old").ready()
        new = app.thread_node("new", newer).ready()
        app.wait_for_nodes(2)
        assert "The nodes' declarations differ" in status()
        new.stop()
        app.start("added", "a")
        app.start("misspelt", "b")
        assert [each["start_id"] for each in app.wait_for("receipts")] == ["b"]
        wait_until(lambda: deferred() == 1, 60, "the start to be counted")
        app.thread_node("new", newer)
        assert app.wait_for("receipts", start_id="a")[0]["status"] == "admitted"
