"""The console's process: it listens, checks its access to Kafka, and follows the topics."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable

from aiohttp import web
from confluent_kafka.admin import AdminClient

from tidegate.client.session import Session
from tidegate.console.access import Access
from tidegate.console.activity import Activity
from tidegate.console.api import Api
from tidegate.console.following import Follower
from tidegate.console.letters import Letters
from tidegate.console.list_api import ListApi
from tidegate.console.nodes import Nodes
from tidegate.console.run_api import RunApi
from tidegate.console.server import web_app
from tidegate.console.sharing import in_thread
from tidegate.schemas.declarations.catalog import Catalog
from tidegate.schemas.errors import ConfigError
from tidegate.topology.kafka import clients, inquiries
from tidegate.topology.settings import Settings
from tidegate.topology.topics import acls

log = logging.getLogger("tidegate.console")


def run_console(
    catalog: Catalog,
    settings: Settings,
    access: Access,
    stop: threading.Event,
    listening: Callable[[str], object] = lambda url: log.info("serving at %s", url),
) -> None:
    """Blocks until `stop` is set. `listening` is given the page's address."""
    catalog.check(keys=False)
    session = Session(catalog, settings, None)
    try:
        asyncio.run(_serve(session, access, stop, listening))
    finally:
        session.close()


async def _serve(
    session: Session, access: Access, stop: threading.Event, listening: Callable[[str], object]
) -> None:
    catalog, cluster = session.catalog, session.cluster
    activity = Activity()
    follower = Follower(catalog.name, cluster.settings, cluster.codec, activity)
    nodes = Nodes(session)
    api = Api(catalog, nodes, activity, Letters(session))
    parts = (api, RunApi(catalog, nodes), ListApi(catalog, nodes))
    app = web_app(access, catalog.name, [route for part in parts for route in part.routes()])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    following = asyncio.create_task(_follow(catalog.name, cluster.settings, follower))
    try:
        listening(await _listen(runner, access))
        while not stop.is_set() and not following.done():
            await asyncio.wait([following], timeout=0.1)
        if following.done():
            following.result()
    finally:
        following.cancel()
        await asyncio.gather(following, runner.cleanup(), return_exceptions=True)


async def _listen(runner: web.AppRunner, access: Access) -> str:
    try:
        await web.TCPSite(runner, access.host, access.port).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ConfigError(
            f"the console cannot listen on {access.host} port {access.port} ({cause}); "
            "choose another address or port"
        ) from None
    return access.url(runner.addresses[0][1])


async def _follow(app_name: str, settings: Settings, follower: Follower) -> None:
    """Ends only with an error that waiting cannot cure, such as a missing ACL."""
    admin = await in_thread(clients.connect, settings)
    needs = {
        acl.name: list(acl.operations)
        for acl in acls(app_name, "console")
        if acl.resource == "TOPIC"
    }
    waits = False
    while not await in_thread(_has_topics, admin, needs):
        if not waits:
            log.info("waiting for a node to create the topics of %s", app_name)
            waits = True
        await asyncio.sleep(0.5)
    await follower.reader.run()


def _has_topics(admin: AdminClient, needs: dict[str, list[str]]) -> bool:
    try:
        return inquiries.require(admin, needs) is not None
    except inquiries.NoAnswer:
        return False
