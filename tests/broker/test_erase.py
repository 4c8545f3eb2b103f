"""An erased tenant leaves the nodes' rows and their topics, also if a node is killed meanwhile.

The topics' two times, a day each by default, are seconds here.
"""

import signal

from tests.broker.test_encryption import stored_rows
from tests.support import tenant_app
from tests.support.processes import Deployment
from tests.support.served_app import thread_worker
from tests.support.waiting import wait_until
from tidegate import Client

DOOMED, SPARED = "d00med-marker", "spared-marker"
TOPICS = ["changelog", "history"]
SOON = [
    f"--topic-config={topic}:{it}"
    for topic in TOPICS
    for it in ("max.compaction.lag.ms=2000", "min.compaction.lag.ms=0", "delete.retention.ms=10000")
]


def test_after_the_stated_time_no_marker_is_left_and_the_neighbour_is_untouched(secured, tmp_path):
    def work_of(tenant):
        kinds = ("runs", "waiting", "pauses")
        return [client.list(kind, tenant=tenant, timeout=90).result["items"] for kind in kinds]

    def is_settled(tenant):
        runs, waiting, _ = work_of(tenant)
        bodies = [it["state"] for it in runs if app.catalog.workflows[it["workflow"]].body]
        at_rest = sorted(bodies) == ["failed", "failed", "sleeping", "succeeded", "succeeded"]
        return at_rest and (len(runs), len(waiting)) == (10, 7)

    def holding(marker):
        def text(topic):
            read = deployment.kafka.read(deployment.topic(f"{topic}.1"), "read_uncommitted")
            return b"".join(each.key() + (each.value() or b"") for each in read)

        return [topic for topic in TOPICS if marker.encode() in text(topic)]

    brokers = secured.unguarded
    with (
        Deployment(brokers, tmp_path, app_path="tests.support.dying_app:app") as deployment,
        Client(app := tenant_app.make_app(deployment.name), brokers) as client,
    ):
        dying = deployment.node("a", *SOON)
        deployment.wait_for("receipts", 0)
        with thread_worker(app, deployment.settings()):
            tenant_app.fill(client, "acme", DOOMED)
            tenant_app.fill(client, "zen", SPARED)
            wait_until(lambda: is_settled("acme") and is_settled("zen"), 60, "the work to settle")
        assert holding(DOOMED) == TOPICS
        before = work_of("zen")

        deployment.send("controls", {"op": "erase", "id": "erase", "tenant": "acme"})
        assert dying.wait() == -signal.SIGKILL
        assert deployment.seen("replies", request_id="erase") == []
        # The second takes some of the first's partitions, whose old rows stay on the first's disk.
        nodes = [deployment.thread_node(disk, app) for disk in "ba"]
        [reply] = deployment.wait_for("replies", request_id="erase", timeout=90)
        counts = {"cancelled": 7, "terminated": 6, "runs": 10, "events": 1, "pauses": 1}
        counts["schedules"] = 0
        assert (reply["status"], reply["result"]) == ("confirmed", counts)
        assert (work_of("acme"), work_of("zen")) == ([[], [], []], before)

        wait_until(lambda: not holding(DOOMED), 120, "compaction")
        assert holding(SPARED) == TOPICS
        for node in nodes:
            node.stop()
        rows = b"".join(stored_rows(tmp_path / disk) for disk in "ab")
        assert (DOOMED.encode() in rows, SPARED.encode() in rows) == (False, True)
