"""One broker, node, worker, console and headless Chromium for every file here.

Tests use ids of their own, and leave the node and the worker running and nothing paused.
"""

from contextlib import ExitStack

import pytest

from tests.console.app import make_app
from tests.console.shop import APP, PROXY, TOKEN, Shop
from tests.support.browser import chromium
from tests.support.processes import Deployment
from tidegate import Client


@pytest.fixture(scope="package")
def running_shop(brokers, tmp_path_factory):
    with ExitStack() as stack:
        folder = tmp_path_factory.mktemp("console")
        deployment = stack.enter_context(Deployment(brokers, folder, 2, APP))
        console = deployment.command(
            "console", "--port", 0, "--token", TOKEN, "--allow-host", PROXY
        )
        worker = deployment.worker()
        shop = Shop(deployment, worker, stack.enter_context(chromium()))
        shop.sign_in(console)
        shop.deploy()
        yield shop
        console.stop()
        assert TOKEN not in console.output and "Traceback" not in console.output


@pytest.fixture(scope="package")
def client(running_shop, brokers):
    with Client(make_app(running_shop.deployment.name), brokers) as client:
        yield client


@pytest.fixture
def shop(running_shop):
    yield running_shop
    faults, running_shop.faults = running_shop.faults, []
    assert faults == []
    assert all(url.startswith(running_shop.url) for url in running_shop.requested)
