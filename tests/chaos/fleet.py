"""The nodes and workers of an app, each a real `tidegate` process with a log of its own."""

import shutil
import signal
import threading
from functools import partial
from itertools import count
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from tests.support.processes import Process
from tests.support.waiting import wait_until
from tidegate.topology.kafka import clients, inquiries, provision
from tidegate.topology.kafka.members import live_members

APP = "tests.chaos.app:app"


class Release(NamedTuple):
    """An earlier Tidegate, installed from its source."""

    python: Path
    source: Path
    format: int


class Member:
    """A node or worker through all its lives. A node keeps its disk."""

    def __init__(self, fleet, role, name, release):
        self.role, self.name, self.release = role, name, release
        self.disk = fleet.folder / name
        self._fleet, self._lives = fleet, count(1)
        self.start()

    def __repr__(self):
        return self.name

    def start(self):
        log_name = f"{self.name}.{next(self._lives)}"
        self.process = self._fleet.run(
            self.role, log_name, "--state-dir", self.disk, release=self.release
        )
        self._meant_to_run = True

    def kill(self):
        self.check()
        self._meant_to_run = False
        self.process.kill()

    def stop(self):
        self.check()
        self._meant_to_run = False
        self.process.popen.terminate()
        # One that is still importing has no handler yet, and nothing to lose.
        assert self.process.wait() in (0, -signal.SIGTERM), self._last_words("stopped badly")

    def wipe(self):
        shutil.rmtree(self.disk, ignore_errors=True)

    def freeze(self):
        self.process.freeze()

    def thaw(self):
        self.process.thaw()

    def check(self):
        process = self.process
        died = not process.running and self._meant_to_run and process is self.process
        assert not died, self._last_words("ended by itself")

    def _last_words(self, what):
        status = self.process.popen.returncode
        return f"{self.name} {what}, with status {status}:\n{self.process.output[-2000:]}"


class Fleet:
    """Leaving the `with` block ends every process that it started."""

    def __init__(self, settings, env, app_path=APP):
        self._app_path, self._app_name = app_path, resolve_name(app_path).name
        self.settings, self.folder = settings, settings.state_dir
        self._env = {"PYTHONFAULTHANDLER": "1", **env}
        self.members = []
        self._processes = []
        self._numbers = {"node": count(1), "worker": count(1)}

    def __enter__(self):
        return self

    def create_topics(self):
        admin = clients.connect(self.settings, 60)
        create = partial(provision.ensure_topics, admin, self._app_name, self.settings)
        inquiries.persist(create, threading.Event(), "the topics")

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()

    def run(self, command, log_name, *flags, release=None):
        common = ["--brokers", self.settings.brokers, "--encoding", "json"]
        common += ["--partitions", self.settings.partitions]
        where = {"python": release.python, "cwd": release.source} if release else {}
        log_path = self.folder / f"{log_name}.log"
        process = Process([command, self._app_path, *common, *flags], log_path, self._env, **where)
        self._processes.append(process)
        return process

    def add(self, role, release=None):
        member = Member(self, role, f"{role}-{next(self._numbers[role])}", release)
        self.members.append(member)
        return member

    def of(self, role):
        return [member for member in self.members if member.role == role]

    def check(self):
        for member in list(self.members):
            member.check()

    def wait_until_at_work(self):
        def at_work():
            self.check()
            heard = live_members(self._app_name, self.settings)
            held = sorted(number for node in heard.nodes for number in node.partitions)
            whole = held == list(range(self.settings.partitions))
            return whole and len(heard.nodes) + len(heard.workers) == len(self.members)

        wait_until(at_work, 120, "every node and worker to be at work")
