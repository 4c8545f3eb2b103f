"""The processes of `tidegate dev`. None can outlive this one, however it ends."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Self

from tidegate.app import App
from tidegate.cli.terminal import say
from tidegate.infra.broker import Broker
from tidegate.infra.tether import Tethered
from tidegate.monitoring.monitor import Monitor
from tidegate.schemas.errors import ConfigError, TidegateError
from tidegate.topology import clients
from tidegate.topology.members import live_members
from tidegate.topology.provision import NoAnswer
from tidegate.topology.settings import Settings

_STOP_PATIENCE_S = 10
_ERROR = "Error: "


class _Part:
    """One `tidegate` command, whose output goes to a file that is read as it grows."""

    def __init__(self, name: str, arguments: list[str], folder: Path) -> None:
        self.name, path = name, folder / f"{name}.log"
        path.unlink(missing_ok=True)
        self.child = Tethered([sys.executable, "-u", "-m", "tidegate", name, *arguments], path)
        self._log = path.open("rb")
        self._unfinished = b""

    def lines(self) -> Iterator[str]:
        *whole, self._unfinished = (self._unfinished + self._log.read()).split(b"\n")
        return (line.decode(errors="replace") for line in whole)

    def stop(self) -> None:
        self.child.stop(_STOP_PATIENCE_S)
        self._log.close()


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
                self._broker_port, data_dir=data_dir, notify=partial(say, err=True)
            )
            self._cleanup.enter_context(self._broker)
        clients.connect(self._settings)
        os.environ.update(environment)
        wanted: dict[str, list[str]] = {"node": [], "worker": []}
        if self._app.catalog.sources:
            wanted["sources"] = []
        if console_port is not None:
            wanted["console"] = ["--port", str(console_port)]
        # They are stopped in reverse, so the node is still there for the worker's last reports.
        for name, flags in wanted.items():
            flags += monitor.flags_for(name) if monitor else []
            self._parts.append(_Part(name, [self._spec, *flags], folder))
            self._cleanup.callback(self._parts[-1].stop)

    def wait_until_ready(self, show: Callable[[str, str], object]) -> None:
        """Until a node and a worker that started after this call have been heard."""
        since_ms = time.time() * 1000
        while True:
            self.watch(show)
            with suppress(NoAnswer):
                members = live_members(self._app.name, self._settings)
                if members.workers and any(node.sent_ms > since_ms for node in members.nodes):
                    return
            time.sleep(0.2)

    def watch(self, show: Callable[[str, str], object]) -> None:
        """Pass on what the processes have printed. Raises if one has ended."""
        for part in self._parts:
            status = part.child.process.poll()
            lines = list(part.lines())
            cause = f"it ended with status {status}"
            if status is not None and lines and lines[-1].startswith(_ERROR):
                cause = lines.pop().removeprefix(_ERROR)
            for line in lines:
                show(part.name, line)
            if status is not None:
                raise TidegateError(f"{part.name}: {cause}")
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
