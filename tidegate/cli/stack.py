"""The processes of `tidegate dev`. None can outlive this one, however it ends."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Self

from tidegate.app import App
from tidegate.cli.terminal import say
from tidegate.infra.broker import Broker
from tidegate.infra.settings import SERVER_JVM
from tidegate.infra.tether import Tethered
from tidegate.monitoring.monitor import Monitor
from tidegate.schemas.errors import ConfigError, TidegateError
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.inquiries import NoAnswer
from tidegate.topology.kafka.members import live_members
from tidegate.topology.settings import Settings

_STOP_PATIENCE_S = 10
_EXIT_PATIENCE_S = 3
_ERROR = "Error: "


class PartEnded(TidegateError):
    """One of the app's processes has ended without being asked to."""


class _Part:
    """One `tidegate` command, whose output goes to a file that is read as it grows."""

    def __init__(self, name: str, arguments: list[str], folder: Path) -> None:
        self.name, path = name, folder / f"{name}.log"
        path.touch()
        self._log = path.open("rb")
        self._log.seek(0, os.SEEK_END)  # past what it printed before a reload
        self.child = Tethered([sys.executable, "-u", "-m", "tidegate", name, *arguments], path)
        self._unfinished = b""

    def lines(self) -> Iterator[str]:
        *whole, self._unfinished = (self._unfinished + self._log.read()).split(b"\n")
        return (line.decode(errors="replace") for line in whole)

    def stop(self) -> list[str]:
        """Gives its last lines."""
        with self._log:
            self.child.stop(_STOP_PATIENCE_S)
            return list(self.lines())


class Stack:
    """Kafka on `broker_port`, unless that is None, and an app's processes on it.

    The processes take `environment`, which is how they get their flags: unlike a command line,
    it is hidden from other users.
    """

    def __init__(self, app: App, spec: str, settings: Settings, broker_port: int | None) -> None:
        self._app, self._spec, self._settings = app, spec, settings
        self._broker_port = broker_port
        self._broker: Broker | None = None
        self._parts: list[_Part] = []
        self._flags: dict[str, list[str]] = {}
        self._started_ms = 0.0
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(
        self,
        environment: dict[str, str],
        console_port: int | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        self._app.catalog.check()
        folder = self._log_folder()
        if self._broker_port is not None:
            data_dir = self._settings.state_dir / "broker"

            self._broker = Broker(
                self._broker_port,
                data_dir=data_dir,
                jvm_flags=SERVER_JVM,
                notify=partial(say, err=True),
            )
            self._cleanup.enter_context(self._broker)
        clients.connect(self._settings)
        os.environ.update(environment)
        self._flags = {"node": [], "worker": [], "sources": []}
        if console_port is not None:
            self._flags["console"] = ["--port", str(console_port)]
        for name, flags in self._flags.items():
            flags += monitor.flags_for(name) if monitor else []
            (folder / f"{name}.log").unlink(missing_ok=True)
        self._cleanup.callback(self.stop_parts, lambda *_: None)
        self.start_parts(sources=bool(self._app.catalog.sources))

    def start_parts(self, *, sources: bool) -> None:
        """Start the app's processes, on its code as that is now."""
        self._started_ms = time.time() * 1000
        for name, flags in self._flags.items():
            if sources or name != "sources":
                self._parts.append(_Part(name, [self._spec, *flags], self._log_folder()))

    def stop_parts(self, show: Callable[[str, str], object]) -> None:
        """The node goes last, so that it is still there for the worker's last reports."""
        for part in self._parts:
            if part.name != "node":
                part.child.ask_to_stop()
        while self._parts:
            part = self._parts.pop()
            for line in part.stop():
                show(part.name, line)

    def is_ready(self) -> bool:
        """Whether a worker, and a node of the latest start, have been heard."""
        with suppress(NoAnswer):
            members = live_members(self._app.name, self._settings)
            started = any(node.sent_ms > self._started_ms for node in members.nodes)
            return bool(members.workers) and started
        return False

    def wait_until_ready(self, show: Callable[[str, str], object]) -> None:
        while True:
            self.watch(show)
            if self.is_ready():
                return
            time.sleep(0.2)

    def watch(self, show: Callable[[str, str], object]) -> None:
        """Pass on what the processes have printed. Raises, once, for one that has ended."""
        for part in self._parts:
            status = part.child.process.poll()
            lines = list(part.lines())
            if status is None and lines and lines[-1].startswith(_ERROR):
                with suppress(TimeoutExpired):  # it has said why, and is on its way out
                    status = part.child.process.wait(_EXIT_PATIENCE_S)
            cause = f"it ended with status {status}"
            if status is not None and lines and lines[-1].startswith(_ERROR):
                cause = lines.pop().removeprefix(_ERROR)
            for line in lines:
                show(part.name, line)
            if status is not None:
                self._parts.remove(part)
                part.stop()
                raise PartEnded(f"{part.name}: {cause}")
        if self._broker is not None and not self._broker.running:
            self._broker.wait()

    def _log_folder(self) -> Path:
        folder = self._settings.state_dir / "logs"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"the state directory {self._settings.state_dir} cannot be written "
                f"({error.strerror}); choose another --state-dir"
            ) from None
        return folder
