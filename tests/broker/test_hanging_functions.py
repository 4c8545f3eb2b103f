"""A node's own process interrupts a key function that never returns."""

import os
import time

from tests.support.processes import Deployment
from tidegate import App, Concurrency


def key(job: dict) -> str:
    while job.get("spins"):
        pass
    time.sleep(job.get("sleeps", 0))
    return "k"


app = App(os.environ.get("TIDEGATE_TEST_APP", "hanging"))
app.external("keyed", concurrency=Concurrency(10, key=key))


def test_its_start_becomes_a_dead_letter_and_the_rest_goes_on(brokers, tmp_path):
    with Deployment(brokers, tmp_path, 1, f"{__name__}:app") as deployment:
        deployment.create_topics()
        deployment.start("keyed", "first")
        deployment.start("keyed", "busy", spins=True)
        deployment.start("keyed", "blocked", sleeps=3600)
        deployment.start("keyed", "last")
        node = deployment.node()
        receipts = deployment.wait_for("receipts", 4)
        letters = deployment.wait_for("dead-letters", 2)
        node.stop()

    assert {each["start_id"]: each["status"] for each in receipts} == {
        **dict.fromkeys(("first", "last"), "admitted"),
        **dict.fromkeys(("busy", "blocked"), "rejected"),
    }
    assert all("key 'key()' raised TookTooLong" in each["reason"] for each in letters)
