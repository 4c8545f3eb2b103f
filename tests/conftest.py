import gc
import os
from xmlrpc.client import ServerProxy

import pytest

from tests.support.shared_broker import SharedBrokers

SHARED_BROKERS = pytest.StashKey[SharedBrokers]()


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        shared = config.stash[SHARED_BROKERS] = SharedBrokers()
        config.add_cleanup(shared.close)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    config.stash[SHARED_BROKERS].serve()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["shared_brokers"] = node.config.stash[SHARED_BROKERS].url


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from tests.support.scheduling import FromBothEnds

    return FromBothEnds(config, log)


def pytest_collection_finish():
    """Or the collector would walk all that was imported, again and again."""
    gc.freeze()
    gc.set_threshold(20_000, 3, 3)


@pytest.fixture(scope="session")
def shared_brokers(pytestconfig):
    if worker := getattr(pytestconfig, "workerinput", None):
        return ServerProxy(worker["shared_brokers"])
    return pytestconfig.stash[SHARED_BROKERS]


@pytest.fixture(scope="session")
def brokers(shared_brokers):
    """The address of a real Kafka that all tests share: use topics of your own, and never stop it.

    TIDEGATE_TEST_BROKERS names one that is already running.
    """
    return os.environ.get("TIDEGATE_TEST_BROKERS") or shared_brokers.plain()


@pytest.fixture(scope="session")
def secured(shared_brokers):
    """The `Access` to a second shared Kafka: use topics and users of your own.

    It also compacts at once, which would cost too much among the first one's many partitions.
    """
    from tests.support.brokers import Access

    return Access(*shared_brokers.secured())
