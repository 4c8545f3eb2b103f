"""A real schema registry: Apicurio's, through its Confluent-compatible API."""

import signal
import tarfile
from http.client import HTTPConnection
from pathlib import Path

from tests.support.waiting import wait_until
from tidegate.infra.artifacts import Pin, fetch
from tidegate.infra.java import find_java
from tidegate.infra.ports import LOOPBACK, free_port
from tidegate.infra.settings import QUICK_JVM
from tidegate.infra.tether import Tethered

APICURIO = Pin.parse(
    "be3a1b4358cf0e4a1b11a8a4dca04ea9c25f575fb70a9fc93d3f2df0f8fbbfd8 "
    "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
)
API = "/apis/ccompat/v6"


class Registry:
    """`with Registry(tmp_path) as registry`, then hand `registry.url` to a client.

    Schemas live in memory: `stop` forgets them, and an outage by `freeze` does not.
    """

    def __init__(self, folder):
        self._folder = Path(folder, "registry")
        self._log = self._folder / "registry.log"
        self._jvm = None
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}{API}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        runner = self._folder / f"{APICURIO.name}-{APICURIO.version}-runner.jar"
        if not runner.exists():
            [archive] = fetch("apicurio", [APICURIO])
            with tarfile.open(archive) as files:
                files.extractall(self._folder, filter="data")
        options = [
            f"-Dquarkus.http.host={LOOPBACK}",
            f"-Dquarkus.http.port={self.port}",
            "-Dregistry.enable.sentry=false",
        ]
        self._jvm = Tethered([find_java(), *QUICK_JVM, *options, "-jar", runner], self._log)
        try:
            wait_until(self._answers, 90, f"the registry, whose log is {self._log}")
        except BaseException:
            self.stop()
            raise

    def stop(self):
        if self._jvm is not None:
            self._jvm.kill()
            self._jvm = None

    def freeze(self):
        self._jvm.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._jvm.process.send_signal(signal.SIGCONT)

    def _answers(self):
        assert self._jvm.process.poll() is None, self._log.read_text()[-2000:]
        connection = HTTPConnection(LOOPBACK, self.port, timeout=10)
        try:
            connection.request("GET", f"{API}/subjects")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()
