"""Nodes and workers on a broker with SASL_SSL and an authorizer."""

import asyncio
import logging

import pytest

from tests.support.fault_app import make_app
from tests.support.processes import ThreadNode
from tidegate.schemas.errors import BrokerUnavailable
from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings
from tidegate.topology.topics import acls
from tidegate.worker.link import Worker


def test_the_listed_acls_suffice_and_each_missing_one_is_named(secured, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "tidegate")
    catalog = make_app("fenced").catalog

    def user(name, role, without=None):
        name = f"fenced-{name}"
        for acl in acls("fenced", role):
            kept = [each for each in acl.operations if (acl.resource, each) != without]
            if kept:
                secured.allow(name, acl.resource, acl.name, *kept, pattern=acl.pattern)
        config = secured.add_user(name, "correct-horse")
        return Settings(None, tmp_path / name, partitions=1, kafka_config=config)

    with pytest.raises(BrokerUnavailable, match="refused the user name or password"):
        clients.connect(Settings(kafka_config=secured.client_config("admin", "wrong-horse")))
    cannot_create = ThreadNode(catalog, user("early", "node", ("TOPIC", "CREATE")))
    assert "create the topic fenced." in cannot_create.failure()
    ThreadNode(catalog, user("node", "node")).ready().stop()
    for number, (without, named) in enumerate(
        [
            (("TOPIC", "WRITE"), "ACL WRITE on the topic fenced."),
            (("TOPIC", "DESCRIBE_CONFIGS"), "read the settings of fenced."),
            (("GROUP", "READ"), "ACL on a consumer group"),
            (("TRANSACTIONAL_ID", "WRITE"), "ACL on a transactional id"),
        ]
    ):
        assert named in ThreadNode(catalog, user(f"n{number}", "node", without)).failure()
    asyncio.run(run_until_ready(Worker(catalog, user("worker", "worker"))))
    with pytest.raises(BrokerUnavailable, match=r"fenced\.(members|commands)"):
        asyncio.run(run_until_ready(Worker(catalog, user("w", "worker", ("TOPIC", "WRITE")))))
    assert "horse" not in caplog.text


async def run_until_ready(worker):
    stop = asyncio.Event()
    running = asyncio.create_task(worker.run(stop))
    while not worker.ready.is_set() and not running.done():
        await asyncio.wait([running], timeout=0.05)
    stop.set()
    await running
