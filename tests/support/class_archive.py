"""Halves what it costs to start a broker, with an archive of the classes that the first one loaded.

Every JVM of the run is told of the archive. One that starts before it is made, or has another
Kafka's jars, goes without.
"""

import os
import subprocess
import threading
from contextlib import suppress

from tidegate.infra.artifacts import kafka_jars
from tidegate.infra.java import find_java
from tidegate.infra.settings import BROKER_JVM


def give_every_jvm(flags):
    """Those that start from now on, in this process's children too."""
    os.environ["JAVA_TOOL_OPTIONS"] = f"{os.environ.get('JAVA_TOOL_OPTIONS', '')} {flags}"


class ClassArchive:
    def __init__(self, folder):
        self._list, self._archive = folder / "classes.txt", folder / "classes.jsa"
        self.listing_flag = f"-XX:DumpLoadedClassList={self._list}"
        self._dumping = None

    def announce(self):
        give_every_jvm(f'-Xlog:cds*=off "-XX:SharedArchiveFile={self._archive}"')

    def make(self, broker):
        """In the background, from what a broker with `listing_flag` has loaded so far."""
        whole_lines, draft = self._list.with_suffix(".whole"), self._archive.with_suffix(".draft")
        whole_lines.write_bytes(self._list.read_bytes().rpartition(b"\n")[0] + b"\n")
        command = [find_java(), *BROKER_JVM, "-Xshare:dump", f"-XX:SharedArchiveFile={draft}"]
        command += [f"-XX:SharedClassListFile={whole_lines}", "-cp"]
        command.append(os.pathsep.join(map(str, kafka_jars(broker.version))))
        quiet = subprocess.DEVNULL
        self._dumping = subprocess.Popen(command, stdout=quiet, stderr=quiet)

        def publish():
            if self._dumping.wait() == 0:
                with suppress(FileNotFoundError):  # the run has ended
                    draft.rename(self._archive)

        threading.Thread(target=publish, daemon=True).start()

    def close(self):
        if self._dumping is not None:
            self._dumping.kill()
            self._dumping.wait()
