"""Two brokers for a whole test run, each started when the first test asks for it.

pytest's main process owns them, so under xdist they outlive any worker that finishes or crashes.
"""

import sys
import tempfile
import threading
from contextlib import ExitStack, closing
from dataclasses import astuple
from pathlib import Path
from socketserver import ThreadingMixIn
from xmlrpc.server import SimpleXMLRPCServer

from tests.support.class_archive import ClassArchive, give_every_jvm
from tidegate.infra.broker import Broker
from tidegate.infra.settings import BROKER_JVM

# Small requests on few cores cost less CPU when they keep to the same threads.
_FEW_THREADS = {"num.network.threads": 1, "num.io.threads": 2, "group.coordinator.threads": 1}


class _Server(ThreadingMixIn, SimpleXMLRPCServer):
    daemon_threads = True


class SharedBrokers:
    def __init__(self):
        self._cleanup = ExitStack()
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory("-tidegate-kafka"))
        self._folder = Path(folder)
        if sys.platform == "linux":  # in a virtual machine, they make any broker cheaper
            give_every_jvm("-XX:+UseTransparentHugePages")
        self._plain = self._secured = self._archive = self.url = None
        self._plain_lock, self._secured_lock = threading.Lock(), threading.Lock()

    def plain(self):
        """Its address."""
        with self._plain_lock:
            if self._plain is None:
                flags = [*BROKER_JVM, *([self._archive.listing_flag] if self._archive else [])]
                self._plain = Broker(
                    data_dir=self._folder / "plain", properties=_FEW_THREADS, jvm_flags=flags
                )
                self._cleanup.callback(self._plain.kill)
                self._plain.start()
                if self._archive:
                    self._archive.make(self._plain)
            self._plain.start()
            return self._plain.address

    def secured(self):
        """The fields of its `Access`."""
        from tests.support.brokers import SecuredBroker  # slow to import

        with self._secured_lock:
            if self._secured is None:
                eager = {"log.cleaner.backoff.ms": 200}
                self._secured = SecuredBroker(self._folder / "secured", _FEW_THREADS | eager)
                self._cleanup.callback(self._secured.kill)
            self._secured.start()
            return astuple(self._secured.access)

    def serve(self):
        """Lets the processes that start from now on call `plain` and `secured`, at `url`."""
        # A run that takes several processes starts enough brokers to pay for the archive.
        self._archive = self._cleanup.enter_context(closing(ClassArchive(self._folder)))
        self._archive.announce()
        server = _Server(("127.0.0.1", 0), logRequests=False)
        server.register_function(self.plain)
        server.register_function(self.secured)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._cleanup.enter_context(server)
        self._cleanup.callback(server.shutdown)
        self.url = f"http://127.0.0.1:{server.server_address[1]}"

    def close(self):
        self._cleanup.close()
