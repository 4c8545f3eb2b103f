"""The clients' app on a real broker, with a node and a worker in this process."""

import asyncio
import json
import signal
import threading
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import client_app
from tests.support.plain_kafka import PlainKafka
from tests.support.processes import ThreadNode
from tests.support.waiting import wait_until
from tidegate import Client
from tidegate.cli import tidegate
from tidegate.topology.settings import Settings
from tidegate.worker.link import Worker


def _only_for_alarms(number, handler, install=signal.signal):
    """A command's watchdog needs its handler, or its first tick counts as the test's timeout."""
    return install(number, handler) if number == signal.SIGALRM else None


class ServedApp:
    def __init__(self, brokers, folder):
        self.name, self.brokers = f"c{uuid.uuid4().hex[:8]}", brokers
        self.app = client_app.make_app(self.name)
        self.kafka = PlainKafka(brokers)
        self.environment = {
            "TIDEGATE_BROKERS": brokers,
            "TIDEGATE_TEST_APP": self.name,
            "TIDEGATE_TEST_KEY": client_app.KEY,
        }
        self.client = Client(self.app, brokers)
        self._settings = Settings(brokers, Path(folder), partitions=3)
        self._cleanup = ExitStack()
        self._node = None

    def __enter__(self):
        self._cleanup.callback(self.stop_node)
        self._cleanup.callback(self.client.close)
        self.start_node()
        self._cleanup.enter_context(thread_worker(self.app, self._settings))
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def start_node(self, app=None):
        self._node = ThreadNode((app or self.app).catalog, self._settings)
        self._node.ready()

    def stop_node(self):
        self._node.stop()

    def run(self, command, *arguments, app=None, code=0, stdin=None):
        """What `tidegate COMMAND APP ARGUMENTS` prints, once it has exited with `code`."""
        words = [*command.split(), "tests.support.client_app:app", *map(str, arguments)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(client_app, "app", app or self.app)
            patch.setattr("signal.signal", _only_for_alarms)
            done = CliRunner().invoke(tidegate, words, stdin, self.environment, False, True)
        assert done.exit_code == code, done.output
        return done.stdout if code == 0 else done.output

    def json(self, command, *arguments, **options):
        printed = self.run(command, *arguments, "--json", **options)
        return [json.loads(line) for line in printed.splitlines()]

    def records(self, topic, **fields):
        values = [line["value"] for line in self.json("tail", topic, "--no-follow")]
        return [value for value in values if fields.items() <= value.items()]

    def until(self, workflow, start_id, state):
        """Its description, once it is in this state or waits at this control."""

        def reached():
            found = self.client.describe(workflow, start_id).result or {}
            return (
                state in (found.get("state"), found.get("waiting_for", {}).get("control")) and found
            )

        return wait_until(
            reached, 30, lambda: f"{state}: {self.client.describe(workflow, start_id)}"
        )


@contextmanager
def thread_worker(app, settings):
    worker, stop = Worker(app.catalog, settings), asyncio.Event()
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_until_complete, args=[worker.run(stop)], daemon=True)
    thread.start()
    try:
        assert worker.ready.wait(60)
        yield
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join(60)
        loop.close()
