import resource
import sys
from base64 import b64encode
from random import Random

import pytest

from tests.support.processes import Deployment
from tests.support.waiting import wait_until

MOST_BYTES = 256 * 1024  # of any file: its log fits, and the store's next table does not


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a running process")
def test_a_disk_that_fills_under_a_running_node_stops_it_and_loses_nothing(brokers, tmp_path):
    with Deployment(brokers, tmp_path, partitions=2) as app:
        full, rng, sent = app.node(), Random(0), ["first"]
        app.start("outside", "first")
        app.wait_for("receipts")
        resource.prlimit(full.popen.pid, resource.RLIMIT_FSIZE, (MOST_BYTES, MOST_BYTES))
        # Delayed, so that they fill the store and no public topic.
        while full.running:
            assert len(sent) < 400, "the node does not notice"
            for _ in range(10):
                sent.append(f"s{len(sent)}")
                app.start(
                    "outside", sent[-1], "1h", text=b64encode(rng.randbytes(300_000)).decode()
                )
            app.send("controls", {"op": "list", "kind": "counts", "id": f"after-{len(sent)}"})
            wait_until(
                lambda: app.seen("replies", request_id=f"after-{len(sent)}") or not full.running, 90
            )

        said = " ".join(full.output.split())
        assert full.wait() == 1 and "Traceback" not in said
        assert "File too large" in said and "free some disk space" in said

        app.thread_node().ready()
        cancels = [{"op": "cancel", "workflow": "outside", "start_id": each} for each in sent[1:]]
        app.send("controls", *cancels)
        app.wait_for("receipts", len(sent))
        receipts = sorted((each["start_id"], each["status"]) for each in app.all_of("receipts"))
        assert receipts == sorted([("first", "admitted"), *((it, "cancelled") for it in sent[1:])])
