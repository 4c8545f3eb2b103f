"""A real Apache Kafka on loopback, with no set-up.

The data directory holds `server.properties` and `broker.log`, which every start writes anew, and
Kafka's own files in `kafka/`. An older Kafka cannot read a newer one's files, so `kafka.version`
names the release that opened them last, and that one opens them again.
"""

import base64
import fcntl
import os
import shutil
import signal
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Self

from tidegate.infra import settings
from tidegate.infra.artifacts import Notify, chosen_kafka_version, kafka_jars
from tidegate.infra.java import find_java
from tidegate.infra.ports import LOOPBACK, free_port, require_free
from tidegate.infra.tether import Tethered
from tidegate.schemas.errors import BrokerUnavailable, ConfigError

_START_TIMEOUT_S = 120
_STOP_PATIENCE_S = 15
_LOCK_PATIENCE_S = 2
_FENCING_PATIENCE_S = 5
_POLL_S = 0.02
_UNNAMED_VERSION = "4.4.0"  # of a data directory that has no `kafka.version`


def new_cluster_id() -> str:
    # The leading zero byte keeps the id from beginning with "-", which would read as a flag.
    return base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode().rstrip("=")


class Broker:
    """One Kafka process, which ends when this process does. `with` starts and stops it.

    Without a `port` it takes a free one, and keeps it across restarts. `properties` override the
    server's settings. `cluster_id` and `format_args` count only when `data_dir` is new. `notify`
    is told before a download.
    """

    def __init__(
        self,
        port: int | None = None,
        *,
        data_dir: Path,
        properties: Mapping[str, object] | None = None,
        version: str | None = None,
        jvm_flags: Sequence[str] = settings.BROKER_JVM,
        controller_port: int | None = None,
        cluster_id: str | None = None,
        format_args: Sequence[str] = (),
        notify: Notify | None = None,
    ) -> None:
        self.port = port or free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.data_dir = Path(data_dir).expanduser().absolute()
        self.log_path = self.data_dir / "broker.log"
        self._config_path = self.data_dir / "server.properties"
        self._storage = self.data_dir / "kafka"
        self._properties = dict(properties or {})
        self._version_path = self.data_dir / "kafka.version"
        self.version = version or self._usual_version()
        self._jvm_flags = jvm_flags
        self._controller_port = controller_port or free_port()
        self._format_args = ["-t", cluster_id or new_cluster_id(), *format_args]
        self._notify = notify
        self._jvm: Tethered | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._jvm is not None and self._jvm.process.poll() is None

    @property
    def pid(self) -> int:
        """The JVM's process id."""
        return self._started().process.pid

    def start(self) -> None:
        """Return once Kafka answers clients."""
        if self.running:
            return
        self.kill()
        # The JVM inherits the lock, so the directory is free exactly when the JVM has ended.
        with self._lock() as lock:
            require_free(self.port)
            java = [str(find_java()), *settings.LOGGING, "-cp"]
            java.append(os.pathsep.join(map(str, kafka_jars(self.version, self._notify))))
            if not (self._storage / "meta.properties").exists():
                self._format(java, lock)
            elif self._has_former_session():
                self._end_former_session(java, lock)
            self._boot(java, lock, self._settings())
            self._name_version()

    def stop(self) -> None:
        """Shut Kafka down cleanly, or kill it if that takes too long."""
        jvm, self._jvm = self._jvm, None
        if jvm is not None:
            jvm.process.send_signal(signal.SIGCONT)
            jvm.stop(_STOP_PATIENCE_S)

    def kill(self) -> None:
        """End Kafka at once, as a crash would. What it acknowledged is kept."""
        jvm, self._jvm = self._jvm, None
        if jvm is not None:
            jvm.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        """Stop answering while every connection stays open, until `thaw`."""
        self._started().process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._started().process.send_signal(signal.SIGCONT)

    def wait(self) -> None:
        """Block while Kafka runs. Raises if it ends other than by `stop` or `kill`."""
        jvm = self._started()
        status = jvm.process.wait()
        if self._jvm is not jvm:
            return
        # The JVM catches these three, and then exits with 128 and their number.
        caught = status - 128 in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
        if status >= 0 and not caught:
            raise self._failure(f"ended with status {status}")
        number = status - 128 if caught else -status
        memory = ", which the system also sends when memory runs out"
        raise BrokerUnavailable(
            f"the local Kafka at {self.address} ended with status {status}, on signal {number}"
            f"{memory if number == signal.SIGKILL else ''}. Start it again. "
            f"Its log is {self.log_path}"
        )

    def _usual_version(self) -> str:
        if not os.path.exists(self._storage / "meta.properties"):
            return chosen_kafka_version()
        named = self._version_path.read_text("ascii") if self._version_path.exists() else ""
        return chosen_kafka_version(named.strip() or _UNNAMED_VERSION)

    def _name_version(self) -> None:
        draft = self._version_path.with_suffix(".draft")
        draft.write_text(f"{self.version}\n", "ascii")
        draft.replace(self._version_path)

    def _started(self) -> Tethered:
        if self._jvm is None:
            raise BrokerUnavailable(f"the local Kafka at {self.address} is not running: start it")
        return self._jvm

    def _lock(self) -> IO[bytes]:
        if "," in str(self.data_dir):
            raise ConfigError(
                f"data directory {self.data_dir} has a comma in its path, "
                "which Kafka reads as a list: choose another"
            )
        try:
            self.data_dir.mkdir(parents=True, exist_ok=True)
            lock = (self.data_dir / "broker.lock").open("wb")
        except OSError as error:
            raise ConfigError(
                f"cannot use data directory {self.data_dir}: {error.strerror}. "
                "Choose a folder that you can write to."
            ) from error
        # A JVM whose parent was just killed needs a moment to go.
        deadline = time.monotonic() + _LOCK_PATIENCE_S
        while time.monotonic() < deadline:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_POLL_S)
            else:
                return lock
        lock.close()
        raise ConfigError(
            f"data directory {self.data_dir} is in use by another broker: "
            "stop that one, connect to it with --brokers, or choose another directory"
        )

    def _settings(self) -> dict[str, object]:
        return settings.single_node(self.port, self._controller_port) | self._properties

    def _configure(self, chosen: dict[str, object], storage: Path) -> None:
        text = settings.as_properties(chosen | {"log.dirs": storage})
        self._config_path.write_text(text, encoding="ascii")

    def _boot(self, java: Sequence[str], lock: IO[bytes], chosen: dict[str, object]) -> None:
        self._configure(chosen, self._storage)
        self.log_path.write_bytes(b"")
        command = [*java, *self._jvm_flags, "kafka.Kafka", str(self._config_path)]
        self._jvm = Tethered(command, self.log_path, [lock.fileno()])
        try:
            # An open port proves nothing: it may be a rival's.
            if not self._logs(settings.READY_LINE, _START_TIMEOUT_S):
                raise self._failure(f"did not start within {_START_TIMEOUT_S} s")
        except BaseException:
            self.kill()
            raise

    def _has_former_session(self) -> bool:
        # A cluster's other members end it, and a 3.9 controller does not until a broker calls.
        if "controller.quorum.voters" in self._properties or self.version.startswith("3."):
            return False
        return not (self._storage / ".kafka_cleanshutdown").exists()

    def _end_former_session(self, java: Sequence[str], lock: IO[bytes]) -> None:
        """Run the controller by itself until it has given up on the broker that crashed.

        Otherwise the new broker takes itself for the leader until that happens, and goes on with
        transactions that were committing. When their partitions then lose their leader, Kafka 4.4
        may take them for deleted and skip their markers, which stalls read-committed readers.
        """
        self._boot(java, lock, settings.controller_only(self._controller_port))
        try:
            # The line never comes if the former broker died before it was let in.
            self._logs(settings.FENCED_LINE, _FENCING_PATIENCE_S)
        finally:
            self.stop()

    def _format(self, java: Sequence[str], lock: IO[bytes]) -> None:
        """Format beside the storage and rename, so that an interruption leaves no half of one."""
        if self._storage.exists() and (self._storage.is_file() or any(self._storage.iterdir())):
            raise ConfigError(
                f"{self._storage} holds something other than Kafka's data: "
                "move it away, or choose another data directory"
            )
        draft = self.data_dir / "kafka.formatting"
        shutil.rmtree(draft, ignore_errors=True)
        self._configure(self._settings(), draft)
        command = [*java, *settings.QUICK_JVM, "kafka.tools.StorageTool", "format"]
        command += ["-c", str(self._config_path), *self._format_args]
        self.log_path.write_bytes(b"")
        tool = Tethered(command, self.log_path, [lock.fileno()])
        try:
            status = tool.process.wait(_START_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            tool.kill()
        if status != 0:
            raise self._failure("could not format its data directory")
        self._name_version()
        draft.replace(self._storage)

    def _logs(self, line: bytes, within_s: float) -> bool:
        deadline = time.monotonic() + within_s
        while line not in self.log_path.read_bytes():
            if not self.running:
                raise self._failure("ended while it was starting")
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_S)
        return True

    def _failure(self, what: str) -> BrokerUnavailable:
        lines = self.log_path.read_text(encoding="utf-8", errors="replace").splitlines()
        causes = [line for line in lines if "Exception" in line or "Error" in line]
        last = [line for line in causes or lines if line[:1].strip()][-1:]
        said = f" Its last complaint: {last[0][:500]}\n" if last else " "
        return BrokerUnavailable(
            f"the local Kafka at {self.address} {what}.{said}Its log is {self.log_path}"
        )
