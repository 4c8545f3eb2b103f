import os

import pytest

from tests.support.shared_broker import SharedBroker, address_from

SHARED_BROKER = pytest.StashKey[SharedBroker]()


def pytest_configure(config):
    shared = config.stash[SHARED_BROKER] = SharedBroker()
    config.add_cleanup(shared.close)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["shared_broker"] = node.config.stash[SHARED_BROKER].url()


@pytest.fixture(scope="session")
def brokers(pytestconfig):
    """The address of a real Kafka that all tests share: use topics of your own, and never stop it.

    TIDEGATE_TEST_BROKERS names one that is already running.
    """
    if running := os.environ.get("TIDEGATE_TEST_BROKERS"):
        return running
    if worker := getattr(pytestconfig, "workerinput", None):
        return address_from(worker["shared_broker"])
    return pytestconfig.stash[SHARED_BROKER].address()
